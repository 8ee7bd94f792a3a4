"""Reads a results folder into series. A file that cannot be read is named and skipped."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from ...core import catalogue
from ...core.buckets import Shaping
from ...core.labels import parse_label
from ...core.model import Case, Environment, Estimate, Record, Result
from ...core.privacy import Publisher, scrub
from ...errors import UsageError
from ...store import asv_results, pytest_results, records
from ...store.kinds import KINDS
from . import image_studies
from .faults import FailedAudits
from .identity import identify, module_aliases, reading_order, script_aliases
from .points import Point, code_of, created, with_figures
from .repository import read_repository
from .series import Collected, Conditions, Series, Source, grouped

_File = TypeVar("_File")
_ASV_REASONS = {
    "unsupported": "asv skipped it, and stores no reason",
    "failed": "it failed under asv, which stores no reason; `dlbench run` shows it",
    "invalid": "asv holds a time that is not a positive number",
}


def collect(results: Path) -> Collected:
    """Read every stored result under the folder `results`."""
    return collect_with_publisher(results)[0]


def collect_with_publisher(results: Path) -> tuple[Collected, Publisher]:
    """Also return what scrubbed them, so that asv's site can give a case the same label."""
    skipped: dict[str, str] = {}

    def readable(paths: Iterable[Path], read: Callable[[Path], _File]) -> Iterator[_File]:
        for path in sorted(paths):
            try:
                yield read(path)
            except records.UnreadableError as error:
                skipped[scrub(path.relative_to(results).as_posix())] = scrub(str(error))

    folders = {kind.folder for kind in KINDS.values()}
    own = [path for folder in folders for path in results.glob(f"{folder}/*.json")]
    from_pytest = results.glob("pytest/**/*.json")
    stored = [
        *readable(own, lambda path: _dated(records.read(path))),
        *readable(from_pytest, lambda path: _dated(pytest_results.read(path))),
    ]
    stored.sort(key=created)
    asv_files = list(readable(asv_results.paths(results / "asv"), asv_results.read))
    studies = list(readable(results.glob("images/*.json"), image_studies.read))
    public = _publisher(stored, asv_files)
    # An earlier release may have stored a secret.
    stored = [replace(r, entries=tuple(map(public, r.entries))) for r in stored]
    stored = [_with_checked_results(record) for record in stored]
    measured = {file.commit for file in asv_files} | _commits_in(stored)
    repository = read_repository(results, measured)
    series = _from_records(stored, repository.order)
    environments = [record.environment for record in stored]
    series += _from_asv(asv_files, repository.order, series, environments, public)

    entries = [*(s.result for s in series), *(e for record in stored for e in record.entries)]
    names = {identify(entry, {}).loader for entry in entries}
    aliases = module_aliases(names) | script_aliases(names)
    faults = FailedAudits(stored, partial(identify, aliases=aliases))
    series = [_judged(replace(s, identity=identify(s.result, aliases)), faults) for s in series]
    series.sort(
        key=lambda s: (reading_order(s.loader), s.result.case, len(s.given), s.result.label)
    )
    faulty = faults.standing()
    collected = Collected(series, stored[::-1], skipped, {}, aliases, repository, faulty, studies)
    return collected, public


def conditions_of(record: Record) -> Conditions:
    """Return the conditions that all of a record's entries share."""
    env = record.environment
    source: Source = "pytest" if record.command == "pytest" else "run"
    versions = tuple(sorted((env.libraries | {"python": env.python}).items()))
    return Conditions(source, env.machine, env.usable_cores, env.accelerator, versions)


def _commits_in(stored: list[Record]) -> set[str]:
    return {record.commit.hash for record in stored if record.commit}


def _judged(series: Series, faults: FailedAudits) -> Series:
    """Mark the points that a failed audit discredits."""
    if series.loader not in faults.loaders:
        return series
    points = [p._replace(fault=faults.of(series.identity, p)) for p in series.points]
    return replace(series, points=points)


def _publisher(stored: list[Record], asv_files: list[asv_results.AsvFile]) -> Publisher:
    entries = {
        (entry.label, getattr(entry, "baseline", None)): entry
        for record in stored
        for entry in record.entries
    }
    asv_labels = {case.label for file in asv_files for case in file.cases}
    with_paths = (record for record in stored if isinstance(record, records.RecordWithPaths))
    kept = {value for record in with_paths for value in record.kept_values}
    return Publisher([*entries.values(), *asv_labels], kept)


def _dated(record: Record) -> Record:
    """Check the record's date."""
    try:
        created(record)
    except (ValueError, OverflowError) as error:
        raise records.UnreadableError(f"damaged: {error}") from error
    return record


def _with_checked_results(record: Record) -> Record:
    buckets = {result.label: _bucket(result) for result in record.entries_of(Result)}
    entries = (
        _with_fair_ratio(_checked(entry), buckets) if isinstance(entry, Result) else entry
        for entry in record.entries
    )
    return replace(record, entries=tuple(entries))


