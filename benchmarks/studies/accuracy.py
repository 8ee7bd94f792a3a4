"""Whether dlbench reads true rates, and what it adds to them.

python -m benchmarks.studies.accuracy
"""

import subprocess
import sys
import time
from collections import deque
from itertools import islice, repeat
from pathlib import Path
from statistics import median
from typing import Any

import torch

import bench_lib
from bench_lib.timing.stopwatch import Stopwatch

from . import planted

PACED = f"{planted.__file__}:paced"
KNOWN_RATES: dict[str, dict[str, Any]] = {
    "no workers": {},
    "2 workers, 32 batches queued": {"num_workers": 2, "queued": 16},
    "a thread with a hidden queue of 32": {"queued": 32},
}
WAITING_ON_IO: dict[str, dict[str, Any]] = {
    "no workers": {},
    "2 workers": {"num_workers": 2, "queued": 2},
    "4 workers, 32 batches queued": {"num_workers": 4, "queued": 8},
}


def known_rate_error(settings: dict[str, Any]) -> float:
    wait_s = 0.01
    result = bench_lib.measure(PACED, {"wait_s": wait_s, "exact_s": 0.001, **settings})
    assert result.samples_per_s, result.reason
    return float(result.samples_per_s.value * wait_s / settings.get("num_workers", 1) - 1)


def sliced_against_continuous(settings: dict[str, Any]) -> float:
    settings = {"wait_s": 0.002, **settings}
    before = _continuous_rate(settings)
    [sliced] = bench_lib.compare(PACED, PACED, settings=settings, budget=8)
    assert sliced.samples_per_s, sliced.reason
    return 2 * sliced.samples_per_s / (before + _continuous_rate(settings)) - 1


def _continuous_rate(settings: dict[str, Any]) -> float:
    """A plain loop, with nothing of dlbench in it."""
    batches = iter(planted.paced(**settings))
    deque(islice(batches, 64), maxlen=0)
    start, samples = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < 2:
        samples += len(next(batches))
    return samples / elapsed


def loop_seconds_per_batch() -> float:
    """All the time that a batch takes when making it is free."""
    stopwatch = Stopwatch(lambda: repeat({"tokens": torch.zeros(4, 8)}))
    stopwatch.open(walk_s=0)
    return median(4 * s.seconds / s.samples for s in (stopwatch.slice(0.05) for _ in range(21)))


def start_up_seconds(argument: str) -> float:
    command, times = [str(Path(sys.executable).with_name("dlbench")), argument], []
    for _ in range(11):
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return median(times)


def main() -> None:
    print("| measure | loader | found |\n| --- | --- | ---: |")
    for name, settings in KNOWN_RATES.items():
        print(f"| error against a known rate | {name} | {known_rate_error(settings):+.1%} |")
    for name, settings in WAITING_ON_IO.items():
        error = sliced_against_continuous(settings)
        print(f"| sliced against continuous, waiting on I/O | {name} | {error:+.1%} |")
    print(f"| the loop's time a batch | a free one | {loop_seconds_per_batch() * 1e6:.2f} µs |")
    for argument in ("--help", "list"):
        print(f"| `dlbench {argument}` | | {start_up_seconds(argument):.2f} s |")


if __name__ == "__main__":
    main()
