"""The rows of CSV and TSV files, as programs and spreadsheets write them."""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..errors import UsageError
from .columns import Column, find_columns, is_number
from .formats import ROWS_STUDIED, Rows
from .lines import LONGEST_LINE, lines_of

_DELIMITERS = ",\t;|"
Cells = tuple[int, list[str]]


class QuotingError(UsageError):
    """A tab-separated file does not parse with quotes. It may well use none, as MRPC's do."""


def delimited_rows(
    path: Path,
    encoding: str | None,
    wanted: Sequence[Column],
    note: Callable[[str], object],
    quoted: bool = True,
) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    start = list(islice(lines_of(path, encoding), 20 * ROWS_STUDIED))
    delimiter, (header_line, header), studied = _layout(path, start, wanted)
    places = find_columns(path, wanted, header, studied)
    if any(line.strip(f'{_DELIMITERS}" \n') for line in start[: header_line - 1]):
        note(f"{path.name}: line {header_line} is the header, and what is above it was left out.")
    unknown = not wanted[0].places_in(header)
    if unknown:
        note(f"{path.name}: line {header_line} is the header, and {header[places[0]]!r} the text.")
    lines = islice(lines_of(path, encoding), header_line, None)
    width = len(_trimmed(header))
    kind = QuotingError if quoted and delimiter == "\t" else UsageError
    number = header_line
    try:
        for number, cells in _parsed(lines, delimiter, header_line, strict=True, quoted=quoted):
            if cells == header:
                note(f"{path.name}: the header comes again further down, and was left out there.")
            elif not _trimmed(cells):
                yield number, [""] * len(places)
            elif len(cells) < width or len(_trimmed(cells)) > len(header):
                raise kind(
                    f"{path}, line {number}: it has {len(cells)} cells where the header has "
                    f"{width}; it is cut short, or a {delimiter!r} in it needs quotes"
                )
            else:
                yield number, [cells[place] for place in places]
    except csv.Error as error:
        raise kind(f"{path}, in the row after line {number}: bad quoting: {error}") from None


def _layout(
    path: Path, start: list[str], wanted: Sequence[Column]
) -> tuple[str, Cells, list[list[str]]]:
    """The delimiter, the header and the first rows under it."""
    usual = "\t" if ".tsv" in path.name.lower() else ","
    readings = {d: _first_rows(start, d) for d in sorted(_DELIMITERS, key=lambda d: d != usual)}
    if not readings[usual]:
        raise UsageError(f"{path}: it has no header and no rows")
    named = [
        (len(cells), delimiter, place)
        for delimiter, rows in readings.items()
        for place, (_, cells) in enumerate(rows)
        if all(column.places_in(cells) for column in wanted)
    ]
    if named:
        _, delimiter, place = max(named, key=lambda candidate: candidate[0])
    else:
        delimiter = max(readings, key=lambda d: _regularity(readings[d]))
        width = Counter(len(cells) for _, cells in readings[delimiter]).most_common(1)[0][0]
        filled = [
            sum(map(bool, cells)) if len(cells) == width else 0 for _, cells in readings[delimiter]
        ]
        place = next(i for i, count in enumerate(filled) if count >= min(max(filled), 2))
        number, cells = readings[delimiter][place]
        if width == 1 or any(map(is_number, cells)):
            raise UsageError(
                f"{path}, line {number}: this is no header with a column {wanted[0].names[0]!r}; "
                "add one, or name the column with --set column=NAME"
            )
    rows = readings[delimiter]
    return delimiter, rows[place], [cells for _, cells in rows[place + 1 :]]


def _first_rows(start: list[str], delimiter: str) -> list[Cells]:
    rows: list[Cells] = []
    with suppress(csv.Error):
        parsed = _parsed(start, delimiter, 0, strict=False, quoted=True)
        rows += islice((row for row in parsed if _trimmed(row[1])), ROWS_STUDIED)
    return rows


def _regularity(rows: list[Cells]) -> int:
    """How many rows share one width of two cells or more."""
    return max(Counter(len(cells) for _, cells in rows if len(cells) > 1).values(), default=0)


def _parsed(
    lines: Iterable[str], delimiter: str, skipped: int, strict: bool, quoted: bool
) -> Iterator[Cells]:
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        strict=strict,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    for cells in reader:
        yield skipped + reader.line_num, [cell.strip() for cell in cells]


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell), default=0)]
