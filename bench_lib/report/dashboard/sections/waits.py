"""How long the consumer waited for each batch."""

import math
from typing import Any

from ....core import units
from ....core.model import WAIT_BUCKETS_PER_DECADE, Waits
from .. import cells, charts
from ..blocks import Block, Card, Cards, Cell, HtmlTable, Row, Section
from ..comparable import in_full
from ..series import Collected, Series, grouped

_BUCKETS = range(15 * WAIT_BUCKETS_PER_DECADE)
_LEGEND = ["median", "99th percentile", "longest"]


def blocks(collected: Collected) -> list[Block]:
    timed = (s for s in collected.current if s.ok and s.result.wait_s and s.result.wait_s.p50 > 0)
    intro = (
        "The wait for one batch in the steady state. Heights follow the square root of the count, "
        "so that rare stalls stay visible."
    )
    workloads = grouped(timed, lambda s: (s.loader, s.conditions))
    return [Cards("Waits", cells.once_each(map(_card, workloads.values())), intro)]


def _card(series: list[Series]) -> Card:
    named = [(in_full(s), s.result.wait_s) for s in series if s.result.wait_s]
    marks = [(waits.p50, waits.p99, waits.max) for _, waits in named]
    data = [_histogram(row, waits) for row, (_, waits) in enumerate(named)]
    for index, what in enumerate(_LEGEND):
        seconds = [mark[index] for mark in marks]
        data.append(
            {
                "x": seconds,
                "y": [-0.3 - row for row in range(len(named))],
                "mode": "markers",
                "marker": charts.marker(index, size=8),
                **charts.hover([f"{what}: {units.duration(wait)}" for wait in seconds]),
            }
        )
    decades = [10.0**power for power in range(-9, 5)]
    axis: dict[str, Any] = {"type": "log", "title": {"text": "time waited for a batch"}}
    axis |= {"tickvals": decades, "ticktext": [units.duration(d) for d in decades]}
    shortest, longest = min(map(min, marks)), max(map(max, marks))
    edges = math.log10(max(shortest, 1e-9)) - 0.3, math.log10(longest)
    axis["range"] = [math.floor(edges[0]) - 0.15, math.ceil(edges[1]) + 0.15]
    rows = [
        Row([Cell(name, style="name"), *(cells.number(wait, units.duration) for wait in mark)])
        for (name, _), mark in zip(named, marks, strict=True)
    ]
    return Card(
        series[0].loader,
        cells.conditions(series[0].conditions),
        cells.tags(series),
        charts.rows(data, [name for name, _ in named], xaxis=axis),
        legend=_LEGEND,
        notes=cells.caveats(series, in_full),
        tables=[HtmlTable("Figures", ["Case", "Median", "99th percentile", "Longest"], rows)],
        exports=[cells.exported(s) for s in series],
    )


def _histogram(row: int, waits: Waits) -> dict[str, Any]:
    counts = {k: n for k, n in sorted(waits.histogram.items()) if n > 0 and k in _BUCKETS}
    tallest = max(counts.values(), default=1)
    floor = -0.3 - row
    x = []
    y = []
    for bucket, count in counts.items():
        left, right = (10 ** (k / WAIT_BUCKETS_PER_DECADE - 9) for k in (bucket, bucket + 1))
        top = round(floor + max(0.44 * math.sqrt(count / tallest), 0.04), 3)
        x += [charts.short(edge) for edge in (left, left, right, right)]
        y += [floor, top, top, floor]
    outline = {"mode": "none", "fill": "toself", "fillcolor": "--mass", "hoverinfo": "skip"}
    return {"x": x, "y": y, **outline}


SECTION = Section("waits", "Waits", "How long does training wait for a batch?", blocks)
