"""Sets cases beside each other fairly: on one commit, and by their stored ratios."""

from collections import defaultdict
from dataclasses import dataclass

from ...core import catalogue
from ...core.model import Estimate
from .comparable import in_full
from .points import Code, Point
from .series import Series, grouped


@dataclass(frozen=True)
class Lineup:
    """Cases as they were measured on one commit."""

    cases: list[Series]
    """The nearest to the default first."""
    left_out: list[Series]
    """The cases whose latest measurement is of other code."""

    @property
    def ranked(self) -> list[Series]:
        """The cases that have a figure and failed no audit, the fastest first."""
        return sorted((case for case in self.cases if case.rankable), key=_pace, reverse=True)

    def is_baseline(self, case: Series) -> bool:
        """Say whether another of these cases has a ratio over this one."""
        return any(other.baseline is case.result for other in self.cases)


def line_up(group: list[Series]) -> Lineup:
    """Line up the cases of `group`, which share their conditions."""
    cases = sorted(_on_one_commit(group), key=_distance_from_default)
    return Lineup(cases, [series for series in group if series.last.code != cases[0].last.code])


def gain(case: Series) -> Estimate | None:
    """Return the ratio that its run stored, if that is a measurement."""
    ratio = case.result.ratio
    return ratio if ratio and case.rankable and not ratio.too_wide else None


def paired_gains(one: Series, other: Series) -> tuple[Estimate, Estimate] | None:
    """Return both cases' ratios over the baseline that they shared in one run, if they did."""
    itself = Estimate(1, 1, 1)
    ours, theirs = one.result.ratio or itself, other.result.ratio or itself
    if one.baseline is other.result:
        return ours, itself
    if other.baseline is one.result:
        return itself, theirs
    return (ours, theirs) if one.baseline and one.baseline is other.baseline else None


def _pace(case: Series) -> float:
    """Return a rate that orders the cases of one sweep by their ratios, in which drift cancels."""
    ratio = gain(case)
    baseline = case.baseline
    if ratio and baseline and baseline.samples_per_s:
        return ratio.value * baseline.samples_per_s.value
    return case.rate.value


def _on_one_commit(group: list[Series]) -> list[Series]:
    """Return the cases of the latest commit on which several were measured, or else the latest."""
    if len({series.last.run for series in group}) == 1:
        return list({in_full(series): series for series in group}.values())
    by_code: dict[Code, list[tuple[Series, int, Point]]] = defaultdict(list)
    for series in group:
        for index, point in enumerate(series.points):
            by_code[point.code].append((series, index, point))
    names = {series: in_full(series) for series in group}

    def preference(found: list[tuple[Series, int, Point]]) -> tuple[object, ...]:
        several = len({names[series] for series, _, _ in found}) > 1
        return several, max(point.date for _, _, point in found)

    chosen = max(by_code.values(), key=preference)
    # The latest run of several cases comes last, so that its figures stay together.
    runs = sorted(grouped(chosen, lambda found: found[2].run).values(), key=preference)
    latest = {names[series]: (series, index) for run in runs for series, index, _ in run}
    return [series.until(index) for series, index in latest.values()]


def _distance_from_default(series: Series) -> tuple[object, ...]:
    """Order cases so that the stock loader, as built or with default values, comes first."""
    usual = catalogue.USER_SETTINGS
    changed = [
        value
        for key, value in series.given.items()
        if series.backend or key not in usual or value != usual[key].default
    ]
    numbers = [value for value in changed if isinstance(value, int | float)]
    record = series.last.record
    labels = [entry.label for entry in record.entries] if record else []
    typed_place = labels.index(series.result.label) if series.result.label in labels else 0
    stock = series.backend in ("torch", None)
    return not stock, len(changed), len(series.given), numbers, typed_place
