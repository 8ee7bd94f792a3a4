"""The folder, under the shared results folder, in which the nodes of one job meet.

    N.alive       node N's machine and latest tallies, written anew at each beat
    N.json        its result, until a report takes it
    N.taken.json  the same, once a report that lacks other nodes has taken it
    last-step     a link that names the step at which `--seconds` ends every node

The lowest node that is alive makes the report. No lock is taken, and times are only compared
between files, since the nodes' clocks may differ.
"""

import json
import os
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...agent.watch.folder import write_whole
from ...core.watched import Fate
from .membership import Membership
from .progress import Tally

BEAT_S = 2.0
_DEAD_S = 60.0
"""Without a beat for this long, a node is gone. NFS may show a file's old state for as long."""
_UNANNOUNCED_S = 10.0
"""For a node that has not been heard of by the job's end, and so hardly took part in it."""
_LOOK_EVERY_S = 0.5


class Gathered(NamedTuple):
    results: list[Path]
    silent: dict[int, Fate]
    """What is known of each node that gave none."""
    hosts: dict[int, str]
    """The machines of those that have ever been heard of."""


class Meeting:
    """One node's part in it. `began` is when its job did, on the monotonic clock."""

    def __init__(self, results: Path, member: Membership, began: float) -> None:
        self.member = member
        self.folder = results / "nodes" / member.job
        self.own_result = self._results(member.node)[0]
        self._last_step = self.folder / "last-step"
        self._now = 0.0
        self.beat([])
        # torchrun's key is the same in each run of a command, so older files are another run's.
        self._began = self._now - (time.monotonic() - began)
        for path in self._results(member.node):
            path.unlink(missing_ok=True)
        if self.last_step() is None:
            self._last_step.unlink(missing_ok=True)

    def beat(self, tallies: Sequence[Tally]) -> None:
        """Show that this node is alive, and how far its ranks are."""
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{self.member.node}.alive"
        host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        write_whole(path, json.dumps({"host": host, "tallies": tallies}).encode())
        self._now = path.stat().st_mtime

    def others_tallies(self) -> list[Tally]:
        others = (n for n in range(self.member.nodes) if n != self.member.node)
        beats = filter(None, (self._beat_of(node, self._now - _DEAD_S) for node in others))
        return [Tally(*tally) for beat in beats for tally in beat["tallies"]]

    def last_step(self) -> int | None:
        with suppress(OSError):
            if self._last_step.lstat().st_mtime >= self._began:
                return int(self._last_step.readlink().name)
        return None

    def agree_on(self, step: int) -> int:
        """Return the step at which all nodes stop. The first to propose one decides."""
        with suppress(OSError):
            self._last_step.symlink_to(str(step))  # Made whole in one call, and only once.
        return self.last_step() or step

    def gather(self, patience_s: Callable[[], float]) -> Gathered | None:
        """Wait for the other nodes, once `own_result` is written. None if another one reports."""
        began = time.monotonic()
        lower = range(self.member.node)
        missing = list(range(self.member.nodes))
        while True:
            waited_s = time.monotonic() - began
            leads = not any(map(self._is_alive, lower))
            try:
                os.utime(self.own_result)  # It is then new to a node that began late.
            except FileNotFoundError:
                return None
            if leads:
                missing = [node for node in missing if not self._delivered(node)]
                may_come = waited_s < _UNANNOUNCED_S or any(map(self._is_alive, missing))
                if not (missing and may_come) or waited_s > patience_s():
                    return self._gathered()
            elif waited_s > patience_s():
                return None
            time.sleep(_LOOK_EVERY_S)

    def clear(self, gathered: Gathered) -> None:
        """Release the nodes that wait. Their results stay only if another may still need them."""
        kept = any(map(self._is_alive, gathered.silent))
        for path in gathered.results:
            with suppress(OSError):
                if kept:
                    path.replace(self._results(path.name.partition(".")[0])[1])
                else:
                    path.unlink()
        if not kept:
            for path in (self._last_step, *(self.folder / f"{n}.alive" for n in gathered.silent)):
                path.unlink(missing_ok=True)

    def leave(self) -> None:
        with suppress(OSError):
            (self.folder / f"{self.member.node}.alive").unlink()
            self.folder.rmdir()  # The last to leave succeeds.
            self.folder.parent.rmdir()

    def _gathered(self) -> Gathered:
        results = {node: self._delivered(node) for node in range(self.member.nodes)}
        beats = {node: self._beat_of(node, self._began) for node in results}
        silent = {node: self._fate(node) for node, path in results.items() if not path}
        hosts = {node: beat["host"] for node, beat in beats.items() if beat}
        return Gathered([path for path in results.values() if path], silent, hosts)

    def _fate(self, node: int) -> Fate:
        if self._is_alive(node):
            return "had not finished"
        return "stopped answering" if self._beat_of(node, self._began) else "never answered"

    def _results(self, node: int | str) -> tuple[Path, Path]:
        """Return where a node's result is, before and after a report has taken it."""
        return self.folder / f"{node}.json", self.folder / f"{node}.taken.json"

    def _delivered(self, node: int) -> Path | None:
        for path in self._results(node):
            with suppress(OSError):
                if path.stat().st_mtime >= self._began:
                    return path
        return None

    def _is_alive(self, node: int) -> bool:
        return self._beat_of(node, max(self._now - _DEAD_S, self._began)) is not None

    def _beat_of(self, node: int, since: float) -> dict[str, Any] | None:
        # Opening a file makes NFS ask the server, where `stat` answers from a cache.
        with suppress(OSError, ValueError), (self.folder / f"{node}.alive").open("rb") as file:
            if os.fstat(file.fileno()).st_mtime >= since:
                return dict(json.load(file))
        return None
