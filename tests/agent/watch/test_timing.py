"""Steps and waits, on a clock that only the tests move."""

import gc
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader, Dataset, Sampler, Subset

from bench_lib.agent.profile.fetch_profiler import FetchProfiler
from bench_lib.agent.profile.recorder import LoaderRecorder
from bench_lib.agent.watch import step_log
from bench_lib.agent.watch.evidence import EvidenceKeeper
from bench_lib.agent.watch.step_log import StepLog
from bench_lib.commands.watch import rank_report
from bench_lib.commands.watch.next_command import tune_command
from bench_lib.commands.watch.progress import Tallies
from bench_lib.core.profile import Frame, Stack, StackProfile
from bench_lib.core.watched import WatchedRun
from bench_lib.report.watch_text import answer


class Rows(Dataset):
    def __init__(self, size, read=lambda index: None):
        self.size = size
        self.read = read

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.read(index)
        return torch.tensor([index])


class MovesAhead:
    """Draws one batch ahead, and works on each both before and after the draw."""

    def __init__(self, loader, work):
        self.loader = loader
        self.work = work

    def __iter__(self):
        held = None
        for batch in self.loader:
            if held is not None:
                yield held
            self.work()
            held = batch
        yield held


@pytest.fixture
def optimizer():
    return torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)


def test_validation_and_checkpoints_stay_out_of_the_step(watching, spend, optimizer):
    with watching():
        training = DataLoader(Rows(40, lambda _: spend(0.005)), 2)
        validation = DataLoader(Rows(6), 2)
        for _ in range(2):
            for step, _ in enumerate(training):
                spend(0.03)
                optimizer.step()
                if step == 5:
                    for _ in validation:
                        spend(0.01)
                if step == 12:
                    spend(1)
            spend(0.5)
    first, second = watching.loaders
    assert (first.role, first.batches, first.samples, second.role) == (
        "training",
        40,
        80,
        "validation",
    )
    assert (first.step_s, second.step_s) == pytest.approx((0.03, 0.01), rel=1e-3)
    waited = 39 * 0.01
    assert first.wait_share == pytest.approx(waited / (waited + 40 * 0.03 + 2.06 + 0.5), rel=1e-3)


