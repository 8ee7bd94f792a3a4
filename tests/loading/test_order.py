import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench_lib.loading import BatchOrder
from bench_lib.loading.permutation import Permutation

ORDERS = st.fixed_dictionaries(
    {
        "samples": st.integers(1, 700),
        "batch_size": st.integers(1, 9),
        "ranks": st.integers(1, 4),
        "shuffle": st.booleans(),
        "drop_last": st.booleans(),
        "bucket": st.booleans(),
    }
)


def shares(bucket, **arguments):
    lengths = np.arange(arguments["samples"]) * 7 % 31 if bucket else None
    return [BatchOrder(**arguments, lengths=lengths, rank=r) for r in range(arguments["ranks"])]


@given(ORDERS)
def test_ranks_share_every_sample_in_equally_many_batches(case):
    orders = shares(**case)
    epochs = [list(order) for order in orders]
    assert {len(batches) for batches in epochs} == {len(orders[0])}
    assert all(1 <= len(batch) <= case["batch_size"] for batches in epochs for batch in batches)
    counts = Counter(index for batches in epochs for batch in batches for index in batch)
    tail = case["samples"] % (case["batch_size"] * case["ranks"])
    assert set(counts) <= set(range(case["samples"]))
    assert len(counts) == case["samples"] - tail * case["drop_last"]
    padding = max(case["ranks"] - tail, 0) if tail and not case["drop_last"] else 0
    assert counts.total() - len(counts) == padding


@given(ORDERS, st.floats(0, 1))
def test_starting_late_gives_the_rest_of_that_epoch(case, share):
    order = shares(**case)[-1]
    order.set_epoch(3)
    whole, start = list(order), round(share * len(order))
    order.set_epoch(3, start)
    assert list(order) == whole[start:]


def test_starting_late_in_a_long_epoch():
    order = BatchOrder(100_003, 1000, shuffle=True)
    whole = list(order)
    order.set_epoch(0, 37)
    assert list(order) == whole[37:]


def test_the_order_follows_the_seed_and_the_epoch():
    order, twin, other = (BatchOrder(64, 8, shuffle=True, seed=seed) for seed in (0, 0, 1))
    first, second = list(order), list(order)
    assert first == list(twin) != second
    assert list(other) not in (first, second)


@pytest.mark.parametrize("size", [65_537, 100_000, 2**17, 2**17 + 1])
def test_a_large_shuffle_is_a_thorough_permutation(size):
    values = Permutation(size, (0, 0)).between(0, size)
    assert np.array_equal(np.sort(values), np.arange(size))
    for other in (np.arange(size), np.roll(values, 1), Permutation(size, (0, 1)).between(0, size)):
        assert abs(np.corrcoef(values, other)[0, 1]) < 0.02


def test_a_trillion_samples_take_little_memory():
    tracemalloc.start()
    batch = next(iter(BatchOrder(10**12, 4, shuffle=True)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(batch)) == 4
    assert peak < 2e6


def test_buckets_spare_most_of_the_padding_and_do_not_sort_the_epoch():
    lengths = np.random.default_rng(0).integers(16, 513, 3200)
    order = BatchOrder(3200, 32, shuffle=True, lengths=lengths)
    widths = [lengths[batch].max() for batch in order]
    assert lengths.sum() / (32 * sum(widths)) > 0.97
    assert 0.3 < np.mean(np.diff(widths) > 0) < 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1, not 0"),
        ({"rank": 2, "ranks": 2}, "rank must be from 0 to 1, not 2"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"lengths": [1, 2]}, r"shape \(5,\), not \(2,\)"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        BatchOrder(**{"samples": 5, "batch_size": 2} | arguments)
