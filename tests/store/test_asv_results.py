import json
import math

import pytest

from bench_lib.store import asv_results
from bench_lib.store.records import UnreadableError
from tests.report.dashboard.synthetic import SUITE, save_asv, write_json

MAIN = f"{SUITE}.track_seconds_per_sample"


def edited(path, **fields):
    return write_json(path, json.loads(path.read_text()) | fields)


def test_seconds_become_a_rate_and_gaps_a_status(tmp_path):
    seconds = {"a/b[x=1]": 0.01, "a/skipped": math.nan, "a/failed": None, "a/zero": 0.0}
    file = asv_results.read(save_asv(tmp_path, 0, seconds, {"a/b[x=1]": 2.5}))
    measured, *others = file.cases
    rate = measured.samples_per_s
    assert (measured.label, measured.revision, measured.relative_cost) == ("a/b[x=1]", "1.1", 2.5)
    assert (rate.low, rate.value, rate.high) == pytest.approx((100 / 1.05, 100, 100 / 0.95))
    assert [case.status for case in others] == ["unsupported", "failed", "invalid"]
    assert not any(case.samples_per_s for case in others)
    assert file.versions == {"python": "3.11", "torch": "2.13.0"}


def test_a_failed_build_fails_every_case_and_foreign_benchmarks_are_ignored(tmp_path):
    rows = {MAIN: [None, [["'a/b'", "'a/c'"]], "1.1"], "other.time_it": [[1.0], [], "x"]}
    file = asv_results.read(edited(save_asv(tmp_path, 0, {}), results=rows))
    assert [(c.label, c.status) for c in file.cases] == [("a/b", "failed"), ("a/c", "failed")]


def test_an_unbounded_interval_is_no_interval(tmp_path):
    rows = {MAIN: [[0.5], [["'a/b'"]], "1.1", [-math.inf], [math.inf]]}
    rate = asv_results.read(edited(save_asv(tmp_path, 0, {}), results=rows)).cases[0].samples_per_s
    assert rate.low == rate.high == 2


def test_the_range_of_the_trials_stands_in_for_an_interval_below_zero(tmp_path):
    rows = {MAIN: [[0.5], [["'a/b'"]], "1.1", [-0.1], [1.4], [[0.25, 0.5, 1.0]]]}
    columns = ["result", "params", "version", "stats_ci_99_a", "stats_ci_99_b", "samples"]
    path = edited(save_asv(tmp_path, 0, {}), results=rows, result_columns=columns)
    rate = asv_results.read(path).cases[0].samples_per_s
    assert (rate.low, rate.value, rate.high) == (1, 2, 4)


@pytest.mark.parametrize(
    "damage",
    [
        {"version": 3},
        {"date": 10**30},
        {"results": []},
        {"results": {MAIN: [["fast"], [["'a/b'"]]]}},
        {"results": {MAIN: [[1.0, 2.0], [["'a/b'"]]]}},
    ],
)
def test_damage_is_reported(tmp_path, damage):
    with pytest.raises(UnreadableError):
        asv_results.read(edited(save_asv(tmp_path, 0, {"a/b": 1.0}), **damage))
