"""Every relative link of the manual leads to a file, and to a heading that it has."""

import re
from pathlib import Path

import pytest

from tests.helpers import write_files

ROOT = Path(__file__).parents[2]
DOCS = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    found = re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [link for link in found if not re.match(r"https?://", link)]


def anchors(page):
    """The names that GitHub gives to the headings. It numbers those that repeat."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    names = [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {*names, *(f"{name}-{n}" for name in names for n in range(1, names.count(name)))}


def broken_links(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        file = page.parent / path if path else page
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(link)
    return broken


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS], ids=lambda page: page.name
)
def test_no_link_is_broken(page):
    assert broken_links(page) == []


def test_a_broken_link_is_told_from_a_sound_one(tmp_path):
    sound = "[a](b.md) [`b`](b.md#a-run-again) [c](b.md#limits-1) [d](#top) `f[0](x)`"
    broken = "[e](c.md) ![f](c.png) [g](b.md#comment) [h](b.md#limits-2) [i](#limits)"
    other = "# A `run`, again\n## Limits\n```sh\n# comment\n```\n## Limits\n"
    write_files(tmp_path, {"a.md": f"# Top\n{sound}\n{broken}", "b.md": other})
    expected = ["c.md", "c.png", "b.md#comment", "b.md#limits-2", "#limits"]
    assert broken_links(tmp_path / "a.md") == expected


def test_the_readme_leads_to_every_page():
    linked = links(ROOT / "README.md")
    assert [page.name for page in DOCS if f"docs/{page.name}" not in linked] == []


def test_the_pages_that_the_code_names_exist():
    folders = "action", "bench_lib", "benchmarks", "examples"
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    files += [ROOT / "action.yml", ROOT / "Makefile", *ROOT.glob(".github/workflows/*.yml")]
    named = {page for file in files for page in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []
