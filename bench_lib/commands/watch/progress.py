"""The figures of a job that is still running, from the counts that its ranks keep current."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...agent.watch import step_log as at
from ...agent.watch.folder import read_numbers
from ...core.units import duration, rate

_STEPS_BEHIND = 3
"""A loader that is further behind is of an earlier phase, or of a rank before its restart."""


class Tally(NamedTuple):
    """What one rank has drawn so far from its main loader."""

    rank: int
    world_size: int
    loader: str
    """Tells it from the rank's other loaders, and from those of a rank that was started again."""
    in_thread: bool
    batches: float
    samples: float
    span_s: float
    wait_s: float
    device_span_s: float
    device_wait_s: float


class Figures(NamedTuple):
    """The job since the last look. The shares and the step are of the rank that waits most."""

    batches: int
    """On one rank, since the job began."""
    ranks: int
    """Those that the figures are of."""
    samples_per_s: float | None
    step_s: float | None
    wait_share: float | None
    device_wait_share: float | None
    slowest_rank: int | None

    def line(self) -> str:
        parts = [f"batch {self.batches:,}" + f" on {self.ranks:,} ranks" * (self.ranks > 1)]
        if self.samples_per_s:
            parts.append(f"{rate(self.samples_per_s)} samples/s")
        if self.step_s is not None:
            parts.append(f"step {duration(self.step_s)}")
        if self.wait_share is not None:
            where = "" if self.slowest_rank is None else f" on rank {self.slowest_rank}"
            parts.append(f"waiting for data {self.wait_share:.1%}{where}")
        if self.device_wait_share is not None:
            parts.append(f"GPU idle in those waits {self.device_wait_share:.1%}")
        return ", ".join(parts)


class Tallies:
    """Reads the folder of a running job."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._facts: dict[Path, dict[str, Any]] = {}

    def read(self) -> list[Tally]:
        """Return one for each rank: of the loader that training waits for most, or the last."""
        found = []
        for path in self._folder.glob("*.steps"):
            with suppress(FileNotFoundError):  # Its first snapshot is still to come.
                numbers = read_numbers(path)
                if numbers[at.BATCHES]:
                    tally = self._tally(path, numbers)
                    found.append((numbers[at.TRAINS], numbers[at.LAST_ARRIVAL], tally))
        latest = max(found)[1] if found else 0.0

        def weight(trains: float, arrival: float, tally: Tally) -> tuple[float, ...]:
            in_use = latest - arrival <= _STEPS_BEHIND * tally.span_s / tally.batches
            return trains, trains * in_use * tally.wait_s, arrival

        found.sort(key=lambda entry: weight(*entry))
        return list({tally.rank: tally for *_, tally in found}.values())

    def _tally(self, path: Path, numbers: list[float]) -> Tally:
        if path not in self._facts:
            snapshot = json.loads(path.with_suffix(".json").read_bytes())
            self._facts[path] = {key: snapshot[key] for key in ("rank", "world_size", "in_thread")}
        return Tally(
            **self._facts[path],
            loader=path.stem,
            batches=numbers[at.BATCHES],
            samples=numbers[at.SAMPLES],
            span_s=numbers[at.LAST_ARRIVAL] - numbers[at.FIRST_ARRIVAL] - numbers[at.SKIPPED_S],
            wait_s=numbers[at.WAIT_S],
            device_span_s=numbers[at.DEVICE_SPAN_S],
            device_wait_s=numbers[at.DEVICE_WAIT_S],
        )


class Pace:
    """Turns tallies into figures, look after look."""

    def __init__(self) -> None:
        self._before: dict[tuple[int, str], Tally] = {}
        self._gains: dict[int, Tally] = {}

    def figures(self, tallies: Sequence[Tally]) -> Figures | None:
        """Return None if no rank has finished a step since the last look."""
        gains = {}
        for tally in tallies:
            gain = _since(self._before.get((tally.rank, tally.loader)), tally)
            if gain.batches > 0 and gain.span_s > 0:
                gains[tally.rank] = gain
                self._before[tally.rank, tally.loader] = tally
        if not gains:
            return None
        # News from another node comes a little later, so a rank's last figures serve once more.
        current, self._gains = self._gains | gains, gains
        return _figures(list(current.values()), int(max(tally.batches for tally in tallies)))


def _figures(gains: Sequence[Tally], batches: int) -> Figures:
    slowest = max(gains, key=lambda g: (_device_share(g) or 0.0, g.wait_s / g.span_s))
    wait_s = min(slowest.wait_s, slowest.span_s)
    known = not slowest.in_thread  # A background thread's waits are not the training loop's.
    return Figures(
        batches=batches,
        ranks=len(gains),
        samples_per_s=sum(gain.samples / gain.span_s for gain in gains) or None,
        step_s=(slowest.span_s - wait_s) / slowest.batches if known else None,
        wait_share=wait_s / slowest.span_s if known else None,
        device_wait_share=_device_share(slowest) if known else None,
        slowest_rank=slowest.rank if known and len(gains) > 1 else None,
    )


def _since(before: Tally | None, now: Tally) -> Tally:
    if before is None:  # The span begins with the first batch.
        return now._replace(batches=now.batches - 1, samples=now.samples * (1 - 1 / now.batches))
    counts = Tally._fields[Tally._fields.index("batches") :]
    return now._replace(**{name: getattr(now, name) - getattr(before, name) for name in counts})


def _device_share(gain: Tally) -> float | None:
    return gain.device_wait_s / gain.device_span_s if gain.device_span_s > 0 else None
