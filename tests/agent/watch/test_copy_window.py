"""The profiler's window. torch's real profiler runs on the CPU, and a GPU's trace is written."""

import runpy
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from bench_lib.agent.watch import copy_window
from bench_lib.agent.watch.device_clock import DeviceClock
from bench_lib.core.watched import WatchedRun
from bench_lib.report.watch_text import answer, detail_lines
from tests.simulated_device import SimulatedDevice
from tests.traces import copy, kernel, trace

STEP_S = 0.01
COMPILED = """
import torch
def get_batch():
    return torch.ones(4) * 3
draw = torch.compile(get_batch, backend="eager", fullgraph=True)
optimizer = torch.optim.SGD([torch.ones(1)])
profiled = []
for step in range(1, 30):
    draw()
    profiled += [step] * torch.autograd._profiler_enabled()
    optimizer.step()
"""


class Job:
    def __init__(self, monkeypatch, spend):
        self.device = SimulatedDevice(monkeypatch)
        self.device.start()
        self.device.copied.append(1)
        self.spend = spend
        self.profiled = []
        self.start_s = 0.0
        self.step = copy(0, 4000, 1_280_000) + kernel(4000, 6000)
        job = self

        class Profiler(torch.autograd.profiler.profile):
            def __enter__(self):
                job.take(job.start_s)
                return super().__enter__()

            def export_chrome_trace(self, path):
                super().export_chrome_trace(path)
                steps = [[e | {"ts": e["ts"] + 1e4 * n} for e in job.step] for n in job.profiled]
                Path(path).write_bytes(trace(*steps))

        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
        monkeypatch.setattr(copy_window, "device_profiler", lambda: Profiler(use_kineto=True))

    def take(self, seconds):
        self.spend(seconds)
        self.device.sleep(seconds)

    def train(self, batches=40, row=10_000, at=lambda step: nullcontext(), **settings):
        weight = torch.ones(1, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        rows = torch.rand(32 * batches + row).unfold(0, row, 1)[: 32 * batches]
        for step, _ in enumerate(DataLoader(rows, 32, **settings), 1):
            with at(step) as own:
                if own is None and torch.autograd._profiler_enabled():
                    self.profiled.append(step)
                weight.sum().backward()
                optimizer.step()
                self.take(STEP_S)


@pytest.fixture
def job(monkeypatch, spend):
    yield Job(monkeypatch, spend)
    assert not torch.autograd._profiler_enabled()


def report(watching):
    assert watching.faults == []
    loader = watching.loaders[0]
    return loader, answer(WatchedRun("", "", {}, "ok", loaders=(loader,)))


def fix_of(loader):
    return next((f.fix for f in loader.findings if f.code == "slow-transfer"), None)


def test_a_job_that_waits_on_a_pageable_copy_is_told_so(watching, job):
    job.start_s = 3.0
    with watching():
        job.train()
    loader, headline = report(watching)
    assert job.profiled == list(range(16, 24))
    assert (loader.transfer.bytes_per_step, loader.transfer.pinned) == (1_280_000, False)
    assert loader.stages["transfer"] == loader.transfer.seconds_per_step == 0.004
    assert "Copies to the GPU left it idle for 40.0%, so hiding them can gain x 1.67" in headline
    assert "1.28 MB of pageable memory a step, in 4 ms" in next(detail_lines(loader))
    assert (loader.findings[0].code, loader.findings[0].severity) == ("slow-transfer", "warning")
    assert fix_of(loader).startswith("Pin the batches")
    # The seconds that the profiler took to start are in no figure.
    assert loader.ranks[0].span_s == pytest.approx(40 * STEP_S, rel=0.01)
    assert loader.device_wait_share < 0.01


def test_a_rank_that_waits_for_the_profiler_of_rank_0_keeps_its_shares(watching, job):
    with watching(rank=1, world_size=2):
        job.train(
            at=lambda step: nullcontext(job.take(3 * (step in (17, 25)))),
            collate_fn=lambda rows: job.take(STEP_S),
        )
    loader, _ = report(watching)
    assert (loader.wait_share, loader.device_wait_share) == pytest.approx((0.5, 0.5), abs=0.02)


def test_a_hidden_copy_is_a_stage_and_no_fault(watching, job):
    job.step = copy(0, 4000, 1_280_000, "HtoD (Pinned -> Device)") + kernel(-5, 9000)
    with watching():
        job.train()
    loader, _ = report(watching)
    assert (loader.transfer.overlap, loader.transfer.pinned, fix_of(loader)) == (1, True, None)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize(
    ("settings", "fix"),
    [({"pin_memory": True}, "pin_memory=True has no effect"), ({"row": 10}, "A batch holds only")],
)
def test_the_fix_fits_what_is_copied(watching, job, settings, fix):
    with watching():
        job.train(**settings)
    assert fix_of(report(watching)[0]).startswith(fix)


def test_the_window_closes_with_the_epoch(watching, job):
    with watching():
        job.train(batches=18)
        assert not torch.autograd._profiler_enabled()
    transfer = report(watching)[0].transfer
    assert (job.profiled, transfer.steps, transfer.seconds_per_step) == ([16, 17, 18], 3, 0.004)


def test_a_validation_before_training_does_not_use_the_window_up(watching, job):
    with watching(), nullcontext(torch.optim.SGD([torch.ones(1)])) as _optimizer:
        list(DataLoader(range(30)))
        job.train()
    assert job.profiled == list(range(16, 24))


def test_the_window_opens_within_a_compiled_batch_function(watching, tmp_path, monkeypatch):
    (script := tmp_path / "train.py").write_text(COMPILED)
    monkeypatch.setattr(DeviceClock, "mark", lambda clock: setattr(clock, "device", -1))
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(copy_window, "device_profiler", torch.autograd.profiler.profile)
    with watching(loader="get_batch"):
        assert runpy.run_path(str(script))["profiled"] == list(range(16, 24))
    assert watching.faults == []


def test_the_window_closes_at_the_limit(watching, job):
    with watching(steps=20), pytest.raises(SystemExit):
        job.train()
    assert report(watching)[0].transfer.steps == len(job.profiled) == 5


def test_slow_steps_get_a_shorter_window(watching, job):
    with watching():
        job.train(at=lambda _: nullcontext(job.take(0.7)))
    assert report(watching)[0].transfer.steps == len(job.profiled) == 3


@pytest.mark.parametrize("own_step", [3, 18])
@pytest.mark.parametrize("kind", [torch.profiler.profile, torch.autograd.profiler.profile])
def test_it_gives_way_to_the_scripts_profiler(watching, job, kind, own_step):
    made = []

    def at(step):
        made.extend([kind()] if step == own_step else [])
        return made[0] if step == own_step else nullcontext()

    with watching():
        job.train(at=at)
    loader, headline = report(watching)
    assert job.profiled == list(range(16, own_step))
    assert [event.count for event in made[0].key_averages() if "SGD.step" in event.key] == [1]
    assert loader.transfer is None
    assert "The copy to the device was not seen: the job has a profiler of its own." in headline


def test_a_profiler_that_is_switched_off_is_no_rival(watching, job):
    with watching(), torch.autograd.profiler.emit_nvtx(enabled=False):
        job.train()
    assert report(watching)[0].transfer


@pytest.mark.parametrize(
    ("flags", "batches", "reason"),
    [
        ({"transfer": False}, 40, "the profiler was turned off"),
        ({"rank": 1, "world_size": 2}, 40, "only rank 0 is profiled"),
        ({}, 10, "it is profiled only after 16 batches"),
    ],
)
def test_the_headline_says_why_no_profiler_ran(watching, job, flags, batches, reason):
    with watching(**flags):
        job.train(batches)
    assert f"was not seen: {reason}." in report(watching)[1]
    assert job.profiled == []


def test_it_keeps_clear_of_nsight(watching, job, monkeypatch):
    monkeypatch.setenv("NSYS_PROFILING_SESSION_ID", "1")
    with watching():
        job.train()
    assert (job.profiled, report(watching)[0].transfer) == ([], None)


@pytest.mark.parametrize(("version", "profiles"), [("12.4", False), ("12.6", True)])
def test_graphs_are_profiled_only_under_a_cuda_that_bears_it(
    watching, job, monkeypatch, version, profiles
):
    monkeypatch.setattr(torch.version, "cuda", version)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", type("CUDAGraph", (), {}))
    with watching(), nullcontext(torch.cuda.CUDAGraph()) as _graph:
        job.train()
    assert bool(job.profiled) == profiles


def test_a_profiler_that_fails_leaves_the_job_and_the_rest_of_the_report(
    watching, job, monkeypatch
):
    monkeypatch.setattr(copy_window, "device_profiler", lambda: 1 / 0)
    with watching():
        job.train()
    loader, headline = report(watching)
    assert loader.batches == 40
    assert "torch's profiler raised ZeroDivisionError" in headline


def test_a_job_that_fails_in_the_window_leaves_no_profiler_running(watching, job):
    with watching(), pytest.raises(ZeroDivisionError):
        job.train(at=lambda step: nullcontext(1 / (step - 18) and None))
    assert "the job ended while the profiler ran" in report(watching)[1]


def test_without_a_device_the_headline_says_so(watching):
    with watching():
        list(DataLoader(range(40)))
    assert "was not seen: no CUDA device was seen in use." in report(watching)[1]
