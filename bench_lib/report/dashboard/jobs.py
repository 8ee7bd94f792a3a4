"""What a watched job came to: how it ended, and how long it waited."""

import signal

from ...core.watched import WatchedRun
from . import cells
from .blocks import Cell

_SIGNALS = {128 + number.value: number.name for number in signal.Signals}


def bad_ending(run: WatchedRun) -> Cell | None:
    """Return a badge unless it ended well. Only an end that nobody asked for has the tone `bad`."""
    if not run.exit_code:
        return None
    name = _SIGNALS.get(run.exit_code)
    if name == "SIGINT" or (name and any(sent.name == name for sent in run.signals)):
        return cells.badge("interrupted", "warn", f"by {name}")
    if name in ("SIGKILL", "SIGTERM", "SIGHUP"):
        return cells.badge("killed", "bad", f"by {name}")
    return cells.badge("crashed", "bad", f"with {name or f'exit code {run.exit_code}'}")


def wait_share(run: WatchedRun) -> float | None:
    """Return the share of its time that it waited for its busiest loader, if that is known.

    The device's idle time counts where it was measured, since a host may wait while a GPU works.
    """
    if not run.loaders or run.loaders[0].in_thread:
        return None
    loader = run.loaders[0]
    return loader.wait_share if loader.device_wait_share is None else loader.device_wait_share
