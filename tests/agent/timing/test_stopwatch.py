"""On a fake clock, so that every figure has one right value."""

import itertools

import pytest
import torch
from torch.utils.data import DataLoader

from bench_lib.agent.timing.prefetch import PrefetchInfo
from bench_lib.agent.timing.readings import Slice
from bench_lib.agent.timing.stopwatch import Stopwatch
from bench_lib.errors import LoaderError

BATCH = torch.zeros(4, 2)


class Clock:
    def __init__(self):
        self.ns = 0

    def __call__(self):
        return self.ns

    def sleep(self, seconds):
        self.ns += round(seconds * 1e9)


@pytest.fixture
def clock():
    return Clock()


def watch(clock, build):
    return Stopwatch(build, clock=clock, sleep=clock.sleep)


def rate(timed):
    return timed.samples / timed.seconds


class Epochs:
    """Batches come 1 ms apart. An epoch takes 50 ms to start and 200 ms to end."""

    def __init__(self, clock, batches):
        self.clock, self.batches = clock, batches

    def __len__(self):
        return self.batches

    def __iter__(self):
        self.clock.sleep(0.05)
        for _ in range(self.batches):
            self.clock.sleep(0.001)
            yield BATCH
        self.clock.sleep(0.2)


def prefetching(clock, depth):
    """A producer that makes a batch each millisecond, and stays at most `depth` ahead."""
    taken_at, ready_at = [], 0
    for index in itertools.count():
        room_at = taken_at[index - depth] if index >= depth else 0
        ready_at = max(ready_at, room_at) + 1_000_000
        clock.ns = max(clock.ns + 1000, ready_at)
        taken_at.append(clock.ns)
        yield BATCH


def test_the_edges_of_an_epoch_are_reported_apart_from_the_steady_rate(clock):
    def build():
        clock.sleep(0.3)
        return Epochs(clock, 500)

    stopwatch = watch(clock, build)
    warmup = stopwatch.open(walk_s=1)
    assert (warmup.build_s, warmup.first_batch_s) == pytest.approx((0.3, 0.351))
    assert (warmup.epoch_s, warmup.epoch_samples) == pytest.approx((0.75, 2000))
    assert rate(stopwatch.slice(2)) == pytest.approx(4000)
    assert stopwatch.close().turnover_s == pytest.approx(0.251)


def test_an_epoch_that_outlasts_the_walk_gets_no_measured_time(clock):
    warmup = watch(clock, lambda: Epochs(clock, 100_000)).open(walk_s=1)
    assert (warmup.epoch_s, warmup.epoch_samples) == (None, 400_000)


def test_an_epoch_with_no_steady_state_is_timed_whole(clock):
    stopwatch = watch(clock, lambda: Epochs(clock, 1))
    assert stopwatch.open(walk_s=1).whole_epochs
    timed = stopwatch.slice(1)
    assert timed.whole_epochs
    assert rate(timed) == pytest.approx(4 / 0.251)


def test_a_stall_counts_in_full(clock):
    def stalling():
        for index in itertools.count(1):
            clock.sleep(0.201 if index % 1000 == 0 else 0.001)
            yield BATCH

    stopwatch = watch(clock, stalling)
    stopwatch.open(walk_s=0)
    timed = stopwatch.slice(12)
    assert rate(timed) == pytest.approx(4000 / 1.2, rel=0.01)
    assert timed.longest_wait_s == pytest.approx(0.201)


def test_short_slices_read_the_true_rate_of_a_loader_that_works_in_bursts(clock):
    def reading_row_groups():
        for index in itertools.count(1):
            clock.sleep(0.0301 if index % 100 == 0 else 0.0001)
            yield BATCH

    stopwatch = watch(clock, reading_row_groups)
    stopwatch.open(walk_s=0, known_prefetch=PrefetchInfo())
    timed = sum((stopwatch.slice(0.004) for _ in range(600)), Slice())
    assert rate(timed) == pytest.approx(400 / 0.04, rel=0.005)


@pytest.mark.parametrize(("delay_s", "counted_s"), [(0.0005, 0), (0.2, 0.198)])
def test_a_cold_start_is_forgiven_and_a_stall_in_its_place_is_not(clock, delay_s, counted_s):
    delays = []

    def batches():
        while True:
            clock.sleep(0.0001 + (delays.pop() if delays else 0))
            yield BATCH

    stopwatch = watch(clock, batches)
    stopwatch.open(walk_s=0)
    delays.append(delay_s)
    timed = stopwatch.slice(0.3)
    assert timed.seconds == pytest.approx(timed.samples / 4 * 0.0001 + counted_s)


@pytest.mark.parametrize("depth", [2, 32, 300])
def test_a_hidden_queue_is_found_and_emptied_before_each_slice(clock, depth):
    stopwatch = watch(clock, lambda: prefetching(clock, depth))
    assert stopwatch.open(walk_s=0).prefetch.depth == pytest.approx(depth, abs=1)
    clock.sleep(1)
    assert rate(stopwatch.slice(0.02)) == pytest.approx(4000, rel=0.001)


