"""`dlbench report`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from ..errors import UsageError
from ..system.heap import without_garbage_collection


def report(
    results: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the results are stored.")
    ] = Path("results"),
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the site goes.")] = Path("site"),
    serve: Annotated[bool, typer.Option("--serve", help="Then serve it on 127.0.0.1.")] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to serve on; 0 takes a free one.")
    ] = 8000,
) -> None:
    """Build the dashboard, a static site, from the stored results."""
    from ..report.dashboard.serve import LOOPBACK, server
    from .progress import Display

    if not results.is_dir():
        raise UsageError(f"there is no results folder {results}; `dlbench run` makes one")
    display = Display()
    with display.shown():
        _build(results, out, display.show)
    typer.echo(f"Built {out / 'index.html'}")
    if serve:
        with server(out, port) as listening, suppress(KeyboardInterrupt):
            typer.echo(f"Serving http://{LOOPBACK}:{listening.server_port}/ until Ctrl-C")
            listening.serve_forever()


@without_garbage_collection()
def _build(results: Path, out: Path, show: Callable[[str], object]) -> None:
    from ..report.dashboard.collect import collect
    from ..report.dashboard.site import build

    show("reading the results, stage 1 of 2")
    collected = collect(results)
    for name, reason in collected.skipped.items():
        typer.echo(f"skipped {results / name}: {reason}", err=True)
    show("drawing the pages, stage 2 of 2")
    build(collected, out)
