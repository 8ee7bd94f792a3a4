"""Holds one live loader, to warm it up, time slices of it, and close it."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ...introspect import torch_internals
from ...introspect.counting import SampleCounter
from ...introspect.loaders import hint, length_of, only_dataloader
from ...introspect.sizes import Contents
from ...stats import projection
from ...stats.waits import histogram_of
from ...system.cores import allowed_cores, run_on
from ...system.threads import queued_seconds
from .backlog import every_worker_is_ahead
from .bursts import repeated_stall, stall_after_buffer, to_end_of_stall
from .epoch_size import planned_samples
from .prefetch import PrefetchInfo, declared_prefetch, may_hide_a_queue, measured_prefetch
from .readings import COLD_BATCHES, WARM_TURN_BATCHES, PositionCost, Slice, Teardown, Warmup
from .stream import QueuedStep, Segment, Stream

if TYPE_CHECKING:
    from .device_meter import DeviceMeter

_WARM_UP_S = 0.02
_MAKE_WAY_S = 1e-5
_WARM_UP_BATCHES = 4
_COLD_START_NS = 2_000_000
"""Refilling the caches takes no longer, so the rest of a longer wait is the loader's own."""
_INSPECTED_EVERY_NS = 20_000_000
_NO_OTHER_THREAD_S = 5e-5
"""The two clocks that tell this are not read at the same moment."""
_LONG_WARM_UP_S = 0.15
"""One that has lasted this long needs no second half, unless the loader is new to us."""
_FEWEST_ROUNDS = 3
"""A trial takes this many batches from each worker: the first, one to warm up, and one timed."""
_PROBED_BATCHES = 9
"""About as long as probing for a hidden queue takes, in batches."""


