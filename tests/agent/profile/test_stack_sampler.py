"""dlbench's own frames are never taken for the user's, even when it runs from a checkout."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from bench_lib.agent.profile import stack_sampler
from bench_lib.agent.profile.stack_sampler import StackSampler
from bench_lib.introspect.user_code import PACKAGE, is_users_file
from bench_lib.loading import ArrayBatches, BatchLoader
from bench_lib.system import threads


@pytest.fixture
def sampler(tmp_path):
    sampler = StackSampler(root=str(tmp_path))
    sampler.stage = "fetch"
    return sampler


def test_the_fast_path_is_a_library(sampler):
    def transform(batch):
        sampler.tick(0, sys._getframe(1))

    list(BatchLoader(ArrayBatches({"x": np.arange(2)}), 2, transform=transform))
    [stack] = sampler.hand_over()
    _, file, _, library = stack.splitlines()[-1].split("\t")
    assert (file, library) == ("bench_lib/loading/loader.py", "bench_lib")


def test_reading_a_gauge_is_not_the_loaders_time(sampler):
    def frame(function, caller=None):
        return SimpleNamespace(f_code=function.__code__, f_lineno=1, f_back=caller)

    sampler.tick(0, frame(threads.queued_seconds, frame(stack_sampler._unqueued_seconds)))
    assert sampler.hand_over() is None


def test_the_package_is_not_the_users_under_any_link(tmp_path):
    (tmp_path / "lent").symlink_to(PACKAGE)
    files = PACKAGE / "api.py", tmp_path / "lent/api.py", tmp_path / "api.py"
    assert [is_users_file(str(file)) for file in files] == [False, False, True]
