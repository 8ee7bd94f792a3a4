"""The Python interface. It prints nothing and saves nothing."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar

from rich.console import RenderableType

from .commands.audit.audit import audit_subject
from .commands.compare import compare_subjects
from .commands.diagnose.diagnose import diagnose_subject
from .commands.run import Sweep, measure_subject, run_sweeps
from .commands.show import Shown, show_subject
from .commands.tune.tune import tune_subject
from .core import model
from .core.catalogue import reads_bucket
from .core.options import EPOCHS, FEWEST_TRIALS, THRESHOLD, TIMEOUT_S, Options
from .core.privacy import for_display
from .core.selection import as_sweep, combinations, select_cases, split_grid
from .core.settings import Value
from .core.wording import as_keywords, for_python
from .errors import UsageError
from .report import terminal
from .report.show_html import show_html
from .report.show_text import show_view
from .report.views import view_of
from .runner.handle import Subject
from .runner.launcher import Launcher
from .runner.subjects import in_fresh_processes, in_this_process


class _Printable:
    """Shows as its command prints it, in a terminal and in Jupyter. See docs/results.md."""

    _command: ClassVar[str]

    def _view(self) -> RenderableType:
        entries: Any = self if isinstance(self, tuple) else [self]
        return view_of(self._command, for_display(list(entries)), wording=as_keywords)

    def __repr__(self) -> str:
        return terminal.as_text(self._view())

    def _repr_html_(self) -> str:
        return terminal.as_html(self._view())


class Result(_Printable, model.Result):
    """One case, measured."""

    _command = "run"


class Comparisons(_Printable, tuple[model.Comparison, ...]):
    """One `Comparison` for each case after the baseline."""

    _command = "compare"


class Audit(_Printable, model.Audit):
    """What one loader delivers."""

    _command = "audit"


class Diagnosis(_Printable, model.Diagnosis):
    """Where one loader spends its time, and its faults."""

    _command = "diagnose"


class Tuning(_Printable, model.Tuning):
    """The settings that are recommended for one loader."""

    _command = "tune"


class Samples:
    """A loader's first samples. They show as a page in Jupyter, and as text elsewhere."""

    def __init__(self, shown: Shown) -> None:
        self._shown = replace(shown, label=for_display(shown.label), notes=as_keywords(shown.notes))
        self.fields = shown.contents.fields

    def __repr__(self) -> str:
        return terminal.as_text(show_view(self._shown, colour=False))

    def _repr_html_(self) -> str:
        return show_html(self._shown, whole_page=False)


@for_python
def measure(
    target: Any,
    settings: Mapping[str, Value] | None = None,
    *,
    ranks: int | None = None,
    audit: bool = False,
    budget: float | None = None,
    trials: int = FEWEST_TRIALS,
    timeout: float = TIMEOUT_S,
    step_time: float | None = None,
    sample_field: str | None = None,
    samples_per_batch: int | None = None,
    allow_writes: bool = False,
    s3: str | os.PathLike[str] | None = None,
) -> Result:
    """Measure one loader. Times are in seconds.

    `target` is `"mock-gpt/torch"` or `"file.py:function"`, measured in fresh processes, or a
    live loader, dataset or function, measured in this one. A loader that fails gives a result
    whose `status` says so; wrong usage raises `UsageError`. The writes of a `"script:train.py"`
    are set aside, unless `allow_writes` is given. `s3` is a folder to serve as a bucket.
    """
    options = _options_among(locals())
    with Launcher() as launcher:
        return measure_one(target, _with_ranks(settings, ranks), options, launcher)


@for_python
def compare(
    *targets: Any,
    settings: Mapping[str, Value | Sequence[Value]] | None = None,
    audit: bool = False,
    threshold: float = THRESHOLD,
    budget: float | None = None,
    timeout: float = TIMEOUT_S,
    sample_field: str | None = None,
    samples_per_batch: int | None = None,
    allow_writes: bool = False,
    s3: str | os.PathLike[str] | None = None,
) -> Comparisons:
    """Compare loaders by interleaving them. The first case is the baseline.

    Targets are as for `measure`; if one is live, all run in this process. A list in `settings`
    is a sweep, as in `compare(loader, settings={"num_workers": [0, 2]})`.
    """
    options = _options_among(locals())
    with Launcher() as launcher:
        subjects = _subjects(targets, settings, options, launcher)
        return Comparisons(
            launcher.with_writes(each, subjects[0].case) for each in compare_subjects(subjects)
        )


@for_python
def audit(
    target: Any,
    settings: Mapping[str, Value] | None = None,
    *,
    ranks: int | None = None,
    id_field: str | None = None,
    tokenizer: str | None = None,
    expect_samples: int | None = None,
    mixture: str | None = None,
    ignore: Sequence[str] = (),
    budget: float | None = None,
    timeout: float = TIMEOUT_S,
    sample_field: str | None = None,
    samples_per_batch: int | None = None,
    allow_writes: bool = False,
    s3: str | os.PathLike[str] | None = None,
) -> Audit:
    """Check which samples a loader delivers, across workers and ranks, and what is in them.

    Targets are as for `measure`; `ranks` needs one that is named. A live loader is taken through
    several epochs, with `set_epoch` called and its state loaded as a training loop would.
    `mixture` is written as `"source=web:0.7,code:0.3"`, and `ignore` lists accepted codes.
    """
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    options = _options_among(locals())
    with Launcher() as launcher:
        subject = _only_subject(target, _with_ranks(settings, ranks), options, launcher)
        return Audit(**vars(launcher.with_writes(audit_subject(subject))))


