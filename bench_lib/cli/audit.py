"""`dlbench audit`."""

from typing import Annotated

from typer import Option

from ..core.options import Options
from ..core.selection import one_case, parse_sweeps
from . import flags
from .output import Output
from .ranks import directing, with_ranks

_OPTIONS = (
    flags.IDENTITY
    | flags.TOKENIZER
    | flags.EXPECTED
    | flags.IGNORE
    | flags.MEASURING
    | flags.WRITES
    | flags.BUCKET
)


def audit(
    target: flags.Target = None,
    sweeps: flags.Settings = None,
    ranks: flags.Ranks = None,
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 unless the verdict is sound.")
    ] = False,
    scripts: flags.Scripts = None,
    loader: flags.Loader = None,
    *,
    options: Annotated[Options, _OPTIONS],
    output: Annotated[Output, flags.SAVING],
) -> None:
    """Check which samples a loader delivers, and what is in them."""
    target = flags.only_target(target, scripts, loader)
    case = one_case(target, with_ranks(parse_sweeps(sweeps or []), ranks))

    from ..commands.audit.audit import audit_subject
    from ..runner.subjects import in_fresh_processes
    from .session import session

    with directing() as launcher, session("audit", output) as current:
        subject = in_fresh_processes(case, options, launcher)
        found = audit_subject(subject, current.progress_of(case.label))
        current.add(launcher.with_writes(found))
        current.found_fault = strict and found.verdict != "sound"
