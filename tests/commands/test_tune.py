"""The search runs on a simulated machine, where the best setting is known and trials are free."""

import json
import random
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import bench_lib
from bench_lib.agent.capacity.requests import MeasureCosts
from bench_lib.agent.timing.epoch_run import EpochRun, EpochTiming
from bench_lib.commands.common.safety import AuditCheck
from bench_lib.commands.tune import search, tune
from bench_lib.commands.tune.tune import tune_subject
from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.core.wording import as_flags
from bench_lib.errors import LoaderError, UsageError
from bench_lib.report.dashboard.collect import collect
from bench_lib.report.dashboard.site import build
from bench_lib.report.tuning_text import outcome_lines
from bench_lib.runner.handle import Subject
from bench_lib.stats.capacity_model import BatchCosts
from bench_lib.system.usage import Usage
from tests import slow

STOCK = {"num_workers": 0, "prefetch_factor": None, "persistent_workers": False}


@pytest.fixture(autouse=True)
def two_cores_and_no_fault(monkeypatch):
    monkeypatch.setattr(search, "usable_cores", lambda: 2)
    monkeypatch.setattr(search, "offered_cores", lambda: 2)
    monkeypatch.setattr(AuditCheck, "added_faults", lambda *_: [])


def simulated(
    cpu_s=0.001,
    wait_s=0.0,
    start_s=0.01,
    batches=1000,
    batch_bytes=1000,
    step_time=None,
    luck=(),
    shards=None,
    misjudged=1.0,
    ranks=None,
    compact_s=0.001,
    collate="default_collate",
    **given,
):
    """Each worker takes `start_s` to start and 100 MB; a hand-over takes 1 ms.

    With CompactCollate it takes `compact_s`.
    The costs that a probe sees are `misjudged` times the true ones.
    """
    noise, lucky = random.Random(0), list(luck)

    @contextmanager
    def start(case, _):
        stock = STOCK | given | case.settings
        workers, step_s = stock["num_workers"], step_time or 0
        group = case.ranks or 1
        pace_s = max(cpu_s + wait_s + step_s, cpu_s * group / 2)
        if workers:
            fetching_s = (cpu_s + wait_s) / min(workers, shards or workers)
            moving_s = compact_s if stock.get("handover") == "compact" else 0.001
            pace_s = max(fetching_s, (cpu_s + moving_s) * group / 2, step_s + moving_s)
        pace_s *= noise.uniform(0.99, 1.01)
        first_s = cpu_s + wait_s + workers * start_s
        restart_s = cpu_s + wait_s if stock["persistent_workers"] else first_s
        memory = group * (1 + workers) * 10**8

        def reply(request):
            if isinstance(request, MeasureCosts):
                return BatchCosts(
                    1,
                    misjudged * wait_s,
                    misjudged * cpu_s,
                    consumer_s=0.001,
                    consumer_cpu_s=0.001,
                    worker_start_s=start_s,
                    worker_bytes=10**8,
                    workers=workers,
                    delivering_workers=min(workers, shards or workers),
                    stream=bool(shards),
                )
            each_s = pace_s
            if workers in lucky:
                lucky.remove(workers)
                each_s = step_s
            epoch = EpochTiming(
                first_s, 9 * each_s, 0, 10, 10 * group, each_s / group, step_s, False, True
            )
            return EpochRun(0, [epoch], restart_s, batches, batch_bytes, stock, (), collate)

        tree = SimpleNamespace(peak_memory_bytes=memory, sample_memory=lambda: None)
        tree.usage = lambda: Usage(0, 0, None, None)
        yield SimpleNamespace(tree=tree, request=reply)

    return Subject(
        Case("a.py:loader", {"ranks": ranks} if ranks else {}), Options(step_time=step_time), start
    )


def tuned(subject, grid=(), **options):
    return tune_subject(subject.with_options(**{"max_memory": 10**12} | options), grid)


def test_waiting_gets_more_workers_than_cores():
    tuning = tuned(simulated(wait_s=0.015))
    assert tuning.settings["num_workers"] == 16
    assert tuning.line == "DataLoader(..., num_workers=16, persistent_workers=True)"
    assert tuning.ratio.low < 15.5 < 1.1 * tuning.ratio.high


