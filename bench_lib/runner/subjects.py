"""Pairs a case with the way its trials start."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..agent.targets import Build, prepare, prepare_object
from ..core.catalogue import reads_bucket, step_time
from ..core.model import Case
from ..core.options import Options
from ..core.selection import on_bucket
from ..errors import UsageError
from .bucket.client import missing_part
from .handle import Subject, TrialHandle
from .launcher import Launcher
from .local import local_trial
from .sources import CodeSource


def in_fresh_processes(
    case: Case, options: Options, launcher: Launcher, source: CodeSource | None = None
) -> Subject:
    case = on_bucket(case, options.s3)
    if options.s3 and (missing := missing_part()):
        raise UsageError(str(missing))
    start = partial(launcher.trial, source=source)
    return Subject(case, _with_own_step(case, options), start, before_set=launcher.renew_hosts)


def in_this_process(case: Case, options: Options, source: Any = None) -> Subject:
    """Return a subject whose trials run here, and leave everything as they found it.

    `source` is a live loader or function. Without one, the case's target is imported.
    """
    from ..introspect.restore import beyond_restoring, left_as_found

    if reads_bucket(on_bucket(case, options.s3), options.s3):
        raise UsageError(
            "a loader in this process could reach your own keys, so it gets no bucket; "
            "name it as file.py:function"
        )
    if source is None and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))

    def prepared(case: Case) -> Build:
        return prepare(case) if source is None else prepare_object(source, case.settings)

    @contextmanager
    def start(case: Case, options: Options) -> Iterator[TrialHandle]:
        with left_as_found(source), local_trial(prepared, case, options) as trial:
            yield trial

    not_restored = tuple(beyond_restoring(source))
    options = _with_own_step(case, options)
    return Subject(case, options, start, in_process=True, not_restored=not_restored)


def _with_own_step(case: Case, options: Options) -> Options:
    return replace(options, step_time=options.step_time or step_time(case))
