"""NeMo's mock GPT data: every sample is drawn afresh from its own generator."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..catalogue import MEGATRON_SETTINGS
from ..errors import UnsupportedError, UsageError
from .base import Options, Plan
from .megatron import MegatronSampler, RampUp


class MockGPT(Dataset[dict[str, Tensor]]):
    def __init__(self, samples: int, seq_len: int, vocab_size: int, seed: int, mask: bool) -> None:
        self.samples = samples
        self.seq_len = seq_len
        self.vocab_size = vocab_size
        self.seed = seed
        self.constants = {"loss_mask": torch.ones(seq_len), "position_ids": torch.arange(seq_len)}
        if mask:
            positions = np.arange(seq_len)
            in_the_future = positions > positions[:, None]
            self.constants["attention_mask"] = torch.from_numpy(in_the_future[None])

    def __len__(self) -> int:
        return self.samples

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        if not 0 <= index < self.samples:
            raise IndexError(f"index {index} is outside a split of {self.samples} samples")
        generator = np.random.default_rng(self.seed + index)
        ids = torch.from_numpy(generator.integers(self.vocab_size, size=self.seq_len + 1))
        return {"tokens": ids[:-1], "labels": ids[1:], **self.constants}


def plan(options: Options) -> Plan:
    arguments = {key: options[key] for key in ("samples", "seq_len", "vocab_size", "seed", "mask")}
    sampler = _sampler(options)

    def for_rank(rank: int, ranks: int) -> Plan:
        if options["data_parallel_size"] != 1:
            raise UsageError("give ranks or data_parallel_size, not both")
        return plan({**options, "data_parallel_size": ranks, "data_parallel_rank": rank})

    return Plan(
        partial(MockGPT, **arguments),
        batch_sampler=sampler,
        has_floats=True,
        for_rank=None if sampler is None else for_rank,
    )


def _sampler(options: Options) -> MegatronSampler | None:
    if options["sampler"] != "megatron":
        for key, setting in MEGATRON_SETTINGS.items():
            if options[key] != setting.default:
                raise UnsupportedError(f"{key} has no effect without sampler=megatron")
        return None
    if options["consumed_samples"] and options["split"] != "train":
        raise UnsupportedError("consumed_samples has no effect: only the train split resumes")
    return MegatronSampler(
        samples=options["samples"],
        micro_batch_size=options["batch_size"],
        global_batch_size=options["global_batch_size"],
        ranks=options["data_parallel_size"],
        rank=options["data_parallel_rank"],
        consumed=options["consumed_samples"],
        drop_last=options["drop_last"] or options["split"] != "test",
        rampup=None if options["rampup"] is None else RampUp.parse(options["rampup"]),
    )
