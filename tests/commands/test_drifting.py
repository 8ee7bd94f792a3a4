"""What `run` says of a loader that changes while it is timed."""

from pathlib import Path

import pytest

from bench_lib.agent.timing.readings import Holdings, Reference, Slice
from bench_lib.commands.common.drifting import Course, drift_warnings
from bench_lib.commands.run import measure_subject
from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.runner.subjects import in_fresh_processes
from bench_lib.stats import drift
from tests import slow


def steady(_):
    return 1


def rising(turn):
    return 1 + turn / 20


def course(loader=steady, machine=steady, memory=steady, descriptors=steady):
    """Each argument gives a factor for each of 40 turns."""
    made = Course()
    for turn in range(40):
        timed = Slice(80, 0.02 * loader(turn) * machine(turn), waits={0: 10})
        made.add(timed, Reference(10, 0.006 * machine(turn)))
        made.holdings.append((80 * turn, Holdings(2e8 * memory(turn), 30 * descriptors(turn))))
    return made


def codes(*courses):
    return [warning.partition(":")[0] for warning in drift_warnings(courses, projected=True)]


@pytest.mark.parametrize(
    ("what", "code"),
    [("loader", "slows-down"), ("memory", "memory-leak"), ("descriptors", "descriptor-leak")],
)
def test_a_change_counts_only_if_every_trial_shows_it(what, code):
    changing = course(**{what: rising})
    assert codes(changing, changing, changing) == [code]
    assert codes(changing, course(), changing) == []


def test_a_mild_slowdown_counts_only_once_trials_repeat_it():
    mild = course(loader=lambda turn: 1 + turn / 60)
    assert (codes(mild), codes(mild, mild)) == ([], ["slows-down"])
    assert codes(course(loader=rising)) == ["slows-down"]


@pytest.mark.parametrize(("last_s", "found"), [(1e-3, ["slows-down"]), (1.5e-4, [])])
def test_late_samples_count_by_what_they_add_to_a_sample(last_s, found):
    probed = course()
    probed.late_costs = [1e-4, 1.1e-4, 1.2e-4, 1.3e-4, last_s]
    assert codes(probed, course()) == found


def test_a_machine_that_slows_down_is_not_the_loader():
    assert codes(*[course(machine=rising)] * 3) == []


def test_a_cost_below_zero_is_no_slowdown():
    assert drift.slowdown([drift.Part(8, 1, s, None) for s in (1, 1, 1, 1, -1e-9)]) == 1


def test_a_cache_that_fills_early_is_no_leak():
    assert codes(*[course(memory=lambda turn: rising(min(turn, 20)))] * 3) == []


@pytest.mark.slow
@pytest.mark.parametrize("healthy", [False, True])
def test_no_epoch_is_projected_for_a_loader_that_will_slow_down(launcher, healthy):
    case = Case(f"{Path(slow.__file__)}:seeks_from_the_start", {"healthy": healthy})
    result = measure_subject(in_fresh_processes(case, Options(1.5), launcher))
    warned = any(warning.startswith("slows-down") for warning in result.warnings)
    assert (warned, result.epoch_s is None, result.epoch_projected) == (
        not healthy,
        not healthy,
        healthy,
    )
