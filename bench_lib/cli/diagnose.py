"""`dlbench diagnose`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from ..core.options import Options
from ..core.selection import one_case, parse_sweeps
from ..errors import UsageError
from . import flags
from .output import Output
from .ranks import with_ranks


def diagnose(
    target: flags.Target = None,
    sweeps: flags.Settings = None,
    ranks: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Predict the needs of N ranks. Only one is run."),
    ] = None,
    speedscope: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the sampled stacks there, for speedscope.app."),
    ] = None,
    scripts: flags.Scripts = None,
    loader: flags.Loader = None,
    *,
    options: Annotated[
        Options, flags.TRAINING_STEP | flags.MEASURING | flags.WRITES | flags.BUCKET
    ],
    output: Annotated[Output, flags.SAVING],
) -> None:
    """Say where a loader spends its time, what is wrong with it, and what mends that."""
    target = flags.only_target(target, scripts, loader)
    case = one_case(target, with_ranks(parse_sweeps(sweeps or []), ranks))
    if speedscope and (speedscope.is_dir() or not speedscope.parent.is_dir()):
        raise UsageError(f"cannot write the speedscope profile to {speedscope}")

    from ..commands.diagnose.diagnose import diagnose_subject
    from ..core.privacy import scrub
    from ..report.speedscope import speedscope_document
    from ..runner.launcher import Launcher
    from ..runner.subjects import in_fresh_processes
    from .session import session

    with session("diagnose", output) as current, Launcher() as launcher:
        subject = in_fresh_processes(case, options, launcher)
        diagnosis = diagnose_subject(subject, current.progress_of(case.label))
        current.add(launcher.with_writes(diagnosis))
        public = scrub(diagnosis)
        if speedscope and public.profile:
            document = speedscope_document(public.profile, public.label)
            speedscope.write_text(json.dumps(document), encoding="utf-8")
