"""Shortens the paths in a text, so that they name no user, host or private folder."""

import hashlib
import re
from pathlib import Path, PurePosixPath

_NAME = r"""[^\s/"',:;()\[\]]++"""
# Outside quotes, a folder's name is taken to go on past a space if a `/` follows within a few
# words, unless those read as a sentence or a rate does.
_NEXT_WORD = rf" (?!(?:to|and|or|in|is|at|as|from|for|of|with|not|has|but)\b|[.~<-]){_NAME}"
_FOLDER = rf"{_NAME}(?:(?<!\.\w\w)(?<!\.\w\w\w)(?<!\.)(?:{_NEXT_WORD}){{1,3}}(?!/s\b))?/"
_START = r"(?:/|~[A-Za-z_][\w.-]*/|(?:\.\./)+)"
_FILE_SERVER = r"(?:(?:web)?hdfs|viewfs|nfs|smb|s?ftp|ssh|scp|rsync)://"
_PATH = re.compile(
    rf"""(?<="){_START}[^"\n]+(?=")|(?<='){_START}[^'\n]+(?=')"""
    rf"""|(?<==){_START}(?:\\,|[^,\]\n=])+(?=[,\]])"""
    rf"|(?:(?<=file://)|(?<![\w/.<>~*)\]-])(?<!\w:))"
    rf"(?:/(?:{_FOLDER})+|(?!/){_START}(?:{_FOLDER})*){_NAME}"
    rf"|(?<=\w:)(?=/(?:home|Users)/)/(?:{_FOLDER})+{_NAME}"
)
_WHOLE_PATH = re.compile(rf"{_START}.*|~[A-Za-z_][\w.-]*")
_SERVED_PATH = re.compile(rf"""\b({_FILE_SERVER}(?:<[\w-]+>@)?+)(?!<)([^\s"',()\]]+)""")
_HOME_IN_URL = re.compile(r"""(://[^\s"']{0,200}?/(?:home|user|Users)/)([^\s/"'<,?)\]]+)(?=/)""")
_HOMES = ("home", "Users", "user")
_NOT_PRIVATE = ("/dev/shm", "/dev/null")


def public_value(value: str, user: str) -> str:
    """Shorten a value that may be one path as a whole, with any spaces and commas."""
    whole = _WHOLE_PATH.fullmatch(value) and not re.search(r"[\s,:=]/| -", value)
    return _public_path(value, user) if whole else public_paths(value, user)


def public_paths(text: str, user: str) -> str:
    """Shorten each path in `text`, also those in URLs. `user` is the current user's name."""
    if "/" not in text:
        return text
    text = _SERVED_PATH.sub(lambda found: found[1] + folded(PurePosixPath(found[2]), user), text)
    text = _HOME_IN_URL.sub(lambda found: found[1] + _digest(found[2]), text)
    return _PATH.sub(lambda found: _public_path(found[0], user), text)


def _public_path(text: str, user: str) -> str:
    """Return the path relative to the project or its package where possible, or else folded."""
    path = Path(text)
    if text.rstrip(".") in _NOT_PRIVATE or _is_next_door(path, user):
        return text
    project = Path.cwd()
    if path.is_relative_to(project) and not Path.home().parent.is_relative_to(project):
        return str(path.relative_to(project))
    if "site-packages" in path.parts:
        return "/".join(path.parts[path.parts.index("site-packages") + 1 :])
    return "~" if path == Path.home() else folded(PurePosixPath(text), user)


def _is_next_door(path: Path, user: str) -> bool:
    """Say whether it is like `../data/x.bin`, which tells nothing about the machine."""
    names = path.parts
    return names[0] == ".." and names.count("..") == 1 and not {user, *_HOMES} & set(names)


def folded(path: PurePosixPath, user: str) -> str:
    """Return the path's last part after a digest of the rest, which tells it from others."""
    names_someone = path.name == user or path.parent.name in _HOMES or not path.parent.parts
    return _digest(str(path)) if names_someone else f"{_digest(str(path.parent))}/{path.name}"


def _digest(text: str) -> str:
    return f"<{hashlib.sha256(text.encode()).hexdigest()[:4]}>"