def _with_fair_ratio(result: Result, buckets: dict[str, Shaping | None]) -> Result:
    """Drop a sweep's ratio unless both sides took turns, and read from like storage."""
    if result.baseline in buckets and buckets[result.baseline] != _bucket(result):
        return replace(result, baseline=None, ratio=None)
    return replace(result, ratio=None) if result.ran_apart else result


def _bucket(result: Result) -> Shaping | None:
    """asv stores only a label, so a built-in case's bucket is also read from its settings."""
    if result.s3 is None and ":" not in result.case and result.settings.get("storage") == "s3":
        with suppress(UsageError):
            return Shaping.of(result.settings)
    return result.s3


def _from_records(stored: list[Record], order: dict[str, int]) -> list[Series]:
    measured: dict[tuple[Conditions, str], list[Point]] = defaultdict(list)
    for record in stored:
        shared = conditions_of(record)
        date = created(record)
        for result in record.entries_of(Result):
            conditions = shared._replace(
                revision=result.revision,
                step_time_s=result.step_time_s,
                in_process=result.in_process,
                bucket=_bucket(result),
            )
            point = Point(
                *code_of(record),
                date,
                result.status,
                result.samples_per_s,
                _value(result.first_batch_s),
                result.peak_memory_bytes,
                record=record,
                result=result,
            )
            measured[conditions, result.label].append(point)
    series = []
    for (conditions, _), unordered in measured.items():
        points = _in_order(unordered, order)
        last = points[-1].result
        assert last is not None
        series.append(Series(conditions, points, last, identify(last, {})))
    return series


def _checked(result: Result) -> Result:
    """Return the result with a rate only if it is `ok`, and `ok` only if it has a rate."""
    if result.status != "ok":
        return replace(result, samples_per_s=None)
    if _value(result.samples_per_s) is None:
        return replace(result, status="invalid", reason="no rate was stored", samples_per_s=None)
    return result


def _value(estimate: Estimate | None) -> float | None:
    return estimate.value if estimate and 0 < estimate.value < float("inf") else None


def _from_asv(
    files: list[asv_results.AsvFile],
    order: dict[str, int],
    runs: list[Series],
    environments: list[Environment],
    publisher: Publisher,
) -> list[Series]:
    machines = {environment.machine: environment for environment in environments}
    measured: dict[tuple[Conditions, str | None, str], list[Point]] = defaultdict(list)
    public: Callable[[str], str] = cache(publisher)
    for file in files:
        versions = tuple(sorted(publisher(file.versions, {"settings": file.variables}).items()))
        shared = Conditions("asv", file.machine, file.cores, None, versions)
        if known := _machine_of(file, machines):
            # asv counts the host's processors; a run knows how many of them are usable.
            other_name = "" if known.machine == file.machine else file.machine
            shared = shared._replace(
                machine=known.machine, cores=known.usable_cores, asv_machine=other_name
            )
        for case in file.cases:
            point = Point(
                file.commit,
                False,
                file.date,
                case.status,
                case.samples_per_s,
                case.first_batch_s,
                case.peak_memory_bytes,
                case.paired_cost,
            )
            measured[shared, case.revision, public(case.label)].append(point)
    explained = grouped(runs, lambda s: (s.result.label, s.result.status))
    series = []
    for (shared, revision, label), unordered in measured.items():
        points = _in_order(unordered, order)
        alike = explained.get((label, points[-1].status), [])
        borrowed = alike[-1].result.reason if alike else None
        result = _asv_result(label, revision, points[-1], borrowed)
        conditions = shared._replace(revision=revision, bucket=_bucket(result))
        series.append(Series(conditions, points, result, identify(result, {})))
    return series


def _machine_of(file: asv_results.AsvFile, machines: dict[str, Environment]) -> Environment | None:
    """Find the machine by asv's name for it, which is often the host's, or else by its hardware."""
    if file.machine in machines:
        return machines[file.machine]
    alike = [machine for machine in machines.values() if machine.cpu == file.cpu.strip()]
    same_cores = [machine for machine in alike if machine.usable_cores == file.cores]
    same_memory = [machine for machine in alike if str(machine.memory_bytes) == file.memory]
    found = same_cores or same_memory
    return found[0] if len(found) == 1 else None


def _asv_result(label: str, revision: str | None, point: Point, borrowed: str | None) -> Result:
    target, settings = parse_label(label)
    with suppress(UsageError):  # The case may have left the catalogue since.
        settings = catalogue.all_settings(Case(target, settings))
    reason = f"{borrowed} (from a run of this case)" if borrowed else _ASV_REASONS.get(point.status)
    return with_figures(
        Result(target, label, settings, point.status, reason, revision=revision), point
    )


def _in_order(points: list[Point], order: dict[str, int]) -> list[Point]:
    """Sort by ancestry if git knows every commit, since a rebase leaves dates out of order."""
    if all(point.commit in order for point in points):
        return sorted(points, key=lambda point: (order[point.commit or ""], point.date))
    return sorted(points, key=lambda point: point.date)
