"""`dlbench league`."""

from functools import partial
from itertools import groupby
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

    from ..commands.league import entrants, standings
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
        due = [entrant for key, entrant in wanted.items() if key not in done]
        groups = [list(group) for _, group in groupby(due, lambda entrant: entrant.baseline)]
        subject_of = partial(in_fresh_processes, options=options, launcher=launcher)
        for place, group in enumerate(groups):
            progress = current.progress_of(group[0].baseline.target, place, len(groups))
            for standing in standings(group, subject_of, progress):
                current.add(standing)
