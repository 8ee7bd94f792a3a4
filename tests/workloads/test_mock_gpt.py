import pytest
import torch

from bench_lib.errors import UsageError


def test_short_samples_match_upstream(golden, load):
    expected = golden["mock_gpt_dataset"]
    dataset = load("mock-gpt", seq_len=8).dataset
    for index, sample in expected["seq8"].items():
        constants = {key: expected[f"seq8_{key}"] for key in ("loss_mask", "position_ids")}
        assert {k: v.tolist() for k, v in dataset[int(index)].items()} == sample | constants


def test_default_samples_match_upstream(golden, load, sha256):
    expected = golden["mock_gpt_dataset"]
    dataset = load("mock-gpt").dataset
    for index, digests in expected["seq2048_sha256"].items():
        constants = {k: expected[f"seq2048_{k}_sha256"] for k in ("loss_mask", "position_ids")}
        assert {k: sha256(v) for k, v in dataset[int(index)].items()} == digests | constants


def test_mask_matches_upstream(golden, load):
    mask = load("mock-gpt", seq_len=4, mask=True).dataset[0]["attention_mask"]
    assert mask.dtype == torch.bool
    assert mask.tolist() == golden["mock_gpt_dataset"]["seq4_attention_mask"]


@pytest.mark.parametrize("variant", ["no_TE_flag_false", "TE_flag_false", "TE_flag_true"])
def test_seed_reaches_what_the_upstream_module_delivers(golden, load, variant):
    expected = golden["mock_gpt_module"][variant]
    dataset = load("mock-gpt", seq_len=8, seed=expected["effective_seed"]).dataset
    assert {i: dataset[int(i)]["tokens"].tolist() for i in expected["tokens"]} == expected["tokens"]


@pytest.mark.parametrize("index", [-1, 5])
def test_indices_are_checked(load, index):
    with pytest.raises(IndexError, match="5 samples"):
        load("mock-gpt", samples=5).dataset[index]


def test_vocabulary_bounds_the_ids(load):
    assert next(iter(load("mock-gpt", vocab_size=3)))["tokens"].unique().tolist() == [0, 1, 2]


def test_ranks_get_upstreams_micro_batches(golden, load):
    for case in golden["megatron_sampler"]["cases"]:
        for rank in (0, 1):
            loader = load(
                "mock-gpt",
                seq_len=8,
                sampler="megatron",
                split="train" if case["drop_last"] else "test",
                samples=case["total"],
                batch_size=2,
                global_batch_size=case["global"],
                data_parallel_size=2,
                data_parallel_rank=rank,
                consumed_samples=case["consumed"],
            )
            expected = [indices for indices in case[f"rank{rank}"] if indices]
            assert list(loader.batch_sampler) == expected
            assert len(loader) == len(list(loader)) == len(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"consumed_samples": 10_000}, "consumed_samples must be below 10000"),
        ({"global_batch_size": 6}, r"multiple of batch_size x data_parallel_size \(4\)"),
        ({"data_parallel_rank": 1}, "data_parallel_rank must be below 1"),
        ({"rampup": "4,4,8"}, "START:INCREMENT:SAMPLES"),
        ({"rampup": "4:0:8"}, "positive increment"),
        ({"rampup": "2:2:8"}, "must start at"),
        ({"rampup": "4:3:8"}, "misses global_batch_size 8"),
        ({"rampup": "12:4:8"}, "misses global_batch_size 8"),
    ],
)
def test_bad_sampler_settings_are_explained(load, settings, message):
    with pytest.raises(UsageError, match=message):
        load("mock-gpt", sampler="megatron", **settings)
