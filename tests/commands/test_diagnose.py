"""`diagnose` on live loaders. test_diagnose_rules.py has the rules, on recorded profiles."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from torch.utils.data import DataLoader

import bench_lib
from bench_lib.commands.common import safety
from bench_lib.commands.common.projector import Projector
from bench_lib.commands.diagnose import diagnose, fix_validator, rules
from bench_lib.commands.diagnose.over_time import EpochSlowdown
from bench_lib.commands.diagnose.processes import shared_memory_risk
from bench_lib.commands.diagnose.profile import Profile
from bench_lib.commands.engine.budget import Budget
from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.report.dashboard.collect import collect
from bench_lib.report.dashboard.site import build
from bench_lib.runner.subjects import in_fresh_processes
from bench_lib.system.process_tree import ProcessTree
from tests import slow

SLOW = Path(slow.__file__)
BY_THE_MACHINE = {"worker-overhead", "fetch-computes"}
"""Whether these hold for a twin depends on what a hand-over or a hash costs here."""


@pytest.fixture
def subject(launcher, monkeypatch):
    monkeypatch.setattr(fix_validator, "_TRIAL_S", 0.1)
    monkeypatch.setattr(safety, "_AUDIT_BUDGET_S", 1)

    def make(function, budget=6, step_time=None, **settings):
        options = Options(budget, step_time=step_time)
        return in_fresh_processes(Case(f"{SLOW}:{function}", settings), options, launcher)

    return make


def codes(diagnosis):
    assert diagnosis.status == "ok", diagnosis.detail
    return [cause.code for cause in diagnosis.findings if cause.severity == "warning"]


def rules_say(subject):
    """Return the codes that the rules give for a live loader, without trying any remedy."""
    profile = diagnose._confirmed_profile(subject, Budget(subject.options.budget))
    return [candidate.code for candidate in rules.candidates_of(profile)]


@pytest.mark.slow
@pytest.mark.parametrize(("function", "code"), slow.FAULTS.items())
def test_each_fault_is_found_and_not_in_its_twin(subject, monkeypatch, function, code):
    if code in ("memory-growth", "stragglers", "gc-pauses"):  # These take many batches to show.
        monkeypatch.setattr(diagnose, "_PROFILING_SHARE", 0.4)
    assert code in rules_say(subject(function, budget=4 if "leak" in code else 6, healthy=False))
    twin = rules_say(subject(function, budget=3, healthy=True))
    allowed = BY_THE_MACHINE | ({"fetch-waits"} if function == "stream_slows_down" else set())
    assert set(twin) <= allowed - {code}


@pytest.mark.parametrize(
    ("factors", "reported"), [([2, None], None), ([2, 3], 3), ([10, None], 10), ([None, 2], None)]
)
def test_a_mild_slowdown_must_show_in_a_second_process(monkeypatch, factors, reported):
    profiles = iter(
        SimpleNamespace(factor=f, raw=SimpleNamespace(cut_short=False)) for f in factors
    )
    monkeypatch.setattr(diagnose, "_profile", lambda _: next(profiles))
    monkeypatch.setattr(
        diagnose, "epoch_slowdown", lambda p: p.factor and EpochSlowdown(1, p.factor, 1, False)
    )
    assert diagnose._confirmed_profile(None, Budget(5)).factor == reported


@pytest.mark.slow
def test_a_descriptor_leak_is_stopped_before_its_limit(subject):
    found = diagnose.diagnose_subject(subject("keeps_worker_tensors", budget=60, healthy=False))
    assert codes(found)[0] == "descriptor-leak"
    assert 200 < found.findings[0].counts["limit_batch"] < 256
    assert any("stopped early" in warning for warning in found.warnings)


@pytest.mark.slow
def test_a_buffer_that_hides_a_slow_source_is_seen_through(subject):
    found = diagnose.diagnose_subject(subject("buffered", budget=12, step_time=0.01, window_s=0.2))
    assert "buffer-drains" in codes(found)
    assert found.accelerator_utilisation == pytest.approx(0.5, abs=0.07)


@pytest.mark.slow
def test_a_hang_after_a_fork_names_the_threads_within_the_timeout(subject):
    found = diagnose.diagnose_subject(subject("forks_beside_a_thread").with_options(timeout=0.5))
    assert "no batch came within 0.5 s" in found.reason
    assert "'refresher'" in found.reason


@pytest.mark.slow
def test_the_hottest_line_is_named_and_a_neighbour_changes_nothing(subject):
    spinning = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(3)]
    try:
        found = diagnose.diagnose_subject(subject("fetch_computes", healthy=False))
    finally:
        for process in spinning:
            process.kill()
            process.wait()
    assert codes(found) == ["fetch-computes"]
    assert f"(slow.py:{slow.grind.__code__.co_firstlineno + 1})" in found.findings[0].message
    assert found.stages["fetch_waiting"] < 0.2 * found.stages["fetch_computing"]


def test_work_shorter_than_a_tick_counts_for_its_own_stage(subject):
    stages = Profile(diagnose._profiled(subject("quick_batches", budget=3))[0], cores=2).stages
    assert max(stages, key=stages.get) == "fetch_computing"


@pytest.mark.slow
def test_a_short_rehearsal_sees_the_memory_that_the_loader_holds(subject, monkeypatch):
    monkeypatch.setattr(ProcessTree, "sample_memory_if_due", lambda _: None)
    plain, heavy = (Projector().run(subject(f), 0.01) for f in ("quick_batches", "holding_200_mb"))
    assert heavy.peak_memory_bytes - plain.peak_memory_bytes == pytest.approx(200e6, rel=0.1)


def test_a_queue_that_outgrows_shared_memory_is_a_risk(subject):
    seen = diagnose._profiled(subject("constant_field", budget=1, healthy=False, num_workers=1))[0]
    for free, risks in ((10**9, 0), (3_000_000, 1)):
        profile = Profile(replace(seen, free_shared_bytes=free), cores=2)
        assert len(list(shared_memory_risk(profile))) == risks


@pytest.mark.slow
def test_a_loader_that_fails_still_has_its_queue_looked_at(subject):
    found = diagnose.diagnose_subject(subject("dies_of_its_queue", budget=1))
    assert (found.status, [cause.code for cause in found.findings]) == ("failed", ["shm-risk"])


@pytest.mark.slow
def test_a_remedy_is_tried_and_measured(subject, monkeypatch):
    monkeypatch.setattr(diagnose, "_PROFILING_SHARE", 0.01)
    monkeypatch.setattr(diagnose, "_SOAKING_SHARE", 0)
    monkeypatch.setattr(fix_validator, "_CONFIRMING_S", 60)  # It ends once the gain is clear.
    [cause] = diagnose.diagnose_subject(subject("fetch_waits", budget=100, healthy=False)).findings
    assert cause.remedy.settings["num_workers"] > 2
    assert cause.remedy.line.startswith("DataLoader(..., num_workers=")
    assert cause.remedy.ratio.low > 1


@pytest.mark.slow
def test_a_remedy_that_repeats_samples_is_warned_against(subject, monkeypatch):
    monkeypatch.setattr(safety, "_AUDIT_BUDGET_S", 20)  # It ends as soon as it has seen enough.
    validator = fix_validator.FixValidator(subject("unsharded_waits"), Budget(60))
    outcome = validator.validate([{"num_workers": 4, "persistent_workers": True}])
    assert outcome.remedy is None
    assert "duplicate-samples" in outcome.remarks[0]


@pytest.mark.slow
def test_a_loader_that_keeps_up_with_its_step_gets_no_warning(subject):
    found = diagnose.diagnose_subject(subject("fetch_waits", step_time=1, healthy=False))
    assert [(cause.code, cause.severity) for cause in found.findings] == [("fetch-waits", "note")]
    assert found.findings[0].estimated_gain == pytest.approx(1 / found.accelerator_utilisation)


@pytest.mark.slow
def test_a_foreign_loader_is_seen_from_outside(subject):
    found = diagnose.diagnose_subject(subject("foreign"))
    assert (found.opened, codes(found)) == (False, ["fetch-waits"])
    assert found.stages["waiting"] > found.stages["computing"]
    assert "from outside" in found.unchecked[0]
    assert sum(found.stages.values()) > 0.94 * found.batch_s
    assert found.watched.epochs >= 1


def test_a_live_loader_is_left_as_it_was():
    loader = DataLoader(range(64), 8, num_workers=1, persistent_workers=True)
    found = bench_lib.diagnose(loader, budget=1)
    assert (found.in_process, found.opened) == (True, True)
    assert "moving between processes" in repr(found)
    assert (loader.worker_init_fn, len(list(loader))) == (None, 8)


def test_the_command_saves_for_the_dashboard(dlbench_here, tmp_path):
    target = f"{SLOW}:padding_waste", "--set", "healthy=false"
    done = dlbench_here("diagnose", *target, "--budget", 1, "--json", "--speedscope", "stacks.json")
    document = json.loads(done.stdout)
    assert (done.returncode, document["findings"][0]["code"]) == (0, "padding-waste")
    assert "collation" in document["stages"]
    assert sum(interval["batches"] for interval in document["timeline"]) > 0
    stacks = (tmp_path / "stacks.json").read_text()
    assert len(json.loads(stacks)["profiles"][0]["samples"]) == len(document["profile"]["stacks"])
    assert str(SLOW.parent) not in done.stdout + stacks
    build(collect(tmp_path / "results"), tmp_path / "site")
    page = (tmp_path / "site" / "diagnoses.html").read_text()
    assert "padding-waste" in page
    assert "Over time" in page
