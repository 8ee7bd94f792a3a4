"""Renders the sections into a folder of static files."""

import hashlib
import json
import re
import shutil
from collections.abc import Callable
from functools import lru_cache, partial
from html import escape
from importlib.resources import files
from pathlib import Path

import jinja2
from jinja2.filters import do_mark_safe

from ...errors import UsageError
from . import export, folder
from .blocks import Cards, Chart, Fields, HtmlTable
from .pages import loader_pages, machine_aliases, machines, section_pages
from .sections import SECTIONS
from .series import Collected

_HERE = Path(__file__).parent


def build(collected: Collected, out: Path, asv_site: Path | None = None) -> None:
    """Write the site to `out`, with a copy of `asv_site` inside it if one is given."""
    try:
        with folder.staged(out) as stage:
            _copy_folder(_HERE / "static", stage / "static")
            plotly = files("plotly") / "package_data" / "plotly.min.js"
            (stage / "static" / "plotly.min.js").write_bytes(plotly.read_bytes())
            if asv_site:
                _copy_folder(asv_site, stage / "asv")
            _write_pages(collected, stage, has_asv_site=asv_site is not None)
            folder.keep_out_of_git(stage, out)
    except OSError as error:
        raise UsageError(f"cannot build the site in {out}: {error.strerror or error}") from error


def _copy_folder(source: Path, target: Path) -> None:
    """Copy the files, stopping at the first error. `copytree` would raise a list of them all."""
    for path in source.rglob("*"):
        if path.is_file():
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def _write_pages(collected: Collected, stage: Path, has_asv_site: bool) -> None:
    pages = section_pages(collected, SECTIONS)
    template = _environment(stage).get_template("page.html")
    shared = {
        "pages": pages,
        "machines": machines(collected),
        "aliases": collected.aliases | machine_aliases(collected),
        "has_asv_site": has_asv_site,
    }
    for page in [*pages, *loader_pages(pages)]:
        text = template.render(shared, page=page)
        (stage / page.file).write_text(text, "utf-8", errors="replace")


def _environment(stage: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "saved_chart": partial(_save_chart, stage),
        "csv_line": export.csv_line,
        "markdown_header": export.markdown_header,
    }
    environment.globals |= {"label": _label, "exported": _exported, "once": partial(_once, {})}
    environment.tests |= {
        "table": lambda block: isinstance(block, HtmlTable),
        "cards": lambda block: isinstance(block, Cards),
    }
    return environment


def _once(
    rendered: dict[tuple[int, str], tuple[object, str]],
    macro: Callable[..., str],
    item: object,
    *arguments: object,
) -> str:
    """Render a row or card for the first page that shows it, and reuse that for its loader's."""
    key = id(item), repr(arguments)
    if key not in rendered:
        rendered[key] = item, macro(item, *arguments)  # Kept alive, so that its id stays its own.
    return rendered[key][1]


def _label(text: str) -> str:
    """Escape a text. Labels have no spaces, so offer the line breaks that read best."""
    return do_mark_safe(re.sub(r"(?=\[)|(?<=,)(?!\d)", "<wbr>", escape(text)))


def _exported(*lines: Fields) -> str:
    """Return the attributes that hold an item's lines in the exports."""
    values = [tuple(line.values()) for line in lines if line]
    if not values:
        return ""
    as_csv, as_markdown = map("".join, zip(*map(_escaped_lines, values), strict=True))
    return do_mark_safe(f' data-csv="{as_csv}" data-md="{as_markdown}"')


@lru_cache(maxsize=4096)  # Most lines are on several pages.
def _escaped_lines(values: tuple[str | float | None, ...]) -> tuple[str, str]:
    return f"{escape(export.csv_line(values))}&#10;", f"{escape(export.markdown_line(values))}&#10;"


def _save_chart(stage: Path, chart: Chart) -> str:
    """Save a chart as a script, since a file:// page cannot fetch JSON, and return its path."""
    script = f"document.currentScript.figure={json.dumps(chart, separators=(',', ':'))}\n"
    path = f"charts/{hashlib.sha256(script.encode()).hexdigest()[:16]}.js"
    (stage / "charts").mkdir(exist_ok=True)
    (stage / path).write_text(script, "ascii")
    return path
