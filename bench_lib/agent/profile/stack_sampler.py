"""Samples the main thread's stack by a timer's signal. Native code counts for its caller."""

import atexit
import signal
import sysconfig
import time
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import FrameType

from ...core.profile import Frame
from ...introspect.user_code import PACKAGE
from ...system.threads import queued_seconds
from .stacks import MOST_STACKS, frame_text

_TICK_S = 0.004
_MOST_FRAMES = 48
_LENT_AS = Path(__file__).parents[2]
_OWN = (f"{_LENT_AS}/agent/", f"{_LENT_AS}/introspect/")
_GAUGES = f"{_LENT_AS}/system/"
"""Called straight from our own code, this is the cost of measuring, not of the loader."""
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_COLLECTOR = frame_text(Frame("garbage collection", "gc", 0, "gc"))


class StackSampler:
    """Gives each stack its CPU time or, `with_waits`, also the time for which it slept.

    The user's files are named relative to `root`, which is by default the working folder.
    """

    def __init__(self, with_waits: bool = False, root: str | None = None) -> None:
        self.stage: str | None = None
        """What the main thread is doing. While it is None, nothing is sampled."""
        self.collecting = False
        """The garbage collector is running, which has no frame of its own."""
        self.seconds: dict[str, float] = defaultdict(float)
        """CPU time by stack, as `StackTimes.add` takes it."""
        self._last_s = 0.0
        self._running = False
        self._root = root
        self._signal = signal.SIGALRM if with_waits else signal.SIGPROF
        self._timer = signal.ITIMER_REAL if with_waits else signal.ITIMER_PROF
        self._clock = _unqueued_seconds if with_waits else time.thread_time

    def start(self) -> None:
        """Start the timer, unless another profiler has it or this is not the main thread."""
        handler = signal.getsignal(self._signal)
        inherited = isinstance(getattr(handler, "__self__", None), StackSampler)
        if self._running or not (handler == signal.SIG_DFL or inherited):
            return
        with suppress(ValueError):
            signal.signal(self._signal, self.tick)
            signal.siginterrupt(self._signal, False)
            signal.setitimer(self._timer, _TICK_S, _TICK_S)
            self._last_s = self._clock()
            self._running = True
            # Python drops its handlers as it exits, and the next tick would then kill it.
            atexit.register(self.stop)

    def stop(self) -> None:
        if self._running:
            self._running = False
            signal.setitimer(self._timer, 0)
            atexit.unregister(self.stop)
            with suppress(ValueError):
                signal.signal(self._signal, signal.SIG_IGN)  # Discards a tick that is pending.
                signal.signal(self._signal, signal.SIG_DFL)

    def hand_over(self) -> dict[str, float] | None:
        """Return what was sampled since the last call."""
        if not self.seconds:
            return None
        seconds = self.seconds
        self.seconds = defaultdict(float)
        return dict(seconds)

    def skip_to_now(self) -> None:
        """Keep the time since the last tick out of the next, as after a pause of the timer."""
        self._last_s = self._clock()

    def tick(self, _: int, frame: FrameType | None) -> None:
        """Take one sample. This is the signal's handler."""
        before_s = self._last_s
        self._last_s = self._clock()
        if self.stage is None:
            return
        frames = []
        if self.collecting and frame and frame.f_code.co_filename.startswith(_OWN):
            frames.append(_COLLECTOR)
            frame = frame.f_back
        outermost = ""
        while frame:
            code = frame.f_code
            if not code.co_filename.startswith(_OWN):
                outermost = code.co_filename
                frames.append(_text(code.co_qualname, code.co_filename, _line(frame), self._root))
            elif code.co_name != "noting":  # The wrappers of `clues` stand amid the user's frames.
                break
            frame = frame.f_back
        if not frames or outermost.startswith(_GAUGES):
            return
        del frames[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2]
        stack = "\n".join([self.stage, *reversed(frames)])
        full = len(self.seconds) >= MOST_STACKS and stack not in self.seconds
        self.seconds[self.stage if full else stack] += self._last_s - before_s


def _unqueued_seconds() -> float:
    """Read a wall clock that stops while this thread waits for a core."""
    return time.perf_counter() - queued_seconds()


@lru_cache(maxsize=4096)
def _text(function: str, filename: str, line: int, root: str | None) -> str:
    file, library = _located(filename, root)
    return frame_text(Frame(function, file, line, library))


def _located(filename: str, own_root: str | None) -> tuple[str, str | None]:
    """Return a file's name without this machine's folders, and the library that it belongs to."""
    path = Path(filename)
    if filename.startswith("<frozen "):
        return filename, filename.removeprefix("<frozen ").rstrip(">").partition(".")[0]
    installed = [p for p in path.parents if p.name in ("site-packages", "dist-packages")]
    for root in (*installed, _STANDARD_LIBRARY):
        if path.is_relative_to(root):
            inner = path.relative_to(root)
            return str(inner), inner.parts[0].removesuffix(".py")
    with suppress(ValueError, OSError):
        return str(path.absolute().relative_to(own_root or Path.cwd())), None
    if path.is_absolute() and path.resolve().is_relative_to(PACKAGE):  # As from the wheel.
        return str("bench_lib" / path.resolve().relative_to(PACKAGE)), "bench_lib"
    return path.name, None


def _line(frame: FrameType) -> int:
    """Return a frame's line. The jump that ends a loop has none, so the one before stands in."""
    if frame.f_lineno:
        return frame.f_lineno
    lines = [line for start, _, line in frame.f_code.co_lines() if line and start <= frame.f_lasti]
    return lines[-1] if lines else frame.f_code.co_firstlineno
