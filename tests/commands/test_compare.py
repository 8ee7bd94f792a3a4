"""The real arrangement and statistics, over simulated trials on a simulated machine."""

import math
from itertools import pairwise

import pytest

from bench_lib.commands.compare import compare_subjects
from bench_lib.commands.engine.budget import Interrupted
from bench_lib.core.options import Options
from bench_lib.errors import LoaderError, UnsupportedError, UsageError
from tests.commands.simulated import Machine


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


def test_drift_that_dwarfs_the_change_cancels(machine):
    machine.speed = lambda now: (1 + 0.3 * math.sin(now)) / (1 + now / 10)
    [found] = compare_subjects([machine.subject(1, Options(15)), machine.subject(0.95)])
    assert (found.verdict, found.ratio.value) == ("slower", pytest.approx(0.95, abs=0.002))


@pytest.mark.parametrize("rests", [True, False])
def test_a_comparison_stores_whether_its_sides_ran_apart(machine, rests):
    [found] = compare_subjects([machine.subject(1, Options(3)), machine.subject(2, rests=rests)])
    assert found.ran_apart is not rests


def test_like_sides_take_short_turns_strictly_one_after_the_other(machine):
    compare_subjects([machine.subject(1, Options(3)), machine.subject(2)])
    twice = sum(one == other for (one, _), (other, _) in pairwise(machine.turns))
    assert twice < len(machine.opened) / 2
    assert {round(1000 * seconds) for _, seconds in machine.turns} == {7, 8}


def test_a_clear_verdict_stops_early_and_an_unclear_one_says_what_would_have_shown(machine):
    baseline = machine.subject(1, Options(8))
    [clear] = compare_subjects([baseline, machine.subject(2.0, noise=0.02)])
    assert (clear.verdict, len(clear.set_ratios)) == ("faster", 4)
    assert machine.now < 5
    [unclear] = compare_subjects([baseline, machine.subject(noise=0.1)])
    assert unclear.verdict == "inconclusive"
    assert len(unclear.set_ratios) > 4
    assert 0.05 < unclear.detectable < 0.3


@pytest.mark.parametrize("others", [1, pytest.param(4, marks=pytest.mark.slow)])
@pytest.mark.parametrize("budget", [1, 8])
def test_early_stopping_and_many_cases_keep_the_error_rate(machine, others, budget):
    """With no threshold to hide behind, any verdict on identical loaders is a false one."""
    repeats, false = 400, 0
    options = Options(budget, threshold=0)
    for _ in range(repeats):
        subjects = [machine.subject(1, options, 0.04, batch_s=0.15) for _ in range(1 + others)]
        false += any(c.verdict != "inconclusive" for c in compare_subjects(subjects))
    assert 0.01 < false / repeats < 0.07


@pytest.mark.parametrize(
    "trait", [{"stall_s": 0.2}, {"aging": lambda age_s: 1 if age_s < 0.5 else 0.85}]
)
def test_what_only_an_older_process_shows_is_not_averaged_away(machine, trait):
    subjects = [machine.subject(1, Options(), 0.003), machine.subject(1, noise=0.003, **trait)]
    [found] = compare_subjects(subjects)
    assert found.verdict == "slower"
    assert found.ratio.value < 0.93


@pytest.mark.parametrize("budget", [2, 10, 60])
@pytest.mark.parametrize(
    "traits",
    [{}, {"open_s": 0.25}, {"batch_s": 0.2}, {"workers": 4, "depth": 8}, {"rests": False}],
)
def test_the_budget_is_wall_time(machine, budget, traits):
    options = Options(budget, threshold=0)
    compare_subjects([machine.subject(1, options, 0.05, **traits) for _ in range(2)])
    assert machine.now == pytest.approx(budget, rel=0.2)


@pytest.mark.parametrize("slow", [{"import_s": 30}, {"build_s": 30}])
def test_a_slow_start_is_apart_from_the_budget_and_is_paid_as_seldom_as_can_be(machine, slow):
    compare_subjects([machine.subject(1, Options(10), 0.05, **slow) for _ in range(2)])
    assert machine.now - 6 * 30 == pytest.approx(10, rel=0.2)


def test_workers_get_a_larger_default_budget(machine):
    compare_subjects([machine.subject(1, Options(), 0.2, workers=2, batch_s=0.02)] * 2)
    assert machine.now == pytest.approx(40, rel=0.1)


def test_progress_counts_down(machine):
    left = []
    subjects = [machine.subject(1, Options(10), 0.1)] * 2
    compare_subjects(subjects, lambda stage, left_s: left.append(left_s))
    assert left == sorted(left, reverse=True)
    assert (left[0], left[-1]) == (10, pytest.approx(0, abs=3.5))


@pytest.mark.parametrize(("after_s", "known"), [(1, 0), (5, 1)])
def test_ctrl_c_carries_the_ratio_so_far(machine, after_s, known):
    machine.interrupt_at = after_s
    with pytest.raises(Interrupted) as stop:
        compare_subjects([machine.subject(1, Options(), 0.1), machine.subject(1, noise=0.1)])
    assert len(stop.value.entries) == known
    assert all(c.ratio and "interrupted" in c.warnings[0] for c in stop.value.entries)
    assert not machine.alive


def test_a_side_that_fails_drops_out_and_the_rest_get_verdicts(machine):
    broken = machine.subject(error=lambda: LoaderError("row 3 is corrupt", "its traceback"))
    refused = machine.subject(error=lambda: UnsupportedError("no accelerator"))
    found = compare_subjects([machine.subject(), broken, refused, machine.subject(0.5)])
    assert [(c.status, c.verdict, c.reason, c.detail) for c in found] == [
        ("failed", None, "row 3 is corrupt", "its traceback"),
        ("unsupported", None, "no accelerator", None),
        ("ok", "slower", None, None),
    ]
    assert not machine.alive


def test_a_failed_baseline_is_named(machine):
    broken = machine.subject(error=lambda: LoaderError("gone"))
    [found] = compare_subjects([broken, machine.subject()])
    assert (found.status, found.reason, found.ratio) == ("failed", "the baseline: gone", None)


@pytest.mark.parametrize(
    ("trait", "cause"),
    [({"memory": 10**9}, "do not fit in memory"), ({"rests": False}, "keeps working while paused")],
)
def test_loaders_that_cannot_live_together_take_coarse_turns_and_say_so(machine, trait, cause):
    [found] = compare_subjects([machine.subject(**trait), machine.subject(0.5, **trait)])
    assert (found.verdict, machine.most_alive) == ("slower", 1)
    assert cause in found.warnings[0]


def test_slow_batches_get_the_fewest_sets_and_say_so_after_the_first(machine, caplog):
    [found] = compare_subjects([machine.subject(batch_s=2), machine.subject(batch_s=2)])
    assert len(found.set_ratios) == 3
    assert "coarse, " in found.warnings[0]
    assert ["cannot be kept" in message for message in caplog.messages] == [True]


def test_wrong_usage_is_refused(machine):
    with pytest.raises(UsageError, match="two cases or more"):
        compare_subjects([machine.subject()])
    with pytest.raises(UsageError, match=r"0\.02 for 2%"):
        Options(threshold=5)


@pytest.mark.parametrize(("ahead", "later_drain"), [((1, 1), 2), ((1, 0), 10), ((0, 0), 10)])
def test_queues_are_emptied_unless_all_were_seen_to_stay_full(machine, ahead, later_drain):
    compare_subjects([machine.subject(1, Options(10), workers=2, depth=4, ahead=a) for a in ahead])
    assert machine.drains[:2] == [10, 10]
    assert set(machine.drains[2:]) == {later_drain}
