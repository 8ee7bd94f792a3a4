"""What is audited in passing. Each rank runs in turn in this process."""

import gc
from dataclasses import replace
from itertools import cycle, islice

import pytest
import torch
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    get_worker_info,
)

from bench_lib.agent.watch import fetch_watch
from bench_lib.commands.watch.joining import finished
from bench_lib.commands.watch.next_command import tune_command
from bench_lib.commands.watch.nodes import merge_nodes
from bench_lib.commands.watch.rank_report import read_records
from bench_lib.core.privacy import scrub
from bench_lib.core.watched import WatchedRun
from bench_lib.errors import UsageError
from bench_lib.store import records
from bench_lib.store.recorder import Recorder

AUDITED = {"duplicate-samples", "frozen-shuffle", "uneven-ranks"}


class Augmented(Dataset):
    def __init__(self, size=500, first=0):
        self.size = size
        self.first = first

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return torch.rand(3), hash((self.first + index,)) % 10


class Stream(IterableDataset):
    def __init__(self, rows, by_worker=True):
        self.rows = rows
        self.by_worker = by_worker

    def __iter__(self):
        info = self.by_worker and get_worker_info()
        return iter(self.rows[info.id :: info.num_workers] if info else self.rows)


def train(watching, build, ranks=2, epochs=1, set_epoch=True):
    for rank in range(ranks):
        torch.manual_seed(rank)
        with watching(rank, ranks):
            loader = build(rank)
            for epoch in range(epochs):
                if set_epoch and hasattr(loader.sampler, "set_epoch"):
                    loader.sampler.set_epoch(epoch)
                for _ in loader:
                    pass
        assert watching.faults == []
    [loader] = watching.loaders
    return loader


def codes(loader):
    return {finding.code for finding in loader.findings} & AUDITED


def sharded(rank, ranks=2):
    rows = Augmented(501)
    return DataLoader(rows, 16, sampler=DistributedSampler(rows, ranks, rank))


def with_replacement(rank):
    return DataLoader(rows := Augmented(), 16, sampler=RandomSampler(rows, replacement=True))


RANKS = {
    "sharded, with padding": (sharded, set()),
    "no sampler": (lambda _: DataLoader(Augmented(), 16, shuffle=True), {"duplicate-samples"}),
    "a shard of its own": (lambda rank: DataLoader(Augmented(first=500 * rank), 16), set()),
    "drawn with replacement": (with_replacement, set()),
    "one stream for all": (lambda _: DataLoader(Stream(range(99)), 4), {"duplicate-samples"}),
    "a split stream": (lambda rank: DataLoader(Stream(range(rank, 200, 2)), 4), set()),
    "an uneven stream": (
        lambda r: DataLoader(Stream(range(r, 100 + 40 * r, 2)), 4),
        {"uneven-ranks"},
    ),
}


@pytest.mark.parametrize(("build", "expected"), RANKS.values(), ids=RANKS)
def test_two_ranks(watching, build, expected):
    assert codes(train(watching, build)) == expected


def test_a_collection_during_a_fingerprint_is_taken_off_a_batchs_cost_once(watching, monkeypatch):
    collections = [gc.collect]
    real = fetch_watch.fingerprint

    def fingerprint(sample):
        if sample == 40 and collections:
            collections.pop()()
        return real(sample)

    monkeypatch.setattr(fetch_watch, "fingerprint", fingerprint)
    with watching(0, 2):
        list(DataLoader(range(400), 16))
    [record] = read_records(watching.folder / "0")
    assert not collections
    assert min(part.computing_s for part in record.snapshot.profile.recording.timeline) >= 0


@pytest.mark.parametrize(("by_worker", "expected"), [(True, set()), (False, {"duplicate-samples"})])
def test_two_workers_of_a_stream(watching, by_worker, expected):
    stream = Stream(range(64), by_worker)
    loader = train(watching, lambda _: DataLoader(stream, 8, num_workers=2), ranks=1)
    assert codes(loader) == expected


@pytest.mark.parametrize(("set_epoch", "expected"), [(True, set()), (False, {"frozen-shuffle"})])
def test_a_shuffle_is_frozen_without_set_epoch(watching, set_epoch, expected):
    assert codes(train(watching, lambda _: sharded(0, 1), 1, 2, set_epoch)) == expected


def test_the_datas_own_order_is_no_frozen_shuffle(watching):
    assert codes(train(watching, lambda _: DataLoader(Augmented(), 16), 1, 2)) == set()


def test_one_epoch_leaves_the_shuffle_unchecked(watching):
    loader = train(watching, lambda _: sharded(0, 1), ranks=1)
    assert any(line.startswith("A frozen shuffle") for line in loader.unchecked)


