"""Joins the results of a job's nodes: those of `--merge`, or those that meet in a shared folder."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path

from ..commands.watch.meeting import Gathered, Meeting
from ..commands.watch.membership import slurm_hosts
from ..commands.watch.next_command import tune_command
from ..commands.watch.nodes import as_met, merge_nodes
from ..commands.watch.watch import NodeRun
from ..core.units import first_few
from ..core.watched import WatchedRun
from ..errors import UsageError
from ..store import records
from ..store.recorder import Recorder
from ..system.heap import without_garbage_collection


@without_garbage_collection()
def merged(paths: list[Path]) -> WatchedRun:
    return merge_nodes([run for path in paths for run in _read(path)])


def one_report(own: NodeRun, meeting: Meeting) -> WatchedRun | None:
    """Return the whole job's result on the node that is to report it, and None on the others."""
    try:
        recorder = Recorder("watch")
        recorder.path = meeting.own_result
        recorder.add(own.run, sys.argv)
        if (gathered := meeting.gather(own.patience_s)) is None:
            if meeting.own_result.exists():
                _say(f"a lower node will report. This one's part is {meeting.own_result}.")
            return None
        try:
            run = merged(gathered.results) if len(gathered.results) > 1 else own.run
        except UsageError:  # Each node that waits then reports on its own, in turn.
            meeting.own_result.unlink()
            raise
        meeting.clear(gathered)
    except (UsageError, OSError) as error:
        warning = f"This report is of node {meeting.member.node} alone: {error}."
        return replace(own.run, warnings=(*own.run.warnings, warning))
    _name_machines(gathered)
    # The parts were stored, and so hold the command line only as it may be stored.
    command = shlex.split(own.run.label)
    return replace(
        as_met(run, meeting.member.nodes, gathered.silent),
        case=own.run.case,
        label=own.run.label,
        next_command=tune_command(command, run.loaders[0]) if run.loaders else None,
    )


def _read(path: Path) -> list[WatchedRun]:
    try:
        found = records.read(path).entries_of(WatchedRun)
    except records.UnreadableError as error:
        raise UsageError(f"{path}: {error}") from None
    if not found:
        raise UsageError(f"{path} is no result of dlbench watch")
    return found


def _name_machines(gathered: Gathered) -> None:
    """Print where the silent nodes ran. A stored result holds no machine's name."""
    names = [f"{gathered.hosts[n]} (node {n})" for n in gathered.silent if n in gathered.hosts]
    if len(names) < len(gathered.silent):
        heard = set(gathered.hosts.values())
        names += [host for host in slurm_hosts() if host not in heard]
    if names:
        _say(f"no result came from {first_few(names)}.")


def _say(text: str) -> None:
    print(f"dlbench: {text}", file=sys.stderr)