def test_a_slow_warm_up_is_not_taken_for_a_queue(clock):
    drawn = itertools.count()

    def warming():
        for _ in range(100):
            clock.sleep(0.001 if next(drawn) < 62 else 0.0002)
            yield BATCH

    warmup = watch(clock, warming).open(walk_s=0)
    assert (warmup.prefetch.depth, warmup.whole_epochs) == (0, False)


def test_a_queue_without_a_bottom_is_recognised(clock):
    stopwatch = watch(clock, lambda: prefetching(clock, 10**9))
    assert stopwatch.open(walk_s=0).prefetch.bottomless


@pytest.mark.parametrize(("depth", "busy"), [(0, 0.8), (2, 1.0)])
def test_utilisation_is_step_time_over_all_time(clock, depth, busy):
    stopwatch = watch(clock, lambda: prefetching(clock, depth) if depth else Epochs(clock, 10**6))
    stopwatch.open(walk_s=0)
    timed = stopwatch.slice(1, step_s=0.004)
    assert timed.step_s / timed.seconds == pytest.approx(busy, rel=0.001)


def test_a_short_last_batch_counts_as_what_it_holds():
    warmup = Stopwatch(lambda: [BATCH, BATCH, BATCH[:1]]).open(walk_s=1)
    assert warmup.epoch_samples == 9


def test_a_used_up_iterator_is_an_error_and_not_a_fast_loader():
    batches = iter([BATCH] * 2)
    stopwatch = Stopwatch(lambda: batches)
    stopwatch.open(walk_s=1)
    with pytest.raises(LoaderError, match="used up after one pass"):
        stopwatch.slice(0.01)


def in_windows(clock, window_s):
    """Has 128 batches ready, and gets 32 more every `window_s`."""
    for index in itertools.count():
        clock.ns = max(clock.ns + 1000, round(max(index - 96, 0) // 32 * window_s * 1e9))
        yield BATCH


@pytest.mark.parametrize(
    ("window_s", "step_s", "batches_per_s"), [(1.28, None, 25), (1.28, 0.02, 25), (0.2, 0.02, 50)]
)
def test_bursts_are_timed_from_stall_to_stall(clock, window_s, step_s, batches_per_s):
    stopwatch = watch(clock, lambda: in_windows(clock, window_s))
    warmup = stopwatch.open(walk_s=0)
    assert (warmup.prefetch.stall_s, warmup.head_start) == pytest.approx((window_s, 96), rel=0.01)
    clock.sleep(0.7)
    assert rate(stopwatch.slice(1, step_s)) == pytest.approx(4 * batches_per_s, rel=0.001)


def test_a_deep_buffer_that_has_run_dry_is_not_drained_by_count(clock):
    def batches():
        for index in itertools.count():
            clock.ns = max(clock.ns + 1000, (index - 200) * 40_000_000)
            yield BATCH

    stopwatch = watch(clock, batches)
    assert stopwatch.open(walk_s=0).head_start == pytest.approx(200, abs=1)
    clock.sleep(1)
    timed = stopwatch.slice(1, step_s=0.02)
    assert timed.step_s / timed.seconds == pytest.approx(0.5)
    assert clock.ns < 3e9


def test_one_stall_in_the_warm_up_does_not_make_bursts(clock):
    def batches():
        for index in itertools.count():
            clock.sleep(0.5 if index == 45 else 0.001)
            yield BATCH

    assert watch(clock, batches).open(walk_s=0).prefetch.stall_s is None


def test_a_loader_too_slow_for_its_budget_gives_the_fewest_batches(clock):
    def batches():
        while True:
            clock.sleep(5)
            yield BATCH

    known = watch(clock, batches).open(walk_s=0.2, bearable_s=8).prefetch
    assert (known.too_slow, clock.ns) == (True, 10e9)
    later = watch(clock, batches)
    later.open(walk_s=0.2, known_prefetch=known, bearable_s=8)
    assert (rate(later.slice(0.3)), clock.ns) == (4 / 5, 20e9)


def test_a_slow_loader_whose_queue_holds_its_epoch_is_not_timed_from_the_queue(clock):
    class AllAhead:
        def __init__(self):
            self.dlbench_depth = 20

        def __len__(self):
            return 20

        def __iter__(self):
            for index in range(20):
                clock.sleep(5 if index < 2 else 0.001)
                yield BATCH

    stopwatch = watch(clock, AllAhead)
    assert stopwatch.open(walk_s=0, bearable_s=8).prefetch.too_slow
    assert rate(stopwatch.slice(0.005)) == pytest.approx(4 * 20 / 10.018)


def test_an_epoch_of_unequal_batches_is_counted_from_its_sampler(clock):
    batches = [[0] * 50] * 20 + [[0] * 5] * 200
    loader = DataLoader(
        [0], batch_sampler=batches, collate_fn=lambda rows: clock.sleep(0.1) or torch.tensor(rows)
    )
    warmup = watch(clock, lambda: loader).open(walk_s=0, known_prefetch=PrefetchInfo(0))
    assert warmup.epoch_samples == 2000
