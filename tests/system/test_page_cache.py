import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from bench_lib.backends import prepare
from bench_lib.commands.run import measure_subject
from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.errors import UnsupportedError, UsageError
from bench_lib.runner.subjects import in_fresh_processes
from bench_lib.system import page_cache
from bench_lib.system.cache import built_once


@pytest.fixture
def tokens(tmp_path):
    path = tmp_path / "a.bin"
    np.random.default_rng(0).integers(50_000, size=500_000, dtype=np.uint16).tofile(path)
    if not page_cache.can_evict(path):
        pytest.skip("the temporary folder is not on a disk")
    return path


@pytest.mark.parametrize("target", ["token-file/torch", "token-file/batched"])
@pytest.mark.parametrize("state", ["cold", "warm"])
def test_every_cold_epoch_comes_from_disk_and_no_warm_one(tokens, target, state):
    before = tokens.stat().st_mtime_ns
    build = prepare(target, {"path": str(tokens), "page_cache": state})
    loader = None
    for epoch in range(3):
        start = psutil.Process().io_counters().read_bytes
        loader = loader or build()
        assert len(list(loader)) == 61
        read = psutil.Process().io_counters().read_bytes - start
        assert read > 900_000 if state == "cold" else read < 100_000 or not epoch
    assert tokens.stat().st_mtime_ns == before


def test_a_result_gives_the_bytes_from_disk_and_labels_the_latency(tokens, launcher):
    settings = {"path": str(tokens), "page_cache": "cold", "latency": 1e-4}
    subject = in_fresh_processes(Case("token-file/torch", settings), Options(0.6), launcher)
    result = measure_subject(subject)
    assert result.disk_bytes_per_sample > 1000
    assert "simulated: a sleep of 0.1 ms" in result.warnings[0]


def test_cold_is_refused_where_files_stay_in_memory(tokens):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        settings = {"path": shutil.copy(tokens, folder), "page_cache": "cold"}
        with pytest.raises(UnsupportedError, match="stay in memory"):
            prepare("token-file/torch", settings)


@pytest.mark.parametrize("fetch", ["sample", "batch"])
def test_each_read_is_delayed(monkeypatch, fetch):
    monkeypatch.setattr(time, "sleep", (slept := []).append)
    next(iter(prepare("token-file/torch", {"latency": 0.5, "fetch": fetch})()))
    assert slept == [0.5] * 4


def test_the_cache_is_filled_whole_or_not_at_all(monkeypatch, tmp_path):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    monkeypatch.setenv("DLBENCH_CACHE", str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        built_once("data", interrupted)
    assert not list(tmp_path.iterdir())
    folder = built_once("data", lambda folder: (folder / "whole").touch())
    assert list(built_once("data", interrupted).iterdir()) == [folder / "whole"]
    monkeypatch.setenv("DLBENCH_CACHE", str(folder / "whole"))
    with pytest.raises(UsageError, match="set DLBENCH_CACHE"):
        built_once("data", Path.touch)
