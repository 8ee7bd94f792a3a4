"""What a release stored must open in every later one. Add samples here; never edit them.

A folder that is named after a commit is a results folder which that commit's dlbench wrote.
"""

import html
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from bench_lib.core.model import SCHEMA
from bench_lib.integrations import asv_anchors
from bench_lib.report.dashboard import site
from bench_lib.report.dashboard.collect import collect
from bench_lib.store import asv_results, pytest_results, records
from bench_lib.store.kinds import KINDS

RELEASED = Path(__file__).with_name("released")
PYTEST_FILES = sorted(path.name for path in RELEASED.glob("schema-*-pytest*.json"))
RECORDS = sorted({path.name for path in RELEASED.glob("schema-*.json")} - set(PYTEST_FILES))
RELEASE = RELEASED / "44b07273879d"
SHOWN = {
    "audits/audit.json": "data.py:make_loader",
    "bisections/bisect.json": "Rows.__getitem__",
    "comparisons/compare.json": "0.996",
    "comparisons/gate.json": "Rows.__getitem__",
    "diagnoses/diagnose.json": "fetch-waits",
    "diagnoses/tune.json": "num_workers=11",
    "league/league.json": "torchdata",
    "pytest/0001_sweep.json": "test_loader",
    "releases/releases.json": "mock-gpt/torch",
    "runs/script.json": "--api-key '<secret-b13a5305>'",
    "runs/sweep.json": "<secret-589f783a>",
    "runs/with-a-failure.json": "the shard is missing",
    "watched/script.json": "<secret-b13a5305>",
}
"""Each of its records, and something in it that the dashboard must show."""
SHOWN_BY_RELEASE = {
    RELEASE.name: SHOWN,
    "9e6a5fba862b": {
        "audits/bucket.json": "100 of 400 samples never came",
        "audits/contents.json": "web has 75.0% and not 50.0%",
        "comparisons/bucket.json": "threads=4",
        "comparisons/gate.json": "changed-data",
        "diagnoses/bucket.json": "few-in-flight",
        "diagnoses/leak.json": "memory-leak",
        "diagnoses/tune.json": "num_workers=8",
        "league/bucket.json": "had the body cut short",
        "runs/bucket.json": "s3_errors=0.02",
        "runs/media.json": "video/torch",
        "runs/script.json": "--data corpus",
        "watched/nodes.json": "Rank 1, on node 1, holds the others back",
        "watched/signals.json": "streams.py:",
        "watched/silent-node.json": "never answered",
        "watched/simulated-transfer.json": "A step copies 1.28 MB",
    },
    "b50937ce3397": {"watched/script.json": "train.py --data corpus"},
    "b7571f57f665": {
        "audits/blank.json": "blank-inputs",
        "diagnoses/heap.json": "blank-inputs",
        "runs/apart.json": "not interleaved",
    },
}
"""Later releases have a sample of each key that they added."""


def assert_holds(found, stored):
    """Later formats may add keys, but must keep every one that was stored."""
    if isinstance(stored, dict):
        for key in stored.keys() - {"schema"}:
            assert_holds(found[key], stored[key])
    elif isinstance(stored, list):
        for pair in zip(found, stored, strict=True):
            assert_holds(*pair)
    else:
        assert found == stored


def test_every_kind_of_result_has_a_sample_of_the_present_schema():
    assert {f"schema-{SCHEMA}-{kind}.json" for kind in KINDS} <= {*RECORDS, *PYTEST_FILES}


@pytest.mark.parametrize("name", RECORDS)
def test_a_released_record_opens_whole(name):
    path = RELEASED / name
    assert_holds(records.to_document(records.read(path)), json.loads(path.read_text()))


@pytest.mark.parametrize("name", PYTEST_FILES)
def test_a_released_pytest_file_opens_whole(name):
    path = RELEASED / name
    stored = json.loads(path.read_text())["dlbench"]
    assert_holds(records.to_document(pytest_results.read(path)), stored)


