"""What needs attention on each machine, and what can honestly be said not to have changed."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from statistics import median
from typing import NamedTuple

from ...commands.common.conditions import busy_machine
from ...core.buckets import Shaping
from ...core.model import Audit, Bisection, Comparison, Diagnosis, Entry, Record
from ...core.watched import WatchedRun
from ..figures import CHECK_TITLES
from . import cells
from .blocks import Headline, Tags, Tone
from .changes import RECENT_POINTS, broke, chart_id, checked_series, since, trend_of
from .identity import page_of
from .jobs import bad_ending, wait_share
from .repository import Repository
from .series import Collected, Series, count_cases, grouped

_NAMED = 2
_NOTABLE_WAIT_SHARE = 0.1
_TIGHT = 0.15
"""An all-clear that would have missed a drop of this size is not shown as good news."""


class _Topic(NamedTuple):
    title: str
    """With a place for the count of its `noun`."""
    noun: str
    tone: Tone
    page: str


_AUDIT = _Topic("{} failed", "audit", "bad", "audits.html")
_SLOWER = _Topic("{} got slower", "case", "bad", "history.html")
_GATE = _Topic("The last gate found a regression", "", "bad", "comparisons.html")
_CRASHED = _Topic("{} did not finish", "watched job", "bad", "watched.html")
_BROKEN = _Topic("{} failed or invalid", "case", "bad", "results.html#without-a-figure")
_BISECTED = _Topic("{} traced to a commit", "slowdown", "warn", "history.html#bisections")
_WARNED = _Topic("{} with warnings", "audit", "warn", "audits.html")
_WAITING = _Topic("{} waited for data", "job", "warn", "watched.html")
_DIAGNOSED = _Topic("{} with something to mend", "case", "warn", "diagnoses.html")
_BUSY = _Topic("{} measured on a busy machine", "case", "warn", "results.html")
_SLOWDOWNS = (_SLOWER, _GATE, _BISECTED)
_FAILURES = (_AUDIT, _BROKEN, _CRASHED)
_LESSER_TOPICS = (_WARNED, _WAITING, _DIAGNOSED, _BUSY)


class _Concern(NamedTuple):
    topic: _Topic
    tags: Tags
    case: str
    text: str
    place: str
    """The id of its element on the loader's page."""
    size: float = 0.0
    """The largest of a topic is named first."""


def headlines(collected: Collected) -> list[Headline]:
    """Return the headlines for every choice of the filters. Whether it got slower comes first."""
    concerns = [*_of_series(collected.current), *_of_audits(collected), *_of_commands(collected)]
    concerns.sort(key=lambda concern: -concern.size)
    slowed = {view for c in concerns if c.topic in _SLOWDOWNS for view in _views_of(c.tags)}
    in_view = defaultdict(list)
    for series in collected.current:
        for view in _views_of(cells.tags([series])):
            in_view[view].append(series)
    return [
        *_of_topics(_SLOWDOWNS, concerns),
        *(
            _all_clear(series, collected.repository, view)
            for view, series in in_view.items()
            if view not in slowed
        ),
        *_of_topics((*_FAILURES, *_LESSER_TOPICS), concerns),
    ]


def _of_topics(topics: tuple[_Topic, ...], concerns: list[_Concern]) -> Iterator[Headline]:
    """Yield each topic's headline for a whole machine, and then those for its loaders."""
    for topic in topics:
        alike = [concern for concern in concerns if concern.topic is topic]
        for machine, some in grouped(alike, lambda c: c.tags.machine).items():
            yield _headline(some, Tags("", machine, "", shown="unfiltered"))
        for key, some in grouped(
            alike, lambda c: (c.tags.loader, c.tags.machine, c.tags.source)
        ).items():
            words = " ".join(concern.tags.text for concern in some)
            yield _headline(some, Tags(*key, words, "filtered"))


def _views_of(tags: Tags) -> list[Tags]:
    """Return each choice of the filters under which an item with these tags is in view."""
    choices = product(("", tags.loader), ("", tags.source))
    return [Tags(loader, tags.machine, source, shown="exact") for loader, source in choices]


def _headline(concerns: list[_Concern], tags: Tags) -> Headline:
    topic = concerns[0].topic
    cases = [alike[0] for alike in grouped(concerns, lambda concern: concern.case).values()]
    named = 1 if topic in _LESSER_TOPICS else _NAMED
    sentences = [concern.text for concern in cases[:named]]
    sentences += [f"And {len(cases) - named} more."] * (len(cases) > named)
    one_loader = len({concern.tags.loader for concern in concerns}) == 1
    link = f"{page_of(cases[0].tags.loader)}#{cases[0].place}" if one_loader else topic.page
    title = topic.title.format(cells.counted(len(cases), topic.noun))
    return Headline(title, " ".join(sentences), topic.tone, link, tags)


