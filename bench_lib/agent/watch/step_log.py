"""One loader's waits and steps in one process, in a fixed number of floats.

The script updates them in a mapped file at each batch, so they are current however it ends. Times
are in seconds, on the clock of `time.perf_counter`, which all processes of a machine share.
"""

from typing import Any

from ...stats.waits import Durations, bucket_of

(
    BATCHES,
    SAMPLES,
    FIRST_WAIT_S,
    FIRST_ARRIVAL,
    LAST_ARRIVAL,
    LAST_STEP_END,
    WAIT_S,
    WRAPPER_S,
    DEVICE_WAIT_S,
    DEVICE_SPAN_S,
    PLAIN_STEPS,
    TRAINS,
    STOPPED,
    BATCHES_PER_BIN,
    SKIPPED_S,
    _EARLY_S,
    _EARLY_BATCHES,
    _HEADER,
) = range(18)
RECENT_STEPS = 128
WAITING, FORWARD, AFTER_BACKWARD, _PHASES = range(4)
"""What is kept of each recent step. On a CUDA device, these are the device's times."""
MOST_EPOCHS = 32
_BINS = 128
BIN_END, BIN_BATCHES, BIN_WAIT_S, BIN_STEPS, BIN_STEP_S, _BIN_SIZE = range(6)
_LAST_BUCKET = bucket_of(1e12)
"""It also takes any step of over 1,000 s."""
_BUCKETS = _LAST_BUCKET + 1
_EPOCH_BATCHES = _HEADER
_EPOCH_ENDED = _EPOCH_BATCHES + MOST_EPOCHS
_EPOCH_SAMPLES = _EPOCH_ENDED + MOST_EPOCHS
"""Each is one more than the count, so that 0 stands for none."""
_STEP_COUNTS = _EPOCH_SAMPLES + MOST_EPOCHS
_STEP_SECONDS = _STEP_COUNTS + _BUCKETS
_FIRST_BIN = _STEP_SECONDS + _BUCKETS
_RECENT = _FIRST_BIN + _BINS * _BIN_SIZE
SIZE = _RECENT + RECENT_STEPS * _PHASES

_PAUSE_FACTOR = 4
"""A step this many times the median held something else, such as a checkpoint."""
_MOST_PAUSES = 0.25
_WARM_UP_CYCLES = 3
"""The first step compiles and tunes kernels. DDP and CUDA graphs settle in the next two."""
_LEAST_WARM_UP_S = 0.5
"""A busy machine alone may add less."""


