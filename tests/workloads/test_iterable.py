from itertools import islice

import pytest

from bench_lib.backends import prepare
from bench_lib.errors import UsageError

GOLDEN_SETTINGS = {"seed": 1, "shuffle_buffer": 3, "drop_last": True}


@pytest.fixture
def row_numbers(load):
    """Turn batches into the numbers of their rows."""

    def number(batches, workload="iterable-tiny"):
        (whole,) = load(workload, shuffle=False, batch_size=10_000)
        numbers = {row.tobytes(): i for i, row in enumerate(whole["input_ids"].numpy())}
        return [[numbers[row.tobytes()] for row in b["input_ids"].numpy()] for b in batches]

    return number


@pytest.mark.parametrize(("workload", "name"), [("iterable", "dummy"), ("iterable-tiny", "tiny")])
def test_rows_match_upstream(golden, load, sha256, workload, name):
    expected = golden["cerebras_datasets"][name]
    (whole,) = load(workload, shuffle=False, batch_size=10_000)
    assert list(whole["input_ids"].shape) == expected["shape"]
    assert {key: sha256(value) for key, value in whole.items()} == expected["sha256"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("workers0", {}),
        ("workers0_keep_last", {"drop_last": False}),
        ("workers2", {"num_workers": 2, "prefetch_factor": 10, "persistent_workers": True}),
    ],
)
def test_two_epochs_match_upstream(golden, load, row_numbers, name, settings):
    loader = load("iterable-tiny", **GOLDEN_SETTINGS | settings)
    assert [row_numbers(loader), row_numbers(loader)] == golden["cerebras_loader"][name]


@pytest.mark.parametrize("backend", ["torch", "accelerate"])
def test_fresh_workers_do_not_repeat_the_first_epoch(golden, row_numbers, backend):
    loader = prepare(f"iterable-tiny/{backend}", GOLDEN_SETTINGS | {"num_workers": 2})()
    first, second, third = (row_numbers(loader) for _ in range(3))
    assert first == golden["cerebras_loader"]["workers2_not_persistent"][0]
    assert first != second != third


@pytest.mark.parametrize("task", [0, 1])
def test_tasks_get_upstreams_shards(golden, load, row_numbers, task):
    loader = load("iterable-tiny", seed=1, shuffle_buffer=3, num_workers=2, tasks=2, task=task)
    expected = golden["cerebras_loader"]["tasks2_workers2_keep_last_by_rank"]
    assert [row_numbers(loader)] == expected[task]


def test_the_buffer_defaults_to_ten_batches(golden, load, row_numbers):
    first_three = islice(load("iterable", batch_size=4, seed=1), 3)
    expected = golden["cerebras_loader"]["dummy_batch4_buffer40_workers0_first3"]
    assert [row_numbers(first_three, "iterable")] == expected


def test_workers_share_the_rows_without_a_shuffle_too(load, row_numbers):
    batches = row_numbers(load("iterable-tiny", shuffle=False, num_workers=2))
    assert batches == [[0, 2], [1, 3], [4, 6], [5, 7], [8]]


def test_zero_is_a_seed(load, row_numbers):
    once, again, other = (row_numbers(load("iterable-tiny", seed=seed)) for seed in (0, 0, 1))
    assert once == again != other


def test_the_task_must_exist(load):
    with pytest.raises(UsageError, match=r"below tasks \(2\), not 2"):
        load("iterable", tasks=2, task=2)
