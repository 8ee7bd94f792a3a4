"""`dlbench compare`."""

from typing import Annotated

from typer import Option

from ..core.model import Case
from ..core.options import Options, check_comparison
from ..core.selection import distinct, parse_sweeps, select_cases
from ..errors import UsageError
from . import flags
from .output import Output


def compare(
    targets: flags.Targets = None,
    sweeps: flags.Sweeps = None,
    scripts: flags.Scripts = None,
    loader: flags.Loader = None,
    pythons: Annotated[
        list[str] | None,
        Option(
            "--python",
            metavar="PATH",
            help="Compare environments, not cases: give each one's interpreter or folder.",
        ),
    ] = None,
    *,
    options: Annotated[
        Options, flags.AUDIT_FIRST | flags.VERDICT | flags.MEASURING | flags.WRITES | flags.BUCKET
    ],
    output: Annotated[Output, flags.MARKDOWN | flags.SAVING],
) -> None:
    """Compare loaders by interleaving them. The first case, or --python, is the baseline."""
    targets = flags.all_targets(targets, scripts, loader)
    cases = select_cases(targets, parse_sweeps(sweeps or []))
    if pythons:
        _compare_interpreters(distinct(cases), pythons, options, output)
    else:
        _compare_cases(cases, options, output)


def _compare_cases(cases: list[Case], options: Options, output: Output) -> None:
    check_comparison(len(cases))

    from ..runner.launcher import Launcher
    from ..runner.subjects import in_fresh_processes

    with Launcher() as launcher:
        # It imports torch while this process imports the rest.
        launcher.start_servers([] if options.s3 else cases[:1], wait=False)

        from ..commands.compare import compare_subjects
        from .session import session

        with session("compare", output) as current:
            subjects = [in_fresh_processes(case, options, launcher) for case in cases]
            for comparison in compare_subjects(subjects, current.progress_of("")):
                current.add(launcher.with_writes(comparison, cases[0]))


def _compare_interpreters(
    cases: list[Case], pythons: list[str], options: Options, output: Output
) -> None:
    if len(pythons) < 2:
        raise UsageError("--python compares environments, so give it twice or more")
    if not cases:
        raise UsageError("name a target to compare, such as my_data.py:make_loader")

    from ..commands.compare_interpreters import compare_sides, sides_of
    from ..runner.interpreters import find_installations
    from ..runner.launcher import Launcher
    from ..stats.intervals import ALPHA
    from .session import session

    installations = find_installations(pythons, "--python")
    with session("compare", output) as current, Launcher() as launcher:
        for place, case in enumerate(cases):
            progress = current.progress_of(case.label, place, len(cases))
            sides = sides_of(case, installations, options, launcher)
            for comparison in compare_sides(sides, ALPHA / len(cases), progress):
                current.add(launcher.with_writes(comparison))
