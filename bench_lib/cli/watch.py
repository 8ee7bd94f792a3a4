"""`dlbench watch`."""

import math
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..errors import UsageError
from ..introspect.which import parse_which
from . import flags
from .output import Output


def watch(
    command: Annotated[
        list[str] | None,
        Argument(metavar="-- COMMAND...", help="The training job, as you would type it."),
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, metavar="N", help="End the job after N training batches.")
    ] = None,
    seconds: Annotated[
        float | None, Option(metavar="S", help="End the job S seconds after its first batch.")
    ] = None,
    loader: Annotated[
        str | None,
        Option(
            metavar="WHICH",
            help="Watch only this loader: its number, the FILE:LINE where it is built, or a "
            "function that returns batches, such as get_batch.",
        ),
    ] = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Write a timeline that Perfetto opens.")
    ] = None,
    live: Annotated[
        bool, Option("--live", help="Print the current figures every few seconds.")
    ] = False,
    log_to: Annotated[
        list[str] | None,
        Option(
            metavar="TRACKER",
            help="Send the current figures to tensorboard:DIR, wandb or mlflow. May be repeated.",
        ),
    ] = None,
    no_transfer: Annotated[
        bool,
        Option("--no-transfer", help="Never run torch's profiler, which sees the copy to the GPU."),
    ] = False,
    merge: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Run nothing, and join the saved results of a job's nodes."),
    ] = None,
    *,
    output: Annotated[Output, flags.SAVING],
) -> None:
    """Run an unmodified training script, and report how long it waits for data, and why."""
    if merge and (steps or seconds or loader or trace or live or log_to or no_transfer):
        raise UsageError(
            "--merge runs nothing, so it takes no --steps, --seconds, --loader, --trace, --live, "
            "--log-to or --no-transfer"
        )
    if not (merge or command):
        raise UsageError("give the job to watch, as in: dlbench watch -- python train.py")
    if seconds is not None and not 0 < seconds < math.inf:
        raise UsageError(f"--seconds must be above 0, not {seconds:g}")
    if loader is not None:
        parse_which(loader)
    if trace and (trace.is_dir() or not os.access(trace.parent, os.W_OK | os.X_OK)):
        raise UsageError(f"cannot write the trace to {trace}")

    from ..agent.watch.folder import WatchRequest
    from ..commands.watch.trackers import check_target
    from ..commands.watch.watch import Outputs, watched_job
    from .session import session

    for target in log_to or ():
        check_target(target)

    # Standard output is the job's, which writes to the descriptor, unless the JSON needs it.
    report = redirect_stdout(sys.stdout if output.as_json else sys.stderr)
    with report, session("watch", output, show_progress=False) as current:
        if merge:
            from .watch_nodes import merged

            current.add(merged([*merge, *map(Path, command or [])]))
            return
        request = WatchRequest(steps, loader, trace is not None, seconds, not no_transfer)
        outputs = Outputs(trace, output.as_json, output.folder, live, log_to or ())
        with watched_job(command or [], request, outputs) as own:
            from .watch_nodes import one_report  # Not before, as it loads all of the judges.

            if run := one_report(own, own.meeting) if own.meeting else own.run:
                current.add(run)
        if code := own.run.exit_code or (run and run.exit_code):
            raise Exit(code)
