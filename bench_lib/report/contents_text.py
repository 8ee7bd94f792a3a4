"""A loader's fields, and the shares of its tokens and sources, as text."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from ..core.contents import ContentsSummary, FieldSummary
from ..core.wording import in_words
from .terminal import plain_table

FIELD_COLUMNS = "field", "role", "type", "shape", "min", "max", "mean", "std"
_MOST_SOURCES = 12


def field_row(field: FieldSummary) -> list[str]:
    """Return the cells under `FIELD_COLUMNS`."""
    shape = " x ".join("*" if length is None else str(length) for length in field.shape)
    figures = map(_number, (field.min, field.max, field.mean, field.std))
    return [field.name, (field.role or "").replace("-", " "), field.dtype, shape, *figures]


def share_lines(contents: ContentsSummary) -> Iterator[str]:
    """Yield a sentence for each field of tokens, and for each that names a source."""
    for tokens in contents.tokens:
        loss = "no field marks the loss"
        if tokens.in_loss is not None:
            loss = f"{tokens.in_loss:.1%} of the tokens count in the loss"
        field = in_words(tokens.field)
        yield f"In {field}, {loss}, and {tokens.padding:.1%} of the positions are padding."
    for name, shares in contents.sources.items():
        parts = [f"{source} {share:.1%}" for source, share in shares.items()]
        if len(parts) > _MOST_SOURCES:
            parts[_MOST_SOURCES:] = [f"and {len(parts) - _MOST_SOURCES} more"]
        yield f"Shares of {name}: {', '.join(parts)}."


def contents_view(contents: ContentsSummary) -> list[RenderableType]:
    if not contents.fields:
        return []
    table = plain_table(*FIELD_COLUMNS)
    for field in contents.fields:
        table.add_row(*map(Text, field_row(field)))
    return [Text(), table, *map(Text, share_lines(contents))]


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:z.0f}" if 1000 <= abs(value) < 1e9 else f"{value:z.3g}"
