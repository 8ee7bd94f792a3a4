"""One name for a loader, whichever front end measured it."""

import hashlib
import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from ...core import catalogue
from ...core.labels import parse_label
from ...core.model import Entry, Result
from ...core.scripts import words_of
from ...core.settings import Settings, format_value
from ...core.watched import WatchedRun

_LIVE = "live:"
_FOLDED = re.compile(r"<([0-9a-f]{4})>/")
"""What scrubbing leaves of the folders in a private path."""
_WHERE = re.compile(r"(?P<script>.+) in <(?P<digest>[0-9a-f]{4})>/?(?P<folder>[^/]*)", re.DOTALL)


class Identity(NamedTuple):
    """Which loader an entry is about, and how it was set up."""

    loader: str
    """A built-in workload, the user's function, or a script."""
    backend: str | None
    arguments: str
    """What else may change its batches: a script's flags, or a test's parameters."""
    settings: Settings
    """Those that were changed."""


def identify(entry: Entry, aliases: dict[str, str]) -> Identity:
    """Return an entry's identity. `aliases` comes from `module_aliases` and `script_aliases`."""
    if isinstance(entry, WatchedRun):
        script = _placed(_script_in(entry.case), entry.folder)
        return Identity(aliases.get(script, script), None, "", {})
    if ":" not in entry.case:
        workload, _, backend = entry.case.partition("/")
        return Identity(workload, backend or None, "", parse_label(entry.label)[1])
    if words := words_of(entry.case):
        name, *arguments = words[1:] if words[0] == "-m" and len(words) > 1 else words
        script = _placed(posixpath.normpath(name), None)
        return Identity(aliases.get(script, script), None, shlex.join(arguments), entry.settings)
    target = (entry.function if isinstance(entry, Result) else None) or entry.case
    if target.startswith(_LIVE):
        return _of_test(entry)
    target = posixpath.normpath(target)
    return Identity(aliases.get(target, target), None, "", entry.settings)


def module_aliases(loaders: Iterable[str]) -> dict[str, str]:
    """Map each `package.module:function` to the measured `file.py:function` that it stands for.

    A module that several files could be is left alone, unless one has exactly its path.
    """
    names = set(loaders)
    aliases = {}
    for name in names:
        module, _, function = name.rpartition(":")
        if not module or module.endswith(".py"):
            continue
        path = module.replace(".", "/")
        exact = {f"{path}.py:{function}", f"{path}/__init__.py:{function}"}
        endings = tuple(f"/{file}" for file in exact)
        files = exact & names or {other for other in names if other.endswith(endings)}
        if len(files) == 1:
            aliases[name] = files.pop()
    return aliases


def script_aliases(loaders: Collection[str]) -> dict[str, str]:
    """Give each script whose folder is known the shortest name that tells it from the others."""
    placed = [found for name in loaders if (found := _WHERE.fullmatch(name))]
    scripts = Counter(found["script"] for found in placed)
    folders = Counter((found["script"], found["folder"]) for found in placed)
    aliases = {}
    for found in placed:
        script, digest, folder = found.groups()
        if scripts[script] == 1 and (folder or script not in loaders):
            aliases[found[0]] = script
        elif folder and folders[script, folder] == 1:
            aliases[found[0]] = f"{script} in {folder}"
        else:
            aliases[found[0]] = f"{script} in {folder or 'folder'} {digest}"
    return aliases


def job_name(run: WatchedRun, aliases: dict[str, str]) -> str:
    """Return its command without folded paths, and its folder if another has such a script."""
    command = _FOLDED.sub("", run.label)
    script = _FOLDED.sub("", _script_in(run.case))
    where = identify(run, aliases).loader.removeprefix(script).strip()
    return f"{command} ({where})" if where else command


def is_own(loader: str) -> bool:
    """Say whether a loader is the user's, and not one of the catalogue."""
    return loader not in catalogue.WORKLOADS


def reading_order(loader: str) -> tuple[int, str]:
    """Sort the user's loaders first, and then the built-in ones as the catalogue lists them."""
    return -1 if is_own(loader) else list(catalogue.WORKLOADS).index(loader), loader


def page_of(loader: str) -> str:
    """Return the file name of a loader's page. It is the same in every build."""
    if not is_own(loader):
        return f"loader-{loader}.html"
    words = "-".join(re.findall(r"[a-z0-9]+", loader.lower()))[-48:].strip("-")
    digest = hashlib.sha256(loader.encode(errors="replace")).hexdigest()[:8]
    return f"loader-{words}-{digest}.html"


def _of_test(entry: Entry) -> Identity:
    """Join a test's cases, such as `test_it[0]` and `test_it[2]`, if settings explain their ids."""
    name, _, test_id = entry.case.removesuffix("]").partition("[")
    settings = dict(entry.settings)
    known = {format_value(value).lower() for value in settings.values()}
    parts = re.findall(r"(?:<[^<>]*>|[^-])+", test_id)  # A stand-in holds a dash too.
    unexplained = [part for part in parts if part.lower() not in known]
    workers = entry.workers if isinstance(entry, Result) else None
    if workers is not None and str(workers) in unexplained:
        unexplained.remove(str(workers))
        settings["num_workers"] = workers
    return Identity(name, None, "-".join(unexplained), settings)


def _placed(script: str, folder: str | None) -> str:
    """Add where a script is, as in `train.py in <6596>/vision`, if that is known."""
    if folded := _FOLDED.match(script):
        return f"{_FOLDED.sub('', script)} in <{folded[1]}>"
    script = _FOLDED.sub("", script)
    return f"{script} in {folder}" if folder else script


def _script_in(command: str) -> str:
    """Return the script or module that a command line runs, whatever launches it."""
    words = command.split()
    with suppress(ValueError):
        words = shlex.split(command)
    for before, word in zip(["", *words], words, strict=False):
        launcher = word.startswith(("torch.distributed.", "accelerate."))
        if word.endswith(".py") or (before in ("-m", "--module") and not launcher):
            return posixpath.normpath(word)
    return command
