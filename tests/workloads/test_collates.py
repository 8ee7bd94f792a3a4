import pytest
import torch

from bench_lib.errors import UsageError
from bench_lib.workloads.collate_causal import CausalCollate
from bench_lib.workloads.collate_pairs import SEP, PairCollate, pair_row

PRECISIONS = [("no", "fp32"), ("bf16", "bf16"), ("bf16", "fp16"), ("fp8", "fp8")]


def as_lists(batch):
    assert {tensor.dtype for tensor in batch.values()} == {torch.int64}
    return {key: tensor.tolist() for key, tensor in batch.items()}


@pytest.mark.parametrize("shift", [True, False])
@pytest.mark.parametrize(("precision", "dtype"), PRECISIONS)
def test_causal_batches_match_upstream(golden, precision, dtype, shift):
    rows = [{"input_ids": ids} for ids in golden["causal_collate"]["input"]]
    expected = golden["causal_collate"]["shifted" if shift else "unshifted"][precision]
    if shift:  # The values are accelerate 1.12's; 1.14 cut the mask to the inputs' width.
        expected = expected | {"attention_mask": [row[:-1] for row in expected["attention_mask"]]}
    assert as_lists(CausalCollate(None, dtype, shift)(rows)) == expected


@pytest.mark.parametrize("shift", [True, False])
@pytest.mark.parametrize(("precision", "dtype"), PRECISIONS)
def test_causal_widths_match_upstream(golden, load, precision, dtype, shift):
    def width(**settings):
        (batch,) = load("collate-causal", samples=8, dtype=dtype, shift=shift, **settings)
        return batch["input_ids"].shape[1]

    expected = golden["causal_collate"]["shifted" if shift else "unshifted"]
    assert width(min_len=8, max_len=8) == expected["width_when_longest_is_8"][precision]
    assert width(padding=128) == expected["width_on_xla"][precision]


def test_ragged_pairs_match_upstream(golden):
    expected = golden["pair_collate"]
    assert as_lists(PairCollate(None)(expected["ragged_input"])) == expected["ragged_output"]


def test_pre_padded_pairs_match_upstream(golden, sha256):
    expected = golden["pair_collate"]["pipeline"]
    rows = []
    for ids, label in zip(expected["first16"]["input_ids"], expected["labels"], strict=True):
        middle, end = (i for i, token in enumerate(ids) if token == SEP)
        rows.append(pair_row(ids[1:middle], ids[middle + 1 : end], label, pad_to=512))
    batch = PairCollate(None)(rows)
    assert batch.pop("labels").tolist() == expected["labels"]
    assert {key: sha256(value) for key, value in batch.items()} == expected["sha256"]


@pytest.mark.parametrize("padding", ["max_length", "longest", 128])
def test_pairs_are_padded_as_asked(load, padding):
    for batch in load("collate-pairs", samples=12, batch_size=2, padding=padding):
        lengths = batch["attention_mask"].sum(1)
        width = {"max_length": 512, "longest": lengths.max()}.get(padding, padding)
        assert batch["input_ids"].shape == (2, width)
        assert batch["input_ids"][[0, 1], lengths - 1].tolist() == [SEP, SEP]


@pytest.mark.parametrize("workload", ["collate-pairs", "collate-causal"])
def test_row_lengths_span_their_bounds(load, workload):
    (batch,) = load(workload, samples=32, min_len=3, max_len=5)
    assert batch["attention_mask"].sum(1).unique().tolist() == [3, 4, 5]


@pytest.mark.parametrize("workload", ["collate-pairs", "collate-causal"])
def test_the_collate_alone_gives_the_loaders_batches(load, workload):
    alone = load(workload, samples=40, max_len=32, collate_only=True)
    in_loader = load(workload, samples=40, max_len=32)
    assert isinstance(alone.loader, list)
    assert list(map(as_lists, alone)) == list(map(as_lists, in_loader))


@pytest.mark.parametrize(
    ("workload", "settings", "message"),
    [
        ("collate-causal", {"min_len": 600}, r"min_len \(600\) is above max_len \(512\)"),
        ("collate-pairs", {"padding": 2}, "padding must hold"),
        ("collate-pairs", {"min_len": 2}, "min_len must hold"),
    ],
)
def test_impossible_lengths_are_explained(load, workload, settings, message):
    with pytest.raises(UsageError, match=message):
        load(workload, **settings)
