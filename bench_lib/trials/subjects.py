"""Pairs a case with the way its trials start."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from ..model import Case
from .handle import Subject
from .launcher import Launcher, Side
from .local import local_trial
from .options import Options
from .targets import Build, prepare, prepare_object


def in_fresh_processes(
    case: Case, options: Options, launcher: Launcher, side: Side | None = None
) -> Subject:
    return Subject(case, options, partial(launcher.trial, options=options, side=side))


def in_this_process(case: Case, options: Options, source: Any = None) -> Subject:
    """`source` is a live loader or function; without one, the case's target is imported."""
    if source is None and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))

    def prepared(case: Case) -> Build:
        return prepare(case) if source is None else prepare_object(source, case.settings)

    return Subject(case, options, partial(local_trial, prepared), in_process=True)