def _all_clear(series: list[Series], repository: Repository, tags: Tags) -> Headline:
    """Say in how many cases no drop was seen, and how small a one would have been."""
    checked = checked_series(series, repository)
    cases = count_cases(series)
    if not checked:
        text = "That takes two commits, the latest among them, which asv paired with one anchor."
        if any(trend_of(s).basis == "paired cost" for s in series):
            text += " They must also be steady enough to show a halved speed."
        return Headline("Not checked for slowdowns", text, "quiet", tags=tags)
    limits = [limit for s in checked if (limit := trend_of(s).detectable)]
    usual = median(limits)
    text = f"At {checked[0].last.name}, a drop of {usual:.0%} would usually have shown"
    if len(limits) > 1:
        text += f" in half of them, and one of {max(limits):.0%} in all"
    if max(len(trend_of(s).speeds) for s in checked) > RECENT_POINTS:
        text += f". Only the last {RECENT_POINTS} measurements count"
    extent = cells.counted(cases, "case")
    if unchecked := cases - count_cases(checked):
        extent = f"{cases - unchecked:,} of {extent}"
        text += f". Not checked: {unchecked:,}"
    tone: Tone = "good" if usual <= _TIGHT else "quiet"
    return Headline(f"No slowdown seen in {extent}", f"{text}.", tone, "history.html", tags)


def _named(label: str, bucket: Shaping | None) -> str:
    """Tell a run on a bucket from a local one, where its label does not."""
    return f"{label} on a bucket" if bucket and "storage=s3" not in label else label


def _of_series(current: list[Series]) -> Iterator[_Concern]:
    for series in sorted(current, key=lambda s: not broke(s)):
        result = series.result
        label = _named(result.label, series.conditions.bucket)
        tags = cells.tags([series])
        if drop := trend_of(series).drop:
            text = f"{label} lost {drop:.0%} of its speed {since(series)}."
            yield _Concern(_SLOWER, tags, label, text, chart_id(series), drop)
        if result.status in ("failed", "invalid") and result.audit_verdict != "faulty":
            text = label + (", which worked before." if broke(series) else ".")
            yield _Concern(_BROKEN, tags, label, text, "without-a-figure")
        if series.ok and busy_machine(taken := result.other_cpu_share or 0.0):
            text = f"{label}: other programs took {taken:.0%} of the cores."
            yield _Concern(_BUSY, tags, label, text, "latest-results", taken)


def _of_audits(collected: Collected) -> Iterator[_Concern]:
    """A fault is in the code, so it is a headline on every machine."""
    for failure in collected.failed_audits:
        label = failure.entry.label
        tags = Tags(failure.identity.loader, "", "", f"{label} audit")
        text = f"{label}: {', '.join(failure.errors)}. It is left out of every ranking."
        place = "audits" if isinstance(failure.entry, Audit) else "without-a-figure"
        yield _Concern(_AUDIT, tags, label, text, place)
    for _, audit in collected.latest(Audit):
        codes = [finding.code for finding in audit.findings if finding.severity == "warning"]
        if codes and audit.status == "ok":
            tags = Tags(collected.loader_of(audit), "", "", f"{audit.label} audit")
            text = f"{audit.label}: {', '.join(codes)}."
            yield _Concern(_WARNED, tags, audit.label, text, "audits")


def _of_commands(collected: Collected) -> Iterator[_Concern]:
    def concern(topic: _Topic, record: Record, entry: Entry, text: str, place: str) -> _Concern:
        tags = cells.entry_tags(collected, record, entry)
        name = _named(collected.name_of(entry), entry.s3)
        return _Concern(topic, tags, name, f"{name}{text}.", place)

    for record, gated in collected.latest(Comparison, command="gate"):
        if gated.regressed:
            text = f", against {gated.baseline}: {_regression(gated)}"
            yield concern(_GATE, record, gated, text, "comparisons")
        elif gated.status in ("failed", "invalid"):
            yield concern(_BROKEN, record, gated, ", in its last gate", "comparisons")
    for record, bisection in collected.latest(Bisection):
        if bisection.culprit and _is_latest_news(collected, record, bisection):
            yield concern(_BISECTED, record, bisection, f": {bisection.culprit[:8]}", "bisections")
    for record, run in collected.latest(WatchedRun):
        for loader in run.loaders:
            if errors := [f.code for f in loader.findings if f.severity == "error"]:
                yield concern(_DIAGNOSED, record, run, f": {', '.join(errors)}", "watched-runs")
        if (ending := bad_ending(run)) and ending.tone == "bad":
            yield concern(_CRASHED, record, run, f": {ending.text} {ending.note}", "watched-runs")
        if (share := wait_share(run) or 0.0) >= _NOTABLE_WAIT_SHARE:
            waited = concern(_WAITING, record, run, f": {share:.1%} of the time", "watched-runs")
            yield waited._replace(size=share)
    for record, diagnosis in collected.latest(Diagnosis):
        if codes := [cause.code for cause in diagnosis.findings if cause.severity != "note"]:
            yield concern(_DIAGNOSED, record, diagnosis, f": {', '.join(codes)}", "diagnoses")


def _is_latest_news(collected: Collected, record: Record, entry: Entry) -> bool:
    """Say whether no later record is about this entry's loader."""
    loader = collected.loader_of(entry)
    about = (r for r in collected.records if loader in map(collected.loader_of, r.entries))
    return next(about) is record


def _regression(gated: Comparison) -> str:
    parts = [finding.code for finding in gated.new_faults]
    if gated.ratio and gated.verdict == "slower":
        parts.append("slower" if gated.ran_apart else cells.ratio(gated.ratio.value))
    parts += [f"{CHECK_TITLES[c.metric]} worse" for c in gated.checks if c.verdict == "worse"]
    return ", ".join(parts)
