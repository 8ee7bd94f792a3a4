"""What `dlbench watch` costs a script, how that grows, and whether its wait share is right.

python -m benchmarks.studies.watch_overhead [--traceml DIR] [--growth] [--scale 1]

TraceML runs beside it if it is installed, or if DIR is where
`pip install --no-deps --target DIR traceml-ai nvidia-ml-py` put it. It starts torchrun, whose store
listens on every interface, so it is run in a network of its own, from which it can send nothing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple, TextIO

from scipy.stats import t

LOOP = str(Path(__file__).with_name("watched_loop.py"))
ON_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
SLICES: dict[str, dict[str, Any]] = {
    "tiny, no workers": {"steps": 300},
    "20 ms, 2 workers": {"steps": 15, "workers": 2, "step_s": 0.02},
}
AS_A_RANK = "watch --live, as a rank"
"""It is told that it is one of two, so that it also times the parts of each step."""
RUN_TRACEML = "from traceml_ai.launcher.cli import main; main()"


class Step(NamedTuple):
    """A mean step's seconds, on the clock and of the script's CPU time, and the warm-up's."""

    wall_s: float
    cpu_s: float
    warm_up_s: float


class Loop:
    """One running script, which trains a slice whenever it is asked to."""

    def __init__(self, folder: Path, way: str, traceml: str) -> None:
        self.folder = folder
        for pipe in ("go", "done"):
            os.mkfifo(folder / pipe)
        script = [sys.executable, LOOP, str(folder), way]
        watch = [sys.executable, "-m", "bench_lib", "watch", "--json"]
        run_traceml = [*ON_LOOPBACK, sys.executable, "-c", RUN_TRACEML, "run"]
        command = {
            "plain": script,
            "watch": [*watch, "--", *script],
            AS_A_RANK: [*watch, "--live", "--", "env", "RANK=0", "WORLD_SIZE=2", *script],
            "TraceML": [*run_traceml, LOOP, "--args", *script[2:]],
        }[way]
        path = traceml if way == "TraceML" else str(Path(__file__).parents[2])
        variables = os.environ | {"PYTHONPATH": path, "TMPDIR": str(folder)}
        with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
            self._process = subprocess.Popen(
                command, cwd=folder, env=variables, stdout=stdout, stderr=stderr
            )
        self._go = self._once_started(folder / "go")
        self._done = (folder / "done").open()

    def _once_started(self, pipe: Path) -> TextIO:
        while self._process.poll() is None:
            with suppress(OSError):  # Nobody reads it yet.
                return os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "w", buffering=1)
            time.sleep(0.05)
        sys.exit(f"The script did not start:\n{(self.folder / 'stderr').read_text()}")

    def train(
        self,
        steps: int,
        step_s: float = 0.0,
        model: bool = True,
        sample_s: float = 0.0,
        batch_size: int = 32,
        workers: int = 0,
    ) -> list[float]:
        """Return the slice's seconds, those in `next()`, the peak memory so far, and CPU time."""
        loader = sample_s, batch_size, workers
        settings = {"steps": steps, "step_s": step_s, "model": model, "loader": loader}
        print(json.dumps(settings), file=self._go)
        measured: list[float] = json.loads(self._done.readline())
        return measured

    def end(self) -> str:
        """Let the script finish, and return what was printed."""
        self._go.close()
        self._process.wait()
        self._done.close()
        return (self.folder / "stdout").read_text()


@contextmanager
def running(way: str, traceml: str = "") -> Iterator[Loop]:
    with tempfile.TemporaryDirectory() as folder:
        loop = Loop(Path(folder), way, traceml)
        try:
            yield loop
        finally:
            loop.end()


def mean_steps(loops: dict[str, Loop], rounds: int, settings: dict[str, Any]) -> dict[str, Step]:
    """Return each loop's mean step, from slices taken in turns after one to warm up."""
    ways = list(loops)
    slices: dict[str, list[list[float]]] = {way: [] for way in ways}
    for turn in range(rounds + 1):
        for way in ways[turn % len(ways) :] + ways[: turn % len(ways)]:
            slices[way].append(loops[way].train(**settings))
    steps = rounds * settings["steps"]
    return {
        way: Step(sum(s[0] for s in later) / steps, sum(s[3] for s in later) / steps, first[0])
        for way, (first, *later) in slices.items()
    }


def overhead(rounds: int, sets: int, traceml: str) -> None:
    """Print what each tool adds to a step. The interval is over sets of fresh processes."""
    tools = ["watch", AS_A_RANK, *(["TraceML"] if traceml or find_spec("traceml_ai") else [])]
    means: dict[str, list[dict[str, Step]]] = {title: [] for title in SLICES}
    for _ in range(sets):
        with ExitStack() as stack:
            loops = {way: stack.enter_context(running(way, traceml)) for way in ["plain", *tools]}
            for title, settings in SLICES.items():
                means[title].append(mean_steps(loops, rounds, settings))
    print("| step | plain | tool | adds, 95% interval | in CPU time | once, in the first slice |")
    print("| --- | ---: | --- | ---: | ---: | ---: |")
    for title, tool in product(SLICES, tools):
        plain = fmean(steps["plain"].wall_s for steps in means[title])
        wall, cpu, once = (
            [1e3 * (steps[tool][figure] - steps["plain"][figure]) for steps in means[title]]
            for figure in range(3)
        )
        margin = t.ppf(0.975, sets - 1) / sets**0.5
        added = (f"{fmean(ms):.3f} ± {margin * stdev(ms):.3f} ms" for ms in (wall, cpu))
        cells = [title, f"{1e3 * plain:.3f} ms", tool, *added, f"{fmean(once):.0f} ms"]
        print(f"| {' | '.join(cells)} |", flush=True)


def growth(scale: float) -> None:
    print("\n| steps | the script's peak memory | on disk |\n| ---: | ---: | ---: |")
    with running("watch") as loop:
        taken = 0
        for steps in (round(scale * count) for count in (1000, 100_000, 1_000_000)):
            peak_bytes = loop.train(steps - taken, model=False, batch_size=1)[2]
            taken = steps
            files = [path for path in loop.folder.glob("dlbench-*/*") if not path.is_symlink()]
            disk_bytes = sum(path.stat().st_size for path in files)
            print(
                f"| {steps:,} | {peak_bytes / 1e6:.1f} MB | {disk_bytes / 1e3:.0f} kB |", flush=True
            )


def wait_shares(steps: int) -> None:
    print("\n| workers | a sample | the script's own share | watch's |\n" + "| ---: " * 4 + "|")
    for workers, sample_s in ((0, 0.0005), (2, 0.0), (2, 0.005)):
        with running("watch") as loop:
            train = partial(
                loop.train, step_s=0.01, sample_s=sample_s, batch_size=8, workers=workers
            )
            train(1)
            seconds, waited, *_ = train(steps)
            [loader] = json.loads(loop.end())["loaders"]
        own = waited / seconds
        print(f"| {workers} | {1e3 * sample_s:g} ms | {own:.1%} | {loader['wait_share']:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traceml", default="", metavar="DIR")
    parser.add_argument("--scale", type=float, default=1.0, help="Shortens or lengthens it all.")
    parser.add_argument("--sets", type=int, default=4)
    parser.add_argument("--growth", action="store_true", help="Also take a million steps.")
    flags = parser.parse_args()
    rounds = max(round(10 * flags.scale), 1)
    overhead(rounds, flags.sets, flags.traceml)
    wait_shares(20 * rounds)
    if flags.growth:
        growth(flags.scale)


if __name__ == "__main__":
    main()