def severities(loader):
    return {f.code: f.severity for f in loader.findings if f.code in AUDITED}


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda rank: sharded(rank // 2, 2), {}),
        (lambda _: sharded(0, 4), {"duplicate-samples": "error"}),
        (RANKS["no sampler"][0], {"duplicate-samples": "warning"}),
        (
            lambda r: DataLoader(Stream(range(100 * r, 110 * r + 40)), 4),
            {"uneven-ranks": "warning"},
        ),
    ],
    ids=["pairs split the model", "all ask for one share", "nothing shows it", "nor if uneven"],
)
def test_a_fault_between_ranks_is_an_error_only_if_they_split_the_data(watching, build, expected):
    assert severities(train(watching, build, ranks=4)) == expected


@pytest.mark.parametrize(("replicas", "expected"), [(1, {}), (2, {"uneven-ranks": "error"})])
def test_ranks_that_split_the_model_may_be_uneven(watching, replicas, expected):
    def build(rank):
        stream = Stream(range(100 * rank, 140 * rank + 40))
        stream.num_replicas, stream.rank = replicas, rank % replicas
        return DataLoader(stream, 4)

    assert severities(train(watching, build)) == expected


@pytest.mark.parametrize("kind", [Stream, list])
def test_one_reader_that_starts_a_shard_again(watching, kind):
    order = [*range(30), *range(14, 60)]
    loader = (
        DataLoader(Stream(order), 4) if kind is Stream else DataLoader(range(60), sampler=order)
    )
    assert severities(train(watching, lambda _: loader, 1)) == {"duplicate-samples": "warning"}


def test_an_endless_stream_that_starts_over_is_only_mentioned(watching):
    with watching():
        list(islice(DataLoader(Stream(cycle(range(40))), 4), 25))
    [loader] = watching.loaders
    assert codes(loader) == set()
    assert any("60 came again" in line for line in loader.unchecked)


def test_ranks_that_share_a_few_samples_are_not_cleared(watching):
    loader = train(watching, lambda rank: DataLoader(Stream(range(94 * rank, 94 * rank + 100)), 4))
    assert any("two of them share 6" in line for line in loader.unchecked)


def test_a_frozen_shuffle_of_blocks(watching):
    order = [start + n for start in (32, 0, 48, 16) for n in range(16)]
    loader = DataLoader(range(64), 8, sampler=Stream(order))
    loader.sampler.shuffle = True
    assert codes(train(watching, lambda _: loader, 1, 2)) == {"frozen-shuffle"}


def test_merging_nodes_finds_what_neither_could_see(watching):
    train(watching, lambda _: sharded(0))
    nodes = [
        WatchedRun("job", "job", {}, "ok", loaders=finished([part])) for part in watching.parts
    ]
    for [loader] in (node.loaders for node in nodes):
        assert codes(loader) == set()
        assert any("--merge" in line for line in loader.unchecked)
    record = Recorder("watch").record
    stored = [records.to_document(replace(record, entries=(scrub(node),))) for node in nodes]
    merged = merge_nodes([records.from_document(document).entries[0] for document in stored])
    [loader] = merged.loaders
    assert (merged.status, codes(loader), loader.samples) == (
        "invalid",
        {"duplicate-samples"},
        502,
    )
    assert not any("--merge" in line for line in loader.unchecked)
    with pytest.raises(UsageError, match="rank 0 is in several"):
        merge_nodes([nodes[0], nodes[0]])


def test_merging_replaces_the_audits_lines_as_released_and_keeps_the_rest(watching):
    train(watching, sharded)
    own = "Padding and the make-up of its batches: they are large, on a device, or not arrays."
    released = (
        "Other ranks: 1 of 2 drew from it here. For a job on several nodes, join their results "
        "with dlbench watch --merge.",
        "A frozen shuffle: it takes 8 distinct samples from each of two epochs.",
        "The rest of an audit: only some samples of the first epochs were compared. For lost "
        "samples and repeated randomness, run dlbench audit --script.",
    )
    stored = [replace(finished([part])[0], unchecked=(own, *released)) for part in watching.parts]
    merged = merge_nodes([WatchedRun("job", "job", {}, "ok", loaders=(each,)) for each in stored])
    lines = merged.loaders[0].unchecked
    assert [line for line in lines if line in (own, *released)] == [own, *released[1:]]


def test_merging_with_an_idle_node_keeps_the_findings(watching):
    whole = WatchedRun("job", "job", {}, "ok", loaders=(train(watching, RANKS["no sampler"][0]),))
    assert merge_nodes([whole, replace(whole, loaders=())]).loaders == whole.loaders


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("torchrun --nproc-per-node 2 train.py --lr 1", "'train.py --lr 1'"),
        ("python -m torch.distributed.run -m pkg.train", "'-m pkg.train'"),
        ("./run.sh", "'SCRIPT.py FLAGS'"),
    ],
)
def test_the_next_command_drops_the_launcher(watching, command, script):
    line = tune_command(command.split(), train(watching, sharded))
    assert line.startswith(f"dlbench tune --script {script} --loader 1 --step-time 0.")
    assert line.endswith("--ranks 2")
