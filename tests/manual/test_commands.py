"""The manual's commands are read from its pages, and run as a reader would type them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import git

ROOT = Path(__file__).parents[2]
BUDGETED = ("dlbench run", "dlbench compare", "dlbench gate", "dlbench tune")
# What these print depends on the machine's speed. A script's audit may run out of time.
TIMED = (*BUDGETED, "dlbench watch", "dlbench audit --script")


def commands(page):
    """Each command of the page's `sh` and `console` blocks, with the lines shown as its output."""
    found = []
    for kind, block in re.findall(r"```(sh|console)\n(.*?)```", (ROOT / page).read_text(), re.S):
        for line in block.splitlines():
            if kind == "sh" or line.startswith("$ "):
                found.append((line.removeprefix("$ ").partition("  #")[0].strip(), []))
            elif line.strip("─ "):
                found[-1][1].append(line)
    return found


def wording(text):
    return re.sub(r"\d[\d.,]*", "N", unwrapped(text))


def unwrapped(text):
    return " ".join(text.split())


class Reader:
    """A shell in a copy of the examples, which keeps its folder from one command to the next."""

    def __init__(self, home):
        self.home = self.folder = home
        shutil.copytree(ROOT / "examples", home / "examples")
        (home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")

    def follow(self, command, shown):
        if command.startswith(BUDGETED):
            command += " --budget 2"  # The last one counts.
        done = self._run(command)
        printed = done.stdout + done.stderr
        fails = any(line.startswith("error:") for line in shown)
        # The verdict of a gate is a timing.
        assert done.returncode in ((0, 1) if "dlbench gate" in command else (fails,)), printed
        assert "Traceback" not in printed
        if not command.startswith(TIMED):
            assert [line for line in shown if unwrapped(line) not in unwrapped(printed)] == []
        elif shown:
            assert any(wording(line) in wording(printed) for line in shown), printed

    def _run(self, command):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["bash", "-c", f"trap 'pwd > ~/.folder' EXIT\n{command}"],
            cwd=self.folder,
            env=os.environ | {"HOME": str(self.home), "PATH": path},
            capture_output=True,
            text=True,
        )
        self.folder = Path((self.home / ".folder").read_text().strip())
        return done


@pytest.mark.slow
def test_the_readme(tmp_path):
    reader = Reader(tmp_path)
    for command, shown in commands("README.md"):
        # tests/package installs it. Make's targets would set up .venv, and are checked below.
        if not command.startswith(("pip install", "make ")):
            reader.follow(command, shown)
    assert "<img" in (tmp_path / "samples.html").read_text()
    assert "slow_loader.py" in (tmp_path / "site" / "index.html").read_text()


def test_make_has_the_targets_that_the_readme_names():
    named = set(re.findall(r"(?:^|`)make ([a-z][\w-]*)", (ROOT / "README.md").read_text(), re.M))
    offered = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))
    assert {"bench", "test"} <= named <= offered


@pytest.mark.slow
def test_the_guide(tmp_path):
    reader = Reader(tmp_path)
    script = tmp_path / "clips" / "slow_training.py"
    for command, shown in commands("docs/guide.md"):
        before = script.read_text() if command.startswith("sed") else None
        reader.follow(command, shown)
        assert script.read_text() != before, f"{command} changed nothing"
    assert "collate_fn=collate" in git(reader.folder, "diff", "HEAD")


@pytest.mark.slow
@pytest.mark.parametrize("page", ["docs/audit.md", "docs/contents.md"])
def test_an_example_has_the_fault_that_its_page_shows(page, tmp_path):
    reader = Reader(tmp_path)
    examples = [(command, shown) for command, shown in commands(page) if shown]
    assert examples
    for command, shown in examples:
        reader.follow(command, shown)
