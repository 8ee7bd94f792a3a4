"""What a section returns. Every string is plain text; the templates escape it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from .series import Collected

Tone: TypeAlias = Literal["", "good", "bad", "warn", "quiet"]
Chart: TypeAlias = dict[str, Any]
"""A chart for plotly.js. A colour such as `--c0` is a CSS variable, and so follows the theme."""
Fields: TypeAlias = dict[str, str | float | None]


@dataclass(frozen=True)
class Tags:
    """What the filters match."""

    loader: str
    """It also puts the item on that loader's page."""
    machine: str
    """An empty loader, machine or source matches every choice."""
    source: str
    text: str = ""
    """What the search matches, besides the item's own words."""
    shown: Literal["always", "by-source", "unfiltered", "filtered", "exact"] = "always"
    """`by-source` is shown only when the reader picks its source. A summary of all loaders is
    `unfiltered`, and gives way to the `filtered` ones of each when the reader narrows the view.
    `exact` speaks of all that is in view, so it shows only when its loader and source are the very
    ones chosen, and never in a search."""


class Sparkline(NamedTuple):
    """A small line chart. Coordinates are percentages, from the top left."""

    points: str
    marks: Sequence[tuple[float, Tone]]


class FlameBox(NamedTuple):
    """One call in a flame graph. `left` and `width` are shares of all the time."""

    depth: int
    left: float
    width: float
    text: str
    hover: str
    kind: Literal["stage", "own", "library"]


@dataclass(frozen=True)
class Cell:
    """A piece of text in a table or a card, and how it is styled."""

    text: str
    note: str = ""
    style: Literal["", "name", "number", "badge", "prose"] = ""
    tone: Tone = ""
    bar: float | None = None
    """The share of the cell's width that a bar under the text fills."""
    link: str = ""
    detail: str = ""
    """Folded away under the text, such as a traceback."""
    warnings: Sequence[str] = ()
    """Why the figure may mislead. They always stand beside it."""
    sparkline: Sparkline | None = None


@dataclass(frozen=True)
class Row:
    """One row of a table, with what the filters match and what is exported."""

    cells: Sequence[Cell]
    tags: Tags | None = None
    export: Fields = field(default_factory=dict)
    """Its line in the CSV and Markdown exports. A table's rows all have the same keys."""


@dataclass(frozen=True)
class HtmlTable:
    """A table on a page. It can be filtered and exported."""

    title: str
    columns: Sequence[str]
    items: Sequence[Row]
    intro: str = ""
    on_loader_pages: bool = True
    first: int | None = None
    """How many of the rows in view show until the reader asks for the rest. None is all."""

    @property
    def exports(self) -> list[Fields]:
        return [row.export for row in self.items if row.export]

    @property
    def numeric_columns(self) -> set[int]:
        return {i for row in self.items for i, c in enumerate(row.cells) if c.style == "number"}


@dataclass(frozen=True)
class Card:
    """One subject's chart, notes and figures, in a frame."""

    title: str
    subtitle: Cell
    tags: Tags
    chart: Chart | None
    """None when there is nothing to draw: the card then has no frame for it."""
    summary: str = ""
    legend: Sequence[str] = ()
    notes: Sequence[tuple[Cell, str]] = ()
    """A badge and a sentence each."""
    tables: Sequence[HtmlTable] = ()
    """The figures behind the chart, folded away unless there is no chart."""
    id: str = ""
    link: str = ""
    exports: Sequence[Fields] = ()
    """Its lines in the CSV and Markdown exports."""
    flame: Sequence[FlameBox] = ()
    transcript: str = ""
    """What the command printed, folded away."""
    strip: Sequence[Cell] = ()
    """In a list, the one line that shows until the card is opened."""


@dataclass(frozen=True)
class Cards:
    """Cards in a grid, or one under the other."""

    title: str
    items: Sequence[Card]
    intro: str = ""
    layout: Literal["grid", "small", "wide", "full", "list"] = "grid"
    """`wide` sets a card's notes beside its chart, and `full` under it."""
    on_loader_pages: bool = True
    first: int | None = None
    """How many of the cards in view show until the reader asks for the rest. None is all."""

    @property
    def exports(self) -> list[Fields]:
        return [line for card in self.items for line in card.exports]


@dataclass(frozen=True)
class Headline:
    """One answer at the top of the overview, or of a loader's page."""

    title: str
    text: str
    tone: Tone
    link: str = ""
    tags: Tags | None = None


@dataclass(frozen=True)
class Headlines:
    items: Sequence[Headline]
    on_loader_pages: bool = True


Block: TypeAlias = HtmlTable | Cards | Headlines


@dataclass(frozen=True)
class Section:
    """One page. Blocks without items are left out, and so is a page without blocks."""

    slug: str
    name: str
    question: str
    """The page's heading: what it answers."""
    blocks: Callable[[Collected], Sequence[Block]]
    in_menu: bool = False
    """Other pages are listed under Topics, since the loaders' pages show their blocks."""
