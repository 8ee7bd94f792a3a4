"""Sweeps on a simulated machine, whose drift and faults are known, and one on the real one."""

import math
from itertools import groupby

import pytest

from bench_lib.commands import run
from bench_lib.commands.audit.precheck import Precheck
from bench_lib.commands.run import Sweep, run_sweeps
from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.errors import LoaderError, UsageError
from bench_lib.runner.subjects import in_fresh_processes
from tests.commands.simulated import Machine
from tests.helpers import target

QUEUE = {"workers": 2, "depth": 20}


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


def swept(subjects, **how):
    return run_sweeps([Sweep(subjects, **how)])


def warned(result, words):
    return any(words in warning for warning in result.warnings)


def test_drift_cancels_in_the_ratio_and_shows_in_the_rate(machine):
    machine.speed = lambda now: 1 + 0.3 * math.sin(now)
    options = Options(3, trials=5)
    base, case = swept([machine.subject(1, options), machine.subject(0.95, options)])
    assert (base.baseline, base.ratio, case.baseline) == (None, None, base.label)
    assert case.ratio.value == pytest.approx(0.95, abs=0.003)
    assert case.ratio.high / case.ratio.low < 1.02
    assert case.samples_per_s.high / case.samples_per_s.low > 1.3
    assert [trial.ratio for trial in case.trials] == pytest.approx([0.95] * 5, abs=0.01)


def test_a_cases_costs_are_its_own_and_not_its_neighbours(machine):
    results = swept([machine.subject(rate) for rate in (1, 2, 4)])
    assert [result.peak_memory_bytes for result in results] == [10**6] * 3
    costs = [result.cpu_s_per_1000_samples.value for result in results]
    assert costs == pytest.approx([1e-3, 5e-4, 2.5e-4], rel=0.01)
    assert [result.other_cpu_share for result in results] == pytest.approx([0] * 3, abs=1e-6)


def test_a_deep_queue_does_not_make_the_other_turns_coarse(machine):
    subjects = [machine.subject(1), machine.subject(2), machine.subject(3, **QUEUE)]
    swept(subjects)
    turns = machine.turns[len(machine.turns) // 2 :]
    longest = {rate: max(s for r, s in turns if r == rate) for rate in (1, 2, 3)}
    assert longest[1] == longest[2] < longest[3] / 3
    assert sum(rate == 3 for rate, _ in groupby(rate for rate, _ in turns)) >= 3


def test_rounds_spread_trials_so_that_intervals_cover_the_mean_of_a_drifting_machine(machine):
    machine.speed = lambda now: 1 + now / 20
    results = run_sweeps([Sweep([machine.subject()]) for _ in range(6)])
    mean = 1e6 * machine.speed(machine.now / 2)
    assert all(result.samples_per_s.low < mean < result.samples_per_s.high for result in results)


@pytest.mark.parametrize("open_s", [0, 0.05, 0.15])
def test_the_budget_is_wall_time_for_each_case(machine, open_s):
    subjects = [machine.subject(rate, open_s=open_s) for rate in (1, 2, 3)]
    run_sweeps([Sweep(subjects[:2]), Sweep(subjects[2:])])
    assert machine.now == pytest.approx(3 * 1.5, rel=0.1)


def test_a_slow_build_takes_no_time_from_the_timing(machine):
    [result] = swept([machine.subject(1, Options(6), build_s=20)])
    assert [trial.seconds for trial in result.trials] == pytest.approx([2] * 3, rel=0.3)


def test_a_noisy_case_gets_more_of_the_time_than_a_steady_one(machine):
    swept([machine.subject(1), machine.subject(2), machine.subject(3, noise=0.2)])
    spent = {rate: sum(s for r, s in machine.turns if r == rate) for rate in (2, 3)}
    assert spent[3] > 1.3 * spent[2]


def test_a_run_that_is_stopped_has_results_that_say_so(machine):
    machine.interrupt_at = 1.2
    saved = []
    with pytest.raises(KeyboardInterrupt):
        run_sweeps([Sweep([machine.subject(), machine.subject(2)])], after_round=saved.append)
    _, first = saved[-1]
    assert (first.status, first.ratio) == ("ok", None)
    assert warned(first, "stopped after 1 of its 5")
    assert not warned(swept([machine.subject(), machine.subject(2)])[1], "stopped")


def test_a_failure_costs_only_its_own_case(machine):
    late = machine.subject(2, error=lambda: machine.now > 2 and LoaderError("it broke"))
    base, broken, sound = swept([machine.subject(), late, machine.subject(3)])
    assert (broken.status, broken.reason, broken.baseline) == ("failed", "it broke", base.label)
    assert (broken.ratio, broken.samples_per_s) == (None, None)
    assert sound.ratio.value == pytest.approx(3, rel=0.001)
    assert len(sound.trials) == len(base.trials) == 5
    assert not sound.ran_apart


@pytest.mark.parametrize("after_s", [-1, 2])
def test_without_its_baseline_a_case_has_a_rate_and_no_ratio(machine, after_s):
    base = machine.subject(error=lambda: machine.now > after_s and LoaderError("it broke"))
    _, case = swept([base, machine.subject(2)])
    assert (case.samples_per_s.value, case.ratio) == (pytest.approx(2e6, rel=0.001), None)
    assert warned(case, "it broke")


@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        ({"rests": False}, "keeps working while paused"),
        ({"memory": 5 * 10**8}, "do not fit in memory"),
        ({"shared": 30 * 10**6}, "do not fit in memory"),
        ({"options": Options(1.5, trials=5, step_time=0.01)}, "training step"),
        ({"locks": True}, "failed beside the others (it is locked)"),
    ],
)
def test_cases_that_cannot_be_alive_together_take_whole_turns(machine, traits, cause):
    if traits.get("locks"):
        traits = {"error": lambda: len(machine.alive) > 1 and LoaderError("it is locked")}
    _, case = swept([machine.subject(rate, **traits) for rate in (1, 2)])
    assert case.ratio.value == pytest.approx(2, rel=0.001)
    assert warned(case, cause)
    assert case.ran_apart