class Stopwatch:
    def __init__(
        self,
        build: Callable[[], Iterable[Any]],
        heartbeat: Callable[[], None] = lambda: None,
        clock: Callable[[], int] = time.perf_counter_ns,
        sleep: Callable[[float], None] = time.sleep,
        counter: SampleCounter | None = None,
        meter: "DeviceMeter | None" = None,
    ) -> None:
        from .device_meter import DeviceMeter

        self._meter = meter or DeviceMeter()
        self._build = build
        self._heartbeat = heartbeat
        self._clock = clock
        self._sleep = sleep
        self._counter = counter or SampleCounter()
        self._stream: Stream
        self._prefetch = PrefetchInfo()
        self._contents = Contents()
        self._pace_s = 0.0
        self._length: int | None = None
        self._own_cores: set[int] = set()
        self._first_samples = self._delivered = self._turnovers = self._next_inspection = 0
        self._end_wait_s = self._turnover_total_s = 0.0

    def open(
        self,
        walk_s: float,
        trust_depth: bool = False,
        known_prefetch: PrefetchInfo | None = None,
        in_step: bool = False,
        bearable_s: float | None = None,
        will_pause: bool = True,
    ) -> Warmup:
        """Build the loader and warm it up. Walk its first epoch if that fits in `walk_s`.

        With `in_step`, nothing that it does depends on the clock, so that ranks stay level.
        If warming up would take more than `bearable_s`, it takes the fewest batches instead.
        """
        start = self._clock()
        self._stream = stream = Stream(self._build, self._counter, self._heartbeat, self._clock)
        build_s = (self._clock() - start) / 1e9
        self._prefetch = declared_prefetch(stream.loader)
        self._meter.before_first_batch(stream.loader)
        first = stream.begin_epoch()
        self._first_samples = first.samples
        self._length = length_of(stream.loader)
        if known_prefetch and known_prefetch.too_slow:
            walked = [first]
            waits = [int(1e9 * first.seconds / known_prefetch.round)]
        else:
            walked, waits = self._walk(first, walk_s, in_step, bearable_s, bool(known_prefetch))
        epoch_s = epoch_samples = None
        if stream.between_epochs:
            epoch_s = sum(segment.seconds for segment in walked) + self._end_wait_s
            epoch_samples = float(sum(segment.samples for segment in walked))
        else:
            batches = sum(segment.batches for segment in walked)
            samples = sum(segment.samples for segment in walked)
            planned = None if trust_depth else planned_samples(stream.loader, samples / batches)
            epoch_samples = planned or projection.epoch_samples(self._length, batches, samples)
        self._pace_s = sum(waits) / len(waits) / 1e9
        self._inspect()
        trusted = not will_pause or (trust_depth and self._prefetch.workers is not None)
        if known_prefetch is not None:
            self._prefetch = known_prefetch
        elif not (in_step or self._whole_epochs() or trusted or self._prefetch.too_slow):
            self._prefetch = self._probe_queue(waits, _head_start(walked, self._pace_s))
        storage = hint(stream.loader, "storage")
        placement = self._meter.find_placement(stream.loader, stream.last_batch)
        notes = [*(storage.notes if storage else []), *stream.notes, *placement.notes]
        if self._prefetch.workers and (reason := torch_internals.PREFETCH_QUEUE.unavailable()):
            notes.append(f"{reason}.")
        return Warmup(
            build_s=build_s,
            first_batch_s=build_s + first.seconds,
            warm_up_s=sum(segment.seconds for segment in walked[1:]),
            prefetch=self._prefetch,
            pace_s=self._pace_s,
            whole_epochs=self._whole_epochs(),
            epoch_batches=stream.epoch_batches or self._length,
            epoch_s=epoch_s,
            epoch_samples=epoch_samples,
            notes=tuple(notes),
            conversion_s=storage and storage.conversion_s,
            head_start=_head_start(walked, self._pace_s),
            placement=placement,
            length_unit=stream.length_unit,
            delivered=first.samples + self._delivered,
        )

    def slice(
        self,
        seconds: float,
        step_s: float | None = None,
        whole_epochs: bool = False,
        core: int | None = None,
        batches: int | None = None,
    ) -> Slice:
        """Time about `seconds` of the steady state, or of whole epochs where there is none.

        With `batches`, it times that many, however long they take.
        Afterwards the process waits on `core`, so that its next slice starts there.
        """
        if self._own_cores:
            # While those who ran last still want this core, an idle one would pull us away.
            time.sleep(_MAKE_WAY_S)
            run_on(self._own_cores)
        step = self._meter.step(step_s, self._sleep) if step_s else None
        on_device = isinstance(step, QueuedStep)
        training_s = 0.0
        timed: list[Segment] = []
        waits: list[int] = []
        timed_s = 0.0
        delivered_before = self._delivered
        queued_before_s = queued_seconds()
        helpers_before_s = _other_threads_cpu_s()
        give_up_at = self._clock() + int(3e9 * seconds)  # Turn-over can dwarf the steady part.
        while len(waits) < (batches or 1) or (
            not batches and timed_s < seconds and self._clock() < give_up_at
        ):
            whole_epochs = whole_epochs or self._whole_epochs()
            left = {"batches": batches - len(waits)} if batches else {"seconds": seconds - timed_s}
            segment = (
                self._time_epoch(waits, step)
                if whole_epochs
                else self._time_steady(left, waits, step)
            )
            timed.append(segment)
            timed_s += segment.seconds
            training_s += self._meter.take_training_s()
        queued_s = queued_seconds() - queued_before_s
        helped = _other_threads_cpu_s() - helpers_before_s > _NO_OTHER_THREAD_S
        has_queue = bool(self._prefetch.drain or self._prefetch.stall_s)
        depth = self._prefetch.depth
        ahead = bool(depth) and every_worker_is_ahead(self._stream.iterator, depth)
        # With work queued on a device, a wait on the host need not be time that was lost.
        waits_count = not (on_device or self._meter.moves_batches)
        if waits_count and not (whole_epochs or has_queue):
            timed_s -= _forgive_cold_start(waits, counted=batches is not None)
        if self._clock() >= self._next_inspection:
            self._inspect()
        if core is not None and core in (allowed := allowed_cores()):
            self._own_cores = allowed
            run_on({core})
        return Slice(
            samples=sum(segment.samples for segment in timed),
            seconds=timed_s,
            step_s=sum(segment.step_s for segment in timed),
            waits=histogram_of(waits),
            longest_wait_s=max(waits) / 1e9,
            delivered=self._delivered - delivered_before,
            ended_ahead=int(ahead),
            whole_epochs=whole_epochs,
            epoch_batches=self._stream.epoch_batches,
            queued_s=None if has_queue else queued_s,
            one_thread=not (has_queue or helped),
            fifths_s=_fifths(waits, timed) if step and not (whole_epochs or on_device) else (),
            step_on_device=on_device,
            training_s=min(training_s, timed_s),
            length=sum(segment.length for segment in timed),
        )

    def finish_epoch(self) -> None:
        """Draw the rest of the present epoch, untimed."""
        if not self._stream.between_epochs:
            self._take()

    def late_costs(self, seconds: float) -> list[PositionCost]:
        """Time a few samples from the rest of the epoch, if it is read in order."""
        from .late_costs import FEWEST_SAMPLES, late_costs, reads_in_order

        dataloader = only_dataloader(self._stream.loader)
        affordable = FEWEST_SAMPLES * self._pace_s < 4 * seconds * self._first_samples
        if dataloader is None or not (affordable and reads_in_order(dataloader)):
            return []
        next_index = self._stream.position * (dataloader.batch_size or 1)
        return late_costs(dataloader, next_index, seconds, self._heartbeat)

    def release(self) -> None:
        """Let go of the loader, if it is still open, without measuring anything."""
        if hasattr(self, "_stream"):
            self._stream.close()

    def close(self) -> Teardown:
        transfer = hint(self._stream.loader, "transfer")
        device = self._meter.device_use()  # Before timing the copy, which takes memory too.
        shutdown_s = self._stream.close()
        return Teardown(
            shutdown_s=shutdown_s,
            turnover_s=self._turnover_total_s / self._turnovers if self._turnovers else None,
            contents=self._contents,
            device=device,
            copy=self._meter.time_transfer(transfer),
        )

    def _walk(
        self, first: Segment, walk_s: float, in_step: bool, bearable_s: float | None, known: bool
    ) -> tuple[list[Segment], list[int]]:
        """Go on from the first batch without a pause. Returns the segments, and sample waits."""
        walked = [first]
        waits: list[int] = []

        def go_on(**limits: Any) -> None:
            if not self._stream.between_epochs:
                walked.append(self._take(multiple=self._prefetch.round, **limits))

        counted = {"batches": max(_WARM_UP_BATCHES, self._prefetch.drain)}
        warm_up = counted if in_step else {"seconds": _WARM_UP_S}
        go_on(**warm_up)
        if bearable_s and not (in_step or known) and self._too_slow(walked[-1], first, bearable_s):
            self._prefetch = replace(self._prefetch, too_slow=True)
            return walked, [int(1e9 * walked[-1].seconds / walked[-1].batches)]
        if in_step or not known or walked[-1].seconds < _LONG_WARM_UP_S:
            go_on(**warm_up, waits=waits)
        left_s = 0 if in_step else walk_s - sum(segment.seconds for segment in walked[1:])
        left_batches = (self._length or 0) - sum(segment.batches for segment in walked)
        # An epoch may end within the warm-up; its mean wait then has to serve.
        latest = next(segment for segment in reversed(walked) if segment.batches)
        waits = waits or [int(1e9 * latest.seconds / latest.batches)]
        if left_s > 0 and left_batches * sum(waits) / len(waits) / 1e9 < left_s:
            go_on(seconds=left_s)
        return walked, waits

    def _too_slow(self, warm_up: Segment, first: Segment, bearable_s: float) -> bool:
        """Return whether probing and draining would take too long. The first batch must agree."""
        if warm_up is first or not warm_up.batches:
            return False
        pace_s = min(warm_up.seconds / warm_up.batches, first.seconds)
        prefetch = self._prefetch
        batches = prefetch.drain + prefetch.refill + _FEWEST_ROUNDS * prefetch.round
        if may_hide_a_queue(self._stream.loader):
            batches += _PROBED_BATCHES
        return pace_s * batches > bearable_s

    def _probe_queue(self, waits: list[int], head_start: int) -> PrefetchInfo:
        """Find how the loader works ahead, beyond what its DataLoaders declare."""
        if not (self._prefetch.workers or self._stream.between_epochs):
            stall_s = repeated_stall(self._take, waits)
            if not (stall_s or self._stream.between_epochs):
                stall_s = stall_after_buffer(self._take, head_start, self._pace_s)
            if stall_s:
                return replace(self._prefetch, stall_s=stall_s)
        if not may_hide_a_queue(self._stream.loader):
            return self._prefetch
        return measured_prefetch(self._stream, self._prefetch, waits, self._sleep)

    def _time_steady(
        self, left: Mapping[str, float], waits: list[int], step: Callable[[], None] | None
    ) -> Segment:
        if self._stream.between_epochs:
            self._begin_epoch()
        stall_s = self._prefetch.stall_s
        if stall_s:
            to_end_of_stall(self._take, stall_s)
        else:
            self._take(batches=self._prefetch.drain)
        if step and not self._stream.between_epochs:
            step()  # As in MLPerf Storage, the first step's wait does not count.
        self._meter.take_training_s()  # Those steps were not timed.
        if self._stream.between_epochs:
            return Segment(0, 0, 0.0)
        if stall_s and "seconds" in left:
            return to_end_of_stall(self._take, stall_s, left["seconds"], waits, step)
        return self._take(**left, multiple=self._prefetch.round, waits=waits, step=step)

    def _time_epoch(self, waits: list[int], step: Callable[[], None] | None) -> Segment:
        self.finish_epoch()
        self._meter.take_training_s()  # Those steps were not timed.
        first = self._begin_epoch()
        waits.append(int(first.seconds * 1e9))
        start = self._clock()
        if step:
            step()
        first_step_s = (self._clock() - start) / 1e9 if step else 0.0
        if isinstance(step, QueuedStep):
            first_step_s = step.take_busy_s()
        rest = self._take(waits=waits, step=step)
        seconds = first.seconds + first_step_s + rest.seconds + self._end_wait_s
        samples = first.samples + rest.samples
        step_s = first_step_s + rest.step_s
        return Segment(
            1 + rest.batches, samples, seconds, step_s, length=first.length + rest.length
        )

    def _begin_epoch(self) -> Segment:
        first = self._stream.begin_epoch()
        self._delivered += first.samples
        self._turnovers += 1
        self._turnover_total_s += self._end_wait_s + first.seconds
        return first

    def _take(self, **limits: Any) -> Segment:
        segment = self._stream.take(**limits)
        self._delivered += segment.samples
        if segment.end_wait_s is not None:
            self._end_wait_s = segment.end_wait_s
        return segment

    def _whole_epochs(self) -> bool:
        batches = self._stream.epoch_batches or self._length
        return batches is not None and batches < self._prefetch.shortest_steady_epoch

    def _inspect(self) -> None:
        batch = self._stream.last_batch
        self._contents.add(batch, self._stream.count(batch))
        self._next_inspection = self._clock() + _INSPECTED_EVERY_NS


