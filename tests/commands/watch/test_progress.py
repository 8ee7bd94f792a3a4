import math
import signal

import pytest

from bench_lib.commands.watch import monitor
from bench_lib.commands.watch.progress import Pace, Tally


def tally(rank, batches, span_s, wait_s, **more):
    counts = Tally(rank, 2, "1-0", False, batches, 8 * batches, span_s, wait_s, 0, 0)
    return counts._replace(**more)


def test_figures_are_those_since_the_last_look():
    pace = Pace()
    first = pace.figures([tally(0, 11, 1, 0.5), tally(1, 11, 1, 0.1)])
    assert first.line() == (
        "batch 11 on 2 ranks, 160 samples/s, step 50 ms, waiting for data 50.0% on rank 0"
    )
    later = [tally(0, 21, 3, 0.5), tally(1, 21, 3, 1.6)]
    assert pace.figures(later) == pytest.approx((21, 2, 80, 0.05, 0.75, None, 1))
    assert pace.figures(later) is None


def test_a_rank_whose_news_is_late_counts_once_more():
    pace = Pace()
    looks = [pace.figures([tally(0, 1 + 10 * n, n, 0), tally(1, 11, 1, 0)]) for n in (1, 2, 3)]
    assert [(look.ranks, round(look.samples_per_s)) for look in looks] == [(2, 160)] * 2 + [(1, 80)]


def test_a_background_threads_waits_are_not_given_as_the_loops():
    assert Pace().figures([tally(0, 11, 1, 0.9, in_thread=True)]).line() == "batch 11, 80 samples/s"


def test_the_devices_idle_time_decides_which_rank_waits_most():
    ranks = [tally(n, 11, 1, 0.9 - n / 2, device_span_s=1, device_wait_s=n / 4) for n in (0, 1)]
    assert Pace().figures(ranks).line().endswith("40.0% on rank 1, GPU idle in those waits 25.0%")


def test_a_tracker_that_hangs_holds_nothing_up_and_a_signal_ends_the_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "_HURRIED_UPLOAD_S", 0)
    monkeypatch.setattr(monitor, "_LAST_UPLOAD_S", math.inf)
    following = monitor.Monitor(tmp_path, None, False, [f"tensorboard:{tmp_path}"])
    [tracker] = following.trackers
    tracker.process.send_signal(signal.SIGSTOP)
    for step in range(10_000):
        tracker.send(step, {"wait_share": 0.5})
    signalled = [True, False, False]
    [warning] = following.end_job(in_a_hurry=signalled.pop)
    assert signalled == []
    assert warning.startswith("--log-to tensorboard failed")
    assert tracker.process.returncode == -signal.SIGKILL
