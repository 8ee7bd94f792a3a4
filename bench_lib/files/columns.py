"""Finds the wanted columns of a table by name, or by what they hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UsageError

_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    names: tuple[str, ...]
    """What it may be called."""
    given: bool = False
    """The user named it, so no other will do."""
    text: bool = True

    def places_in(self, header: Sequence[str]) -> list[int]:
        exact = [place for place, name in enumerate(header) if self.given and name in self.names]
        names = set(map(_plain, self.names))
        return exact or [place for place, name in enumerate(header) if _plain(name) in names]


def text_column(given: str | None) -> list[Column]:
    usual = Column(("text", "content", "sentence", "document", "body"))
    return [Column((given,), given=True) if given else usual]


def pair_columns(given: str | None) -> list[Column]:
    if given is None:
        return [
            Column(("sentence1", "#1 string", "text1", "premise", "question1")),
            Column(("sentence2", "#2 string", "text2", "hypothesis", "question2")),
            Column(("label", "labels", "quality", "gold_label", "is_duplicate"), text=False),
        ]
    if len(names := given.split(":")) != 3:
        raise UsageError(f"for pairs, column is FIRST:SECOND:LABEL, not {given!r}")
    return [Column((name,), True, text=place < 2) for place, name in enumerate(names)]


def find_columns(
    path: Path, wanted: Sequence[Column], header: Sequence[str], rows: Sequence[Sequence[Any]]
) -> list[int]:
    """`rows` are the table's first. A lone text column is obvious whatever its name."""
    form = "NAME" if len(wanted) == 1 else "FIRST:SECOND:LABEL"
    found = []
    for column in wanted:
        places = column.places_in(header)
        if not places and len(wanted) == 1 and not column.given:
            places = [i for i in range(len(header)) if any(_is_text(row[i:][:1]) for row in rows)]
        if len(places) != 1:
            names = ", ".join(repr(header[i][:40]) for i in (places or range(len(header)))[:20])
            cause = "it could be any of" if places else "there is none among"
            raise UsageError(
                f"{path}: looking for the column {column.names[0]!r}, {cause} {names}; "
                f"give --set column={form}"
            )
        found.append(places[0])
    return found


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _is_text(cells: Sequence[Any]) -> bool:
    return any(isinstance(cell, str) and cell.strip() and not is_number(cell) for cell in cells)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