def _other_threads_cpu_s() -> float:
    return time.process_time() - time.thread_time()


def _head_start(walked: list[Segment], pace_s: float) -> int:
    """Return how many more batches came at the very start than the later pace explains."""
    if len(walked) < 3 or not pace_s:
        return 0
    return max(round(walked[1].batches - walked[1].seconds / pace_s), 0)


def _fifths(waits: list[int], timed: list[Segment]) -> tuple[float, ...]:
    """Return the time of each fifth of a slice's batches, with their steps."""
    each = len(waits) // 5
    if each < _WARM_UP_BATCHES:
        return ()
    steps_s = sum(segment.step_s for segment in timed) / 5
    return tuple(steps_s + sum(waits[n * each : (n + 1) * each]) / 1e9 for n in range(5))


def _forgive_cold_start(waits: list[int], counted: bool) -> float:
    """Take off the first waits what refilling the caches added to them. Returns those seconds.

    Leaving those batches out instead would drop any stall among them, and the cheap batches
    that follow each slow one.
    """
    if len(waits) < WARM_TURN_BATCHES:
        return 0.0
    warm = waits[COLD_BATCHES:]
    usual = sum(warm) // len(warm)
    # Batches vary, so the excess may be negative, and leaving that out would flatter the loader.
    # But a slice that ends by the clock tends to end on a slow batch, which cheap ones follow.
    least = -_COLD_START_NS if counted else 0
    excess = sum(waits[:COLD_BATCHES]) - COLD_BATCHES * usual
    excess = min(max(excess, least), _COLD_START_NS)
    left = max(excess, 0)
    for place in range(COLD_BATCHES):
        taken = min(max(waits[place] - usual, 0), left)
        waits[place] -= taken
        left -= taken
    return excess / 1e9
