"""Pretraining windows of memory-mapped token files."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike, NDArray

from .sources import Batch, BatchSource, Indices, check_positive
from .token_files import TokenFile, TokenFileError
from .token_shards import AnyPath, locate_shards
from .token_sniffing import IGNORED_AS_UINT16, Doubt

_MOST_OPEN_SHARDS = 256
"""Each mapped file holds a descriptor, and a process usually may have 1024."""


class TokenWindows(BatchSource):
    """Cuts token files into windows of `seq_len` int64 `tokens`, with `labels` one token later.

    `path` is a token file, a list of them, or a folder or glob of shards. Of those two, validation
    and test shards are left out with a warning, and `notes` says what else was. Window i of a file
    starts at its token `i * seq_len`, and none spans two shards. `dtype` is needed only for a flat
    file whose contents leave it in doubt. With `materialise=False`, the fields are views of one
    array.
    """

    def __init__(
        self,
        path: AnyPath | Sequence[AnyPath],
        seq_len: int,
        *,
        dtype: DTypeLike | None = None,
        materialise: bool = True,
    ) -> None:
        check_positive(seq_len=seq_len)
        self.notes: list[str] = []
        self.files = locate_shards(path, dtype, self.notes.append)
        self.file = self.files[0]
        self.seq_len = seq_len
        self.materialise = materialise
        self._may_be_signed = all(file.may_be_signed for file in self.files)
        longest = max(self.files, key=lambda file: file.tokens)
        if longest.tokens <= seq_len:
            raise TokenFileError(
                f"{longest.path}: it has {longest.tokens} tokens, and needs over {seq_len}"
            )
        counts = (max(file.tokens - 1, 0) // seq_len for file in self.files)
        self._starts = list(accumulate(counts, initial=0))
        self._mapped: dict[int, NDArray[Any]] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getstate__(self) -> dict[str, Any]:
        """Leave the tokens out of a pickle: a spawned worker maps the files itself."""
        state = {name: value for name, value in vars(self).items() if name != "windows"}
        return state | {"_mapped": {}}

    @cached_property
    def windows(self) -> NDArray[Any]:
        """A row of `seq_len + 1` ids for each sample of the first shard, as a view of the file."""
        return self._windows_of(self.file)

    def locate(self, index: int) -> tuple[int, int]:
        """Return which of `files` holds a sample, and which of its windows the sample is."""
        shard = bisect_right(self._starts, index) - 1
        return shard, index - self._starts[shard]

    def window(self, index: int) -> NDArray[Any]:
        """Return the `seq_len + 1` ids of one sample, as a view of its file."""
        shard, place = self.locate(index)
        if (windows := self._mapped.get(shard)) is None:
            if len(self._mapped) >= _MOST_OPEN_SHARDS:
                self._mapped.clear()
            windows = self._mapped[shard] = self._windows_of(self.files[shard])
        ids: NDArray[Any] = windows[place]
        return ids

    def gather(self, indices: Indices) -> Batch:
        if len(self.files) == 1:
            ids = self.windows[indices]
        else:
            ids = np.stack([self.window(index) for index in indices.tolist()])
        if self._may_be_signed and ids.max() >= IGNORED_AS_UINT16:
            self._refuse_negative_ids(indices, ids)
        return tokens_and_labels(ids, self.materialise)

    def _refuse_negative_ids(self, indices: Indices, ids: NDArray[Any]) -> None:
        affected = indices[(ids == IGNORED_AS_UINT16).any(axis=1)]
        if len(affected):
            file = self.files[self.locate(affected[0])[0]]
            raise TokenFileError(f"{file.path}: {Doubt.SIGN.value}; name the token dtype")

    def _windows_of(self, file: TokenFile) -> NDArray[Any]:
        return sliding_window_view(file.mapped(), self.seq_len + 1)[:: self.seq_len]


def tokens_and_labels(ids: NDArray[Any], materialise: bool) -> Batch:
    """Split windows into `tokens` and `labels`. The batch may keep `ids`, so do not reuse it."""
    if materialise:
        tokens, labels = ids[..., :-1].astype(np.int64, "C"), ids[..., 1:].astype(np.int64, "C")
    else:
        ids = ids.astype(np.int64, copy=False)
        tokens, labels = ids[..., :-1], ids[..., 1:]
    return {"tokens": torch.from_numpy(tokens), "labels": torch.from_numpy(labels)}
