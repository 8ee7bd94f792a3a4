import pytest
import torch

from bench_lib.backends import prepare, support
from bench_lib.core.catalogue import (
    DELIVERY_SETTINGS,
    LOADER_SETTINGS,
    WORKLOADS,
    all_settings,
    is_cold,
)
from bench_lib.core.selection import select_groups
from bench_lib.core.suites import SUITES
from bench_lib.errors import UnsupportedError
from tests.helpers import MEDIA


def labels(suite):
    return {case.label for case in SUITES[suite]}


def test_the_suites_nest_and_repeat_no_case():
    assert labels("quick") < labels("standard") < labels("full") > labels("gpu") | labels("media")
    assert all(len(labels(name)) == len(cases) for name, cases in SUITES.items())


def test_quick_has_every_workload_that_needs_no_download_or_extra_and_needs_no_accelerator(
    monkeypatch,
):
    monkeypatch.setattr(support, "accelerator_type", lambda: None)
    assert {case.target.split("/")[0] for case in SUITES["quick"]} == set(WORKLOADS) - {
        "text-file",
        "images",
        *MEDIA,
        "ready",  # It is for transfers.
    }
    for case in SUITES["quick"]:
        prepare(case.target, case.settings)


def test_standard_covers_every_axis():
    cases = SUITES["standard"]
    assert {case.target.split("/")[1] for case in cases} == {
        "torch",
        "accelerate",
        "batched",
        "compiled",
    }
    assert {key for case in cases for key in case.settings} >= {
        *LOADER_SETTINGS,
        *DELIVERY_SETTINGS,
    }
    assert {all_settings(case)["num_workers"] for case in cases} == {0, 1, 2, 4, 8}
    for key in ("dtype", "cast", "transfer"):
        assert {all_settings(case)[key] for case in cases} == set(DELIVERY_SETTINGS[key].choices)


@pytest.mark.parametrize("accelerator", ["cuda", None])
def test_only_a_missing_accelerator_makes_a_case_unsupported(monkeypatch, accelerator):
    monkeypatch.setattr(support, "accelerator_type", lambda: accelerator)
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    for case in SUITES["full"]:
        if case.target.startswith(("text-file", "images", *MEDIA)) or is_cold(case):
            continue  # These depend on the hub, the disk and the decoders.
        if "storage" in case.settings:
            continue  # Only a trial has a bucket.
        if accelerator is None and case.settings.keys() & {"device", "pin_memory"}:
            assert case in SUITES["gpu"]
            with pytest.raises(UnsupportedError, match="accelerator"):
                prepare(case.target, case.settings)
        else:
            prepare(case.target, case.settings)


def baselines(*arguments):
    groups = select_groups(*arguments)
    return {case.label: first.label for first, *others in groups for case in others}


@pytest.mark.parametrize("suite", SUITES)
def test_each_case_is_in_one_group_with_a_baseline_of_its_workload(suite):
    groups = select_groups([], {}, suite)
    assert sorted(case.label for group in groups for case in group) == sorted(labels(suite))
    assert all(len({case.target.split("/")[0] for case in group}) == 1 for group in groups)


def test_a_suites_questions_have_their_baselines():
    found = baselines([], {}, "standard")
    for case in ("torch[num_workers=2]", "torch[mask=true]", "torch[seq_len=128]", "accelerate"):
        assert found[f"mock-gpt/{case}"] == "mock-gpt/torch"
    assert found["mock-gpt/accelerate[ranks=2]"] == "mock-gpt/torch[ranks=2]"
    assert "mock-gpt/torch" not in found


def test_a_sweeps_baseline_is_its_first_value_for_each_target():
    assert baselines(["a:make", "b:make"], {"n": [2, 1, 2]}) == {
        "a:make[n=1]": "a:make[n=2]",
        "b:make[n=1]": "b:make[n=2]",
    }
    assert baselines(["a:make", "b:make"], {}) == {}


def test_a_fixed_setting_keeps_a_suites_questions_and_a_sweep_replaces_them():
    masked = "mock-gpt/torch[batch_size=7,mask=true]"
    assert baselines([], {"batch_size": [7]}, "quick")[masked] == "mock-gpt/torch[batch_size=7]"
    assert baselines([], {"batch_size": [4, 7]}, "quick")[masked] == "mock-gpt/torch[mask=true]"
