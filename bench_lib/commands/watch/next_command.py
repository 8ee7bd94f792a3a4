"""The `dlbench tune` line for a watched loader."""

import shlex
from collections.abc import Sequence

from ...core.watched import LoaderReport

_LAUNCHERS = ("torch.distributed.", "accelerate.", "deepspeed")


def tune_command(command: Sequence[str], loader: LoaderReport) -> str | None:
    """Return None if no step was timed, or there is no DataLoader whose settings could change."""
    if not loader.step_s or loader.in_thread or loader.workers is None:
        return None
    words = ["dlbench", "tune", "--script", _script_in(command), "--loader", loader.which]
    words += ["--step-time", f"{float(f'{loader.step_s:.3g}'):.6f}".rstrip("0").rstrip(".")]
    if loader.world_size > 1:
        words += ["--ranks", str(loader.world_size)]
    return shlex.join(words)


def _script_in(command: Sequence[str]) -> str:
    """Return the script and its flags without the launcher, or a stand-in if a shell hides it."""
    for place, word in enumerate(command):
        module = command[place + 1] if word in ("-m", "--module") and command[place + 1 :] else ""
        if (word.endswith(".py") and " " not in word) or (
            module and not module.startswith(_LAUNCHERS)
        ):
            return shlex.join(command[place:])
    return "SCRIPT.py FLAGS"
