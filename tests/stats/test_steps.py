import random

import pytest

from bench_lib.stats.steps import detectable_drop, find_steps


def noisy(levels, spread, seed=0):
    noise = random.Random(seed)
    return [level * noise.lognormvariate(0, spread) for level in levels]


def test_steps_are_found_with_their_size_and_place():
    down, up = find_steps(noisy([100] * 20 + [80] * 20 + [120] * 3, 0.01), [0.01] * 43)
    assert (down.last_before, down.position, down.first_after) == (19, 20, 20)
    assert (down.ratio, up.ratio) == pytest.approx((0.8, 1.5), rel=0.03)
    assert up.position == 40
    assert down.remaining == pytest.approx(1.2, rel=0.03)


@pytest.mark.parametrize("length", [6, 12, 40, 200])
def test_noise_alone_seldom_makes_a_step(length):
    histories = (noisy([1] * length, 0.15, seed) for seed in range(200))
    alarms = sum(bool(find_steps(values, [0.15] * length)) for values in histories)
    assert alarms <= 2


def test_the_range_holds_the_true_place_when_noise_blurs_it():
    histories = (noisy([1] * 40 + [0.65] * 40, 0.15, seed) for seed in range(100))
    found = [find_steps(values, [0.15] * 80) for values in histories]
    caught = [steps[0] for steps in found if len(steps) == 1]
    assert sum(step.last_before < 40 <= step.first_after for step in caught) >= 90
    assert any(step.first_after - step.last_before > 1 for step in caught)


@pytest.mark.parametrize(
    "levels",
    [[], [1], [1] * 30, [1] * 15 + [1.03] * 15],
    ids=["empty", "short", "flat", "too small"],
)
def test_no_step(levels):
    assert find_steps(levels, [0.01] * len(levels)) == []


@pytest.mark.parametrize(
    ("length", "error"), [(2, 0.02), (3, 0.05), (8, 0.01), (8, 0.05), (40, 0.03)]
)
def test_a_detectable_drop_usually_shows_and_half_of_it_seldom(length, error):
    def times_shown(share):
        errors = [error] * length
        count = 0
        for seed in range(100):
            *earlier, last = values = noisy([1] * length, error, seed)
            last *= 1 - share * detectable_drop(values, errors, 0)
            count += bool(find_steps([*earlier, last], errors))
        return count

    assert times_shown(1) >= 70
    assert times_shown(0.5) <= 20


@pytest.mark.parametrize("length", [1, 3, 7, 100])
def test_a_paired_figure_shows_a_clear_step_on_its_first_commit(length):
    [step] = find_steps(noisy([1] * length + [1.25], 0.02), [0.02] * (length + 1))
    assert (step.last_before, step.position, step.first_after) == (length - 1, length, length)
    assert step.ratio == pytest.approx(1.25, rel=0.08)


def test_a_paired_slowdown_that_the_next_commit_mends_is_two_steps():
    up, down = find_steps(noisy([1] * 5 + [1.5] + [1] * 5, 0.02), [0.02] * 11)
    assert (up.position, down.position) == (5, 6)


def test_a_paired_figure_that_was_disturbed_is_no_step():
    assert find_steps([1, 1.01, 0.99, 1.25], [0.02, 0.02, 0.02, 0.15]) == []


@pytest.mark.parametrize(("length", "claimed"), [(2, 0.04), (8, 0.04), (40, 0.04), (40, 0.01)])
def test_paired_noise_seldom_makes_a_step_even_if_its_errors_are_too_small(length, claimed):
    histories = (noisy([1] * length, 0.04, seed) for seed in range(200))
    assert sum(bool(find_steps(values, [claimed] * length)) for values in histories) <= 6