class StepLog:
    """Reads and writes `numbers`, an array of `SIZE` floats that starts as zeros."""

    def __init__(self, numbers: Any) -> None:
        self.numbers = numbers
        self._bin = _FIRST_BIN
        self.epoch = -1
        self.early_cycles = _WARM_UP_CYCLES
        """How many of the coming optimizer steps may hold a delay that will not come again."""
        self._unspent_wait_s = 0.0
        self._cycle_s = 0.0
        self._cycle_batches = 0

    def begin_epoch(self) -> None:
        self.epoch += 1

    def end_epoch(self) -> None:
        if 0 <= self.epoch < MOST_EPOCHS:
            self.numbers[_EPOCH_ENDED + self.epoch] = 1

    def set_samples(self, epoch: int, samples: int) -> None:
        """Note what an iterator gave in all, once the DataLoader itself has run out."""
        if 0 <= epoch < MOST_EPOCHS:
            self.numbers[_EPOCH_SAMPLES + epoch] = samples + 1

    def add_wait(self, seconds: float) -> None:
        """Add a wait that gave no batch. It counts once another batch has come."""
        self._unspent_wait_s += seconds

    def add_batch(self, asked: float, arrived: float, samples: int) -> None:
        numbers = self.numbers
        wait_s = arrived - asked + self._unspent_wait_s
        self._unspent_wait_s = 0.0
        before = numbers[BATCHES]
        if not before:
            numbers[FIRST_WAIT_S] = wait_s
            numbers[FIRST_ARRIVAL] = arrived
            numbers[BATCHES_PER_BIN] = 1
            wait_s = 0.0
        elif before >= _BINS * numbers[BATCHES_PER_BIN]:
            self._halve_bins()
        self._bin = place = _FIRST_BIN + _BIN_SIZE * int(before // numbers[BATCHES_PER_BIN])
        numbers[place + BIN_END] = numbers[LAST_ARRIVAL] = arrived
        numbers[place + BIN_BATCHES] += 1
        numbers[place + BIN_WAIT_S] += wait_s
        numbers[WAIT_S] += wait_s
        numbers[_RECENT + _PHASES * (int(before) % RECENT_STEPS)] = wait_s
        numbers[SAMPLES] += samples
        numbers[BATCHES] = before + 1
        if 0 <= self.epoch < MOST_EPOCHS:
            numbers[_EPOCH_BATCHES + self.epoch] += 1

    def end_step(self, now: float, plain: bool, ends_cycle: bool) -> None:
        """End the step on the last batch, if it is still open.

        A step is `plain` if it held no validation and no turn of the epoch. Under gradient
        accumulation, steps are averaged over the cycle that the optimizer ends.
        """
        numbers = self.numbers
        if numbers[LAST_STEP_END] >= numbers[LAST_ARRIVAL]:
            return
        numbers[LAST_STEP_END] = now
        if self.early_cycles and ends_cycle and (numbers[TRAINS] or self.epoch < 1):
            self.early_cycles -= 1
            numbers[_EARLY_S] = self._seen_s - numbers[WAIT_S]
            numbers[_EARLY_BATCHES] = numbers[BATCHES]
        if not plain:
            self._cycle_s = 0.0
            self._cycle_batches = 0
            return
        seconds = now - numbers[LAST_ARRIVAL]
        numbers[PLAIN_STEPS] += 1
        numbers[self._bin + BIN_STEPS] += 1
        numbers[self._bin + BIN_STEP_S] += seconds
        self._cycle_s += seconds
        self._cycle_batches += 1
        if ends_cycle:
            step_s = self._cycle_s / self._cycle_batches
            bucket = min(bucket_of(step_s * 1e9), _LAST_BUCKET)
            numbers[_STEP_COUNTS + bucket] += 1
            numbers[_STEP_SECONDS + bucket] += step_s
            self._cycle_s = 0.0
            self._cycle_batches = 0

    def skip(self, seconds: float) -> None:
        """Take time that the watcher itself spent out of the open step, and out of the span."""
        for place in (LAST_ARRIVAL, LAST_STEP_END, SKIPPED_S):
            self.numbers[place] += seconds

    def place_of(self, phase: int) -> int:
        """Return where a phase of the last batch's step is kept."""
        return _RECENT + _PHASES * ((int(self.numbers[BATCHES]) - 1) % RECENT_STEPS) + phase

    def recent(self, phase: int) -> list[float]:
        """Return a phase's seconds in the latest steps, the oldest first. 0 if it was not timed."""
        batches = int(self.numbers[BATCHES])
        steps = range(max(batches - RECENT_STEPS, 0), batches)
        return [self.numbers[_RECENT + _PHASES * (step % RECENT_STEPS) + phase] for step in steps]

    def mark_as_training(self) -> None:
        """Note that the optimizer steps on it. The steps so far were its first cycle."""
        self.numbers[TRAINS] = 1
        self.early_cycles = _WARM_UP_CYCLES
        self._cycle_s = sum(self.numbers[_STEP_SECONDS:_FIRST_BIN])
        self._cycle_batches = int(sum(self.numbers[_STEP_COUNTS:_STEP_SECONDS]))
        for place in range(_STEP_COUNTS, _FIRST_BIN):
            self.numbers[place] = 0

    @property
    def step_s(self) -> float | None:
        """The mean time on one batch, without validation and rare pauses. None before any step."""
        numbers = self.numbers
        durations = self._durations()
        cycles = sum(durations.counts.values())
        if not cycles or numbers[PLAIN_STEPS] < numbers[BATCHES] / 4:
            still_open = numbers[LAST_STEP_END] < numbers[LAST_ARRIVAL]
            steps = numbers[BATCHES] - still_open
            return (self._seen_s - numbers[WAIT_S]) / steps if steps > 0 else None
        pauses, paused_s = durations.above(_PAUSE_FACTOR * durations.median)
        if pauses > _MOST_PAUSES * cycles:
            return durations.mean
        return (sum(durations.seconds.values()) - paused_s) / (cycles - pauses)

    @property
    def span_s(self) -> float:
        """From the first batch to the last step's end. Early and open steps count as usual ones."""
        still_open = self.numbers[LAST_STEP_END] < self.numbers[LAST_ARRIVAL]
        return self._seen_s - self._warm_up_s + ((self.step_s or 0.0) if still_open else 0.0)

    def without_warm_up(self, seconds: float) -> float:
        """Return the span by another clock, which may have started before the warm-up or after."""
        return max(seconds - self._warm_up_s, min(seconds, self.span_s))

    def epochs(self) -> list[tuple[int, bool, int | None]]:
        """Return the batches of each of the first epochs, whether it ran out, and its samples."""
        counts = self.numbers[_EPOCH_BATCHES:_EPOCH_ENDED]
        ended = self.numbers[_EPOCH_ENDED:_EPOCH_SAMPLES]
        totals = self.numbers[_EPOCH_SAMPLES:_STEP_COUNTS]
        samples = [int(total) - 1 if total else None for total in totals]
        epochs = list(zip(map(int, counts), map(bool, ended), samples, strict=True))
        while epochs and epochs[-1] == (0, False, None):
            epochs.pop()
        return epochs

    def bins(self) -> list[list[float]]:
        """Return the sums for runs of consecutive batches, indexed by the `BIN_` constants."""
        starts = range(_FIRST_BIN, _RECENT, _BIN_SIZE)
        bins = (list(self.numbers[start : start + _BIN_SIZE]) for start in starts)
        return [sums for sums in bins if sums[BIN_BATCHES]]

    @property
    def _seen_s(self) -> float:
        end: float = max(self.numbers[LAST_STEP_END], self.numbers[LAST_ARRIVAL])
        began: float = self.numbers[FIRST_ARRIVAL] + self.numbers[SKIPPED_S]
        return end - began

    @property
    def _warm_up_s(self) -> float:
        """What the early steps took beyond usual ones. In a short run, it would hide the waits."""
        seconds = self.numbers[_EARLY_S] - self.numbers[_EARLY_BATCHES] * (self.step_s or 0.0)
        return seconds if seconds > _LEAST_WARM_UP_S else 0.0

    def _durations(self) -> Durations:
        counts = enumerate(self.numbers[_STEP_COUNTS:_STEP_SECONDS])
        filled = {bucket: int(count) for bucket, count in counts if count}
        return Durations(filled, {n: self.numbers[_STEP_SECONDS + n] for n in filled})

    def _halve_bins(self) -> None:
        bins = self.bins()
        joined = []
        for first, second in zip(bins[::2], bins[1::2], strict=True):
            joined += [second[BIN_END], *map(float.__add__, first[1:], second[1:])]
        for place, value in enumerate(joined + [0.0] * len(joined), _FIRST_BIN):
            self.numbers[place] = value
        self.numbers[BATCHES_PER_BIN] *= 2
