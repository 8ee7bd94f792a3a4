"""The one reader of text and tables, in any of the formats."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UsageError
from .columns import Column, pair_columns, text_column
from .delimited import QuotingError, delimited_rows
from .formats import Rows, json_rows, parquet_rows, text_rows

MOST_CHARACTERS = 2**31
_ROW_OVERHEAD = 64
"""What a row takes in memory beyond its text, so that endless empty rows reach the limit too."""
_SURROGATE = re.compile("[\ud800-\udfff]")
_FORMATS = {
    "parquet": (".parquet", ".pq"),
    "json": (".jsonl", ".ndjson", ".json"),
    "delimited": (".csv", ".tsv", ".tab"),
    "wikitext": (".raw", ".tokens"),
}


@dataclass(frozen=True)
class Table:
    path: Path
    note: Callable[[str], object]
    """Is told of whatever is left out."""
    column: str | None = None
    encoding: str | None = None
    max_rows: int | None = None

    @property
    def format(self) -> str:
        name = self.path.name.lower().removesuffix(".gz")
        return next((kind for kind, ends in _FORMATS.items() if name.endswith(ends)), "text")

    def texts(self, as_corpus: bool = False) -> list[str]:
        """`as_corpus` gives rows as `datasets` does for WikiText: with newlines, and empty ones."""
        wanted, wikitext = text_column(self.column), as_corpus and self.format == "wikitext"
        if self.format not in ("text", "wikitext"):
            rows = self._read(wanted, keep_empty=as_corpus and self.format != "delimited")
        elif self.column:
            raise UsageError(f"{self.path}: it has no columns; a table's name ends in .csv or .tsv")
        else:
            rows = self._checked(text_rows(self.path, self.encoding, wikitext), wanted, wikitext)
        return [text for (text,) in rows]

    def pairs(self) -> list[tuple[str, str, int]]:
        """Labels are numbered as they first appear."""
        numbers: dict[str, int] = {}
        return [
            (first, second, numbers.setdefault(str(label), len(numbers)))
            for first, second, label in self._read(pair_columns(self.column), keep_empty=False)
        ]

    def _read(self, wanted: Sequence[Column], keep_empty: bool) -> list[list[Any]]:
        if self.format == "parquet":
            return self._checked(parquet_rows(self.path, wanted), wanted, keep_empty)
        if self.format == "json":
            return self._checked(json_rows(self.path, self.encoding, wanted), wanted, keep_empty)
        arguments = self.path, self.encoding, wanted, self.note
        try:
            return self._checked(delimited_rows(*arguments), wanted, keep_empty)
        except QuotingError:
            self.note(f"{self.path.name}: its quotes do not enclose cells, so they count as text.")
            return self._checked(delimited_rows(*arguments, quoted=False), wanted, keep_empty)

    def _checked(self, rows: Rows, wanted: Sequence[Column], keep_empty: bool) -> list[list[Any]]:
        kept: list[list[Any]] = []
        unit, empty, size = "row" if self.format == "parquet" else "line", 0, 0
        for number, values in rows:
            size += _ROW_OVERHEAD + sum(len(value) for value in values if isinstance(value, str))
            if size > MOST_CHARACTERS:
                raise UsageError(
                    f"{self.path}, {unit} {number}: the text is over the limit of "
                    f"{MOST_CHARACTERS:,} characters; read less of it with --set max_rows=N"
                )
            if all(map(_is_empty, values)):
                empty += 1
                kept += [[""] * len(values)] * keep_empty
            elif cause := next(filter(None, map(_fault, values, wanted)), None):
                raise UsageError(f"{self.path}, {unit} {number}: {cause}")
            else:
                kept.append(values)
            if len(kept) == self.max_rows:
                break
        if not any(any(values) for values in kept):
            raise UsageError(f"{self.path}: it holds no text")
        if empty and not keep_empty:
            self.note(f"{self.path.name}: empty rows were left out ({empty:,}).")
        return kept


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _fault(value: Any, column: Column) -> str | None:
    if _is_empty(value):
        return f"{column.names[0]!r} is empty"
    if column.text and not isinstance(value, str):
        return f"{column.names[0]!r} is of type {type(value).__name__}, not text"
    if column.text and not value.isascii() and _SURROGATE.search(value):
        return "the text holds half of a surrogate pair"
    return None
