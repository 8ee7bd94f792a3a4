import os
import subprocess
import sys

import pytest
from hypothesis import settings

from bench_lib.trials.launcher import Launcher
from tests.helpers import save_tokenizer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_ignore_collect(config):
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
        yield


@pytest.fixture(scope="session")
def tokenizer_folder(tmp_path_factory):
    return save_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture(scope="session")
def launcher():
    with Launcher() as shared:
        yield shared


@pytest.fixture
def dlbench(tmp_path):
    """Runs the real command, by default in an empty folder."""

    def run(*arguments, cwd=tmp_path, **variables):
        command = [sys.executable, "-m", "bench_lib", *map(str, arguments)]
        return subprocess.run(
            command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
        )

    return run