@for_python
def show(
    target: Any,
    settings: Mapping[str, Value] | None = None,
    *,
    batches: int = 1,
    tokenizer: str | None = None,
    timeout: float = TIMEOUT_S,
    sample_field: str | None = None,
    samples_per_batch: int | None = None,
    allow_writes: bool = False,
) -> Samples:
    """Look at a loader's first batches: tokens as text, pictures with their targets, sounds.

    Targets are as for `measure`. `tokenizer` is a name or a folder, for a loader that holds none.
    With no result to hold a status, a loader that fails raises an error.
    """
    options = _options_among(locals())
    with Launcher() as launcher:
        return Samples(show_subject(_only_subject(target, settings, options, launcher), batches))


@for_python
def diagnose(
    target: Any,
    settings: Mapping[str, Value] | None = None,
    *,
    ranks: int | None = None,
    step_time: float | None = None,
    budget: float | None = None,
    timeout: float = TIMEOUT_S,
    sample_field: str | None = None,
    samples_per_batch: int | None = None,
    allow_writes: bool = False,
    s3: str | os.PathLike[str] | None = None,
) -> Diagnosis:
    """Split a batch's cost into stages, name the faults, and try the settings that may mend them.

    Targets are as for `measure`. `step_time` is your training step, in seconds. With it,
    `needs` predicts what feeding that step takes on `ranks` ranks; only one is run.
    """
    options = _options_among(locals())
    with Launcher() as launcher:
        subject = _only_subject(target, _with_ranks(settings, ranks), options, launcher)
        return Diagnosis(**vars(launcher.with_writes(diagnose_subject(subject))))


@for_python
def tune(
    target: Any,
    settings: Mapping[str, Value | Sequence[Value]] | None = None,
    *,
    ranks: int | None = None,
    step_time: float | None = None,
    epochs: int = EPOCHS,
    max_memory: int | None = None,
    budget: float | None = None,
    timeout: float = TIMEOUT_S,
    sample_field: str | None = None,
    samples_per_batch: int | None = None,
    allow_writes: bool = False,
    s3: str | os.PathLike[str] | None = None,
) -> Tuning:
    """Search for the settings that suit a run of `epochs`, within `max_memory` bytes.

    Targets are as for `measure`; a live loader is left as it is. Lists in `settings` replace the
    usual search of workers, prefetch and persistence. With `ranks`, that many processes share
    the machine, and the target must be named.
    """
    options = _options_among(locals())
    fixed, grid = split_grid(target, as_sweep(_with_ranks(settings, ranks)))
    with Launcher() as launcher:
        subject = _only_subject(target, fixed, options, launcher)
        return Tuning(**vars(launcher.with_writes(tune_subject(subject, grid))))


@for_python
def measure_one(
    target: Any,
    settings: Mapping[str, Value] | None,
    options: Options,
    launcher: Launcher,
    in_process: bool = False,
    baseline: tuple[Any, Mapping[str, Value] | None] | None = None,
) -> Result:
    """Measure one case, interleaved with the target and settings in `baseline` if there are any.

    `in_process` runs named targets here too, where they can.
    """
    sides = [*filter(None, [baseline]), (target, settings)]
    subjects = [_only_subject(*side, options, launcher) for side in sides]
    cases = [subject.case for subject in subjects]
    live = any(subject.in_process for subject in subjects)
    if live or (in_process and _can_share_this_process(cases)):
        subjects = [s if s.in_process else in_this_process(s.case, options) for s in subjects]
        launcher.stop_servers()  # As children of this process, they would count as its memory.
    if baseline is None:
        return Result(**vars(launcher.with_writes(measure_subject(subjects[0]))))
    [result] = run_sweeps([Sweep(subjects, reports_baseline=False)])
    return Result(**vars(launcher.with_writes(result)))


def _options_among(arguments: Mapping[str, Any]) -> Options:
    """Return the options that a function's arguments give: those with the name of a field."""
    names = {field.name for field in fields(Options)}
    given = {name: value for name, value in arguments.items() if name in names}
    return Options(**given | ({"s3": os.fspath(given["s3"])} if given.get("s3") else {}))


def _can_share_this_process(cases: Sequence[model.Case]) -> bool:
    # accelerate keeps its precision and device for the whole process.
    accelerated = sum(case.built_in and case.target.endswith("/accelerate") for case in cases)
    apart = any(case.ranks or case.script or reads_bucket(case, None) for case in cases)
    return accelerated < 2 and not apart


def _with_ranks(settings: Mapping[str, Any] | None, ranks: int | None) -> Mapping[str, Any]:
    return {**(settings or {}), **({} if ranks is None else {"ranks": ranks})}


def _only_subject(
    target: Any,
    settings: Mapping[str, Value | Sequence[Value]] | None,
    options: Options,
    launcher: Launcher,
) -> Subject:
    subjects = _subjects([target], settings, options, launcher)
    for key, values in as_sweep(settings).items():
        if len(values) > 1:
            raise UsageError(
                f"{key} has {len(values)} values, and this function takes one; to compare them, "
                f"call bench_lib.compare(target, settings={{{key!r}: {list(values)!r}}})"
            )
    if len(subjects) != 1:
        raise UsageError(f"that is {len(subjects)} cases: take one, or call bench_lib.compare")
    return subjects[0]


def _subjects(
    targets: Sequence[Any],
    settings: Mapping[str, Value | Sequence[Value]] | None,
    options: Options,
    launcher: Launcher,
) -> list[Subject]:
    """Return a subject for each case. If any target is live, all run in this process."""
    sweep = as_sweep(settings)
    if all(isinstance(target, str) for target in targets):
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
