"""What a release stored must open in every later one. Add samples here; never edit them."""

import json
from collections import Counter
from pathlib import Path

import pytest

from bench_lib.core.model import SCHEMA
from bench_lib.integrations import asv_anchors
from bench_lib.report.dashboard.collect import collect
from bench_lib.store import asv_results, pytest_results, records
from bench_lib.store.kinds import KINDS

RELEASED = Path(__file__).with_name("released")
PYTEST_FILES = sorted(path.name for path in RELEASED.glob("schema-*-pytest*.json"))
RECORDS = sorted({path.name for path in RELEASED.glob("schema-*.json")} - set(PYTEST_FILES))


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


def test_the_results_in_this_repository_all_open():
    collected = collect(Path(__file__).parents[2] / "results")
    assert collected.series
    assert collected.skipped == {}
