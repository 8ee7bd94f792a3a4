"""Sweeps on a simulated machine, whose drift and faults are known, and one on the real one."""

import math
import random
from contextlib import contextmanager, nullcontext
from itertools import groupby
from types import SimpleNamespace

import pytest

from bench_lib.agent.timing.prefetch import PrefetchInfo
from bench_lib.agent.timing.readings import (
    Holdings,
    LateCosts,
    Reference,
    Slice,
    Teardown,
    Warmup,
)
from bench_lib.agent.timing.requests import Open, TimeSlice
from bench_lib.commands import sweep
from bench_lib.commands.common import lineup, trial_run, turns
from bench_lib.commands.sweep import CaseGroup, in_rounds
from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.errors import LoaderError, UsageError
from bench_lib.introspect.sizes import Contents
from bench_lib.runner.handle import Subject
from bench_lib.runner.subjects import in_fresh_processes
from bench_lib.system.usage import Usage
from tests.helpers import target

REPLIES = {
    "TimeReference": Reference(1, 1e-4, 1e-4),
    "ReadHoldings": Holdings(None, None),
    "TimeLateSamples": LateCosts([]),
    "Close": Teardown(0.01, None, Contents(), None, None),
}


class Machine:
    """A clock, and loaders on it that compute for as long as they are timed."""

    def __init__(self):
        self.now = 0.0
        self.speed = lambda now: 1.0
        self.random = random.Random(0)
        self.alive = []
        self.most_alive = 0
        self.turns = []
        self.opened = []
        self.awake = False

    @contextmanager
    def cores_kept_awake(self):
        self.awake = True
        yield
        self.awake = False

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def subject(self, rate=1.0, options=None, noise=0.0, memory=10**6, shared=0, **traits):
        prefetch = PrefetchInfo(2, 20) if traits.get("workers") else PrefetchInfo(0, 0)
        case = traits.get("case", Case(f"fake:rate_{rate}"))

        @contextmanager
        def start(*_):
            own = 1e6 * rate * self.random.lognormvariate(0, noise)
            tree = SimpleNamespace(
                peak_memory_bytes=memory // (1 + len(self.alive)),
                peak_shared_bytes=shared,
                cpu_s=0.0,
                sample_memory=lambda: None,
                sample_memory_if_due=lambda: None,
                wait_until_quiet=lambda _: traits.get("rests", True),
                usage=lambda: Usage(self.now, tree.cpu_s, self.now - tree.cpu_s, 0),
            )

            def serve(request):
                if error := traits.get("error", lambda: None)():
                    raise error
                if isinstance(request, Open):
                    self.opened.append((rate, self.awake))
                    known = request.known_prefetch or prefetch
                    return Warmup(0.01, 0.02, 0, known, 0.001, False, None, None, None)
                if not isinstance(request, TimeSlice):
                    return REPLIES[type(request).__name__]
                seconds = request.seconds
                self.now += seconds
                tree.cpu_s += seconds
                self.turns.append((rate, seconds))
                samples = round(own * seconds * self.speed(self.now - seconds / 2))
                return Slice(samples, seconds, 0, {100: 10}, 1e-4, samples, traits.get("ahead", 0))

            self.alive.append(case)
            self.most_alive = max(self.most_alive, len(self.alive))
            try:
                yield SimpleNamespace(request=serve, tree=tree)
            finally:
                self.alive.remove(case)

        return Subject(case, options or Options(1.5, trials=5), start)


@pytest.fixture
def machine(monkeypatch):
    simulated = Machine()
    for module in (lineup, trial_run, turns):
        monkeypatch.setattr(module, "time", simulated)
    monkeypatch.setattr(sweep, "available_memory_bytes", lambda: 10**9)
    monkeypatch.setattr(sweep, "free_shared_bytes", lambda: 64 * 10**6)
    monkeypatch.setattr(sweep, "random", SimpleNamespace(Random=lambda: simulated.random))
    monkeypatch.setattr(lineup, "on_one_core", lambda _: nullcontext())
    monkeypatch.setattr(sweep, "cores_kept_awake", simulated.cores_kept_awake)
    return simulated


