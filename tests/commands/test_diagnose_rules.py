"""The rules of `diagnose`, on recorded profiles, so that each has one right answer."""

import random
from dataclasses import replace

import pytest

from bench_lib.agent.profile.readings import (
    Batches,
    BatchField,
    Clues,
    PaddingWaste,
    RawProfile,
)
from bench_lib.agent.profile.recording import Fetcher, Recording, SamplerStart
from bench_lib.agent.profile.watch_length import still_changing
from bench_lib.agent.timing.readings import PositionCost
from bench_lib.commands.diagnose import rules
from bench_lib.commands.diagnose.profile import Profile
from bench_lib.core.model import Diagnosis, Watched
from bench_lib.report.diagnosis_text import seen_text, step_text
from tests.commands.recorded import recorded, with_recording, with_stack


def found(raw, **known):
    return {c.code: c for c in rules.candidates_of(Profile(raw, cores=2, **known))}


def holding(*fields, padding=None, **figures):
    return recorded(facts={"batches": Batches(list(fields), padding)}, **figures)


def late(*seconds):
    return {"late_costs": [PositionCost(0.1 + n / 5, cost) for n, cost in enumerate(seconds)]}


def opening_in(seconds):
    raw = recorded(workers=2)
    return with_recording(
        raw, totals=replace(raw.recording.totals, reopenings=1, reopening_s=seconds)
    )


def ending_in(seconds):
    raw = recorded()
    return replace(raw, epochs=[replace(raw.epochs[0], end_s=seconds)])


def fetching(*fetchers):
    return with_recording(recorded(workers=2, facts={"stream": True}), fetchers=list(fetchers))


def in_worker(resident, private):
    return recorded(workers=2, worker_memory_bytes=resident, worker_private_bytes=private)


