"""The temporary folder through which the supervisor and the watched processes talk.

    sitecustomize.py, _dlbench   links that lend the watcher to any interpreter
    request.json                 the flags
    limit                        the step at which to stop, which the supervisor may lower
    RANK.rank, last-step         what ranks need to agree on a last step, and that step
    started                      torch was imported
    N.node                       torchrun has made this node N: the job's key, and its nodes
    PID.progress                 when a process took its first training step, and its count
    PID.state                    how far it is with leaving at the limit
    PID.fault                    why a process's watcher is off
    N.other                      the name of a loader that `--loader` left out
    PID-N.steps, .spans, .json   one loader's `StepLog`, `SpanRing` and latest `Snapshot`
    PID-N.excerpt                some of its first samples
    PID-N.trace                  what torch's profiler saw of a few of its steps

Every file has a fixed or bounded size.
"""

import hashlib
import json
import math
import mmap
import os
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

STOP_NOW = -1
"""A limit at which any loader ends the script."""
LIMIT_MET = 1
"""The place, after the limit itself, of a flag that the first rank to meet it sets."""
FIRST_STEP_AT, STEPS = range(2)
"""The numbers in a `.progress` file."""
_DOUBLE_BYTES = 8


class State(StrEnum):
    RANK = "rank"
    """torchrun started it, and it has not met the limit."""
    DUE = "due"
    """Another thread than the main one has met the limit."""
    LEAVING = "leaving"
    """Its `finally` blocks or exit handlers are running."""
    CAUGHT = "caught"
    """It has caught the exit and gone on, perhaps to save."""
    JOINING = "joining"
    """Its main thread is done, and waits for the others, which may never end."""
    REFUSING = "refusing"
    """It keeps catching the exit, and trains on."""
    INTERRUPTED = "interrupted"
    """The supervisor has sent it SIGINT."""
    WAITING = "waiting"
    """Its clean-up is done, and it waits for that of the other ranks."""


@dataclass(frozen=True)
class WatchRequest:
    steps: int | None = None
    loader: str | None = None
    trace: bool = False
    seconds: float | None = None
    transfer: bool = True

    @property
    def is_limited(self) -> bool:
        return bool(self.steps or self.seconds)


def write_request(folder: Path, request: WatchRequest) -> Any:
    """Write the flags, and return the limit as the first number of an array."""
    (folder / "request.json").write_text(json.dumps(asdict(request)))
    limit = create_numbers(folder / "limit", 2)
    limit[0] = request.steps or math.inf
    return limit


def read_request(folder: Path) -> tuple[WatchRequest, Any]:
    request = WatchRequest(**json.loads((folder / "request.json").read_text()))
    return request, _mapped(folder / "limit")


def write_node(folder: Path) -> None:
    """Tell the supervisor which node of which job this is, if torchrun has started several."""
    number, count = os.environ.get("GROUP_RANK", ""), os.environ.get("GROUP_WORLD_SIZE", "")
    if number.isdigit() and count.isdigit() and int(count) > 1:
        write_whole(folder / f"{number}.node", f"{torchruns_job()} {count}".encode())


def torchruns_job() -> str:
    """Return a key that all ranks of the job have, and that names no machine."""
    values = list(map(os.environ.get, ("TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT")))
    return f"torchrun-{hashlib.sha256(repr(values).encode()).hexdigest()[:12]}"


def write_state(folder: Path, pid: int, state: State) -> None:
    write_whole(folder / f"{pid}.state", state.encode())


def read_states(folder: Path, *wanted: State) -> dict[int, State]:
    """Return the processes that are in one of these states, by pid."""
    states = {int(path.stem): State(path.read_text()) for path in folder.glob("*.state")}
    return {pid: state for pid, state in states.items() if state in wanted}


def create_numbers(path: Path, count: int) -> Any:
    """Return an array of floats that lives in a file, and so outlasts a killed process."""
    # Written out, since a sparse file on a full disk would kill the script at the first store.
    write_whole(path, bytes(count * _DOUBLE_BYTES))
    return _mapped(path)


def read_numbers(path: Path) -> list[float]:
    return list(memoryview(path.read_bytes()).cast("d"))


def write_whole(path: Path, data: bytes) -> None:
    """Replace the file in one step, so that no reader meets half of it."""
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    partial.write_bytes(data)
    partial.replace(path)


def _mapped(path: Path) -> Any:
    with path.open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