def test_a_released_asv_file_keeps_every_case_and_figure():
    cases = {case.label: case for case in asv_results.read(RELEASED / "asv-2.json").cases}
    assert Counter(case.status for case in cases.values()) == {"ok": 64, "unsupported": 6}
    gpt = cases["mock-gpt/torch"]
    found = (gpt.samples_per_s.value, gpt.first_batch_s, gpt.peak_memory_bytes, gpt.relative_cost)
    assert found == pytest.approx((1 / 9.360565e-05, 0.005796973, 167_047_168, 0.4628743))


def test_a_released_asv_file_keeps_its_paired_costs():
    cases = asv_results.read(RELEASED / "asv-2-paired.json").cases
    costs = {case.label: case.paired_cost for case in cases if case.paired_cost}
    assert len(costs) == 65
    assert costs["mock-gpt/torch"].value == pytest.approx(1.00265, abs=1e-5)


def test_released_anchors_are_still_read():
    anchor = "8cd3cc6a4fc478942d3beb462dacb5e9559f01ee"
    found = asv_anchors._read(RELEASED / "anchors.jsonl", "TokenFile 1.1")
    assert found == {anchor: {"token-file/torch": anchor, "token-file/batched": anchor}}


def opened(path):
    """Return a file's record, and the JSON that it was read from."""
    stored = json.loads(path.read_text())
    if "dlbench" in stored:
        return pytest_results.read(path), stored["dlbench"]
    return records.read(path), stored


def text_of_dashboard(results, out):
    collected = collect(results)
    assert collected.skipped == {}
    site.build(collected, out)
    return html.unescape("".join(page.read_text() for page in out.glob("*.html")))


def test_the_release_has_a_sample_of_each_kind_that_it_stored():
    kinds = "run compare gate bisect audit diagnose tune watch league pytest releases"
    assert {opened(RELEASE / name)[0].command for name in SHOWN} == set(kinds.split())


@pytest.mark.parametrize(
    ("release", "name"),
    [(release, name) for release, names in SHOWN_BY_RELEASE.items() for name in names],
)
def test_a_record_of_a_release_opens_whole_and_reaches_the_dashboard(release, name, tmp_path):
    path = RELEASED / release / name
    record, stored = opened(path)
    assert_holds(records.to_document(record), stored)
    alone = tmp_path / "results" / name
    alone.parent.mkdir(parents=True)
    shutil.copy(path, alone)
    shown = text_of_dashboard(tmp_path / "results", tmp_path / "site")
    assert SHOWN_BY_RELEASE[release][name] in shown


def test_the_asv_results_of_the_release_reach_the_dashboard_and_keep_their_anchors(tmp_path):
    shutil.copytree(RELEASE / "asv", tmp_path / "results" / "asv")
    labels = [f"my_project.data:make_loader[num_workers={workers}]" for workers in (0, 1)]
    found = {s.result.label: s.points[-1] for s in collect(tmp_path / "results").series}
    assert list(found) == labels
    assert found[labels[0]].samples_per_s.value == pytest.approx(1 / 2.68e-6, rel=0.01)
    assert all(point.paired_cost and point.peak_memory_bytes for point in found.values())
    assert "my_project.data" in text_of_dashboard(tmp_path / "results", tmp_path / "site")
    anchor = "9b95915b409e2f6f1c5181ea7c3cb1f101eb232b"
    anchors = asv_anchors._read(RELEASE / "asv" / "anchors.jsonl", "Loader 1.1")
    assert anchors == {anchor: dict.fromkeys(labels, anchor)}


@pytest.mark.parametrize(("name", "apart"), [("bucket", True), ("gate", False)])
def test_a_release_that_only_warned_of_running_apart_is_understood(name, apart):
    [entry] = records.read(RELEASED / "9e6a5fba862b" / "comparisons" / f"{name}.json").entries
    assert entry.ran_apart is apart


def test_the_results_in_this_repository_all_open():
    collected = collect(Path(__file__).parents[2] / "results")
    assert collected.series
    assert collected.skipped == {}
