"""Runs a job under the watcher, and turns what it left behind into a result."""

import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ...agent.watch.folder import WatchRequest
from ...core.git import path_in_origin
from ...core.privacy import public_folder
from ...core.watched import WatchedRun
from ...introspect.which import parse_which
from ...system.capacity import available_memory_bytes, usable_cores
from .job import Ending, Job
from .meeting import Meeting
from .monitor import Monitor
from .next_command import tune_command
from .signals import SignalRelay, relayed_signals

_PATIENCE_S = 600.0
"""For other nodes, one of which may be saving a checkpoint. NCCL waits as long."""
_SHORT_PATIENCE_S = 15.0
"""After a failure or a signal: a scheduler waits for the exit code, and Slurm kills after 30 s."""
_KILLED = 128
"""Exit codes from here on stand for a signal."""


@dataclass(frozen=True)
class Outputs:
    """Where things go, other than the report."""

    trace: Path | None = None
    stdout_to_stderr: bool = False
    results: Path | None = None
    live: bool = False
    log_to: Sequence[str] = ()


@dataclass(frozen=True)
class NodeRun:
    """A job that has ended on this node."""

    run: WatchedRun
    meeting: Meeting | None
    """Where its other nodes are to be met. None if it has none."""
    relay: SignalRelay

    def patience_s(self) -> float:
        """Return for how long to wait for the other nodes. A signal may shorten that."""
        if self.relay.received:
            return 0.0
        return _SHORT_PATIENCE_S if self.run.exit_code or self.relay.told_to_end else _PATIENCE_S


@contextmanager
def watched_job(
    command: Sequence[str], request: WatchRequest, outputs: Outputs
) -> Iterator[NodeRun]:
    """However the job ends, this yields a result. Only a command that cannot start raises."""
    free_memory_bytes = available_memory_bytes()
    with (
        relayed_signals() as relay,
        tempfile.TemporaryDirectory(prefix="dlbench-", ignore_cleanup_errors=True) as name,
        closing(Monitor(Path(name), outputs.results, outputs.live, outputs.log_to)) as monitor,
    ):
        folder = Path(name)
        ending = Job(command, folder, request, monitor).run(relay, outputs.stdout_to_stderr)
        warnings = monitor.end_job(
            lambda: bool(ending.exit_code or relay.told_to_end or relay.received)
        )
        meeting = monitor.meeting
        node = meeting.member.node if meeting else None
        run = _result(command, request, folder, ending, outputs.trace, free_memory_bytes, node)
        run = replace(run, warnings=(*run.warnings, *warnings))
        # srun's tasks may also be jobs of their own, as in a sweep.
        ranks = {rank.rank for loader in run.loaders for rank in loader.ranks}
        is_whole = bool(ranks) and len(ranks) >= max(loader.world_size for loader in run.loaders)
        yield NodeRun(run, None if is_whole else meeting, relay)


def _result(
    command: Sequence[str],
    request: WatchRequest,
    folder: Path,
    ending: Ending,
    trace: Path | None,
    free_memory_bytes: int,
    node: int | None,
) -> WatchedRun:
    # Only now, so that dlbench holds little memory beside the job.
    from .contents import with_contents
    from .joining import finished, status_of
    from .rank_report import rank_report, read_records
    from .trace import write_trace

    records = read_records(folder)
    trains = {record.snapshot.name for record in records if record.trains}
    ranks = len({record.snapshot.rank for record in records}) or 1
    share = max(usable_cores() // ranks, 1), free_memory_bytes // ranks
    if node is not None and all(record.snapshot.world_size <= ranks for record in records):
        node = None
    loaders = finished([rank_report(record, trains, *share, node) for record in records])
    loaders = tuple(with_contents(loader, records) for loader in loaders)
    warnings = list(_faults(folder))
    if trace:
        warnings += write_trace(_own_name(trace, node), records)
    status, reason = status_of(loaders, ending.exit_code)
    if not loaders:
        warnings.append(_why_nothing_was_seen(folder, request, ending.exit_code))
    label = shlex.join(command)
    return WatchedRun(
        label,
        label,
        {},
        status,
        reason,
        exit_code=ending.exit_code,
        stopped_by=ending.stopped_by,
        loaders=loaders,
        next_command=tune_command(command, loaders[0]) if loaders else None,
        warnings=(*warnings, *ending.warnings),
        signals=ending.signals,
        folder=public_folder(path_in_origin(Path.cwd())),
    )


def _own_name(trace: Path, node: int | None) -> Path:
    """Return `trace.node3.json` for `trace.json`, so that nodes do not overwrite each other's."""
    return trace.with_stem(f"{trace.stem}.node{node}") if node else trace


def _faults(folder: Path) -> Iterator[str]:
    for fault in sorted({path.read_text() for path in folder.glob("*.fault")}):
        yield f"The watcher turned itself off, and the job went on without it. {fault}"


def _why_nothing_was_seen(folder: Path, request: WatchRequest, exit_code: int) -> str:
    if others := sorted(folder.glob("*.other"), key=lambda path: int(path.stem)):
        seen = "; ".join(f"{path.stem} is {path.read_text()}" for path in others)
        return f"No loader matches --loader {request.loader}. Of those in use, {seen}."
    if 0 < exit_code < _KILLED:  # Advice on --loader would lead away from the job's own error.
        return f"The job failed before it drew a batch from {request.loader or 'a DataLoader'}."
    if request.loader and parse_which(request.loader).function:
        return (
            f"No function {request.loader} was called. --loader takes one that your own code "
            "defines or imports, in a process that imports torch. A call that torch.compile "
            "takes into its graph is not seen."
        )
    advice = "If a function makes the batches, name it, as in --loader get_batch."
    if (folder / "started").exists():
        return (
            f"The job drew no batch from a DataLoader. {advice} The workers of a Ray cluster that "
            "was started before are not watched."
        )
    return (
        "No Python process of the job was seen to import torch. The watcher gets in through "
        f"PYTHONPATH, which python -I, -E and -S, sudo, ssh and containers drop. {advice}"
    )