@pytest.mark.parametrize("accumulated", [1, 5])
@pytest.mark.parametrize("peeks", [False, True])
def test_a_slow_start_does_not_hide_the_waits(watching, spend, optimizer, accumulated, peeks):
    with watching():
        loader = DataLoader(Rows(100, lambda _: spend(0.03)))
        if peeks:
            next(iter(loader))
            spend(20)  # It builds the model.
        batches = iter(loader)
        for step in range(100 // accumulated):
            for _ in range(accumulated):
                next(batches)
            spend(0.03 * accumulated + {0: 40, 1: 5}.get(step, 0))  # It compiles, and again.
            optimizer.step()
    [seen] = watching.loaders
    assert seen.wait_share == pytest.approx(0.5, abs=0.02)
    assert [finding.severity for finding in seen.findings][:1] == ["warning"]


def test_the_headline_is_of_the_loader_that_costs_most_and_names_what_it_leaves_out(
    watching, spend, optimizer
):
    with watching(world_size=2):
        quick = DataLoader(Rows(51))
        slow = DataLoader(Rows(51, lambda _: spend(0.03)))
        slower = DataLoader(Rows(51, lambda _: spend(0.06)))
        for _ in zip(quick, slow, slower, strict=True):
            spend(0.01)
            optimizer.step()
    first, second, _ = loaders = watching.loaders
    assert (first.which, second.which) == ("3", "2")
    headline = answer(WatchedRun("", "", {}, "ok", loaders=loaders))
    assert headline.startswith("Training waited for data 59.9%")
    assert f"at most. That leaves out 1.5 s of waiting for {second.name}. The copy" in headline
    assert headline.endswith("This is of 1 of its 2 ranks.")


def test_live_figures_are_of_the_costliest_loader_that_is_in_use(watching, spend, optimizer):
    with watching():
        earlier = DataLoader(Rows(20, lambda _: spend(1)))
        slow = DataLoader(Rows(200, lambda _: spend(0.03)))
        quick = DataLoader(Rows(200))
        for batches in (earlier, zip(slow, quick, strict=True)):
            for _ in batches:
                spend(0.01)
                optimizer.step()
    [tally] = Tallies(watching.folder / "0").read()
    assert tally.wait_s == pytest.approx(199 * 0.03, rel=1e-3)


def test_a_job_that_outlives_dlbench_starts_its_workers_unwatched(watching):
    with watching() as watcher:
        loader = DataLoader(Rows(3))
        list(loader)
        folder = watching.folder / "0"
        moved = folder.rename(watching.folder / "gone")
        iter(loader)
        moved.rename(folder)
        assert watcher.waits.off


def test_a_wait_that_no_stage_explains_is_shown_beside_them(watching, spend):
    class SlowToStart(Sampler):
        def __iter__(self):
            spend(100)
            yield from range(10)

    with watching():
        loader = DataLoader(Rows(10), sampler=SlowToStart())
        for _ in [*loader, *loader]:
            pass
    [seen] = watching.loaders
    assert sum(seen.stages.values()) == pytest.approx(100 / 19, rel=1e-3)
    assert max(seen.stages, key=seen.stages.get) == "unexplained"


def test_batches_drawn_together_for_accumulation_share_their_step(watching, spend, optimizer):
    with watching():
        batches = iter(DataLoader(Rows(200)))
        for _ in range(5):
            for _ in range(40):
                next(batches)
            spend(4)
            optimizer.step()
    assert watching.loaders[0].step_s == pytest.approx(0.1, rel=0.01)


def test_the_wait_is_that_of_the_scripts_own_next(watching, spend):
    with watching():
        loader = DataLoader(Rows(100, lambda _: spend(0.01)), 1)
        for _ in MovesAhead(loader, lambda: spend(0.02)):
            spend(0.07)
    [seen] = watching.loaders
    assert (seen.batches, seen.samples, seen.step_s) == (100, 100, pytest.approx(0.07, rel=1e-3))
    assert seen.wait_share == pytest.approx(0.3, abs=0.005)
    assert seen.stages["wrapper"] == pytest.approx(0.02, rel=0.01)
    assert seen.findings[0].code == "slow-wrapper"


def test_accelerates_move_to_the_device_is_a_wait(watching, spend):
    class Moved:
        def to(self, *_, **__):
            spend(0.01)

    with watching():
        loader = DataLoader(Rows(50), collate_fn=lambda _: Moved())
        for _ in prepare_data_loader(loader, torch.device("cpu"), 1, 0, put_on_device=True):
            spend(0.03)
    assert watching.loaders[0].wait_share == pytest.approx(0.25, abs=0.005)


class DrawsInAThread:
    """Starts the iterator itself, and hands it to a thread."""

    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        batches = iter(self.loader)
        with ThreadPoolExecutor(1) as pool:
            while (batch := pool.submit(next, batches, None).result()) is not None:
                yield batch


def test_a_thread_that_is_handed_the_iterator_is_not_the_loop_and_leaves_the_device_alone(
    watching, optimizer
):
    threads = set()
    with watching() as watcher:
        watcher.waits.device = SimpleNamespace(mark=lambda: threads.add(threading.current_thread()))
        for _ in DrawsInAThread(DataLoader(Rows(50))):
            optimizer.step()
    [seen] = watching.loaders
    assert (seen.in_thread, seen.batches, watching.faults) == (True, 50, [])
    assert threads == {threading.main_thread()}
    assert "background thread" in seen.transfer_unseen
    assert tune_command(["train.py"], seen) is None  # The thread's step is not the training's.


def test_an_iterable_that_trains_is_no_wrapper(watching, spend, optimizer):
    with watching():
        for _ in MovesAhead(DataLoader(Rows(50)), lambda: (spend(0.02), optimizer.step())):
            pass
    assert watching.loaders[0].wait_share < 0.03


def test_the_limit_counts_training_batches_only(watching, optimizer):
    drawn = 0
    with watching(steps=3), pytest.raises(SystemExit):
        list(DataLoader(Rows(10)))
        for _ in DataLoader(Rows(10)):
            optimizer.step()
            drawn += 1
    assert drawn == watching.loaders[0].batches == 3


def test_a_chosen_loader_is_the_only_one_watched(watching):
    with watching(loader="2"):
        list(DataLoader(Rows(3)))
        list(DataLoader(Rows(5)))
    assert [(loader.which, loader.batches) for loader in watching.loaders] == [("2", 5)]


def test_one_slow_sample_is_named_late_in_a_run(watching, spend):
    with watching():
        rows = Rows(2000, lambda index: spend(5 if index == 1501 else 1e-4))
        list(DataLoader(Subset(rows, range(2000)), 4))
    [seen] = watching.loaders
    assert [sample.index for sample in seen.slowest_samples] == [1501]
    assert seen.samples == 2000


def test_the_sampler_is_not_asked_for_its_length(watching):
    class Buckets(Sampler):
        def __iter__(self):
            return iter([[0], [1, 2]] * 30)

        def __len__(self):
            return random.randrange(9)

    before = random.getstate()
    with watching():
        for _ in DataLoader(Rows(3), batch_sampler=Buckets()):
            pass
    assert (random.getstate(), watching.loaders[0].samples) == (before, 90)


@pytest.mark.parametrize(
    "broken",
    [
        (StepLog, "add_batch"),
        (LoaderRecorder, "_add_delivery"),
        (LoaderRecorder, "on_start"),
        (EvidenceKeeper, "add_indices"),
        (FetchProfiler, "fetch"),
        (FetchProfiler, "collate"),
    ],
    ids=lambda broken: broken[1],
)
def test_a_fault_in_the_watcher_turns_it_off_and_loses_no_batch(watching, monkeypatch, broken):
    monkeypatch.setattr(*broken, lambda *_: 1 / 0)
    with watching():
        delivered = [int(batch) for batch in DataLoader(Rows(50))]
    assert delivered == list(range(50))
    assert "ZeroDivisionError" in watching.faults[0]


def test_the_datasets_own_error_reaches_the_script_and_frees_the_iterator(watching):
    with watching():
        batches = iter(DataLoader(Rows(3, lambda index: 1 / (1 - index))))
        next(batches)
        with pytest.raises(ZeroDivisionError):
            next(batches)
        assert [int(batch) for batch in batches] == [2]
        gc.disable()
        alive = weakref.ref(batches)
        del batches
        freed = alive() is None
        gc.enable()
    assert (freed, watching.faults) == (True, [])


def test_a_long_run_keeps_its_sums_in_a_fixed_number_of_periods():
    log = StepLog(memoryview(bytearray(8 * step_log.SIZE)).cast("d"))
    for step in range(1, 10_001):
        log.end_step(step, plain=True, ends_cycle=True)
        log.add_batch(step, step + 0.25, 2)
    bins = log.bins()
    assert 64 <= len(bins) <= 128
    assert sum(sums[step_log.BIN_BATCHES] for sums in bins) == 10_000
    assert sum(sums[step_log.BIN_WAIT_S] for sums in bins) == 0.25 * 9_999
    assert log.step_s == 0.75


@pytest.mark.parametrize(("core_wait_s", "named"), [(0.001, [101]), (0.04, [])])
def test_a_sample_that_may_have_waited_for_a_core_is_not_named(
    watching, spend, monkeypatch, core_wait_s, named
):
    monkeypatch.setattr(rank_report, "_stages", lambda *_: {"core_wait": core_wait_s})
    with watching():
        list(DataLoader(Rows(400, lambda index: spend(0.07 if index == 101 else 1e-4)), 4))
    assert [sample.index for sample in watching.loaders[0].slowest_samples] == named


def test_a_librarys_hottest_line_has_its_own_share_and_not_the_librarys():
    frames = tuple(Frame(name, "vision/folder.py", 1, "vision") for name in ("get", "read", "crop"))
    stacks = Stack("fetch", (0, 1), 6.0), Stack("fetch", (0, 2), 4.0)
    [line] = rank_report._hot_lines(StackProfile(frames, stacks, 100))
    assert (line.place, line.share) == ("vision's read (folder.py:1)", pytest.approx(0.6))
