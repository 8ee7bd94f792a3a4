"""Lines of CSV and Markdown. They are escaped here, and the browser only joins those in view."""

import csv
import io
from collections.abc import Iterable

from ..escape import csv_text, markdown_text

_Values = Iterable[str | float | None]


def csv_line(values: _Values) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(csv_text(v) if isinstance(v, str) else _number(v) for v in values)
    return line.getvalue().removesuffix("\r\n")


def markdown_line(values: _Values) -> str:
    cells = (markdown_text(v) if isinstance(v, str) else _number(v) for v in values)
    return f"| {' | '.join(cells)} |"


def markdown_header(names: list[str]) -> str:
    return f"{markdown_line(names)}\n{'| --- ' * len(names)}|"


def _number(value: float | None) -> str:
    return "" if value is None else str(value) if isinstance(value, int) else f"{value:.6g}"
