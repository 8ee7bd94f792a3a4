import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench_lib.core.wording import as_flags

FAULTS = {
    "unsharded": "duplicate-samples",
    "unsharded_and_augmented": "duplicate-samples",
    "unsharded_and_endless": "duplicate-samples",
    "dropped_tails": "missing-samples",
    "epoch_set_in_the_parent": "frozen-shuffle",
    "epoch_counted_in_the_worker": "frozen-shuffle",
    "constant_seed_in_a_sampler": "frozen-shuffle",
    "constant_seed_in_a_stream": "frozen-shuffle",
    "stored_generator": "repeated-randomness",
    "stored_generator_for_flips": "repeated-randomness",
    "stored_generator_in_a_stream": "repeated-randomness",
    "opened_before_the_fork": "wrong-content",
    "one_buffer": "reused-buffer",
    "one_buffer_in_workers": "reused-buffer",
    "state_counts_prefetched": "bad-resume",
    "offset_outlives_its_epoch": "bad-resume",
}
FAULTS_OF_RANKS = {
    "no_sampler_on_ranks": "duplicate-samples",
    "three_shards": "uneven-ranks",
    "one_seed_on_all_ranks": "repeated-randomness",
    "prepared_twice": "missing-samples",
}


def alarms(found):
    return {f.code: f.severity for f in found.findings if f.severity != "note"}


QUICK = {"unsharded", "constant_seed_in_a_sampler", "one_buffer", "state_counts_prefetched"}


@pytest.mark.parametrize(
    ("name", "code"),
    [
        pytest.param(name, code, marks=[] if name in QUICK else pytest.mark.slow)
        for name, code in (FAULTS | FAULTS_OF_RANKS).items()
    ],
)
def test_a_fault_is_found_and_its_twin_raises_nothing(audit, name, code):
    how = {"ranks": 2} if name in FAULTS_OF_RANKS else {"budget": 2 if "endless" in name else None}
    assert alarms(audit(name, healthy=False, **how)) == {code: "error"}
    assert alarms(audit(name, healthy=True, **how)) == {}


def test_a_finding_has_counts_examples_and_a_fix(audit):
    found = audit("unsharded", healthy=False)
    [finding] = found.findings
    assert (found.status, found.samples) == ("invalid", 20)
    assert finding.counts == {"delivered": 20, "repeated": 10}
    assert len(finding.examples) == 5
    assert "get_worker_info" in finding.fix


@pytest.mark.slow
def test_padding_and_the_need_for_set_epoch_are_notes(audit):
    found = audit("no_sampler_on_ranks", healthy=True, ranks=2)
    assert [(share.samples, share.batches) for share in found.ranks] == [(17, 5), (17, 5)]
    assert [f.code for f in found.findings] == ["padded-samples", "needs-set-epoch"]


def test_an_endless_loader_says_what_was_not_reached(audit):
    found = audit("unsharded_and_endless", healthy=True, budget=1)
    assert not found.complete
    assert any("the 250 ms that --budget leaves" in as_flags(item) for item in found.unchecked)


@pytest.mark.slow
def test_the_digest_ignores_order_batching_padding_workers_and_ranks(audit):
    def digest(target="collate-causal/torch", **changes):
        return audit(target, samples=48, max_len=40, **changes).digest

    ways = {"batch_size": 5}, {"batch_size": 1}, {"num_workers": 2}, {"ranks": 2}
    assert {digest(**way) for way in ways} == {digest()} != {digest(seed=1)}


@pytest.mark.slow
@settings(max_examples=15)
@given(
    per_rank=st.integers(1, 25),
    batch_size=st.integers(1, 8),
    num_workers=st.integers(0, 3),
    ranks=st.integers(1, 3),
    stream=st.booleans(),
    data=st.data(),
)
def test_a_correct_loader_raises_nothing_and_a_planted_fault_is_found(
    audit, per_rank, ranks, data, **shape
):
    size = per_rank * ranks + ranks
    shape |= {"size": size, "victim": data.draw(st.integers(0, size - 1))}
    if ranks > 1:
        shape["ranks"] = ranks
    else:  # With no ranks, the fault has to lie in the workers.
        shape |= {"stream": True, "num_workers": shape["num_workers"] or 1}
    assert alarms(audit("planted", fault="none", **shape)) == {}
    fault, code = data.draw(st.sampled_from([("loss", "missing"), ("repeat", "duplicate")]))
    assert alarms(audit("planted", fault=fault, **shape))[f"{code}-samples"] == "error"
