from itertools import count

import pytest

from bench_lib.agent.watch import pacing


@pytest.mark.parametrize(("batch_s", "gap"), [(0.003, 23), (0.001, 69)])
def test_only_quick_batches_are_profiled_less_often_later(monkeypatch, batch_s, gap):
    batch = 0
    monkeypatch.setattr(pacing, "perf_counter", lambda: batch * batch_s)
    pacer, taken = pacing.Pacer(first=0), []
    for batch in count(1):
        taken += [batch] * pacer.take()
        if len(taken) == 20:
            break
    assert (taken[1] - taken[0], taken[-1] - taken[-2]) == (23, gap)