def warned(result, words):
    return any(words in warning for warning in result.warnings)


def test_drift_cancels_in_the_ratio_and_shows_in_the_rate(machine):
    machine.speed = lambda now: 1 + 0.3 * math.sin(now)
    base, case = CaseGroup([machine.subject(), machine.subject(0.95)]).finish()
    assert (base.baseline, base.ratio, case.baseline) == (None, None, base.label)
    assert case.ratio.value == pytest.approx(0.95, abs=0.003)
    assert case.ratio.high / case.ratio.low < 1.02
    assert case.samples_per_s.high / case.samples_per_s.low > 1.3
    assert [trial.ratio for trial in case.trials] == pytest.approx([0.95] * 5, abs=0.01)


def test_a_cases_costs_are_its_own_and_not_its_neighbours(machine):
    results = CaseGroup([machine.subject(rate) for rate in (1, 2, 4)]).finish()
    assert [result.peak_memory_bytes for result in results] == [10**6] * 3
    costs = [result.cpu_s_per_1000_samples.value for result in results]
    assert costs == pytest.approx([1e-3, 5e-4, 2.5e-4], rel=0.01)
    assert [result.other_cpu_share for result in results] == pytest.approx([0] * 3, abs=1e-6)


def test_a_deep_queue_does_not_make_the_other_turns_coarse(machine):
    group = CaseGroup([machine.subject(1), machine.subject(2), machine.subject(3, workers=True)])
    list(group.run_round())
    machine.turns.clear()
    list(group.run_round())
    longest = {rate: max(s for r, s in machine.turns if r == rate) for rate in (1, 2, 3)}
    assert longest[1] == longest[2] < longest[3] / 3
    assert sum(rate == 3 for rate, _ in groupby(rate for rate, _ in machine.turns)) >= 3


def test_rounds_spread_trials_so_that_intervals_cover_the_mean_of_a_drifting_machine(machine):
    machine.speed = lambda now: 1 + now / 20
    groups = [CaseGroup([machine.subject()]) for _ in range(6)]
    for group in in_rounds(groups):
        list(group.run_round())
    mean = 1e6 * machine.speed(machine.now / 2)
    rates = [group.results()[0].samples_per_s for group in groups]
    assert all(rate.low < mean < rate.high for rate in rates)


def test_a_run_that_is_stopped_has_results_that_say_so(machine):
    group = CaseGroup([machine.subject(), machine.subject(2)])
    _, first = group.run_round()
    assert (first.status, first.ratio) == ("ok", None)
    assert warned(first, "stopped after 1 of its 5")
    assert not warned(group.finish()[1], "stopped")


def test_a_failure_costs_only_its_own_case(machine):
    late = machine.subject(2, error=lambda: machine.now > 3 and LoaderError("it broke"))
    base, broken, sound = CaseGroup([machine.subject(), late, machine.subject(3)]).finish()
    assert (broken.status, broken.reason, broken.baseline) == ("failed", "it broke", base.label)
    assert (broken.ratio, broken.samples_per_s) == (None, None)
    assert sound.ratio.value == pytest.approx(3, rel=0.001)
    assert len(sound.trials) == len(base.trials) == 5
    assert not warned(sound, "not interleaved")


@pytest.mark.parametrize("after_s", [-1, 3])
def test_without_its_baseline_a_case_has_a_rate_and_no_ratio(machine, after_s):
    base = machine.subject(error=lambda: machine.now > after_s and LoaderError("it broke"))
    _, case = CaseGroup([base, machine.subject(2)]).finish()
    assert (case.samples_per_s.value, case.ratio) == (pytest.approx(2e6, rel=0.001), None)
    assert warned(case, "it broke")


