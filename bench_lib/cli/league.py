"""`dlbench league`."""

from typing import Annotated

import typer
from typer import Argument, Option

from ..core.buckets import bucket_name
from ..core.options import Options
from ..core.selection import combinations, parse_sweeps
from ..errors import UsageError
from . import flags
from .output import Output


def league(
    workloads: Annotated[
        list[str] | None,
        Argument(
            metavar="WORKLOAD...", help="mock-gpt, iterable, token-file, images; or all four."
        ),
    ] = None,
    sweeps: flags.Settings = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Start again, even if the last league is unfinished.")
    ] = False,
    *,
    options: Annotated[Options, flags.TIME_LIMITS | flags.BUCKET],
    output: Annotated[Output, flags.SAVING],
) -> None:
    """Rank the installed loader libraries, each at its best setting."""
    settings, *others = combinations(parse_sweeps(sweeps or []))
    if others:
        raise UsageError("a league takes one value for each setting")
    if options.s3:
        bucket_name(options.s3)
        settings = {"storage": "s3", "path": options.s3} | settings

    from ..commands.league import League, entrants
    from ..core.privacy import scrub
    from ..runner.launcher import Launcher
    from ..runner.subjects import in_fresh_processes
    from .session import session

    wanted = {
        (scrub(entrant.baseline.label), entrant.library, entrant.fetch): entrant
        for entrant in entrants(workloads or [], settings)
    }
    with session("league", output) as current, Launcher() as launcher:
        done = [] if fresh else current.resume_league(wanted.keys())
        if done:
            typer.echo(f"Resuming after {len(done)} entries; --fresh starts again.", err=True)
        table = League(lambda case: in_fresh_processes(case, options, launcher))
        for place, (key, entrant) in enumerate(wanted.items()):
            if key not in done:
                progress = current.progress_of(entrant.case.label, place, len(wanted))
                current.add(table.standing(entrant, progress))
