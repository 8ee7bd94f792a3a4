"""What a training job does as it starts is no leak, and a slight wait is no warning."""

import pytest

from bench_lib.commands.diagnose.rules import findings_of
from bench_lib.commands.watch.joining import finished
from bench_lib.core.model import Cause
from bench_lib.core.watched import LoaderReport, WatchedRank

from .recorded import recorded

GROWTH = {
    "blocks that the allocator takes": (
        {"memory_bytes": lambda n: 2e8 + min(n, 16) * 2e6 + (n > 40) * 2e7 + (n > 52) * 2e7},
        False,
    ),
    "new workers of a larger parent": (
        {"worker_memory_bytes": lambda n: 2e8 + n // 12 * 2e7},
        False,
    ),
    "a heap that spreads": (
        {"memory_bytes": lambda n: 2e8 + n * 6e6, "free_heap_bytes": lambda n: n * 6e6},
        False,
    ),
    "a leak within it": (
        {"memory_bytes": lambda n: 2e8 + n * 6e6, "free_heap_bytes": lambda n: n * 5e6},
        True,
    ),
    "a steady leak": ({"memory_bytes": lambda n: 2e8 + n * 5e5}, True),
    "a leak at each epoch": ({"memory_bytes": lambda n: 2e8 + (n + 4) // 12 * 2e7}, True),
    "a late leak": ({"memory_bytes": lambda n: 2e8 + max(n - 33, 0) * 2e6}, True),
    "a leak in workers": ({"worker_memory_bytes": lambda n: 2e8 + n % 12 * 4e6}, True),
}


@pytest.mark.parametrize(("gauges", "leaks"), GROWTH.values(), ids=GROWTH)
def test_growth_in_training(gauges, leaks):
    raw = recorded(60, workers=1, step_s=0.1, epoch=12, **gauges)
    assert ("memory-leak" in [cause.code for cause in findings_of(raw, 2)]) == leaks


@pytest.mark.parametrize(("step_s", "severity"), [(0.02, "note"), (0.001, "warning")])
def test_an_untried_fault_is_a_warning_only_in_a_plainly_starved_job(step_s, severity):
    [cause] = findings_of(recorded(workers=2, consumer=0.003, step_s=step_s), 2)
    assert (cause.code, cause.severity) == ("worker-overhead", severity)


@pytest.mark.parametrize(
    ("role", "wait_s", "severity"),
    [
        ("validation", 2, "note"),
        ("validation", 20, "warning"),
        ("unknown", 0.05, "note"),
        ("unknown", 2, "warning"),
    ],
)
def test_a_wait_counts_by_what_the_job_lost(role, wait_s, severity):
    def report(role, wait_s, span_s, *findings):
        rank = WatchedRank(0, 50, 50, 0.01, wait_s / span_s, wait_s, span_s, 0)
        return LoaderReport(role, "1", role, 50, 50, 0.01, 0.5, ranks=(rank,), findings=findings)

    slow = Cause("fetch-computes", "warning", "", "", estimated_gain=2)
    loaders = finished([report("training", 0, 100), report(role, wait_s, 2 * wait_s, slow)])
    assert [found.severity for found in loaders[1].findings] == [severity]


@pytest.mark.parametrize("step_s", [None, 0.1], ids=["diagnose", "watch"])
@pytest.mark.parametrize("where", ["", "worker_"])
@pytest.mark.parametrize(("freed", "leaks"), [(1e6, False), (4e5, True), (None, True)])
def test_what_malloc_keeps_is_no_leak_while_the_heap_settles(step_s, where, freed, leaks):
    """A worker of torchvision's ImageNet recipe spreads its heap by about 1 MB a batch at first."""
    gauges = {
        f"{where}memory_bytes": lambda n: 2e8 + n * 1e6,
        f"{where}free_heap_bytes": lambda n: freed and n * freed,
    }
    raw = recorded(60, workers=1, step_s=step_s, **gauges)
    assert ("memory-leak" in [cause.code for cause in findings_of(raw, 2)]) == leaks
