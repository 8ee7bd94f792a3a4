import multiprocessing
import os
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import settings

from bench_lib.runner.launcher import Launcher
from tests.helpers import save_tokenizer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
if sys.version_info >= (3, 14):
    # Tests hand their workers closures and patches. Trials and scripts keep Python's default.
    multiprocessing.set_start_method("fork", force=True)


def pytest_ignore_collect(collection_path, config):
    # These tests import libraries that only their own target installs.
    name = collection_path.name
    marks = config.getoption("markexpr")
    if name in ("frameworks", "storage") and (f"not {name}" in marks or name not in marks):
        return True
    # Importing every test only to skip it would cost time, and swell the benchmarks' memory.
    return config.getoption("benchmark_only") or None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DLBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("DLBENCH_MASK_KEY", "only for tests")
        yield


@pytest.fixture(scope="session")
def tokenizer_folder(tmp_path_factory):
    return save_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture(scope="session")
def small(tmp_path_factory, tokenizer_folder):
    """Settings that give a case 7 samples in batches of 3; the streams have 20 and 9."""
    import numpy as np
    from PIL import Image

    folder = tmp_path_factory.mktemp("files")
    np.arange(1000, 1015, dtype=np.uint16).tofile(folder / "a.bin")
    (folder / "a.txt").write_text("w2 w3\n" * 7)
    for index in range(7):
        Image.new("L", (9, 9), index).save(folder / f"{index}.png")
    special = {
        "iterable": {"tasks": 500},
        "iterable-tiny": {},
        "token-file": {"path": str(folder / "a.bin"), "seq_len": 2},
        "text-file": {"path": str(folder / "a.txt"), "tokenizer": str(tokenizer_folder)},
        "images": {"path": str(folder)},
    }
    return lambda target: {"batch_size": 3} | special.get(target.split("/")[0], {"samples": 7})


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = os.environ.get("DLBENCH_CHROMIUM") or shutil.which("chromium")
    if not chromium:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs chromium on PATH, or its path in DLBENCH_CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="session")
def launcher():
    with Launcher() as shared:
        yield shared


@pytest.fixture
def shared_servers(launcher, monkeypatch):
    """Lends the session's fork servers to every `Launcher`, which saves importing torch again.

    They keep the variables that they started with.
    """
    server_for = launcher._server_for
    monkeypatch.setattr(Launcher, "_server_for", lambda _, *arguments: server_for(*arguments))


@pytest.fixture
def dlbench_here(shared_servers, tmp_path, monkeypatch, capfd):
    """Like `dlbench`, but runs the command in this process, with `shared_servers`."""
    from bench_lib.cli import main

    def run(*arguments, cwd=tmp_path):
        with monkeypatch.context() as patch:
            patch.chdir(cwd)
            for stream in ("stdout", "stderr"):  # The command replaces them.
                patch.setattr(sys, stream, getattr(sys, stream))
            patch.setattr(sys, "argv", ["dlbench", *map(str, arguments)])
            with pytest.raises(SystemExit) as ended:
                main()
        return subprocess.CompletedProcess(arguments, ended.value.code or 0, *capfd.readouterr())

    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def dlbench(tmp_path):
    """Runs the real command, by default in an empty folder."""

    def run(*arguments, cwd=tmp_path, **variables):
        command = [sys.executable, "-m", "bench_lib", *map(str, arguments)]
        return subprocess.run(
            command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
        )

    return run