def test_compact_collate_is_recommended_where_it_gains_and_the_search_goes_on_with_it():
    tuning = tuned(simulated(wait_s=0.015, compact_s=1e-5, batches=10**5))
    assert tuning.settings["num_workers"] > 24
    assert tuning.line.endswith(", collate_fn=bench_lib.loading.CompactCollate())")


def test_a_caveat_writes_the_collate_as_the_advice_does(monkeypatch):
    monkeypatch.setattr(AuditCheck, "caveat", lambda *_: "the epoch is too long")
    tuning = tuned(simulated(wait_s=0.015, compact_s=1e-5, batches=10**5, collate="pad"))
    assert "CompactCollate(pad) is not fully audited" in " ".join(tuning.warnings)


@pytest.mark.parametrize(
    "loader", [{"cpu_s": 0.05}, {"collate": "CompactCollate"}, {"step_time": 0.1, "wait_s": 0.2}]
)
def test_it_is_not_tried_where_it_has_nothing_to_gain(loader):
    tuning = tuned(simulated(compact_s=1e-5, **loader))
    assert not any("handover" in attempt.settings for attempt in tuning.tried)


def counts_tried(tuning):
    return {attempt.settings.get("num_workers") for attempt in tuning.tried} - {None}


def test_the_search_starts_at_the_count_that_the_costs_imply():
    tuning = tuned(simulated(wait_s=0.015))
    assert counts_tried(tuning) == {16, 24}
    assert tuning.stopped_by == "converged"


@pytest.mark.parametrize("misjudged", [0.05, 4])
@pytest.mark.parametrize(("step_time", "fewest", "most"), [(None, 16, 24), (0.05, 5, 5)])
def test_a_wrong_prediction_costs_only_trials(misjudged, step_time, fewest, most):
    wait_s = 0.24 if step_time else 0.015
    tuning = tuned(simulated(wait_s=wait_s, step_time=step_time, misjudged=misjudged))
    assert fewest <= tuning.settings["num_workers"] <= most
    assert tuning.stopped_by == "converged"


def test_a_stream_gets_no_more_workers_than_shards():
    tuning = tuned(simulated(wait_s=0.03, shards=4))
    assert tuning.settings["num_workers"] == 4
    assert counts_tried(tuning) == {4}
    assert "work for no more than 4 workers" in tuning.stop_reason


def test_a_cost_trial_that_fails_is_said_and_the_search_climbs_from_a_guess(monkeypatch):
    monkeypatch.setattr(tune, "measure_capacity", Mock(side_effect=LoaderError("it hung")))
    tuning = tuned(simulated(wait_s=0.015))
    assert 16 <= tuning.settings["num_workers"] <= 24
    assert "began at a guess, as measuring costs failed: it hung" in tuning.warnings[0]


def test_ranks_share_the_cores():
    alone, shared = (tuned(simulated(wait_s=0.015, ranks=ranks)) for ranks in (None, 4))
    assert (alone.settings["num_workers"], shared.settings["num_workers"]) == (16, 4)
    assert "4 ranks ran together" in " ".join(outcome_lines(shared))


def test_time_that_runs_out_during_the_climb_is_said():
    tuning = tuned(simulated(wait_s=0.015, misjudged=0.2), budget=1e-9)
    assert (tuning.stopped_by, tuning.changed) == ("budget", True)
    assert "still climbing. Raise --budget" in outcome_lines(as_flags(tuning))[-1]


def test_a_rate_that_climbs_to_the_most_workers_is_said():
    tuning = tuned(simulated(wait_s=0.5))
    assert (tuning.stopped_by, tuning.settings["num_workers"]) == ("limit", 64)
    assert "--set num_workers=96,128" in tuning.stop_reason


def test_a_grid_says_how_much_of_it_was_left():
    tuning = tuned(simulated(), [{"num_workers": n} for n in (1, 2, 3)], budget=1e-9)
    assert tuning.stopped_by == "budget"
    assert "2 of the 3 settings untried" in tuning.stop_reason


def test_short_epochs_get_no_workers_whatever_the_steady_rate():
    tuning = tuned(simulated(wait_s=0.015, start_s=2, batches=10, num_workers=4))
    assert (tuning.changed, tuning.settings["num_workers"]) == (True, 0)
    assert "prefetch_factor=None, persistent_workers=False" in tuning.line


def test_a_setting_that_is_as_good_as_any_is_kept():
    tuning = tuned(simulated(cpu_s=0.0001))
    assert (tuning.changed, tuning.line, tuning.ratio.value) == (False, None, 1)
    assert tuning.settings == STOCK


