"""Pretraining windows of a memory-mapped token file."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike, NDArray

from .sources import Batch, BatchSource, Indices, check_positive
from .token_files import TokenFileError, locate_tokens


class TokenWindows(BatchSource):
    """Sample i is `seq_len` int64 `tokens` from token `i * seq_len` on, and `labels`, one later.

    `dtype` is needed only for a flat file whose contents leave it in doubt. The two fields are
    views of one array, unless `materialise` is set.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        seq_len: int,
        *,
        dtype: DTypeLike | None = None,
        materialise: bool = False,
    ) -> None:
        check_positive(seq_len=seq_len)
        self.file = locate_tokens(Path(path).expanduser().absolute(), dtype)
        self.seq_len, self._materialise = seq_len, materialise
        if self.file.tokens <= seq_len:
            raise TokenFileError(
                f"{self.file.path}: it has {self.file.tokens} tokens, and needs over {seq_len}"
            )

    def __len__(self) -> int:
        return (self.file.tokens - 1) // self.seq_len

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker maps the file itself."""
        return {name: value for name, value in vars(self).items() if name != "windows"}

    @cached_property
    def windows(self) -> NDArray[Any]:
        """A row of `seq_len + 1` ids for each sample, as a view of the file."""
        return sliding_window_view(self.file.mapped(), self.seq_len + 1)[:: self.seq_len]

    def gather(self, indices: Indices) -> Batch:
        return tokens_and_labels(self.windows[indices], self._materialise)


def tokens_and_labels(ids: NDArray[Any], materialise: bool) -> Batch:
    """`ids` is given up to the batch."""
    if materialise:
        tokens, labels = ids[..., :-1].astype(np.int64), ids[..., 1:].astype(np.int64)
    else:
        ids = ids.astype(np.int64, copy=False)
        tokens, labels = ids[..., :-1], ids[..., 1:]
    return {"tokens": torch.from_numpy(tokens), "labels": torch.from_numpy(labels)}
