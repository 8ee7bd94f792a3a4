"""The arithmetic runs on made-up costs. Live cases check what a busy machine leaves alone."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import bench_lib
from bench_lib.commands.common.capacity import Capacity, measure_capacity, with_shards_counted
from bench_lib.commands.diagnose.needs import beside_the_measured, needs_of, with_leaks
from bench_lib.commands.diagnose.profile import Profile
from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.report.needs_text import needs_text, needs_view
from bench_lib.report.terminal import as_text
from bench_lib.runner.subjects import in_this_process
from bench_lib.stats.capacity_model import BatchCosts
from tests.commands import reads
from tests.commands.recorded import recorded

COSTS = BatchCosts(
    samples=10,
    waiting_s=0.3,
    computing_s=0.199,
    consumer_s=0.001,
    consumer_cpu_s=0.001,
    read_bytes=2e6,
    worker_bytes=10**8,
    workers=1,
)


def predicted(ranks=1, step_s=0.099, **changes):
    raw = SimpleNamespace(batches=SimpleNamespace(bytes=10**7), stock={}, length=None, times=True)
    profile = SimpleNamespace(step_s=step_s, cores=2, raw=raw, reading=None)
    return needs_of(Capacity(replace(COSTS, **changes), 3 * 10**8), profile, ranks)


def test_the_needs_of_a_rank():
    needs = predicted()
    assert (needs.workers, needs.memory_bytes) == (5, 8 * 10**8)
    assert (needs.cores, needs.mb_per_s, needs.limit) == pytest.approx((2, 20, 10_000))
    assert "predictions" in needs.notes[0]
    assert "more cores are untested" in needs_text(needs)


def test_ranks_multiply_what_they_share():
    needs = predicted(ranks=8)
    assert (needs.workers, needs.memory_bytes) == (5, 64 * 10**8)
    assert (needs.cores, needs.mb_per_s, needs.limit) == pytest.approx((16, 160, 10_000))
    rows = [line.split() for line in as_text(needs_view(needs)[1]).splitlines()]
    assert ["workers", "5", "40"] in rows
    assert ["cores", "2", "16"] in rows


def test_a_consumer_that_no_workers_can_outrun_is_named():
    needs = predicted(consumer_s=0.099)
    assert (needs.workers, needs.accelerator_utilisation) == (3, pytest.approx(0.5))
    assert "itself spends 99 ms on each batch" in needs_text(needs)


def test_a_prediction_that_rests_on_the_handover_is_doubted():
    assert "too hopeful" in needs_text(predicted(sending_s=0.1, consumer_cpu_s=0.2))
    assert "too hopeful" not in needs_text(predicted(consumer_cpu_s=0.3, wrapper_s=0.3))
    assert "too hopeful" not in needs_text(predicted())


def test_too_few_shards_are_named():
    needs = predicted(stream=True, workers=5, delivering_workers=2)
    assert (needs.workers, needs.limit) == (2, pytest.approx(10 / 0.2495))
    assert "only 2 of a rank's workers, and the step needs 5" in needs_text(needs)


def test_what_was_not_seen_is_absent_or_said():
    needs = predicted(read_bytes=0, consumer_s=None, worker_bytes=None)
    assert (needs.limit, needs.memory_bytes) == (None, None)
    assert "bandwidth is that of the delivered batches" in needs_text(needs)


@pytest.mark.parametrize("persistent", [True, False])
def test_a_leak_counts_for_the_memory_and_says_when_that_runs_out(persistent):
    stock = {"num_workers": 2, "persistent_workers": persistent}
    raw = recorded(workers=2, worker_memory_bytes=lambda n: 3e8 + n * 1e6, facts={"stock": stock})
    profile = Profile(raw, 2, step_s=0.099, free_memory_bytes=12_800_000_000)
    needs = with_leaks(predicted(), profile)
    assert needs.memory_bytes == pytest.approx(8e8 + 2000 * 2e6, rel=0.01)
    assert (needs.leaked_bytes_per_s, needs.out_of_memory_s) == pytest.approx((2e7, 600), rel=0.01)
    assert "after about 10 minutes" in needs_text(needs)
    assert ("epochs end sooner" in needs_text(needs)) != persistent
    assert with_leaks(predicted(), replace(profile, raw=recorded(workers=2))) == predicted()


@pytest.mark.parametrize(("workers", "words"), [(1, "num_workers=1, and"), (5, "go by that")])
def test_a_prediction_that_differs_from_what_was_found_says_why(workers, words):
    profile = Profile(recorded(workers=workers), 2)
    assert words in beside_the_measured(predicted(), profile, 0.47).notes[0]
    assert beside_the_measured(predicted(), profile, 0.95) == predicted()


class TwoShards(IterableDataset):
    def __iter__(self):
        return iter(range(40) if get_worker_info().id < 2 else ())


def live(loader):
    return in_this_process(Case("live:loader"), Options(), loader)


def test_a_wrappers_wait_is_the_consumers_and_a_read_is_the_workers(tmp_path):
    (tmp_path / "sample").write_bytes(bytes(100_000))

    def wrapped(num_workers=0):
        for batch in DataLoader(reads.Reads(tmp_path / "sample"), 4, num_workers=num_workers):
            time.sleep(0.01)
            yield batch

    costs = measure_capacity(live(wrapped), 0, 0.2).costs
    assert (costs.samples, costs.workers) == (4, 1)
    assert costs.waiting_s > 0.03
    assert 0.008 < costs.consumer_s < 0.03
    assert costs.read_bytes == pytest.approx(400_000, rel=0.01)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_streams_shards_are_counted():
    subject = live(DataLoader(TwoShards(), 4))
    assert with_shards_counted(measure_capacity(subject, 0, 0.1), subject, 4).costs.shards == 2


def test_ranks_need_a_step():
    with pytest.raises(bench_lib.UsageError, match="give `step_time` too"):
        bench_lib.diagnose([torch.ones(2)], ranks=8)


@pytest.mark.slow
def test_eight_ranks_are_predicted_from_one(dlbench, tmp_path):
    (tmp_path / "sample").write_bytes(bytes(100_000))
    flags = ["--set", f"path={tmp_path / 'sample'}", "--set", "latency=0.02", "--ranks", 8]
    target = f"{reads.__file__}:sharded_reads"
    done = dlbench("diagnose", target, *flags, "--step-time", 0.05, "--budget", 6, "--json")
    document = json.loads(done.stdout)
    needs = document["needs"]
    assert (needs["ranks"], needs["workers"], document["simulated_latency_s"]) == (8, 3, 0.02)
    assert needs["mb_per_s"] == pytest.approx(8 * 0.4 / 0.05, rel=0.3)
    assert needs["limit"] > 4 / 0.05
