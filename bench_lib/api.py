"""The Python interface. It prints nothing and saves nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from . import model
from .analysis.compare import compare_subjects
from .analysis.run import measure_subject
from .errors import UsageError
from .report import terminal
from .selection import as_sweep, combinations, select_cases
from .settings import Value
from .trials.handle import Subject
from .trials.launcher import Launcher
from .trials.options import FEWEST_TRIALS, THRESHOLD, TIMEOUT_S, Options
from .trials.subjects import in_fresh_processes, in_this_process


class Result(model.Result):
    """One case, measured. docs/results.md describes the fields."""

    def __repr__(self) -> str:
        return terminal.as_text(terminal.results_view([self]))

    def _repr_html_(self) -> str:
        return terminal.as_html(terminal.results_view([self]))


class Comparisons(tuple[model.Comparison, ...]):
    """One `Comparison` for each case after the baseline."""

    def __repr__(self) -> str:
        return terminal.as_text(terminal.comparisons_view(self))

    def _repr_html_(self) -> str:
        return terminal.as_html(terminal.comparisons_view(self))


def measure(
    target: Any,
    settings: Mapping[str, Value] | None = None,
    *,
    budget: float | None = None,
    trials: int = FEWEST_TRIALS,
    timeout: float = TIMEOUT_S,
    step_time: float | None = None,
    sample_field: str | None = None,
    samples_per_batch: int | None = None,
) -> Result:
    """Measure one loader. Times are in seconds.

    `target` is `"mock-gpt/torch"` or `"file.py:function"`, measured in fresh processes, or a
    live loader, dataset or function, measured in this one. A loader that fails gives a result
    whose `status` says so; wrong usage raises `UsageError`.
    """
    options = Options(budget, trials, timeout, step_time, sample_field, samples_per_batch)
    with Launcher() as launcher:
        return measure_one(target, settings, options, launcher)


def compare(
    *targets: Any,
    settings: Mapping[str, Value | Sequence[Value]] | None = None,
    threshold: float = THRESHOLD,
    budget: float | None = None,
    timeout: float = TIMEOUT_S,
    sample_field: str | None = None,
    samples_per_batch: int | None = None,
) -> Comparisons:
    """Compare loaders by interleaving them. The first case is the baseline.

    Targets are as for `measure`; if one is live, all run in this process. A list in `settings`
    is a sweep, as in `compare(loader, settings={"num_workers": [0, 2]})`.
    """
    options = Options(
        budget, timeout=timeout, sample_field=sample_field, samples_per_batch=samples_per_batch
    )
    with Launcher() as launcher:
        subjects = _subjects(targets, settings, options, launcher)
        return Comparisons(compare_subjects(subjects, threshold))


def measure_one(
    target: Any, settings: Mapping[str, Value] | None, options: Options, launcher: Launcher | None
) -> Result:
    subjects = _subjects([target], settings, options, launcher)
    if len(subjects) != 1:
        raise UsageError(f"that is {len(subjects)} cases: measure each, or compare them")
    measured = measure_subject(subjects[0])
    return Result(**{field.name: getattr(measured, field.name) for field in fields(measured)})


def _subjects(
    targets: Sequence[Any],
    settings: Mapping[str, Value | Sequence[Value]] | None,
    options: Options,
    launcher: Launcher | None,
) -> list[Subject]:
    """Without a launcher, or with a live target, every trial runs in this process."""
    sweep = as_sweep(settings)
    if launcher and all(isinstance(target, str) for target in targets):
        return [in_fresh_processes(c, options, launcher) for c in select_cases(targets, sweep)]
    subjects = []
    for place, target in enumerate(targets, 1):
        if isinstance(target, str):
            subjects += [in_this_process(case, options) for case in select_cases([target], sweep)]
            continue
        name = getattr(target, "__name__", type(target).__name__)
        name = f"live:{name}#{place}" if len(targets) > 1 else f"live:{name}"
        cases = [model.Case(name, point) for point in combinations(sweep)]
        subjects += [in_this_process(case, options, target) for case in cases]
    return subjects
