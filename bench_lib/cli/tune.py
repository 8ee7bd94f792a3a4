"""`dlbench tune`."""

from typing import Annotated

from typer import BadParameter, Option

from ..core.options import Options
from ..core.selection import one_case, parse_sweeps, split_grid
from ..core.units import parse_size
from ..errors import UsageError
from . import flags
from .output import Output
from .ranks import directing, with_ranks


def _byte_count(text: str) -> int:
    try:
        return parse_size(text)
    except UsageError as error:  # typer drops the message of any other error.
        raise BadParameter(str(error)) from None


_TRAINING_RUN = {
    "epochs": Option(metavar="N", help="The length of your training run."),
    "max_memory": Option(
        parser=_byte_count, metavar="SIZE", help="Such as 8GB; by default what is free."
    ),
}


def tune(
    target: flags.Target = None,
    sweeps: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=V1,V2", help="Search only these values; one value is fixed."),
    ] = None,
    ranks: flags.Ranks = None,
    scripts: flags.Scripts = None,
    loader: flags.Loader = None,
    *,
    options: Annotated[
        Options, flags.TRAINING_STEP | _TRAINING_RUN | flags.MEASURING | flags.WRITES | flags.BUCKET
    ],
    output: Annotated[Output, flags.SAVING],
) -> None:
    """Search for a loader's best settings, and confirm them on fresh trials."""
    target = flags.only_target(target, scripts, loader)
    fixed, grid = split_grid(target, with_ranks(parse_sweeps(sweeps or []), ranks))
    case = one_case(target, fixed)

    from ..commands.tune.tune import tune_subject
    from ..runner.subjects import in_fresh_processes
    from .session import session

    with directing() as launcher, session("tune", output) as current:
        subject = in_fresh_processes(case, options, launcher)
        tuning = tune_subject(subject, grid, current.progress_of(case.label))
        current.add(launcher.with_writes(tuning))