@pytest.mark.parametrize(("memory", "most"), [(10**6, 10), (25 * 10**7, 3)])
def test_a_long_sweep_meets_its_baseline_a_few_cases_at_a_time(machine, memory, most):
    quick = Options(0.3)
    subjects = [machine.subject(rate, quick, memory=memory) for rate in range(1, 14)]
    base, *others = swept(subjects)
    assert (machine.most_alive, len(base.trials)) == (most, 3)
    assert [case.ratio.value for case in others] == pytest.approx(range(2, 14), rel=0.001)
    assert not any(case.ran_apart for case in others)


def test_wrong_usage_ends_a_sweep_unless_it_is_only_a_yardsticks(machine):
    subjects = [machine.subject(error=lambda: UsageError("no such setting")), machine.subject(2)]
    with pytest.raises(UsageError):
        swept(subjects)
    [case] = swept(subjects, reports_baseline=False)
    assert (case.status, case.ratio) == ("ok", None)


@pytest.mark.parametrize(
    ("revisions", "ahead", "short"),
    [(True, (1, 1), True), (True, (1, 0), False), (False, (1, 1), False)],
)
def test_revisions_get_short_turns_once_both_queues_stay_full(machine, revisions, ahead, short):
    options = Options(5, trials=5)
    subjects = [machine.subject(1, options, ahead=each, **QUEUE) for each in ahead]
    swept(subjects, reports_baseline=False, revisions=revisions)
    lengths = [seconds for _, seconds in machine.turns[-4:]]
    assert lengths == pytest.approx([0.021 if short else 0.064] * 4, abs=0.0021)


@pytest.mark.parametrize(("revisions", "workers"), [(True, True), (True, False), (False, True)])
def test_only_revisions_with_workers_get_cores_that_stay_awake(machine, revisions, workers):
    subjects = [machine.subject(rate, **QUEUE if workers else {}) for rate in (1, 2)]
    swept(subjects, reports_baseline=False, revisions=revisions)
    assert [awake for _, awake in machine.opened] == [False] * 2 + [revisions and workers] * 10


def test_the_anchor_of_a_built_in_case_needs_no_survey_of_its_own(machine, monkeypatch):
    monkeypatch.setattr(run, "precheck", lambda _: Precheck())
    subjects = [machine.subject(rate, case=Case("mock-gpt/torch")) for rate in (1, 2)]
    [case] = swept(subjects, reports_baseline=False, revisions=True)
    assert sorted(rate for rate, _ in machine.opened) == [1] * 5 + [2] * 6
    assert case.ratio.value == pytest.approx(2, rel=0.001)


def test_trials_that_disagree_wildly_are_called_no_measurement(machine):
    [case] = swept([machine.subject(noise=3)])
    assert warned(case, "No measurement")


@pytest.mark.slow
def test_real_loaders_get_a_ratio_and_the_memory_that_they_have_alone(launcher):
    cases = [Case(target("heavy_workers"), {"megabytes": n}) for n in (1, 101)]
    subjects = [in_fresh_processes(case, Options(0.15), launcher) for case in cases]
    light, heavy = swept(subjects)
    assert 0 < heavy.ratio.low <= heavy.ratio.value <= heavy.ratio.high
    assert heavy.peak_memory_bytes - light.peak_memory_bytes == pytest.approx(200e6, rel=0.15)
