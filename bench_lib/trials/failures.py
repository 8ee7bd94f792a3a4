"""Sorts what a loader raised into wrong usage, an unsupported setting or a failure."""

import re
import traceback
from pathlib import Path

from ..errors import LoaderError, UnsupportedError, UsageError

KINDS = {kind.__name__: kind for kind in (UsageError, UnsupportedError, LoaderError)}
_OWN_FRAME = re.compile(r"/(bench_lib|_dlbench)/(trials|timing)/")


def classify(error: BaseException) -> Exception:
    # By name, since the measured code may hold another revision's copy of these classes.
    kind = type(error)
    if kind.__name__ in KINDS and kind.__module__ in ("bench_lib.errors", UsageError.__module__):
        return KINDS[kind.__name__](str(error))
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if not _is_own(frame.filename)]
    report.stack = traceback.StackSummary.from_list(frames or report.stack)
    lines = str(error).strip().splitlines() or [""]
    # An error from a worker opens with torch's preamble and ends with the cause.
    cause = lines[-1] if lines[0].startswith("Caught ") else f"{kind.__name__}: {lines[0]}"
    return LoaderError(cause.removesuffix(": "), "".join(report.format()))


def _is_own(filename: str) -> bool:
    return bool(_OWN_FRAME.search(Path(filename).as_posix())) or filename.startswith("<frozen")
