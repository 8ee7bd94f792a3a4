"""The `benchmark_loader` fixture, which puts a loader under pytest-benchmark.

pytest loads this module in every run wherever dlbench is installed. So it uses nothing that
pytest 6 lacks, and imports the rest of dlbench only when the fixture is used.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ..core.model import Result
    from ..runner.launcher import Launcher


@dataclass(frozen=True)
class _Baseline:
    """What a case is interleaved with."""

    target: Any
    settings: Mapping[str, Any]
    label: str | None = None
    """Its name in the results, if a test has measured it."""


class _Session:
    """What the tests of one pytest run share. Its hooks are registered when a test needs it."""

    def __init__(self, launcher: Launcher) -> None:
        from ..store.recorder import Recorder

        self.launcher = launcher
        self.recorder = Recorder("pytest")
        self.given: list[object] = []
        """Every test's settings and parameters, whose secrets the saved file must not hold."""
        self.first_of_sweep: dict[str, _Baseline] = {}
        """The first case that each parametrised test measured."""

    @pytest.hookimpl(trylast=True)
    def pytest_benchmark_update_json(self, output_json: dict[str, Any]) -> None:
        """Scrub the file that pytest-benchmark is about to save, and add dlbench's record."""
        from ..core.privacy import scrub

        output_json["machine_info"].pop("node", None)
        for named_after_a_folder in ("project", "error"):
            output_json["commit_info"].pop(named_after_a_folder, None)
        output_json |= scrub(_as_json(output_json), context=self.given)
        output_json["dlbench"] = self.recorder.document()

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Print dlbench's table under pytest-benchmark's."""
        from ..core.wording import as_keywords
        from ..report import terminal
        from ..report.views import view_of

        if results := self.recorder.record.entries:
            title = "dlbench (above, times are per sample and OPS is samples/s)"
            table = terminal.as_text(view_of("pytest", results, wording=as_keywords))
            terminalreporter.write_sep("-", title)
            terminalreporter.write_line(table)


class _TrialClock:
    """The timer that pytest-benchmark reads. A round is one trial, and lasts one sample's time.

    So the project's own loop does the timing, OPS reads as samples/s, and saved runs compare
    however many batches each happened to fit in.
    """

    def __init__(self) -> None:
        self.now = 0.0

    def seconds_per_sample(self) -> float:
        return self.now


_CLOCK = _TrialClock()


def _has_pytest_benchmark(config: pytest.Config) -> bool:
    return hasattr(config.option, "benchmark_only")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Have pytest-benchmark read the trials' clock in the tests that use the fixture."""
    if not _has_pytest_benchmark(config):
        return
    for item in items:
        # The user may have a `benchmark_loader` of their own, but only ours asks for this.
        if "_dlbench_session" in getattr(item, "fixturenames", ()):
            own = item.get_closest_marker("benchmark")
            options = {**(own.kwargs if own else {}), "timer": _CLOCK.seconds_per_sample}
            item.add_marker(pytest.mark.benchmark(**options), append=False)


@pytest.fixture(scope="session")
def _dlbench_session(pytestconfig: pytest.Config) -> Iterator[_Session]:
    if not _has_pytest_benchmark(pytestconfig):
        pytest.fail("benchmark_loader needs the plugin pytest-benchmark", pytrace=False)
    from ..runner.launcher import Launcher

    with Launcher() as launcher:
        session = _Session(launcher)
        pytestconfig.pluginmanager.register(session)
        yield session


