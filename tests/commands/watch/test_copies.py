import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest

from bench_lib.commands.watch.copies import read_transfer
from bench_lib.core.watched import Transfer
from tests.traces import copy, kernel, trace

PINNED = "HtoD (Pinned -> Device)"


def test_a_pageable_copy_idles_the_device_from_when_its_queue_runs_dry():
    # The host calls while a kernel runs, stages until 1,200, and the device copies until 2,000.
    steps = [kernel(t, 1000) + copy(t + 1200, 800, 4000, call=(t + 300, 1650)) for t in (0, 10_000)]
    assert read_transfer(trace(*steps), 2) == Transfer(0.0008, 4000, False, 0.0, 0.001, 2)


def test_a_copy_on_a_side_stream_costs_only_what_no_kernel_covers():
    kernels = kernel(0, 600) + kernel(100, 200) + kernel(500, 250)
    found = read_transfer(trace(kernels, copy(0, 1000, 9000, PINNED)), 1)
    assert found == Transfer(0.001, 9000, True, 0.75, 0.00025, 1)


@pytest.mark.parametrize(("pageable", "pinned"), [(8, True), (5000, False)])
def test_pinned_goes_by_the_bytes(pageable, pinned):
    events = trace(copy(0, 10, 9000, PINNED), copy(50, 10, pageable))
    assert read_transfer(events, 1).pinned is pinned


def test_rocm_gives_the_size_and_not_the_kind_of_memory():
    found = read_transfer(trace(copy(0, 10, 2560, "HtoD (Host -> Device)")), 1)
    assert (found.bytes_per_step, found.pinned) == (2560, None)


def test_another_devices_kernels_hide_nothing():
    events = trace(kernel(0, 900, device=1), copy(0, 500, 7, PINNED), copy(0, 900, 9, device=1))
    assert read_transfer(events, 1) == Transfer(0.0005, 7, True, 0.0, 0.0005, 1)


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        (trace(kernel(0, 5), copy(9, 1, 4, "DtoH (Device -> Pageable)")), "nothing was copied"),
        (trace(), "recorded no work on the device"),
        (trace(kernel(0, 5))[:-9], "could not be read"),
        (b"{}", "could not be read"),
    ],
)
def test_a_trace_without_a_copy_gives_the_reason(events, reason):
    assert reason in read_transfer(events, 1)


@pytest.mark.skipif("DLBENCH_TRACES" not in os.environ, reason="takes a folder of real traces")
def test_real_traces_agree_with_a_count_of_their_microseconds():
    """Set DLBENCH_TRACES to tests/data of facebookresearch/HolisticTraceAnalysis."""
    compared = 0
    for path in Path(os.environ["DLBENCH_TRACES"]).rglob("*.json.gz"):
        text = gzip.decompress(path.read_bytes())
        events = json.loads(text).get("traceEvents", [])
        copies = [e for e in events if e.get("name", "").startswith("Memcpy HtoD")]
        found = read_transfer(text, 1)
        assert isinstance(found, Transfer) == bool(copies), path
        if not copies:
            continue
        start = min(e["ts"] for e in copies)
        grid = np.zeros((2, round(max(e["ts"] + e["dur"] for e in copies) - start) + 1), bool)
        kernels = [e for e in events if e.get("cat") == "kernel"]
        for row, group in zip(grid, (copies, kernels), strict=True):
            for e in group:
                row[max(round(e["ts"] - start), 0) : max(round(e["ts"] + e["dur"] - start), 0)] = 1
        assert found.seconds_per_step == pytest.approx(grid[0].sum() / 1e6, abs=2e-6), path
        assert found.overlap == pytest.approx(grid.all(0).sum() / grid[0].sum(), abs=1e-3), path
        compared += 1
    assert compared
