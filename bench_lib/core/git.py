"""Asks git about a repository, and never changes it."""

import os
import re
import subprocess
from pathlib import Path, PurePosixPath

from ..errors import UsageError
from .model import Commit

DEEPEN = "run `git fetch --unshallow`, or check out with `fetch-depth: 0` in GitHub Actions"


class GitError(UsageError):
    """git is missing, or refused."""


def git(folder: Path, *arguments: str, **environment: str) -> str:
    # Without the optional locks, even `git status` leaves the index alone.
    variables = os.environ | {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"} | environment
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env=variables, capture_output=True)
    except FileNotFoundError as error:
        raise GitError("git is not installed") from error
    if done.returncode:
        lines = os.fsdecode(done.stderr).strip().splitlines() or [f"git {arguments[0]} failed"]
        raise GitError(lines[0].removeprefix("fatal: "))
    return os.fsdecode(done.stdout).removesuffix("\n")


def repository_root(folder: Path, needed_by: str) -> Path:
    """Return the top of the working tree around `folder`. `needed_by` is named if there is none."""
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()
    except GitError as error:
        raise UsageError(f"{needed_by} needs a git repository here: {error}") from None


def is_shallow(root: Path) -> bool:
    return git(root, "rev-parse", "--is-shallow-repository") == "true"


def resolve_commit(root: Path, revision: str) -> str:
    """Return a revision's full hash, or raise `UsageError` with the reason why there is none."""
    try:
        return git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except GitError:
        if is_shallow(root):
            raise UsageError(
                f"revision {revision!r} is not in this shallow clone; {DEEPEN}"
            ) from None
        raise UsageError(f"no revision {revision!r} in this repository") from None


def commits(folder: Path, *revisions: str) -> list[str]:
    """Newest first; none outside a repository."""
    try:
        return git(folder, "rev-list", "--topo-order", *revisions, "--").split()
    except GitError:
        return []


def path_in_origin(folder: Path) -> PurePosixPath:
    """Return a path that this folder has in every clone of its origin, or else its own."""
    try:
        origin = git(folder, "config", "--get", "remote.origin.url")
        inside = git(folder, "rev-parse", "--show-prefix")
    except GitError:
        return PurePosixPath(folder)
    # Without its scheme, user and port, an address is the same over HTTPS and SSH.
    origin = re.sub(r"^(\w+://)?([^/]*@)?|:\d+(?=/)|/?(\.git)?/?$", "", origin)
    return PurePosixPath("/", origin.replace(":", "/"), inside)


def current_commit(folder: Path, results: Path | None = None) -> Commit | None:
    """None outside a repository. Saved results do not make a tree dirty."""
    try:
        root = Path(git(folder, "rev-parse", "--show-toplevel"))
        commit, date = git(folder, "log", "-1", "--no-show-signature", "--format=%H %cI").split()
        saved = {path.resolve() for path in (folder / "results", results) if path}
        inside = [path.relative_to(root) for path in saved if root in path.parents]
        excluded = [f":(exclude,literal){path}" for path in inside]
        changes = git(root, "status", "--porcelain", "--", ".", *excluded)
    except GitError:
        return None
    return Commit(commit, dirty=bool(changes), date=date)