FAULTS_AND_TWINS = [
    ("fetch-waits", recorded(waiting=0.01), recorded(waiting=0.0005)),
    ("fetch-computes", recorded(computing=0.01), recorded(computing=0.001)),
    ("slow-collate", recorded(collating=0.01), holding(BatchField("x", 10**7), collating=0.01)),
    ("worker-overhead", recorded(workers=2, consumer=0.001), recorded(workers=2, consumer=1e-5)),
    ("stragglers", recorded(waiting=lambda n: 0.1 * (n % 20 == 7)), recorded()),
    ("epoch-restart", opening_in(0.5), opening_in(0.05)),
    ("slow-epoch-end", ending_in(0.5), ending_in(0.05)),
    (
        "idle-workers",
        fetching(Fetcher(0, 200, [0, 1])),
        fetching(Fetcher(0, 120, [0, 1]), Fetcher(1, 80, [0, 1])),
    ),
    (
        "idle-workers",
        fetching(Fetcher(0, 100, [0]), Fetcher(1, 100, [0])),
        fetching(Fetcher(0, 100, [0]), Fetcher(1, 100, [1])),
    ),
    (
        "thread-oversubscription",
        recorded(facts={"busy_threads": 12}),
        recorded(facts={"busy_threads": 3}),
    ),
    (
        "shm-risk",
        holding(BatchField("x", 2 * 10**8, 2 * 10**8), workers=2),
        holding(BatchField("x", 10**8, 10**8), workers=2),
    ),
    (
        "oversized-storage",
        holding(BatchField("x", 1000, 10**7, fresh_storage=True)),
        holding(BatchField("x", 1000, 10**7)),
    ),
    (
        "constant-field",
        holding(BatchField("x", 100), BatchField("mask", 10**6, constant=True)),
        holding(BatchField("x", 100), BatchField("mask", 10**6)),
    ),
    (
        "padding-waste",
        holding(padding=PaddingWaste("x", 0.9, 0.1)),
        holding(padding=PaddingWaste("x", 0.45, 0.45)),
    ),
    (
        "memory-growth",
        in_worker(300e6, lambda n: 10e6 + n * 3e5),
        in_worker(lambda n: 300e6 + min(n, 60) * 1e6, lambda n: 10e6 + min(n, 60) * 1e6),
    ),
    (
        "memory-leak",
        recorded(memory_bytes=lambda n: 200e6 + n * 1e6),
        recorded(memory_bytes=lambda n: 200e6 + min(n, 150) * 1e6),
    ),
    (
        "memory-leak",
        in_worker(lambda n: 300e6 + n * 1e6, lambda n: 10e6 + n * 1e6),
        in_worker(lambda n: 300e6 + (n > 180) * 1e8, lambda n: 10e6 + (n > 180) * 1e8),
    ),
    (
        "memory-leak",
        recorded(epoch=80, memory_bytes=lambda n: 200e6 + n % 80 * 1e6),
        recorded(epoch=80, memory_bytes=lambda n: 200e6 + min(n, 80) * 1e6),
    ),
    (
        "memory-leak",
        recorded(facts={"keeps_batches": True}, memory_bytes=lambda n: 2e8 + min(n, 50) * 2e6),
        recorded(facts={"keeps_batches": True}),
    ),
    (
        "memory-leak",
        recorded(memory_bytes=lambda n: 200e6 + max(n - 110, 0) * 1e6),
        recorded(memory_bytes=lambda n: 200e6 + n % 40 * 5e6),
    ),
    (
        "descriptor-leak",
        recorded(descriptors=lambda n: 20 + n),
        recorded(descriptors=lambda n: 20 + min(n, 64)),
    ),
    (
        "descriptor-leak",
        recorded(workers=2, worker_descriptors=lambda n: 20 + n // 4),
        recorded(workers=2, worker_descriptors=lambda n: 20 + n % 8),
    ),
    (
        "slows-down",
        recorded(computing=lambda n: 1e-4 + n * 3e-6),
        recorded(computing=lambda n: 1e-4 + n * 3e-6, reference_s=lambda n: 1e-4 + n * 3e-6),
    ),
    (
        "slows-down",
        recorded(epoch=60, computing=lambda n: 1e-4 + n % 60 * 1e-5),
        recorded(samples=lambda n: 60 - n // 4),
    ),
    (
        "slows-down",
        recorded(facts=late(1e-5, 1e-4, 2e-4, 3e-4, 4e-4)),
        recorded(facts=late(1e-5, 1.2e-5, 0.9e-5, 1.1e-5, 1.2e-5)),
    ),
    (
        "gc-pauses",
        recorded(computing=0.001, gc=lambda n: 0.05 * (n % 20 == 7)),
        recorded(computing=0.001, gc=lambda n: 0.2 * (n == 7)),
    ),
    (
        "slow-sampler",
        with_recording(recorded(), sampler_start=SamplerStart(2, 8e8)),
        with_recording(recorded(), sampler_start=SamplerStart(0.05, 1e7)),
    ),
    ("slow-sampler", recorded(sampling=0.005), recorded(sampling=0.0002)),
]


@pytest.mark.parametrize(
    ("code", "fault", "twin"), FAULTS_AND_TWINS, ids=[row[0] for row in FAULTS_AND_TWINS]
)
def test_each_fault_is_found_alone_and_its_twin_has_none(code, fault, twin):
    assert list(found(fault)) == [code]
    assert not found(twin)


def test_the_waits_for_later_shards_are_no_slowdown():
    """Two workers open a shard every 30 batches. The first was opened before the first batch."""

    def waiting(n):
        return 0.1 if n >= 30 and n % 30 < 2 else 0

    def wait(n):
        return 0.01 + waiting(n) / 2 if n else 0.2

    raw = recorded(150, workers=2, computing=0.001, waiting=waiting, wait=wait)
    assert "slows-down" not in found(raw)


def test_a_step_in_each_worker_is_no_steady_copying():
    """The readings are means, so one full collection in each of two workers shows as two steps."""
    raw = in_worker(300e6, lambda n: 10e6 + 25e6 * ((n > 50) + (n > 100)))
    assert "memory-growth" not in found(raw)


def test_waits_for_a_core_do_not_raise_the_gain_of_a_cheaper_handover():
    def gain(wait_s):
        raw = recorded(workers=2, computing=0.001, consumer=0.002, wait=wait_s)
        return found(raw)["worker-overhead"].gain

    assert gain(0.003) == pytest.approx(3) == gain(0.03)


def test_collating_into_fresh_segments_is_part_of_the_handover():
    raw = holding(BatchField("x", 10**7), workers=8, computing=0.01, collating=0.01)
    assert found(raw)["worker-overhead"].trials == [{"handover": "compact"}]
    assert "worker-overhead" not in found(replace(raw, compact=True))


def test_a_pool_of_segments_that_fills_is_no_leak_but_growth_beyond_it_is():
    def growing(batches):
        figures = {"batches": batches, "workers": 8, "memory_bytes": lambda n: 2e8 + n * 1e7}
        return holding(BatchField("x", 10**7), **figures)

    assert "memory-leak" in found(growing(32))
    assert "memory-leak" not in found(replace(growing(32), compact=True))
    assert "memory-leak" in found(replace(growing(80), compact=True))


def test_a_batch_that_torch_cannot_pin_matters_only_when_pinning():
    raw = holding(BatchField("x", 1000, hidden_in="Parcel"))
    assert (list(found(raw, pinned=True)), found(raw)) == (["unpinnable-batch"], {})


@pytest.mark.parametrize("seed", range(20))
def test_noise_is_no_trend(seed):
    noise = random.Random(seed)
    raw = recorded(
        computing=lambda _: 2e-4 * noise.lognormvariate(0, 0.6),
        memory_bytes=lambda _: 200e6 + noise.uniform(0, 60e6),
        descriptors=lambda _: noise.randrange(20, 60),
    )
    assert not found(raw)


def test_growth_says_where_it_leads():
    raw = recorded(
        computing=0.001, memory_bytes=lambda n: 2e8 + n * 1e6, descriptors=lambda n: 25 + n
    )
    leaks = found(raw, step_s=0.1, free_memory_bytes=24e9)
    assert "2 GB in an epoch" in leaks["memory-leak"].message
    assert "out of memory after about 40 minutes" in leaks["memory-leak"].message
    assert leaks["descriptor-leak"].counts["limit_batch"] == pytest.approx(1000, abs=2)


@pytest.mark.parametrize(("grown", "changing"), [(1000, True), (100, False)])
def test_the_watch_goes_on_until_growth_levels_off(grown, changing):
    raw = recorded(memory_bytes=lambda n: 200e6 + min(n, grown) * 1e5)
    assert still_changing(raw.recording.timeline) == changing


@pytest.mark.parametrize(("step_s", "drains"), [(0.02, True), (0.05, False), (None, False)])
def test_a_buffer_drains_only_if_its_source_is_slower_than_the_step(step_s, drains):
    raw = recorded(249, computing=1e-5, waiting=lambda n: 1.2 * (n >= 128 and n % 30 == 8))
    assert ("buffer-drains" in found(raw, step_s=step_s)) == drains
    assert "slows-down" not in found(raw, step_s=step_s)
    assert Profile(raw, cores=2).batch_s == pytest.approx(0.04, rel=0.01)


@pytest.mark.parametrize("batches", [249, 252, 256])
def test_the_burst_that_a_run_ends_in_does_not_raise_its_rate(batches):
    raw = recorded(batches, computing=1e-5, waiting=lambda n: 1.2 * (n >= 128 and n % 30 == 8))
    assert Profile(raw, cores=2).batch_s == pytest.approx(0.04, rel=0.01)


def test_a_training_loop_that_starts_to_wait_has_drained_its_buffer():
    raw = recorded(workers=1, step_s=0.02, waiting=0.04, wait=lambda n: 0.02 * (n > 60))
    assert {cause.code for cause in rules.findings_of(raw, 2)} == {"buffer-drains", "fetch-waits"}


def test_in_training_a_fed_step_makes_faults_of_speed_notes_but_not_leaks():
    raw = recorded(workers=2, step_s=0.1, computing=0.01, wait=1e-4, descriptors=lambda n: 20 + n)
    assert [(cause.code, cause.severity) for cause in rules.findings_of(raw, 2)] == [
        ("descriptor-leak", "warning"),
        ("fetch-computes", "note"),
    ]


@pytest.mark.parametrize(
    ("stage", "code"),
    [
        ("sampling", "slow-sampler"),
        ("waiting", "fetch-waits"),
        ("computing", "fetch-computes"),
        ("collating", "slow-collate"),
        ("consumer", "slow-wrapper"),
    ],
)
def test_a_starved_step_always_gets_its_costliest_stage(stage, code):
    costs = dict.fromkeys(["sampling", "waiting", "computing", "collating", "consumer"], 4e-4)
    [cause] = rules.findings_of(recorded(step_s=0.002, **costs | {stage: 5e-4}), 2)
    assert (cause.code, cause.severity) == (code, "warning")
    assert cause.fix


def test_a_recording_of_nothing_has_no_findings():
    assert rules.findings_of(RawProfile(Recording()), 2) == ()


def test_the_stages_account_for_the_whole_batch():
    raw = recorded(computing=0.0028, wait=0.011)
    raw = with_recording(raw, totals=replace(raw.recording.totals, queued_s=200 * 0.005))
    stages = Profile(raw, cores=2).stages_with_rest(0.011)
    assert (stages["core_wait"], stages["unexplained"]) == pytest.approx((0.005, 0.0032))
    assert sum(stages.values()) == pytest.approx(0.011)


OWN = "Clips.__getitem__", "src/data.py", 20, None
IMAGES = Batches([BatchField("image", 10**6, shape=(8, 3, 224, 224))])


@pytest.mark.parametrize(
    ("library", "evidence", "twin", "advice"),
    [
        ("h5py", Clues(4_000_000, 4000), Clues(4000, 4000), "HDF5 chunk of 4 MB"),
        ("PIL", Clues(decoded_size=(4000, 3000)), Clues(decoded_size=(256, 256)), "4000 x 3000"),
        ("datasets", Clues(nested_columns=("mel",)), Clues(), "'mel' holds nested lists"),
    ],
)
def test_advice_needs_both_the_library_and_its_misuse(library, evidence, twin, advice):
    def computes(clues, *frames):
        raw = recorded(computing=0.01, facts={"clues": clues, "batches": IMAGES})
        return found(with_stack(raw, "fetch", OWN, *frames))["fetch-computes"]

    inner = "Dataset.read", f"{library}/dataset.py", 872, library
    cause = computes(evidence, inner)
    assert "Clips.__getitem__ (data.py:20)" in cause.message
    assert f"{library}: Dataset.read (dataset.py:872)" in cause.message
    assert advice in cause.fix
    assert library not in computes(twin, inner).fix + computes(evidence).fix


def test_a_whole_column_is_one_finding_with_the_garbage_that_it_makes():
    clues = Clues(whole_read="indexing a table", whole_rows=4000)
    raw = recorded(computing=0.001, gc=lambda n: 0.1 * (n % 20 == 7), facts={"clues": clues})
    [cause] = found(raw).values()
    assert "whole column is converted for each sample" in cause.fix
    delivered = Batches([BatchField("x", 1000, shape=(8, 4000))])
    assert list(found(replace(raw, batches=delivered))) == ["gc-pauses"]


@pytest.mark.parametrize(
    ("caller", "named"), [([], True), ([("merge", "m.py", 1, "pandas")], False)]
)
def test_pandas_row_access_is_named_only_where_the_user_indexes(caller, named):
    iloc = "_LocationIndexer.__getitem__", "pandas/indexing.py", 1, "pandas"
    raw = with_stack(recorded(computing=0.01), "fetch", OWN, *caller, iloc)
    assert ("pandas row access" in found(raw)["fetch-computes"].fix) == named


@pytest.mark.parametrize(
    ("stage", "line", "words", "advised"),
    [
        ("collate", "torch.tensor(rows)", "torch.tensor", True),
        ("collate", "mix(rows) * 2", "torch.tensor", False),
        ("fetch", "np.array(self.rows)[i]", "whole column", True),
        ("fetch", "self.table['x'].to_pylist()[i : i + 4]", "whole column", True),
        ("fetch", "np.array(self.rows[i])[start:]", "whole column", False),
    ],
)
def test_a_native_call_is_blamed_only_on_the_hottest_line(tmp_path, stage, line, words, advised):
    (tmp_path / "own.py").write_text(f"x = torch.tensor(self.rows)[i]\n{line}\n")
    raw = recorded(**{"collating" if stage == "collate" else "computing": 0.01})
    raw = with_stack(raw, stage, ("f", "own.py", 2, None))
    [cause] = found(raw, code_folder=str(tmp_path)).values()
    assert (words in cause.fix) == advised


def test_the_default_collate_is_slow_only_where_it_takes_lists_apart():
    def collating(*fields):
        raw = holding(*fields, samples=64, collating=0.002)
        return found(with_stack(raw, "collate", ("default_collate", "collate.py", 1, "torch")))

    assert not collating(BatchField("x", 66_000, shape=(64, 4, 64)))
    numbers = [BatchField(f"ids.{n}", 512, shape=(64,)) for n in range(100)]
    assert "as one array" in collating(*numbers)["slow-collate"].fix


def test_workers_are_advised_only_with_cores_on_offer_and_until_they_are_refuted():
    raw = recorded(computing=0.01)
    cause = found(raw)["fetch-computes"]
    assert "Workers" in cause.fix
    assert "Workers" not in cause.without({"num_workers"}).fix
    assert "Workers" not in found(raw, offered_cores=0.5)["fetch-computes"].fix


def test_a_findings_share_is_the_tables():
    message = found(recorded(computing=0.0047, wait=0.01))["fetch-computes"].message
    assert "47% of a batch's cost (100% without the time in which nothing works)" in message


def test_a_transformers_collator_is_named_where_no_line_is_the_users():
    frames = [
        ("DataCollatorWithPadding.__call__", "transformers/data.py", 1, "transformers"),
        ("BatchEncoding.convert_to_tensors", "transformers/base.py", 708, "transformers"),
    ]
    cause = found(with_stack(recorded(collating=0.01), "collate", *frames))["slow-collate"]
    assert "in transformers, most of all in BatchEncoding.convert_to_tensors" in cause.message
    assert "return_tensors='np'" in cause.fix


@pytest.mark.parametrize(
    ("busy", "words"),
    [(0.946, "loader keeps up"), (0.9, "nearly keeps up"), (0.75, "holds back"), (0.48, "starves")],
)
def test_the_words_follow_what_can_be_gained(busy, words):
    diagnosis = Diagnosis("a", "a", {}, "ok", step_time_s=0.02, accelerator_utilisation=busy)
    assert words in step_text(diagnosis)


@pytest.mark.parametrize(
    ("epochs", "words"),
    [(0.031, "3.1% of an epoch"), (0.999, "99% of"), (3.2, "3 whole epochs"), (None, "unknown")],
)
def test_nothing_found_says_how_much_was_seen(epochs, words):
    text = seen_text(Diagnosis("a", "a", {}, "ok", watched=Watched(5, 100, epochs)))
    assert text.startswith("Nothing found in 100 batches")
    assert words in text
