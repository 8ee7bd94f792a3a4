"""Accelerate's MRPC loader: BERT sentence pairs, padded by `tokenizer.pad`."""

from functools import partial
from typing import Any

from ..errors import UsageError
from .base import Options, Plan
from .ragged import Row, Rows, check_lengths, padding_tokenizer, random_rows

# The ids of bert-base-cased.
PAD, CLS, SEP = 0, 101, 102
WORDS = range(1000, 28_996)
SPECIAL_TOKENS = 3
FIELDS = ["input_ids", "token_type_ids", "attention_mask"]


class PairCollate:
    """Pad to `width`, or to the longest row if that is None."""

    def __init__(self, width: int | None) -> None:
        self.tokenizer = padding_tokenizer(PAD, FIELDS)
        self.width = width

    def __call__(self, rows: list[Row]) -> Any:
        padding = "longest" if self.width is None else "max_length"
        return self.tokenizer.pad(rows, padding=padding, max_length=self.width, return_tensors="pt")


def pair_row(first: list[int], second: list[int], label: int, pad_to: int = 0) -> Row:
    """`[CLS] first [SEP] second [SEP]`, as BERT's tokenizer encodes a pair."""
    ids = [CLS, *first, SEP, *second, SEP]
    padding = [PAD] * (pad_to - len(ids))
    return {
        "input_ids": ids + padding,
        "token_type_ids": [0] * (len(first) + 2) + [1] * (len(second) + 1) + padding,
        "attention_mask": [1] * len(ids) + padding,
        "labels": label,
    }


def plan(options: Options) -> Plan:
    check_lengths(options)
    width = options["padding"] if isinstance(options["padding"], int) else None
    for key, length in (("min_len", options["min_len"]), ("padding", width)):
        if length is not None and length < SPECIAL_TOKENS:
            raise UsageError(
                f"{key} must hold a pair's {SPECIAL_TOKENS} special tokens, not {length}"
            )
    return Plan(
        partial(_dataset, options, width),
        PairCollate(width),
        shuffle_seed=options["seed"] if options["shuffle"] else None,
        collate_only=options["collate_only"],
    )


def _dataset(options: Options, width: int | None) -> Rows:
    # Upstream pads to max_length while it tokenizes, so its collate is handed full rows.
    pad_to = options["max_len"] if options["padding"] == "max_length" else 0
    rows = []
    for index, tokens in enumerate(random_rows(options, WORDS)):
        words = tokens[:width][SPECIAL_TOKENS:]
        middle = len(words) // 2
        rows.append(pair_row(words[:middle], words[middle:], index % 2, pad_to))
    return Rows(rows)
