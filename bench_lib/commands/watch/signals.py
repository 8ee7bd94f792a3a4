"""Lets the job get each signal exactly once, while dlbench lives on to report.

The job stays in dlbench's process group, so that it keeps the terminal. Ctrl-C, or a kill of the
group, therefore reaches it directly, and only a signal that was sent to dlbench alone has to be
passed on. An idle witness process in the same group tells the two apart.
"""

import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_RELAYED = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
_WITNESS = """
import signal, sys
for line in sys.stdin:
    print(int(signal.sigtimedwait([int(line)], 0.1) is not None), flush=True)
"""


class SignalRelay:
    def __init__(self, witness: "subprocess.Popen[str]") -> None:
        self.witness = witness
        self.received: list[int] = []
        self.told_to_end = False

    def take_unshared(self) -> Iterator[int]:
        """Yield the signals since the last call that the rest of the group did not get."""
        while self.received:
            number = self.received.pop(0)
            self.told_to_end |= number not in (signal.SIGUSR1, signal.SIGUSR2)
            if not self._was_witnessed(number):
                yield number

    def _was_witnessed(self, number: int) -> bool:
        if self.witness.poll() is not None or not (self.witness.stdin and self.witness.stdout):
            return False
        print(number, file=self.witness.stdin, flush=True)
        return self.witness.stdout.readline() == "1\n"


@contextmanager
def relayed_signals() -> Iterator[SignalRelay]:
    """Collect signals within the block. One that is ignored, as under nohup, stays so."""
    with ExitStack() as stack:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _RELAYED)  # The witness inherits this.
        try:
            command = [sys.executable, "-I", "-S", "-c", _WITNESS]
            pipe = subprocess.PIPE
            witness = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
            relay = SignalRelay(stack.enter_context(witness))
            for number in _RELAYED:
                if signal.getsignal(number) != signal.SIG_IGN:
                    before = signal.signal(number, lambda n, _: relay.received.append(n))
                    stack.callback(signal.signal, number, before)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield relay