@pytest.mark.parametrize("given", [0, 16])
def test_a_step_gets_the_fewest_workers_that_feed_it(given):
    tuning = tuned(simulated(wait_s=0.24, step_time=0.05, num_workers=given))
    assert tuning.settings["num_workers"] == 5
    assert tuning.accelerator_utilisation >= 0.95


def test_a_setting_that_fed_the_step_by_luck_gives_way():
    tuning = tuned(simulated(wait_s=0.09, step_time=0.05, luck=[1, 1]))
    assert (tuning.settings["num_workers"], tuning.warnings) == (2, ())


@pytest.mark.parametrize("given", [0, 16])
def test_the_memory_limit_holds(given):
    tuning = tuned(simulated(wait_s=0.015, num_workers=given), max_memory=550_000_000)
    assert tuning.settings["num_workers"] == 4
    assert tuning.stopped_by == "limit"
    assert any("over the limit of 550 MB" in (attempt.rejected or "") for attempt in tuning.tried)


def test_a_queue_that_shared_memory_cannot_hold_is_never_started():
    tuning = tuned(simulated(wait_s=0.015, batch_bytes=10**14), max_memory=10**18)
    assert tuning.settings["num_workers"] == 0
    assert any("/dev/shm" in (attempt.rejected or "") for attempt in tuning.tried)


@pytest.mark.parametrize(
    ("code", "faulty", "expected"),
    [
        ("frozen-shuffle", lambda s: s["persistent_workers"], (16, False)),
        ("duplicate-samples", lambda s: s["num_workers"] > 1, (0, False)),
    ],
)
def test_a_setting_that_adds_a_fault_is_passed_over(monkeypatch, code, faulty, expected):
    monkeypatch.setattr(AuditCheck, "added_faults", lambda _, s: [code] * faulty(s.case.settings))
    tuning = tuned(simulated(wait_s=0.015, start_s=0.001))
    assert (tuning.settings["num_workers"], tuning.settings["persistent_workers"]) == expected
    assert code in tuning.warnings[0]


def test_only_the_given_values_are_searched():
    tuning = tuned(simulated(wait_s=0.015), grid=[{"num_workers": 1}, {"num_workers": 3}])
    assert {attempt.settings.get("num_workers") for attempt in tuning.tried} == {3, None, 1}
    assert tuning.settings["num_workers"] == 3


def test_a_loader_that_takes_no_setting_is_wrong_usage():
    with pytest.raises(UsageError, match="cannot set num_workers"):
        bench_lib.tune(lambda: [slow.row(0)] * 4, budget=2)


@pytest.mark.slow
def test_the_command_tunes_a_third_party_loader(dlbench, tmp_path):
    target = f"{slow.__file__}:foreign"
    done = dlbench("tune", target, "--set", "num_workers=1,8", "--budget", 30, "--json")
    document = json.loads(done.stdout)
    assert (document["settings"], document["line"]) == ({"num_workers": 8}, "num_workers=8")
    assert document["ratio"]["low"] > 1
    assert document["stopped_by"] == "converged"
    build(collect(tmp_path / "results"), tmp_path / "site")
    assert "Use num_workers=8" in (tmp_path / "site" / "diagnoses.html").read_text()


@pytest.mark.slow
def test_real_ranks_keep_in_step_through_a_loader_with_collectives():
    target = f"{Path(__file__).parents[1]}/runner/ranked.py:collective_with_workers"
    tuning = bench_lib.tune(target, {"num_workers": [0, 2]}, ranks=2, budget=10, timeout=20)
    assert (tuning.status, tuning.settings["ranks"]) == ("ok", 2)
    assert all(attempt.samples_per_s for attempt in tuning.tried)
    assert len(tuning.tried) > 1


@pytest.mark.slow
def test_ranks_whose_epochs_differ_are_named():
    tuning = bench_lib.tune(f"{Path(__file__).parents[1]}/runner/ranked.py:uneven", ranks=2)
    assert (tuning.status, tuning.reason[:12]) == ("invalid", "uneven-ranks")


def test_a_searched_key_needs_no_default():
    tuning = bench_lib.tune(lambda size: [slow.row(0)[:size]] * 4, {"size": [1, 8]}, budget=1)
    assert tuning.status == "ok"
    assert tuning.settings["size"] in (1, 8)
