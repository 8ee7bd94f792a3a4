from pathlib import Path

import numpy as np
import pytest

from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.runner.subjects import in_fresh_processes

LOADERS = Path(__file__).with_name("loaders.py")


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """64 objects of 4,096 bytes, and 4 shards of 100 such rows."""
    root = tmp_path_factory.mktemp("bucket") / "my-data"
    generator = np.random.default_rng(0)
    for kind, count, rows in (("objects", 64, 1), ("shards", 4, 100)):
        (root / kind).mkdir(parents=True)
        for number in range(count):
            generator.random((rows, 1024), np.float32).tofile(root / kind / str(number))
    return root


@pytest.fixture
def subject(launcher, folder):
    def make(function, budget=None, step_time=None, **settings):
        options = Options(budget=budget, step_time=step_time, s3=str(folder))
        return in_fresh_processes(Case(f"{LOADERS}:{function}", settings), options, launcher)

    return make