@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        ({"rests": False}, "keeps working while paused"),
        ({"memory": 4 * 10**8}, "do not fit in memory"),
        ({"shared": 30 * 10**6}, "do not fit in memory"),
        ({"options": Options(1.5, trials=5, step_time=0.01)}, "training step"),
        ({"locks": True}, "failed beside the others (it is locked)"),
    ],
)
def test_cases_that_cannot_be_alive_together_take_whole_turns(machine, traits, cause):
    if traits.get("locks"):
        traits = {"error": lambda: len(machine.alive) > 1 and LoaderError("it is locked")}
    _, case = CaseGroup([machine.subject(rate, **traits) for rate in (1, 2)]).finish()
    assert case.ratio.value == pytest.approx(2, rel=0.001)
    assert warned(case, cause)


@pytest.mark.parametrize(("memory", "most"), [(10**6, 10), (2 * 10**8, 3)])
def test_a_long_sweep_meets_its_baseline_a_few_cases_at_a_time(machine, memory, most):
    quick = Options(0.3)
    subjects = [machine.subject(rate, quick, memory=memory) for rate in range(1, 14)]
    base, *others = CaseGroup(subjects).finish()
    assert (machine.most_alive, len(base.trials)) == (most, 3)
    assert [case.ratio.value for case in others] == pytest.approx(range(2, 14), rel=0.001)
    assert not any(warned(case, "not interleaved") for case in others)


def test_wrong_usage_ends_a_sweep_unless_it_is_only_a_yardsticks(machine):
    subjects = [machine.subject(error=lambda: UsageError("no such setting")), machine.subject(2)]
    with pytest.raises(UsageError):
        CaseGroup(subjects).finish()
    [case] = CaseGroup(subjects, reports_baseline=False).finish()
    assert (case.status, case.ratio) == ("ok", None)


@pytest.mark.parametrize(
    ("same_case", "ahead", "short"),
    [(True, (1, 1), True), (True, (1, 0), False), (False, (1, 1), False)],
)
def test_revisions_get_short_turns_once_both_queues_stay_full(machine, same_case, ahead, short):
    options = Options(5, trials=5)
    subjects = [machine.subject(1, options, workers=True, ahead=each) for each in ahead]
    CaseGroup(subjects, reports_baseline=False, same_case=same_case).finish()
    assert [seconds for _, seconds in machine.turns[-4:]] == pytest.approx(
        [0.02 if short else 0.063] * 4
    )


@pytest.mark.parametrize(("same_case", "workers"), [(True, True), (True, False), (False, True)])
def test_only_revisions_with_workers_get_cores_that_stay_awake(machine, same_case, workers):
    subjects = [machine.subject(rate, workers=workers) for rate in (1, 2)]
    CaseGroup(subjects, reports_baseline=False, same_case=same_case).finish()
    assert [awake for _, awake in machine.opened] == [False] * 2 + [same_case and workers] * 10


def test_the_anchor_of_a_built_in_case_needs_no_survey_of_its_own(machine, monkeypatch):
    monkeypatch.setattr(sweep, "with_precheck", lambda result, _: result)
    subjects = [machine.subject(rate, case=Case("mock-gpt/torch")) for rate in (1, 2)]
    [case] = CaseGroup(subjects, reports_baseline=False, same_case=True).finish()
    assert sorted(rate for rate, _ in machine.opened) == [1] * 5 + [2] * 6
    assert case.ratio.value == pytest.approx(2, rel=0.001)


def test_trials_that_disagree_wildly_are_called_no_measurement(machine):
    [case] = CaseGroup([machine.subject(noise=3)]).finish()
    assert warned(case, "No measurement")


@pytest.mark.slow
def test_real_loaders_get_a_ratio_and_the_memory_that_they_have_alone(launcher):
    cases = [Case(target("heavy_workers"), {"megabytes": n}) for n in (1, 101)]
    subjects = [in_fresh_processes(case, Options(0.15), launcher) for case in cases]
    light, heavy = CaseGroup(subjects).finish()
    assert 0 < heavy.ratio.low <= heavy.ratio.value <= heavy.ratio.high
    assert heavy.peak_memory_bytes - light.peak_memory_bytes == pytest.approx(200e6, rel=0.15)
