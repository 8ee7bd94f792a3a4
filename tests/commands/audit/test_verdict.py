"""An all-clear is given only for what was checked, and a live loader is left as it was found."""

import json
import random
import time
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate
from torchdata.stateful_dataloader import StatefulDataLoader

import bench_lib
from bench_lib.commands.audit.checklist import CHECKS, Checklist
from bench_lib.commands.common.safety import AuditCheck
from bench_lib.commands.engine.budget import Budget
from bench_lib.core.model import Case, Finding
from bench_lib.core.options import Options
from bench_lib.runner.subjects import in_this_process
from tests import faulty
from tests.commands.audit.test_data_faults import Seeking
from tests.faulty import Rows, Stream, row


def endless():
    return DataLoader(Stream(lambda: range(10**12)), 16)


def test_a_check_is_open_until_a_judge_closes_it():
    checks = Checklist()
    checks.passed(*list(CHECKS)[1:])
    assert checks.verdict == "incomplete"
    checks.not_applicable(*CHECKS)
    assert checks.verdict == "sound"
    checks.report(Finding("weak-shuffle", "note", "", ""))
    assert checks.verdict == "sound"
    checks.report(Finding("poor-mixing", "warning", "", ""))
    checks.passed("poor-mixing")
    assert (checks.verdict, checks.coverage["poor-mixing"]) == ("faulty", "failed")


def test_a_whole_epoch_is_sound_and_the_headline_gives_the_extent():
    found = bench_lib.audit(DataLoader(Rows(40), 4, shuffle=True))
    assert found.headline == (
        "Sound: no fault in the delivery of the 40 samples, with no workers on one rank. "
        "In the contents of 40 rows it checked scales."
    )
    assert (found.coverage["missing-samples"], found.unchecked) == ("passed", ())
    assert found.coverage["uneven-ranks"] == found.coverage["bad-resume"] == "not-applicable"


def test_an_endless_stream_is_incomplete_and_the_headline_says_what_is_open():
    found = bench_lib.audit(endless(), budget=0.4)
    assert (found.status, found.verdict) == ("ok", "incomplete")
    assert found.headline.startswith(f"Incomplete: no repeats in the first {found.samples:,} ")
    assert "losses" in found.headline
    assert "budget" in found.headline


@pytest.mark.slow
def test_strict_fails_an_incomplete_audit_and_nothing_else_does(dlbench_here):
    command = "audit", f"{__file__}:endless", "--budget", 0.4, "--json"
    plain, strict = dlbench_here(*command), dlbench_here(*command, "--strict")
    assert (plain.returncode, strict.returncode) == (0, 1)
    assert json.loads(strict.stdout)["coverage"]["missing-samples"] == "unchecked"
    assert dlbench_here("audit", "regression/torch[samples=40]", "--strict").returncode == 0


def test_a_long_epoch_is_covered_by_its_sampler_alone():
    def collate(rows):
        time.sleep(0.01)  # An epoch then outlasts its quarter of the budget on any machine.
        return default_collate(rows)

    loader = DataLoader(Rows(300_000), 1000, shuffle=True, collate_fn=collate)
    found = bench_lib.audit(loader, budget=8)
    assert (found.complete, found.coverage["missing-samples"]) == (False, "passed")
    assert "the sampler's 300,000 indices" in found.headline


@pytest.mark.slow
def test_starting_workers_does_not_use_up_the_budget():
    loader = DataLoader(Rows(80), 4, num_workers=1, worker_init_fn=lambda _: time.sleep(0.6))
    assert bench_lib.audit(loader, budget=2).complete


def test_even_the_shortest_audit_hears_every_worker():
    def slow_rows():
        for index in range(1000):
            time.sleep(0.005)
            yield row(index)

    found = bench_lib.audit(DataLoader(Stream(slow_rows), 4, num_workers=2), budget=0.001)
    assert found.coverage["duplicate-samples"] == "failed"


def test_nothing_is_called_audited_on_an_incomplete_audit(monkeypatch):
    monkeypatch.setattr("bench_lib.commands.audit.audit.AUDIT_BUDGET_S", 0.2)
    monkeypatch.setattr("bench_lib.commands.common.safety._AUDIT_BUDGET_S", 0.2)
    result = bench_lib.measure(endless, audit=True, budget=0.05)
    assert (result.audited, result.audit_verdict) == (False, "incomplete")
    assert "Incomplete: no repeats" in result.warnings[0]
    subject = in_this_process(Case("live:endless"), Options(), endless)
    check = AuditCheck(subject, Budget(60))
    assert check.added_faults(subject) == []
    assert "losses" in check.caveat(subject)


