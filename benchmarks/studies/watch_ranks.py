"""How long the report of a job with many ranks takes to make.

python -m benchmarks.studies.watch_ranks [--nodes 128] [--stream]

One rank is really watched. The others are copies of its record with samples of their own, and one
of them waits longer. The nodes' results are stored, and `dlbench watch --merge` is timed on them:
that is the work of the node that reports.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from unittest.mock import patch

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset

from bench_lib.agent.watch.folder import WatchRequest, write_request
from bench_lib.agent.watch.watcher import Watcher
from bench_lib.commands.watch.joining import finished
from bench_lib.commands.watch.rank_report import rank_report, read_records
from bench_lib.core.watched import EpochEvidence, Fingerprint, LoaderReport, WatchedRun
from bench_lib.store import records
from bench_lib.store.recorder import Recorder

RANKS_ON_A_NODE = 8
SLOW_RANK = 77
_SAMPLES = 1024
_WORKERS = 8


class Rows(IterableDataset[tuple[torch.Tensor, int]]):
    def __iter__(self) -> Iterator[tuple[torch.Tensor, int]]:
        return ((torch.full((4,), float(n)), n % 10) for n in range(_SAMPLES))


def one_rank(folder: Path, ranks: int, stream: bool) -> LoaderReport:
    """Watch three epochs of rank 0, which is as much evidence as a rank ever keeps."""
    write_request(folder, WatchRequest())
    rows = TensorDataset(torch.arange(_SAMPLES * ranks))
    sampler = DistributedSampler[int](rows, ranks, 0)
    with patch.dict(os.environ, RANK="0", WORLD_SIZE=str(ranks)), ExitStack() as stack:
        watcher = Watcher(folder)
        watcher.install(stack)
        loader = DataLoader(Rows(), 4) if stream else DataLoader(rows, 4, sampler=sampler)
        for epoch in range(3):
            sampler.set_epoch(epoch)
            list(loader)
        watcher.finish()
    [record] = read_records(folder)
    return rank_report(record, [record.snapshot.name], 8, 10**10)


def as_rank(loader: LoaderReport, number: int, ranks: int) -> LoaderReport:
    def moved(index: int) -> int:
        return index * ranks + number

    def own(place: int, seen: Fingerprint) -> Fingerprint:
        index = None if seen.index is None else moved(seen.index)
        return Fingerprint(
            place // 4 % _WORKERS if loader.stream else None,
            index,
            (seen.fields[0] ^ number, *seen.fields[1:]),
        )

    [rank] = loader.ranks
    share = 0.6 if number == SLOW_RANK else 0.02
    span_s = 0.1 * rank.batches
    rank = replace(
        rank,
        rank=number,
        data_parallel_rank=number,
        node=number // RANKS_ON_A_NODE,
        span_s=span_s,
        wait_s=share * span_s,
        wait_share=share,
        step_s=0.1 * (1 - share),
        stages=rank.stages | {"fetch_waiting": 0.1 * share},
        evidence=tuple(
            EpochEvidence(
                list(map(moved, epoch.order)), list(starmap(own, enumerate(epoch.fingerprints)))
            )
            for epoch in rank.evidence
        ),
    )
    return replace(
        loader, ranks=(rank,), workers=_WORKERS, wait_share=share, step_s=rank.step_s, findings=()
    )


def node_runs(folder: Path, nodes: int, stream: bool) -> Iterator[WatchedRun]:
    ranks = nodes * RANKS_ON_A_NODE
    first = one_rank(folder, ranks, stream)
    for start in range(0, ranks, RANKS_ON_A_NODE):
        parts = [as_rank(first, start + n, ranks) for n in range(RANKS_ON_A_NODE)]
        yield WatchedRun("job", "job", {}, "ok", loaders=finished(parts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=128)
    parser.add_argument("--stream", action="store_true")
    flags = parser.parse_args()
    record = Recorder("watch").record
    with tempfile.TemporaryDirectory() as name:
        paths = [Path(name, f"node{node}.json") for node in range(flags.nodes)]
        for path, run in zip(paths, node_runs(Path(name), flags.nodes, flags.stream), strict=True):
            records.write(path, replace(record, entries=(run,)))
        command = [sys.executable, "-m", "bench_lib", "watch", "--results", name, "--merge"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        began = time.perf_counter()
        subprocess.run([*command, *paths], check=True)
        seconds = time.perf_counter() - began
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(
        f"{flags.nodes * RANKS_ON_A_NODE:,} ranks: {seconds:.1f} s, and {cpu_s:.1f} s of CPU time"
    )


if __name__ == "__main__":
    main()
