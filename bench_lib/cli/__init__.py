"""The `dlbench` command: parse, call, print.

Each command imports what it needs when it is called, so that `--help` and `list` start at once.
"""

import math
import signal
import sys
import time
from pkgutil import resolve_name
from typing import Annotated

import typer

from ..errors import LoaderError, UsageError
from ..store.kinds import COMMAND_KINDS
from .flags import INTERRUPTED, LOADER_FAILED, WRONG_USAGE, with_flag_groups
from .listing import list_cases
from .report import report
from .selfcheck import selfcheck
from .show import show
from .streams import protect_standard_streams

_ECHO_S = 0.5

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = {
    "list": list_cases,
    **{name: resolve_name(f"{__name__}.{name}:{name}") for name in COMMAND_KINDS},
    "show": show,
    "selfcheck": selfcheck,
    "report": report,
}
for name, command in _COMMANDS.items():
    # What follows the first word of a watched command are that command's own flags.
    parsing = {"allow_interspersed_args": name != "watch"}
    app.command(name, context_settings=parsing)(with_flag_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"dlbench {version('dlbench')}")
        raise typer.Exit


@app.callback()
def _common_flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Benchmarks for PyTorch dataloaders that hold on a noisy machine."""


def _show_error(message: str) -> None:
    from ..core.privacy import for_display

    # With its prefix, since a text that begins with a script's label is read as a command line.
    typer.echo(for_display(f"dlbench: {message}", context=sys.argv), err=True)


def _interrupt_on_signals() -> None:
    """Have Ctrl-C and SIGTERM raise once. `make` and `timeout` pass a signal on a second time."""
    last = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last > _ECHO_S:
            last = time.monotonic()
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A shell's background job ignores it.
        signal.signal(signal.SIGINT, interrupt)


def main() -> None:
    """Run the command, and exit with its code. Wrong usage is reported in one line."""
    _interrupt_on_signals()
    protect_standard_streams()
    try:
        exit_code = app(sys.argv[1:] or ["--help"], prog_name="dlbench", standalone_mode=False)
    except (KeyboardInterrupt, typer.Abort):
        exit_code = INTERRUPTED
    except LoaderError as error:  # In `show`, or this rank has lost contact with rank 0.
        _show_error(str(error))
        exit_code = LOADER_FAILED
    except Exception as error:
        # The parser's errors are told by this method, as their classes vary with typer's version.
        if not (isinstance(error, UsageError) or hasattr(error, "format_message")):
            raise
        message = getattr(error, "format_message", error.__str__)()
        _show_error(" ".join(message.split()))
        exit_code = WRONG_USAGE
    sys.exit(exit_code)
