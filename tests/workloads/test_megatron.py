from dataclasses import replace
from itertools import accumulate, islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench_lib.workloads.megatron import MegatronSampler, RampUp

RAMPED = MegatronSampler(2000, 2, 16, ranks=2, rampup=RampUp(4, 4, 48))


def test_resuming_follows_upstreams_schedule(golden):
    for consumed, global_batch, micro_batches in golden["megatron_rampup"]["schedule"]:
        assert RAMPED.global_batch_size_at(consumed) == global_batch
        assert len(next(replace(RAMPED, consumed=consumed).steps())) == micro_batches


def test_steps_are_upstreams_without_its_uncounted_first(golden):
    counted = golden["megatron_rampup"]["nemo_steps"][1:]
    sizes = [len(step) * 4 for step in islice(RAMPED.steps(), len(counted))]
    assert sizes == [used for _, used, _, _ in counted]
    assert list(accumulate(sizes)) == [consumed for _, _, consumed, _ in counted]


def test_rampup_leaves_the_order_alone():
    assert list(RAMPED) == list(replace(RAMPED, rampup=None))


@pytest.mark.parametrize("rampup", [RampUp(16, 4, 48), RampUp(4, 4, 0)])
def test_a_ramp_of_no_height_or_length_is_the_full_batch(rampup):
    assert replace(RAMPED, rampup=rampup).global_batch_size_at(0) == 16


@settings(max_examples=60)
@given(st.integers(0, 20), st.integers(1, 60), st.integers(1, 5), st.integers(1, 4), st.booleans())
def test_ranks_deliver_each_remaining_sample_once(consumed, left, micro, ranks, drop_last):
    samplers = [
        MegatronSampler(consumed + left, micro, 2 * micro * ranks, ranks, rank, consumed, drop_last)
        for rank in range(ranks)
    ]
    kept = left - left % (micro * ranks) if drop_last else left
    delivered = sorted(index for sampler in samplers for batch in sampler for index in batch)
    assert delivered == list(range(consumed, consumed + kept))
    assert all(len(sampler) == len(list(sampler)) for sampler in samplers)
