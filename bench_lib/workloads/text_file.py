"""Rows of real text through a real tokenizer, on the fly or ahead of time."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset, IterableDataset, get_worker_info

from ..errors import UnsupportedError
from ..files.defaults import default_text
from ..files.tables import Table
from ..system.scratch import temporary_folder
from .base import CaseSettings, Storage, WorkloadPlan
from .latency import delayed, note_delay
from .ragged import Row, Rows
from .text_input import GPT2, open_text

_ROWS_PACKED_TOGETHER = 256
"""Packing starts afresh this often, so that the windows do not depend on who packs them."""


@dataclass(frozen=True, repr=False)
class Texts(Dataset[Row]):
    texts: list[str]
    tokenizer: Any
    seq_len: int

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> Row:
        return {"input_ids": self._encoded(self.texts[index])}

    def ahead(self) -> Rows:
        return Rows([{"input_ids": ids} for ids in self._encoded(self.texts)])

    def _encoded(self, text: str | list[str]) -> Any:
        return self.tokenizer(text, truncation=True, max_length=self.seq_len)["input_ids"]


@dataclass(frozen=True, repr=False)
class Packed(IterableDataset[Row]):
    texts: list[str]
    tokenizer: Any
    seq_len: int
    latency: float = 0

    def __iter__(self) -> Iterator[Row]:
        info = get_worker_info()
        starts = range(0, len(self.texts), _ROWS_PACKED_TOGETHER)
        for start in starts[info.id :: info.num_workers] if info else starts:
            ids = self._joined(self.texts[start : start + _ROWS_PACKED_TOGETHER])
            for first in range(0, len(ids), self.seq_len):
                if self.latency:
                    time.sleep(self.latency)
                yield {"input_ids": ids[first : first + self.seq_len]}

    def ahead(self) -> Rows:
        return Rows(list(self))

    def _joined(self, texts: list[str]) -> list[int]:
        end = self.tokenizer.eos_token_id
        joined = list[int]()
        for ids in self.tokenizer(texts, verbose=False)["input_ids"]:
            joined += ids if end is None or ids[-1:] == [end] else [*ids, end]
        return joined


def plan(settings: CaseSettings) -> WorkloadPlan:
    storage = Storage()
    table, tokenizer = open_text(
        settings, storage, GPT2, None if settings["path"] else default_text()
    )
    planned = partial(_plan, settings, storage, tokenizer)
    return replace(
        planned(table.texts), downloading=lambda read: planned(partial(_downloaded, table, read))
    )


def _downloaded(table: Table, read: Callable[[Path], bytes]) -> list[str]:
    """Fetch the table's files, as `datasets` does before it loads them, and read the copies."""
    with temporary_folder() as folder:
        for file in table.files:
            copy = folder / file.relative_to("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(read(file))
        return replace(table, path=folder / table.path.relative_to("/")).texts()


def _plan(
    settings: CaseSettings, storage: Storage, tokenizer: Any, texts: Callable[[], list[str]]
) -> WorkloadPlan:
    latency = settings["latency"]
    collate = partial(tokenizer.pad, return_tensors="pt")

    def rows() -> Texts | Packed:
        return (Packed if settings["pack"] else Texts)(texts(), tokenizer, settings["seq_len"])

    if settings["tokenize"] == "ahead":
        return delayed(WorkloadPlan(lambda: rows().ahead(), collate, storage=storage), latency)
    if not settings["pack"]:
        return delayed(WorkloadPlan(rows, collate, storage=storage), latency)
    if settings["ranks"]:
        raise UnsupportedError("packing on the fly gives ranks unequal shares; use tokenize=ahead")
    if latency:
        note_delay(storage.note, latency)
    return WorkloadPlan(
        lambda: Packed(texts(), tokenizer, settings["seq_len"], latency),
        collate,
        rows=lambda: Packed(texts(), tokenizer, settings["seq_len"]),
        storage=storage,
    )
