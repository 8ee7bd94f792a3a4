"""Merges the results of a job's nodes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import starmap

from ...core.watched import Fate, SilentNode, WatchedRun
from ...errors import UsageError
from .in_passing import without_audit
from .joining import finished, status_of, without_evidence


def merge_nodes(runs: Sequence[WatchedRun]) -> WatchedRun:
    """Return one result, with the checks across ranks made anew over all of them."""
    if len(runs) < 2:
        raise UsageError("--merge takes the results of two or more nodes")
    if any(run.nodes and run.nodes - len(run.silent_nodes) > 1 for run in runs):
        raise UsageError("--merge takes the results of single nodes, and one is of several")
    parts = [loader for run in runs for loader in run.loaders]
    held = Counter(
        rank for run in runs for rank in {r.rank for loader in run.loaders for r in loader.ranks}
    )
    if twice := [rank for rank, count in held.items() if count > 1]:
        raise UsageError(f"these are not the nodes of one job: rank {min(twice)} is in several")
    if len(sizes := {loader.world_size for loader in parts}) > 1:
        counts = " and ".join(map(str, sorted(sizes)))
        raise UsageError(f"these are not the nodes of one job: they have {counts} ranks")
    if sum(bool(run.loaders) for run in runs) > 1:
        loaders = finished([without_audit(part) for part in parts])
    else:  # There is nothing to join, and a node that holds every rank has dropped its evidence.
        loaders = tuple(parts)
    exit_code = next((run.exit_code for run in runs if run.exit_code), 0)
    status, reason = status_of(loaders, exit_code)
    return replace(
        next((run for run in runs if run.loaders), runs[0]),
        status=status,
        reason=reason,
        exit_code=exit_code,
        loaders=loaders,
        nodes=None,
        silent_nodes=(),
        signals=tuple(sent for run in runs for sent in run.signals),
        warnings=tuple(dict.fromkeys(warning for run in runs for warning in run.warnings)),
    )


def as_met(run: WatchedRun, nodes: int, silent: Mapping[int, Fate]) -> WatchedRun:
    """Return the result of the nodes that met in the results folder, with those that did not."""
    if nodes - len(silent) > 1:  # Only a node that stayed alone may still be given to `--merge`.
        run = replace(run, loaders=tuple(map(without_evidence, run.loaders)))
    return replace(run, nodes=nodes, silent_nodes=tuple(starmap(SilentNode, silent.items())))
