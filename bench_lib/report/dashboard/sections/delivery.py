"""Cases that differ in one setting: pinned memory, precision, transfer, or any other."""

from ....core import units
from ....core.settings import format_settings
from .. import cells, charts, gains
from ..blocks import Block, Card, Cards, Chart, Section
from ..comparable import others, setting_text, sweeps
from ..identity import page_of
from ..lineup import Lineup, line_up, paired_gains
from ..series import Collected, Series, grouped

_FIRST_CARDS = 6
_TOPICS = {
    "pin_memory": (
        "Pinned memory",
        "Pinning costs a copy, and repays it only on the way to a GPU.",
    ),
    "dtype": ("Precision", "Only floating fields are cast; token ids stay as they are."),
    "mixed_precision": ("Mixed precision", "The training step under accelerate's autocast."),
    "cast": ("Where the cast happens", "In the worker, in the consumer or on the device."),
    "transfer": ("Transfer", "How batches reach the device."),
    "device": ("Device", "What it costs to deliver batches to another device."),
}


def blocks(collected: Collected) -> list[Block]:
    keys = {key for s in collected.current for key in s.given} - {*_TOPICS, "num_workers"}
    rest = [card for key in sorted(keys) for card in cards(collected, key)]
    rest = [card for alike in grouped(rest, lambda c: c.tags.loader).values() for card in alike]
    about = "A setting may change the work, and not only its speed."
    return [
        *(Cards(title, cards(collected, key), intro) for key, (title, intro) in _TOPICS.items()),
        Cards("Other settings", rest, about, first=_FIRST_CARDS),
    ]


def cards(collected: Collected, key: str) -> list[Card]:
    """Return a card for each group of cases that differ only in the setting `key`."""
    lineups = (line_up(group) for group in sweeps(collected.current, key))
    return cells.once_each(_card(key, lineup) for lineup in lineups)


def _card(key: str, lineup: Lineup) -> Card:
    def name(series: Series) -> str:
        return setting_text(series, key)

    first = lineup.cases[0]
    subject = f"{first.loader}/{first.backend}" if first.backend else first.loader
    fixed = ",".join(
        filter(None, [first.identity.arguments, format_settings(others(first, key), ",")])
    )
    measured = [case for case in lineup.cases if case.rankable]
    labels = [f"{name(case)}: {_outcome(case, lineup, key)}" for case in measured]
    return Card(
        f"{subject}[{fixed}] by {key}" if fixed else f"{subject} by {key}",
        gains.subtitle(lineup),
        cells.tags(lineup.cases),
        _bars(measured, labels) if len(measured) > 1 else None,
        notes=gains.notes([lineup], name),
        tables=[gains.figures([lineup], name)],
        link=page_of(first.loader),
        exports=[gains.exported(case) for case in lineup.cases],
    )


def _bars(measured: list[Series], labels: list[str]) -> Chart:
    bars = charts.bars([s.rate.value for s in measured]) | {
        "error_x": charts.error_bars([s.rate for s in measured], "--text"),
        **charts.hover([cells.interval(s.rate) or units.rate(s.rate.value) for s in measured]),
    }
    return charts.rows([bars], labels, xaxis=charts.RATE_AXIS)


def _outcome(case: Series, lineup: Lineup, key: str) -> str:
    parts = [units.rate(case.rate.value)]
    # Beside its bar, a ratio that compares it with nothing on the chart would be misread.
    if any(paired_gains(case, other) for other in lineup.cases if other is not case):
        here = (setting_text(s, key) for s in lineup.cases if s.result is case.baseline)
        parts.append(gains.gain_text(case, next(here, "")))
    if copied := case.result.transfer_gb_per_s:
        parts.append(f"{units.rate(copied.value)} GB/s")
    if hidden := case.result.transfer_hidden:
        parts.append(f"{hidden.value:.0%} hidden")
    return ", ".join(filter(None, parts))


SECTION = Section("delivery", "Settings", "What does each setting cost?", blocks)
