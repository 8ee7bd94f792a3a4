"""`dlbench watch` on a real device, against the same job with its data already there."""

import json
import subprocess
import sys

import pytest

from tests.watching import SCRIPTS, watch

pytestmark = pytest.mark.gpu
JOB = [sys.executable, SCRIPTS / "device_loop.py", "cuda"]


@pytest.fixture(scope="module")
def fed_step_s():
    return json.loads(subprocess.check_output([*JOB, "device", "0"]))["step_s"]


@pytest.mark.parametrize("source", ["pageable", "pinned"])
def test_the_wait_and_the_copy_are_what_the_job_loses(tmp_path, fed_step_s, source):
    run = watch(tmp_path, "--", *JOB, source, 0.01)
    [loader] = run["loaders"]
    [rank], transfer = loader["ranks"], loader["transfer"]
    assert (transfer["bytes_per_step"], transfer["pinned"]) == (4 * 4096**2, source == "pinned")
    assert transfer["overlap"] < 0.1
    wait_s = loader["device_wait_share"] * rank["span_s"] / rank["batches"]
    lost_s = run["own"]["step_s"] - fed_step_s
    assert wait_s + transfer["idle_seconds_per_step"] == pytest.approx(lost_s, rel=0.25)
