"""How long the dashboard takes to build and to open, on made-up histories in a temporary folder.

python -m benchmarks.studies.dashboard_scale
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from playwright.sync_api import Browser, sync_playwright

from bench_lib.core.model import Case

COMMITS = (100, 1000)
WORKLOADS = ("mock-gpt", "iterable", "collate-pairs", "collate-causal", "features")
LABELS = [
    Case(f"{workload}/{backend}", {"num_workers": workers} if workers else {}).label
    for workload in WORKLOADS
    for backend in ("torch", "accelerate")
    for workers in range(10)
]
COLUMNS = ["result", "params", "version", "stats_ci_99_a", "stats_ci_99_b", "samples"]
OPENINGS = 5


def write_history(folder: Path, commits: int) -> None:
    """Write asv's result files, with 15% of noise and a late step in every tenth case."""
    folder.mkdir(parents=True)
    noise = random.Random(0)

    def row(levels: list[float], spread: float) -> list[Any]:
        values = [level * noise.lognormvariate(0, spread) for level in levels]
        samples = [[value * factor for factor in (0.95, 1, 1.05)] for value in values]
        lows, _, highs = zip(*samples, strict=True)
        return [values, [[repr(label) for label in LABELS]], "1.1", lows, highs, samples]

    for commit in range(commits):
        late = commit >= commits - 20
        costs = [1.3 if late and case % 10 == 0 else 1.0 for case in range(len(LABELS))]
        document = {
            "version": 2,
            "commit_hash": noise.randbytes(20).hex(),
            "date": (1_700_000_000 + 3600 * commit) * 1000,
            "env_name": "virtualenv-py3.11",
            "python": "3.11",
            "params": {"machine": folder.name, "num_cpu": "2"},
            "requirements": {"torch": "2.13.0"},
            "result_columns": COLUMNS,
            "results": {
                "made.Up.track_seconds_per_sample": row([1e-4 * cost for cost in costs], 0.15),
                "made.Up.track_paired_cost": row(costs, 0.03),
                "made.Up.track_first_batch": row([0.01] * len(LABELS), 0.15),
                "made.Up.track_peak_memory": row([3e8] * len(LABELS), 0.01),
            },
        }
        (folder / f"{commit:08d}.json").write_text(json.dumps(document))


def build_seconds(results: Path, site: Path) -> float:
    """Return the time that `dlbench report` takes."""
    command = ["-m", "bench_lib", "report", "--results", str(results), "--out", str(site)]
    start = time.perf_counter()
    subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def open_seconds(browser: Browser, path: Path, ready: str) -> float:
    """Return the median time until the page shows the element `ready`, with an empty cache."""
    times = []
    for _ in range(OPENINGS):
        with browser.new_context() as context:
            page = context.new_page()
            start = time.perf_counter()
            page.goto(path.as_uri())
            page.wait_for_selector(ready)
            times.append(time.perf_counter() - start)
    return median(times)


def main() -> None:
    chromium = os.environ.get("DLBENCH_CHROMIUM") or shutil.which("chromium")
    if not chromium:
        sys.exit("put chromium on PATH, or its path in DLBENCH_CHROMIUM")
    print("| commits | cases | build | first page | history |\n" + "| --- " * 5 + "|")
    for commits in COMMITS:
        with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
            results = Path(scratch, "results")
            site = Path(scratch, "site")
            write_history(results / "asv" / "made-up", commits)
            build = build_seconds(results, site)
            with playwright.chromium.launch(executable_path=chromium) as browser:
                first = open_seconds(browser, site / "index.html", "tbody tr:visible")
                chart = open_seconds(browser, site / "history.html", ".spark:visible")
        print(f"| {commits:,} | {len(LABELS)} | {build:.1f} s | {first:.2f} s | {chart:.2f} s |")


if __name__ == "__main__":
    main()
