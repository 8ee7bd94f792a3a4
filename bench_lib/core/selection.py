"""Turns what a user typed (targets, globs, suites and sweeps) into cases."""

import os
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from ..errors import UsageError, unknown_name
from . import catalogue
from .buckets import S3_SETTINGS, Shaping, bucket_name
from .labels import split_label
from .model import Case
from .scripts import LOADER_KEY, Script
from .settings import Settings, Value, parse_value, split_sweep
from .suites import QUESTIONS, SUITES
from .text_settings import Parsers, TypedValues, built_in_parsers, parsers_for
from .wording import option

Sweep = Mapping[str, Sequence[Value]]


def parse_sweeps(texts: Iterable[str]) -> Sweep:
    """Read the values of `--set`. A key that is given twice gets the values of both."""
    typed: dict[str, list[str]] = {}
    for key, items in map(split_sweep, texts):
        typed.setdefault(key, []).extend(items)
    return {key: TypedValues(items) for key, items in typed.items()}


def as_sweep(settings: Mapping[str, Value | Sequence[Value]] | None) -> Sweep:
    """Read settings given from Python, where a list is a sweep."""
    sweep = {
        key: [value] if isinstance(value, str) or not isinstance(value, Sequence) else value
        for key, value in (settings or {}).items()
    }
    return {key: [_plain(key, value) for value in values] for key, values in sweep.items()}


def combinations(sweep: Sweep, parsers: Parsers | None = None) -> list[Settings]:
    """Return every point of the sweep. `parsers` are by default those of the built-in cases."""
    parsers = built_in_parsers() if parsers is None else parsers
    axes = [
        map(parsers.get(key, parse_value), values.texts)
        if isinstance(values, TypedValues)
        else values
        for key, values in sweep.items()
    ]
    return [dict(zip(sweep, point, strict=True)) for point in product(*axes)]


def select_cases(targets: Iterable[str], sweep: Sweep, suite: str | None = None) -> list[Case]:
    """Every target, and every case of the suite, at every point of the sweep."""
    if suite is not None and suite not in SUITES:
        raise unknown_name("suite", suite, SUITES)
    bases = [case for target in targets for case in _expand(target)]
    bases += SUITES[suite] if suite else ()
    return [case for base in bases for case in _swept(base, sweep)]


def select_groups(
    targets: Iterable[str], sweep: Sweep, suite: str | None = None
) -> list[list[Case]]:
    """Return the same cases, once each, in groups whose first case is the others' baseline.

    The cases of one named target form a group, as do those that answer one of a suite's
    questions. A sweep over a suite asks a new question of each case, and replaces the suite's.
    """
    by_target: dict[str, list[Case]] = {}
    for case in select_cases(targets, sweep):
        by_target.setdefault(case.target, []).append(case)
    questions = list(by_target.values())
    if suite is None:
        return _joined(questions)
    if suite not in SUITES:
        raise unknown_name("suite", suite, SUITES)
    asked: Iterable[list[Case]] = QUESTIONS[suite]
    if any(len(values) > 1 for values in sweep.values()):
        asked = [[case] for case in SUITES[suite]]
    questions += [[case for base in bases for case in _swept(base, sweep)] for bases in asked]
    return _joined(questions)


def one_case(target: str, sweep: Sweep) -> Case:
    cases = select_cases([target], sweep)
    if len(cases) != 1:
        raise UsageError(f"this takes one case, and that is {len(cases)}")
    return cases[0]


def split_grid(target: object, sweep: Sweep) -> tuple[Sweep, list[Settings]]:
    """Return the keys that have one value, and every combination of the others."""
    if isinstance(target, str):
        select_cases([target], sweep)  # A mistake in any of them is named now.
    searched = {key: values for key, values in sweep.items() if len(values) > 1}
    if "ranks" in searched:
        raise UsageError("tune cannot search over ranks; tune each number of ranks on its own")
    fixed = {key: values for key, values in sweep.items() if key not in searched}
    parsers = parsers_for(target) if isinstance(target, str) else {}
    return fixed, combinations(searched, parsers) if searched else []


def on_bucket(case: Case, folder: str | None) -> Case:
    """Return the case as it runs where `folder` is served. A built-in one reads that folder."""
    if folder is None:
        shaped = sorted(case.settings.keys() & S3_SETTINGS)
        if shaped and not case.built_in:
            raise UsageError(f"{shaped[0]} has no effect without {option('s3', 'FOLDER')}")
        return case
    bucket_name(folder)
    if not case.built_in:
        return case
    if "storage" not in catalogue.declared_settings(case.target):
        raise UsageError(
            f"{case.target} cannot read from a bucket, so {option('s3')} has no effect"
        )
    return catalogue.built_in_case(case.target, {"storage": "s3", "path": folder} | case.settings)


def distinct(cases: Iterable[Case]) -> list[Case]:
    return list({case.label: case for case in cases}.values())


def _swept(base: Case, sweep: Sweep) -> list[Case]:
    points = combinations(sweep, parsers_for(base.target))
    return [_checked(Case(base.target, base.settings | settings)) for settings in points]


def _joined(questions: list[list[Case]]) -> list[list[Case]]:
    """A case stays in the first group that has it. A later question about it joins that group."""
    groups: list[list[Case]] = []
    group_of: dict[str, list[Case]] = {}
    for question in filter(None, questions):
        group = group_of.get(question[0].label, [])
        if not group:
            groups.append(group)
        for case in question:
            if case.label not in group_of:
                group.append(case)
                group_of[case.label] = group
    return groups


def _plain(key: str, value: object) -> Value:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise UsageError(f"{key} must be text, a number, a bool or None, not {type(value).__name__}")


def _expand(text: str) -> list[Case]:
    target, pairs = split_label(text)
    typed = {key: TypedValues(items[:1]) for key, items in map(split_sweep, pairs)}
    [settings] = combinations(typed, parsers_for(target))
    if ":" in target:
        return [Case(target, settings)]
    if target.endswith(".py"):
        raise UsageError(
            f"name the function that makes the loader, as in {target}:make_loader, "
            f"or give --script {target}"
        )
    if target in catalogue.WORKLOADS:
        raise UsageError(f"name a back end too, as in {target}/torch or '{target}/*'")
    matches = [known for known in catalogue.targets() if fnmatchcase(known, target)]
    return [Case(match, settings) for match in matches or [target]]


def _checked(case: Case) -> Case:
    if case.built_in:
        return catalogue.built_in_case(case.target, case.settings)
    if case.script:
        return _checked_script(case, case.script)
    if not (case.location and case.target.rpartition(":")[2].isidentifier()):
        raise UsageError(f"{case.target!r} is neither file.py:function nor module:function")
    if case.file and not Path(case.file).is_file():
        raise UsageError(f"no such file: {case.file}")
    catalogue.RANKS.check("ranks", case.settings.get("ranks"))
    Shaping.of(case.settings)
    return case


def _checked_script(case: Case, script: Script) -> Case:
    """A script may be slow to start, so what can be checked without it is checked now."""
    if not (script.is_module or Path(script.name).is_file()):
        raise UsageError(f"no such file: {script.name}")
    declared = catalogue.USER_SETTINGS | S3_SETTINGS | {"ranks": catalogue.RANKS}
    for key, value in case.settings.items():
        if key in declared:
            declared[key].check(key, value)
        elif key != LOADER_KEY:
            raise unknown_name("setting for a script's loader", key, [*declared, LOADER_KEY])
    return Case(script.target, case.settings)
