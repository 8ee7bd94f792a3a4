"""Keeps host names, user names and absolute paths out of what is stored or published."""

import getpass
import hashlib
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

Entry = TypeVar("Entry")

_LABELS = ("case", "label", "baseline", "line", "fix")
_MESSAGES = ("reason", "detail", "warnings", "unchecked", "rejected")
_PARTS = ("findings", "tried")

# In quotes or after `=`, a path may hold spaces; elsewhere it ends at the first.
_PATH = re.compile(
    r"""(?<=")/[^"\n]+(?=")|(?<=')/[^'\n]+(?=')"""
    r"""|(?<==)/(?:\\,|[^,\]\n])+(?=[,\]])|^/[^\n:]+\.py(?=:)"""
    r"""|(?:(?<=file://)|(?<![\w/.<>~*-])(?<!\w:))/[^\s/"',:()\[\]]+(?:/[^\s"',:()\[\]]+)+"""
)
_NOT_PRIVATE = ("/dev/shm", "/dev/null")


def without_private_details(entry: Entry) -> Entry:
    changes: dict[str, Any] = {}
    for name, value in vars(entry).items():
        if name == "settings":
            changes[name] = {
                k: _public_value(v) if isinstance(v, str) else v for k, v in value.items()
            }
        elif name in _LABELS and value:
            changes[name] = public_label(value)
        elif name in _MESSAGES and value:
            one = isinstance(value, str)
            changes[name] = _public_message(value) if one else tuple(map(_public_message, value))
        elif name in _PARTS and isinstance(value, tuple):
            changes[name] = tuple(map(without_private_details, value))
    return replace(entry, **changes)  # type: ignore[type-var]


def public_label(label: str) -> str:
    return _PATH.sub(lambda found: _public_path(found[0]), label)


def _public_value(value: str) -> str:
    return _public_path(value) if value.startswith("/") else public_label(value)


def _public_path(text: str) -> str:
    """Relative where that is possible. Otherwise the name, and a digest to tell it from others."""
    path = Path(text)
    if text in _NOT_PRIVATE:
        return text
    if path.is_relative_to(Path.cwd()) and not Path.home().parent.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    if "site-packages" in path.parts:
        return "/".join(path.parts[path.parts.index("site-packages") + 1 :])
    if path == Path.home():
        return "~"
    return f"<{hashlib.sha256(str(path.parent).encode()).hexdigest()[:4]}>/{path.name}"


def _public_message(text: str) -> str:
    text = public_label(text)
    lookups: dict[str, Callable[[], str]] = {
        "<host>": socket.gethostname,
        "<user>": getpass.getuser,
    }
    for stand_in, look_up in lookups.items():
        with suppress(OSError, KeyError):
            if name := look_up():
                text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", stand_in, text)
    return text
