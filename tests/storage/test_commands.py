"""What each command tells of a loader that reads a bucket."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

import bench_lib
from bench_lib.commands.audit.audit import audit_subject
from bench_lib.commands.diagnose.diagnose import diagnose_subject
from bench_lib.commands.engine import alone
from bench_lib.commands.run import measure_subject
from bench_lib.commands.tune.tune import tune_subject
from bench_lib.core.catalogue import built_in_case
from bench_lib.core.options import Options
from bench_lib.runner.subjects import in_fresh_processes
from tests.helpers import wait_for
from tests.storage.conftest import LOADERS

pytestmark = pytest.mark.storage


@pytest.mark.parametrize(("kind", "each"), [("boto3", 1), ("s3fs", 2), ("obstore", 1)])
def test_a_client_needs_no_edit(subject, kind, each):
    """s3fs asks for an object's size before it reads it."""
    result = measure_subject(subject("objects", 1, kind=kind, s3_latency=0.01))
    requests = result.requests
    assert (requests.per_sample, requests.bytes_per_sample, requests.errors) == (each, 4096, 0)
    assert requests.bytes == 4096 * requests.count / each
    assert requests.first_byte_s > 0.0095
    assert result.samples_per_s.value < 105


def test_each_fault_and_retry_is_counted(subject):
    settings = {"on_error": "again", "s3_latency": 0, "s3_resets": 0.2}
    requests = measure_subject(subject("objects", 1, **settings)).requests
    assert requests.retries == requests.errors > 0
    assert requests.per_sample == pytest.approx(1 + requests.retries_per_sample)


def test_the_ranks_requests_add_up(subject):
    result = measure_subject(subject("objects", 1, ranks=2, s3_latency=0.01))
    assert (len(result.rank_samples_per_s), result.requests.per_sample) == (2, 1)


def test_a_loader_that_reads_its_epoch_ahead_is_timed_with_its_requests(subject):
    """A sample takes 20 ms to fetch, and then 20 ms to hand out."""
    result = measure_subject(subject("ReadAhead", 1, s3_latency=0.02))
    assert (result.whole_epochs, result.requests.per_sample) == (True, 1)
    assert result.samples_per_s.value < 25


def test_an_epoch_that_was_timed_whole_is_not_called_projected(subject):
    result = measure_subject(subject("objects", 0.1, batch_size=11, num_workers=2, s3_latency=0.01))
    assert (result.whole_epochs, result.epoch_projected) == (True, False)


def test_all_trials_of_a_case_are_timed_as_the_first_was(subject, monkeypatch):
    early = iter([False, True, True])
    monkeypatch.setattr(alone, "_fetched_its_epoch_early", lambda *_: next(early))
    assert not measure_subject(subject("objects", 0.5, s3_latency=0)).whole_epochs


def test_a_queue_that_fills_behind_the_steps_does_not_raise_the_counts(subject):
    """Two steps leave 16 batches in the queue. With their requests, it would be over 4."""
    settings = {"num_workers": 2, "prefetch_factor": 8, "s3_latency": 0.02}
    result = measure_subject(subject("windows", 1, step_time=0.5, **settings))
    requests = result.requests
    assert requests.per_sample < 2
    by_littles_law = result.samples_per_s.value * requests.per_sample * requests.first_byte_s
    assert requests.in_flight < 3 * by_littles_law


def test_a_loader_that_makes_no_request_is_reported(subject):
    assert "made no request" in " ".join(measure_subject(subject("local", 0.5)).warnings)
    audit = audit_subject(subject("local", s3_errors=0.5))
    assert "made no request" in audit.headline
    assert (audit.verdict, audit.coverage["storage-faults"]) == ("incomplete", "unchecked")


def test_a_loader_that_goes_on_without_its_keys_is_reported(subject):
    lacking = subject("lacking", 1, s3_latency=0)
    for entry in (measure_subject(lacking), diagnose_subject(lacking)):
        assert "were refused" in " ".join(entry.warnings)


def test_an_anonymous_client_is_told_to_sign(subject):
    assert "no anonymous request" in measure_subject(subject("anonymous", 1)).reason


@pytest.mark.parametrize(
    ("function", "settings", "expected"),
    [
        ("shards", {"on_error": "skip"}, {"missing-samples": {"missing": 50}}),
        ("shards", {"on_error": "restart"}, {"duplicate-samples": {"repeated": 50}}),
        ("shards", {"on_error": "resume", "num_workers": 2}, {}),
        ("objects", {"on_error": "raise"}, {"storage-faults": {"faults": 1}}),
        (
            "objects",
            {"on_error": "another"},
            {"missing-samples": {"missing": 1}, "duplicate-samples": {"repeated": 1}},
        ),
        ("objects", {"on_error": "again"}, {}),
        ("objects", {"kind": "obstore"}, {}),
    ],
)
def test_an_audit_says_what_one_fault_of_each_kind_costs(subject, function, settings, expected):
    audit = audit_subject(subject(function, s3_errors=1e-9, s3_resets=1e-9, **settings))
    found = {f.code: f.counts for f in audit.findings if f.severity != "note"}
    assert found.keys() == expected.keys()
    assert all(counts.items() <= found[code].items() for code, counts in expected.items())
    assert audit.coverage["storage-faults"] == ("failed" if expected else "passed")


