"""Accelerate's autoregressive loader: rows padded by `tokenizer.pad`, and labels made from them."""

from functools import partial
from typing import Any

import torch

from .base import Options, Plan
from .ragged import Row, Rows, check_lengths, padding_tokenizer, random_rows

PAD = 50_256  # GPT-2's end of text, and the last id of its vocabulary.
IGNORED = -100
WIDTH_MULTIPLES = {"fp32": None, "fp16": 8, "bf16": 8, "fp8": 16}


class CausalCollate:
    """Pad to `width`, or to the longest row if that is None, and align the result for `dtype`."""

    def __init__(self, width: int | None, dtype: str, shift: bool) -> None:
        self.tokenizer = padding_tokenizer(PAD, ["input_ids", "attention_mask"])
        self.width = width
        self.multiple = WIDTH_MULTIPLES[dtype]
        self.shift = shift

    def __call__(self, rows: list[Row]) -> Any:
        width = self.width or max(len(row["input_ids"]) for row in rows)
        batch = self.tokenizer.pad(
            rows,
            padding="max_length",
            max_length=width + 1 if self.shift else width,
            pad_to_multiple_of=self.multiple,
            return_tensors="pt",
        )
        labels = ids = batch["input_ids"]
        if self.shift:
            batch["input_ids"], labels = ids[:, :-1], ids[:, 1:]
            batch["attention_mask"] = batch["attention_mask"][:, :-1]
        batch["labels"] = torch.where(labels == PAD, IGNORED, labels)
        return batch


def plan(options: Options) -> Plan:
    check_lengths(options)
    width = options["padding"] if isinstance(options["padding"], int) else None
    return Plan(
        partial(_dataset, options, width),
        CausalCollate(width, options["dtype"], options["shift"]),
        pads_for_dtype=True,
        collate_only=options["collate_only"],
    )


def _dataset(options: Options, width: int | None) -> Rows:
    return Rows([{"input_ids": tokens[:width]} for tokens in random_rows(options, range(PAD))])