def test_packed_batches_are_counted_by_what_was_fetched_or_as_the_user_says():
    def pack(rows):
        return torch.cat(rows)[None]

    documents = [torch.arange(i, i + 5 + i % 7) for i in range(64)]
    found = bench_lib.audit(DataLoader(documents, 8, shuffle=True, collate_fn=pack))
    assert (found.samples, found.verdict) == (64, "sound")
    batches = [pack(documents[i : i + 8]) for i in range(0, 64, 8)]
    assert bench_lib.audit(batches, samples_per_batch=8).samples == 64


def test_a_batch_that_cannot_be_opened_is_not_judged_by_how_it_prints():
    found = bench_lib.audit([(torch.zeros(4), object()) for _ in range(9)], samples_per_batch=1)
    assert (found.verdict, found.digest) == ("incomplete", None)


@pytest.mark.parametrize(
    "make",
    [
        lambda: StatefulDataLoader(Rows(80), 4, shuffle=True, generator=torch.Generator()),
        lambda: StatefulDataLoader(Rows(80), 4, num_workers=1, persistent_workers=True),
        lambda: StatefulDataLoader(Seeking(), 4),
    ],
)
def test_a_live_loader_goes_on_from_where_it_was(make):
    def rest(audited):
        loader = make()
        batches = iter(loader)
        for _ in range(5):
            next(batches)
        if audited:
            assert bench_lib.audit(loader).warnings == ()
        resumed = make()
        resumed.load_state_dict(loader.state_dict())
        return [torch.cat(list(part)).tolist() for part in (batches, resumed, loader)]

    assert rest(audited=True) == rest(audited=False)


def test_the_global_random_states_are_left_as_they_were():
    def draws(audited):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        if audited:
            noisy = Rows(16, lambda i: torch.rand(2) + random.random() + np.random.random())
            bench_lib.audit(DataLoader(noisy, 4, shuffle=True))
        return random.random(), np.random.random(), torch.rand(1).item()

    assert draws(audited=True) == draws(audited=False)


def test_what_cannot_be_restored_is_named():
    found = bench_lib.audit(batch for batch in torch.eye(9))
    assert found.warnings == ("The generator cannot be rewound, so it has moved on.",)


@pytest.mark.parametrize(
    ("loader", "named", "not_named"),
    [
        (faulty.dropped_tails(healthy=False), "drop_last", "accelerate"),
        (
            DataLoader(
                Stream(
                    lambda: map(
                        row, faulty.own_share(range(40))[: 19 + 21 * (faulty.worker()[1] == 1)]
                    )
                ),
                4,
                num_workers=2,
            ),
            "remainder",
            "drop_last",
        ),
        (
            DataLoader(
                Rows(16, lambda i: torch.rand(3)),
                2,
                num_workers=2,
                worker_init_fn=torch.manual_seed,
            ),
            "worker_init_fn",
            "of its own",
        ),
        (
            faulty.stored_generator_for_flips(healthy=False),
            "generator of its own",
            "worker_init_fn",
        ),
    ],
)
@pytest.mark.slow
def test_a_fix_follows_from_the_evidence(loader, named, not_named):
    fix = bench_lib.audit(loader).findings[0].fix
    assert (named in fix, not_named in fix) == (True, False), fix


def test_workers_that_were_set_from_outside_are_held_against_none():
    found = bench_lib.audit(DataLoader(Stream(lambda: map(row, range(8))), 4), {"num_workers": 2})
    assert found.findings[0].counts == {"delivered": 16, "repeated": 8}


def test_a_harmless_warning_blames_no_sample_and_shows_where_it_is_cut():
    def collate(rows):
        warnings.warn("This is slow. " * 30, stacklevel=1)
        return default_collate(rows)

    [note] = bench_lib.audit(DataLoader(Rows(40), 4, collate_fn=collate)).findings
    assert (note.severity, note.fix[:8], note.examples[0][-3:]) == ("note", "Nothing,", "...")