@pytest.mark.parametrize(
    ("function", "settings", "present", "absent"),
    [
        ("objects", {}, {"tiny-requests", "few-in-flight"}, {"new-connections", "over-read"}),
        ("objects", {"kind": "fresh"}, {"new-connections"}, {"repeated-listing"}),
        ("objects", {"kind": "fresh-download"}, {"new-connections"}, set()),
        ("windows", {"whole": True}, {"over-read"}, set()),
        ("windows", {}, {"tiny-requests"}, {"over-read"}),
        ("shards", {"listed": "late", "num_workers": 2}, {"repeated-listing"}, {"tiny-requests"}),
        ("shards", {"num_workers": 2}, set(), {"repeated-listing", "over-read", "new-connections"}),
    ],
)
def test_diagnose_names_the_fault_in_the_requests(subject, function, settings, present, absent):
    codes = {f.code for f in diagnose_subject(subject(function, 2, **settings)).findings}
    assert (present - codes, absent & codes) == (set(), set())


def test_diagnose_gives_the_concurrency_that_a_step_needs(subject):
    """Four requests of 100 ms for each step of 45 ms."""
    assert diagnose_subject(subject("objects", 2, step_time=0.045)).needed_in_flight in (9, 10)


def test_tune_finds_the_concurrency(subject):
    tuning = tune_subject(subject("objects", 15, s3_latency=0.05, batch_size=8), [{"threads": 8}])
    assert tuning.settings["threads"] == 8
    assert tuning.in_flight > tuning.baseline_in_flight


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("token-file/torch", {}),
        ("token-file/torch", {"fetch": "batch", "s3_errors": 0.01, "s3_resets": 0.01}),
        ("images/torch", {"fetch": "batch", "num_workers": 1, "start_method": "spawn"}),
        ("text-file/torch", {}),
    ],
)
def test_a_built_in_case_delivers_the_same_from_a_bucket(launcher, small, target, settings):
    settings = small(target) | settings | {"storage": "s3", "s3_latency": 0.001}
    if "start_method" in settings:
        settings["persistent_workers"] = True
    case = built_in_case(target, settings)
    result = measure_subject(in_fresh_processes(case, Options(budget=0.5), launcher))
    assert (result.status, result.reason, result.audited) == ("ok", None, True)
    assert result.requests.count > 0


def test_the_users_keys_reach_neither_the_loader_nor_the_results(dlbench, folder, tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws" / "credentials").write_text("[work]\naws_secret_access_key = hunter2\n")
    (tmp_path / ".aws" / "config").write_text("[profile work]\nretry_mode = standard\n")
    (out := tmp_path / "seen.txt").touch()
    mine = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "FSSPEC_S3_SECRET")
    ended = dlbench(
        *("run", f"{LOADERS}:telling", "--s3", folder, "--budget", 0.5, "--json"),
        *("--set", f"out={out}", "--set", "s3_latency=0"),
        **dict.fromkeys(mine, "hunter2") | {"HOME": str(tmp_path), "AWS_PROFILE": "work"},
    )
    [result] = json.loads(ended.stdout)["results"]
    assert result["requests"]["per_sample"] == 1
    assert "hunter2" not in out.read_text() + ended.stdout
    assert "'mode': 'standard'" in out.read_text()


def test_a_script_is_told_which_bucket_it_was_given(dlbench, folder, tmp_path):
    (tmp_path / "other").symlink_to(folder)
    (tmp_path / "train.py").write_text(LOADERS.read_text() + "for batch in objects(): pass\n")
    ended = dlbench("run", "--script", "train.py", "--s3", "other", "--no-save")
    assert ended.returncode == 3
    assert "the bucket 'my-data', but the folder is 'other'" in ended.stderr


def test_a_live_loader_gets_no_bucket(folder):
    with pytest.raises(bench_lib.UsageError, match="your own keys"):
        bench_lib.measure([1, 2], s3=folder)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_nothing_is_left_after_a_kill(folder, tmp_path_factory, how):
    scratch = tmp_path_factory.mktemp("t")
    command = [sys.executable, "-m", "bench_lib", "run", f"{LOADERS}:objects", "--no-save"]
    variables = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen([*command, "--s3", folder, "--budget", "60"], env=variables) as process:
        below = psutil.Process(process.pid).children
        [rclone] = wait_for(lambda: [p for p in below(recursive=True) if p.name() == "rclone"])
        home, started = rclone.cwd(), below(recursive=True)
        process.send_signal(how)
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in started))
    assert not os.path.exists(home)  # noqa: PTH110
    assert list(scratch.iterdir()) == []
