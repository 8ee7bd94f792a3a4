"""Sends figures to TensorBoard, Weights & Biases or MLflow, each from a process of its own.

A client may hang, start services, set variables and take over signals. In its own process and
session none of that reaches the job, or dlbench's care of it. The process reads a line of JSON for
each step, and is given nothing but those numbers.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from ...errors import UsageError

_Log = Callable[[int, dict[str, float]], None]

_PREFIX = "dlbench/"
_MOST_WORDS = 50
_NO_TELEMETRY = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
_THE_JOBS_RUN = re.compile(
    r"WANDB_(RUN_ID|RESUME.*|FORK.*|SWEEP.*|LAUNCH.*|SERVICE|CONFIG(_PATHS)?)"
)
"""With these variables, the client would write into the job's own run, or send its settings."""


def check_target(target: str) -> None:
    """Raise `UsageError` unless this is a value of `--log-to` whose client is installed."""
    name, colon, folder = target.partition(":")
    if name not in _CLIENTS or bool(folder) != (name == "tensorboard") or (colon and not folder):
        raise UsageError(f"--log-to takes tensorboard:DIR, wandb or mlflow, not {target!r}")
    if not getattr(find_spec(name), "origin", None):  # A folder of runs has none.
        raise UsageError(f"--log-to {name} needs its client beside dlbench: pip install {name}")
    if folder:
        path = Path(folder).expanduser().absolute()
        nearest = next(part for part in (path, *path.parents) if os.path.lexists(part))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise UsageError(f"cannot write TensorBoard's files to {folder}")


class Tracker:
    """The sending end. None of its methods raises, or waits for the client."""

    def __init__(self, target: str) -> None:
        self._name = target.partition(":")[0]
        self._unsent = 0
        self._said = tempfile.TemporaryFile()  # noqa: SIM115
        variables = {
            name: text for name, text in os.environ.items() if not _THE_JOBS_RUN.fullmatch(name)
        }
        # With -P, the job's own folder `wandb` is not taken for the client.
        package = f"import sys; sys.path.append({str(Path(__file__).parents[3])!r})"
        self.process = subprocess.Popen(
            [sys.executable, "-Pc", f"{package}; import {__name__} as it; it.serve()", target],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=self._said,
            stderr=self._said,
            env=_NO_TELEMETRY | variables,
            start_new_session=True,
        )
        assert self.process.stdin
        self._pipe = self.process.stdin
        os.set_blocking(self._pipe.fileno(), False)

    def send(self, step: int, values: Mapping[str, float]) -> None:
        try:  # A pipe takes a line this short whole, or not at all.
            self._unsent += not self._pipe.write(f"{json.dumps([step, values])}\n".encode())
        except (OSError, ValueError):
            self._unsent += 1

    def end(self) -> None:
        """Tell the client that no more figures will come."""
        self._pipe.close()

    def close(self) -> str | None:
        """End a client that still runs, and return a warning if figures may be missing."""
        self.end()
        fault: str | None = "it did not finish in time"
        if (code := self.process.poll()) is not None:
            self._said.seek(0)
            lines = self._said.read().decode(errors="replace").strip().splitlines()
            fault = (lines or [f"its process ended with code {code}"])[-1] if code else None
        if fault:
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self._said.close()
        if self._unsent and not fault:
            fault = f"it fell behind, and {self._unsent:,} readings were dropped"
        return fault and f"--log-to {self._name} failed, which the job did not notice: {fault}"


def serve() -> None:
    """Log each line of standard input to the target that is this process's argument."""
    name, _, folder = sys.argv[1].partition(":")
    lines = iter(sys.stdin)
    # Not before the job trains: by then it has made any local store that the two share.
    if (first := next(lines, None)) is None:
        return
    try:
        with _CLIENTS[name](folder) as log:
            for step, values in map(json.loads, chain([first], lines)):
                log(step, {_PREFIX + key: value for key, value in values.items()})
    except Exception as error:
        words = str(error).split()[:_MOST_WORDS]  # Half of an address would not be masked.
        print(f"\n{type(error).__name__}: {' '.join(words)}", flush=True)
        os._exit(1)  # So that this is its last line.


@contextmanager
def _tensorboard(folder: str) -> Iterator[_Log]:
    from tensorboard.summary import Writer

    writer = Writer(str(Path(folder).expanduser()))

    def log(step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            writer.add_scalar(name, value, step)
        writer.flush()

    yield log
    writer.close()


@contextmanager
def _wandb(_: str) -> Iterator[_Log]:
    import wandb

    users = wandb.setup().settings  # Read here, where `wandb offline` has left its mark.
    root = str(Path(users.root_dir).absolute())
    os.chdir(Path(__file__).parent)  # A run sends the config-defaults.yaml of its working folder.
    # Left alone, it would also send the machine's name, packages, git remote and code.
    settings = wandb.Settings(
        root_dir=root,
        host="dlbench",
        console="off",
        symlink=False,  # `latest-run` stays the job's.
        disable_git=True,
        disable_code=True,
        save_code=False,
        x_disable_meta=True,
        x_disable_stats=True,
        x_disable_machine_info=True,
        x_save_requirements=False,
    )
    run = wandb.init(project=users.project or "dlbench", settings=settings)
    run.define_metric(f"{_PREFIX}*", step_metric=f"{_PREFIX}batches")
    yield lambda step, values: run.log(values | {f"{_PREFIX}batches": step})
    run.finish()


@contextmanager
def _mlflow(_: str) -> Iterator[_Log]:
    import mlflow

    # The client's own calls add no tags, where `start_run` would add the user and the git remote.
    client = mlflow.MlflowClient()
    experiment = os.environ.get("MLFLOW_EXPERIMENT_ID")
    if not experiment:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "dlbench")
        known = client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else client.create_experiment(name)
    run: Any = client.create_run(experiment, run_name="dlbench").info.run_id

    def log(step: int, values: dict[str, float]) -> None:
        now_ms = int(1000 * time.time())
        client.log_batch(run, [mlflow.entities.Metric(*v, now_ms, step) for v in values.items()])

    yield log
    client.set_terminated(run)


_CLIENTS: dict[str, Callable[[str], AbstractContextManager[_Log]]] = {
    "tensorboard": _tensorboard,
    "wandb": _wandb,
    "mlflow": _mlflow,
}
