"""Each rank runs in turn in this process, on a stopped clock."""

import time
from dataclasses import replace

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

from bench_lib.agent.watch.device_clock import DeviceClock
from bench_lib.commands.watch.joining import finished
from bench_lib.core.watched import WatchedRun
from bench_lib.report.watch_text import answer
from tests.simulated_device import SimulatedDevice

STEPS = 40
CODES = ("slow-rank", "stalling-ranks")


def train(watching, spend, ranks, extra, replicas=None, size=lambda _: 2, device=None):
    """Every part of a step takes 10 ms and `extra(rank, part, step)`. Backward evens them out."""

    def seconds(rank, part, step):
        return 0.01 + extra(rank, part, step)

    def run(rank):
        steps = iter(range(STEPS))
        rows = range(STEPS * size(rank) * (replicas or ranks))
        sampler = DistributedSampler(rows, replicas or ranks, rank % (replicas or ranks))
        weight = torch.ones(1, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)

        def collate(samples):
            spend(seconds(rank, "wait", next(steps)))
            return samples

        def ready(rank, step):
            return sum(seconds(rank, part, step) for part in ("wait", "forward", "after"))

        for step, _ in enumerate(DataLoader(rows, size(rank), sampler=sampler, collate_fn=collate)):
            (device.queue if device else spend)(seconds(rank, "forward", step))
            lag_s = max(ready(other, step) for other in range(ranks)) - ready(rank, step)
            loss = weight.sum()
            loss.register_hook(lambda _, s=lag_s: (device.queue if device else spend)(0.01 + s))
            loss.backward()
            optimizer.step()
            if device:
                spend(device.main.free_at - device.now)
            spend(seconds(rank, "after", step))

    for rank in range(ranks):
        with watching(rank, ranks) as watcher:
            watcher.waits.device = device and DeviceClock(torch.cuda)
            run(rank)
        assert watching.faults == []
    [loader] = watching.loaders
    return loader, [finding for finding in loader.findings if finding.code in CODES]


def only(slow_rank, slow_part, seconds=0.05):
    return lambda rank, part, _: seconds * ((rank, part) == (slow_rank, slow_part))


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ("wait", "it waits 5"),
        ("forward", "it takes 60 ms from a batch to its backward pass, against their 10 ms"),
        ("after", "it takes 60 ms from the backward pass to asking for a batch"),
    ],
)
def test_the_rank_that_is_late_is_named_with_the_part_of_its_step(watching, spend, part, words):
    loader, [found] = train(watching, spend, 3, only(1, part))
    assert found.message.startswith(f"Rank 1 holds the others back: {words}")
    assert found.estimated_gain == pytest.approx(90 / 40, rel=0.05)
    assert answer(WatchedRun("", "", {}, "ok", loaders=(loader,))).endswith(
        "Rank 1 holds the others back."
    )


def test_on_a_device_the_parts_are_the_devices(watching, spend, monkeypatch):
    device = SimulatedDevice(monkeypatch)
    device.start()
    device.copied.append(1)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)

    def on_the_host(seconds):
        spend(seconds)
        device.sleep(seconds)

    _, [found] = train(watching, on_the_host, 2, only(0, "forward"), device=device)
    assert found.message.startswith("Rank 0 holds the others back: it takes 60 ms from a batch")


def test_ranks_that_are_equally_slow_name_none(watching, spend):
    loader, found = train(watching, spend, 2, lambda rank, part, _: 0.05 + 0.002 * rank)
    assert found == []
    assert any("within the backward pass" in line for line in loader.unchecked)


def test_ranks_that_stall_in_turn_cost_more_than_any_waits(watching, spend):
    loader, [found] = train(
        watching, spend, 4, lambda rank, part, step: 0.1 * (part == "wait" and step % 4 == rank)
    )
    assert found.code == "stalling-ranks"
    assert loader.wait_share == pytest.approx(35 / 140, abs=0.01)
    assert found.estimated_gain == pytest.approx(140 / 30, rel=0.1)
    headline = answer(WatchedRun("", "", {}, "ok", loaders=(loader,)))
    assert f"can gain x {found.estimated_gain:.2f} at most" in headline


def test_ranks_that_stall_together_do_not(watching, spend):
    extra = lambda _, part, step: 0.1 * (part == "wait" and step % 4 == 0)  # noqa: E731
    assert train(watching, spend, 2, extra)[1] == []


def test_two_ranks_that_may_each_wait_for_the_other_name_neither(watching, spend):
    loader, found = train(
        watching, spend, 2, lambda *at: only(0, "after")(*at) + only(1, "forward")(*at)
    )
    assert found == []
    assert any("Either may be waiting for the other" in line for line in loader.unchecked)


def test_stages_of_a_pipeline_are_not_compared(watching, spend):
    loader, found = train(watching, spend, 2, only(1, "forward"), replicas=1)
    assert found == []
    assert any("split the model do different work" in line for line in loader.unchecked)


def test_larger_batches_are_the_cause(watching, spend):
    _, [found] = train(watching, spend, 2, only(1, "forward"), size=lambda rank: 2 + 4 * rank)
    assert found.message.endswith("Its batches hold 6 samples, against 2.")


def test_a_slow_node_among_a_thousand_ranks_is_one_finding_and_a_short_table(watching):
    with watching(0, 1024):
        list(DataLoader(range(50), collate_fn=lambda rows: time.sleep(0.001) or rows))
    [part] = watching.parts

    def as_rank(number):
        share = 0.5 if number // 8 == 100 else 0.05
        stages = {"fetch_waiting": 0.01, "core_wait": share}
        figures = {"span_s": 50.0, "wait_share": share + number / 1e7, "stages": stages}
        rank = replace(part.ranks[0], rank=number, node=number // 8, evidence=(), **figures)
        return replace(part, ranks=(rank,))

    [loader] = finished(list(map(as_rank, range(1024))))
    [found] = [finding for finding in loader.findings if finding.code in CODES]
    assert found.message == (
        "Rank 807, on node 100, holds the others back: it waits 500 ms for a batch, against their "
        "50.1 ms. Its loader spends 500 ms waiting for a free core, against 50 ms. Nearly as slow: "
        "rank 800, 801, 802, 803, 804, 805, 806, on the same node."
    )
    assert [rank for rank in loader.ranks if rank.timeline] == loader.shown_ranks()
    assert (len(loader.ranks), len(loader.shown_ranks())) == (1024, 16)
