"""Environments with other releases of torch and Python, made once in dlbench's cache folder.

They are conda-forge's CPU builds, since PyPI's builds for Linux bring gigabytes of CUDA libraries.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench_lib.system.cache import cache_folder

NUMPY = "2.4.6"
_NO_MICROMAMBA = (
    "Other releases of torch are installed with micromamba, which is not on the PATH. "
    "Install it as the Mamba project's manual describes, and run this again."
)


@dataclass(frozen=True)
class Build:
    """A release of torch for a version of Python. All have the same NumPy, and use MKL."""

    torch: str
    python: str

    @property
    def name(self) -> str:
        return f"torch-{self.torch}-python-{self.python}"


def let_children_cache_bytecode() -> None:
    """The environments come without it, and compiling torch at each import takes seconds."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pinned_versions() -> dict[str, str]:
    """Return the versions in constraints.txt, by package."""
    lines = (Path(__file__).parents[2] / "constraints.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if line and not line.startswith("#"))


def bare_environment(build: Build) -> Path:
    """Return the interpreter of an environment that holds torch and NumPy, and not dlbench."""
    packages = [f"python={build.python}", f"pytorch={build.torch}=cpu_mkl*", f"numpy={NUMPY}"]

    def create(folder: Path) -> None:
        micromamba = shutil.which("micromamba") or sys.exit(_NO_MICROMAMBA)
        channel = ["--override-channels", "--channel", "conda-forge"]
        quietly = ["--yes", "--quiet", "--no-pyc"]
        _run(micromamba, "create", *quietly, *channel, "--prefix", folder, *packages)

    return _made_once(build.name, packages, create)


def environment_with(build: Build, requirements: Sequence[str]) -> Path:
    """Return the interpreter of a virtual environment that adds packages to a bare one."""
    bare = bare_environment(build)

    def create(folder: Path) -> None:
        _run(bare, "-m", "venv", "--system-site-packages", "--without-pip", folder)
        # torch is published only as wheels, so this stops pip from fetching another build.
        options = ["--quiet", "--no-compile", "--no-binary", "torch"]
        _run(folder / "bin" / "python", "-m", "pip", "install", *options, *requirements)

    return _made_once(f"{build.name}-plus", [str(bare), *requirements], create)


def _made_once(name: str, contents: Sequence[str], create: Callable[[Path], None]) -> Path:
    """An environment cannot be moved into place, so a file that is written last marks it whole."""
    key = hashlib.sha256(repr(contents).encode()).hexdigest()[:8]
    folder = cache_folder() / "environments" / f"{name}-{key}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    finished = folder / "finished"
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            print(f"Making {folder}", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            create(folder)
            finished.touch()
    return folder / "bin" / "python"


def _run(*command: str | Path) -> None:
    # A package that only the user's own folders hold must not count as installed.
    variables = os.environ | {"PYTHONNOUSERSITE": "1", "PYTHONPATH": ""}
    if subprocess.run(command, env=variables).returncode:
        sys.exit(f"This failed, so the environment was not made: {' '.join(map(str, command))}")