@pytest.fixture
def benchmark_loader(
    benchmark: Any, request: pytest.FixtureRequest, _dlbench_session: _Session
) -> Callable[..., Result]:
    """Call it as `bench_lib.measure`. The trials run in this process, unless they have ranks.

    A test that is parametrised over one target's settings is a sweep, whose first case is the
    baseline of the others. `baseline` names another target, or other settings; False is none.
    """
    from ..api import measure_one
    from ..core.options import SUITE_BUDGET_S, SWEEP_TRIALS, Options
    from ..core.privacy import for_display
    from ..core.wording import for_python

    session = _dlbench_session
    firsts = session.first_of_sweep
    test = request.node.nodeid.partition("[")[0]

    def measure(
        target: Any,
        settings: Mapping[str, Any] | None = None,
        *,
        baseline: Any = None,
        **options: Any,
    ) -> Result:
        __tracebackhide__ = True
        options.setdefault("budget", SUITE_BUDGET_S)
        settings = dict(settings or {})
        if ranks := options.pop("ranks", None):
            settings["ranks"] = ranks
        against = _baseline_of(target, settings, baseline, firsts.get(test))
        if against:
            options.setdefault("trials", SWEEP_TRIALS)
        beside = (against.target, against.settings) if against else None

        def measured() -> Result:
            chosen = Options(**options)
            return measure_one(
                target, settings, chosen, session.launcher, in_process=True, baseline=beside
            )

        result = measured()
        given = [{"settings": result.settings}, _as_json(benchmark.params)]
        if against:
            given.append({"settings": dict(against.settings)})
        session.given.append(given)
        _scrub_names(benchmark, given)
        if not isinstance(target, str):
            result = _named_after_test(result, benchmark.name, target)
        if against and against.label:
            result = replace(result, baseline=against.label)
        if result.status == "ok":
            firsts.setdefault(test, _Baseline(target, settings, result.label))
        session.recorder.add(result, context=given)
        shown = for_display(result, context=given)
        if shown.status == "unsupported":
            pytest.skip(f"unsupported: {shown.reason}")
        if shown.status != "ok":
            pytest.fail(f"{shown.status}: {shown.reason}\n{shown.detail or ''}", pytrace=False)
        _report_rounds(result, benchmark, measured)
        return result

    return for_python(measure)


def _baseline_of(
    target: Any, settings: dict[str, Any], asked: Any, first: _Baseline | None
) -> _Baseline | None:
    if asked is False:
        return None
    if isinstance(asked, Mapping):
        changed = {**settings, **asked}
        return None if changed == settings else _Baseline(target, changed)
    if asked is not None:
        return _Baseline(asked, {})
    if first is None or first.settings == settings:
        return None
    same = first.target == target if isinstance(target, str) else first.target is target
    return first if same else None


def _named_after_test(result: Result, test: str, target: object) -> Result:
    """Name a live loader after its test. Otherwise every DataLoader would share one series."""
    case = f"live:{test}"
    label = case + result.label.removeprefix(result.case)
    name = getattr(target, "__qualname__", "")  # A lambda's or a closure's is no identifier.
    function = f"{target.__module__}:{name}" if name.isidentifier() else None
    return replace(result, case=case, label=label, function=function)


def _scrub_names(benchmark: Any, given: object) -> None:
    """Scrub the benchmark's names now, so that `--benchmark-compare` matches the saved ones."""
    from ..core.privacy import scrub

    for name in ("name", "fullname", "group", "param"):
        setattr(benchmark, name, scrub(getattr(benchmark, name), context=given))


def _report_rounds(result: Result, benchmark: Any, measure_again: Callable[[], object]) -> None:
    """Give pytest-benchmark one round for each trial."""
    trials = iter(result.trials)

    def one_round() -> None:
        if trial := next(trials, None):
            _CLOCK.now += trial.seconds_per_sample
        else:  # `--benchmark-cprofile` asks for one more, and its profile should be the loader's.
            measure_again()

    _CLOCK.now = 0.0
    benchmark.pedantic(one_round, rounds=len(result.trials))
    for unit in ("samples", "tokens", "unpadded_tokens", "audio_s", "frames", "mb"):
        if estimate := getattr(result, f"{unit}_per_s"):
            benchmark.extra_info[f"{unit}_per_s"] = estimate.value
    if result.ratio:
        benchmark.extra_info |= {"baseline": result.baseline, "ratio": result.ratio.value}


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_benchmark_compare_machine_info(
    machine_info: dict[str, Any], compared_benchmark: dict[str, Any]
) -> None:
    """Keep what dlbench scrubbed from a saved run from counting as another machine."""
    if "dlbench" not in compared_benchmark:
        return
    from ..core.privacy import scrub

    if _hardware(scrub(_as_json(machine_info))) == _hardware(compared_benchmark["machine_info"]):
        compared_benchmark["machine_info"] = machine_info


def _hardware(machine_info: dict[str, Any]) -> dict[str, Any]:
    """Return it without the host's name, and without the clock speed of the moment."""
    cpu = machine_info.get("cpu", {})
    steady = {key: value for key, value in cpu.items() if not key.startswith("hz_")}
    return machine_info | {"node": None, "cpu": steady}


def _as_json(data: Any) -> Any:
    """Turn objects into text now, so that it is scrubbed too."""
    return json.loads(json.dumps(data, default=str, skipkeys=True))
