"""`dlbench run`."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from ..agent.rendezvous import launched_ranks
from ..core.model import Result
from ..core.options import FEWEST_TRIALS, SUITE_BUDGET_S, SWEEP_TRIALS, Options
from ..core.selection import distinct, on_bucket, parse_sweeps, select_cases, select_groups
from . import flags
from .output import Output
from .ranks import directing, with_ranks

_TRIALS = Option(
    metavar="N", help=f"Processes for each case: {FEWEST_TRIALS}, or {SWEEP_TRIALS} in a sweep."
)


def run(
    targets: flags.Targets = None,
    suite: Annotated[
        str | None,
        Option(metavar="NAME", help="quick (the default), standard, full, media or gpu."),
    ] = None,
    sweeps: flags.Sweeps = None,
    ranks: flags.Ranks = None,
    scripts: flags.Scripts = None,
    loader: flags.Loader = None,
    trials: Annotated[int | None, _TRIALS] = None,
    *,
    options: Annotated[
        Options,
        flags.TRAINING_STEP | flags.AUDIT_FIRST | flags.MEASURING | flags.WRITES | flags.BUCKET,
    ],
    output: Annotated[Output, flags.SAVING],
) -> None:
    """Measure loaders, each in several fresh processes. A sweep's cases also get ratios."""
    targets = flags.all_targets(targets, scripts, loader)
    suite = suite or (None if targets else "quick")
    sweep = with_ranks(parse_sweeps(sweeps or []), ranks)
    cases = distinct(on_bucket(case, options.s3) for case in select_cases(targets, sweep, suite))
    groups = select_groups(targets, sweep, suite)
    if options.budget is None and suite:
        options = replace(options, budget=SUITE_BUDGET_S)
    if trials is None:
        trials = SWEEP_TRIALS if len(groups) < len(cases) else FEWEST_TRIALS
    options = replace(options, trials=trials)

    from ..commands.run import Sweep, run_sweeps
    from ..runner.subjects import in_fresh_processes
    from .session import session

    apart = "a launcher's ranks hold one trial at a time" if launched_ranks() else None
    numbers = {case.label: number for number, case in enumerate(cases)}
    with directing() as launcher, session("run", output) as current:

        def save(results: list[Result]) -> None:
            current.put({numbers[result.label]: launcher.with_writes(result) for result in results})

        launcher.start_servers((c for c in cases if c.built_in and not c.ranks), wait=False)
        subjects = [[in_fresh_processes(c, options, launcher) for c in group] for group in groups]
        planned = [Sweep(group, apart_because=apart) for group in subjects]
        run_sweeps(planned, current.progress_of(suite or ""), save)
