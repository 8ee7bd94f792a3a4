"""Pretraining windows of a memory-mapped file of token ids."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..core.wording import setting
from ..errors import UsageError
from ..files.defaults import default_tokens
from ..loading import TokenWindows
from ..loading.token_files import TokenFileError
from ..loading.token_shards import LeftOutWarning
from .base import CaseSettings, Piece, RawSample, Storage, Stored, WorkloadPlan
from .latency import delayed


class Windows(Dataset[dict[str, Tensor]]):
    """Reads one window at a time, as nanoGPT and Megatron do."""

    def __init__(self, source: TokenWindows) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        ids = torch.from_numpy(self._source.window(index).astype(np.int64))
        return {"tokens": ids[:-1], "labels": ids[1:]}

    def piece(self, index: int) -> Piece:
        shard, place = self._source.locate(index)
        file = self._source.files[shard]
        width = file.dtype.itemsize
        start = file.offset + place * self._source.seq_len * width
        span = range(start, start + (self._source.seq_len + 1) * width)
        return Piece(file.path, lambda data: {"ids": np.frombuffer(data, file.dtype)}, span)


def plan(settings: CaseSettings) -> WorkloadPlan:
    path = settings["path"] or default_tokens()
    seq_len = settings["seq_len"]

    def opened(materialise: bool = True) -> TokenWindows:
        with warnings.catch_warnings(action="ignore", category=LeftOutWarning):  # It is a note.
            dtype = settings["token_dtype"]
            return TokenWindows(path, seq_len, dtype=dtype, materialise=materialise)

    try:
        source = opened()
    except TokenFileError as error:
        hint = f" with {setting('token_dtype')}" if str(error).endswith("token dtype") else ""
        raise UsageError(f"{error}{hint}") from None

    def raw_samples() -> Iterator[RawSample]:
        native = source.file.dtype.newbyteorder("=")
        windows = map(opened().window, range(len(source)))
        return ({"ids": ids.astype(native)} for ids in windows)

    unhurried = WorkloadPlan(
        lambda: Windows(opened()),
        shuffle_seed=settings["seed"] if settings["shuffle"] else None,
        lazy_shuffle=True,
        most_checked=10**8 // seq_len,
        batches=lambda how: opened(materialise=how["materialise"]),
        stored=Stored(
            ("token-file", seq_len, str(source.file.dtype)),
            raw_samples,
            decode_window,
            Windows(source).piece,
        ),
        storage=Storage([file.path for file in source.files], source.notes),
    )
    return delayed(unhurried, settings["latency"])


def decode_window(raw_sample: RawSample) -> dict[str, Any]:
    ids = raw_sample["ids"]
    return {"tokens": ids[..., :-1].astype(np.int64), "labels": ids[..., 1:].astype(np.int64)}
