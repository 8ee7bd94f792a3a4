import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from types import SimpleNamespace

import pytest

from bench_lib.agent.profile import instruments, recorder
from bench_lib.agent.watch import copy_window, draws, fetch_watch, phases, waits
from bench_lib.agent.watch.folder import WatchRequest, write_request
from bench_lib.agent.watch.watcher import Watcher
from bench_lib.commands.watch.contents import with_contents
from bench_lib.commands.watch.joining import finished
from bench_lib.commands.watch.rank_report import rank_report, read_records


class Watching:
    """Watches loops in this process, and reports on all of them as one job's ranks."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.parts = []
        self._records = []
        self._monkeypatch = monkeypatch
        self._numbers = count()

    @contextmanager
    def __call__(self, rank=0, world_size=1, **flags):
        self._monkeypatch.setenv("RANK", str(rank))
        self._monkeypatch.setenv("WORLD_SIZE", str(world_size))
        (folder := self.folder / str(next(self._numbers))).mkdir()
        write_request(folder, WatchRequest(**flags))
        watcher = Watcher(folder)
        with ExitStack() as stack:
            watcher.install(stack)
            yield watcher
            watcher.finish()
            watcher.waits.off = True
        records = read_records(folder)
        self._records += records
        trains = {record.snapshot.name for record in records if record.trains}
        self.parts += [rank_report(record, trains, 2, 10**10) for record in records]
        self.faults = [path.read_text() for path in folder.glob("*.fault")]

    @property
    def loaders(self):
        return tuple(with_contents(loader, self._records) for loader in finished(self.parts))


@pytest.fixture
def watching(tmp_path, monkeypatch):
    # A watcher lasts as long as its process, so it never gives its instruments back.
    monkeypatch.setattr(instruments, "_current", [])
    monkeypatch.setattr(threading, "_register_atexit", lambda _: None)
    yield Watching(tmp_path, monkeypatch)
    instruments._forget_the_parents()


@pytest.fixture
def spend(monkeypatch):
    """Stops the watcher's clock, and returns the function that moves it on."""
    now = [time.perf_counter()]
    ticks = count()
    for module in (copy_window, draws, fetch_watch, phases, waits):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0] + 1e-9 * next(ticks))
    clocks = SimpleNamespace(perf_counter=waits.perf_counter, thread_time=time.thread_time)
    monkeypatch.setattr(recorder, "time", clocks)

    def spend(seconds):
        now[0] += seconds

    return spend
