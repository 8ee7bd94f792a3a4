"""dlbench's own result files: one `Record` a file, in a folder for each kind."""

import json
import math
import os
import secrets
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from ..core.model import SCHEMA, Record
from ..errors import UsageError
from ..system.drafts import write_whole
from .kinds import KINDS

_KEPT_DIGITS = 6


class UnreadableError(Exception):
    """A stored file is damaged, or comes from a newer dlbench. The message says which."""


@dataclass(frozen=True)
class RecordWithPaths(Record):
    """A record whose labels hold values that were harmless where it was made, such as paths."""

    kept_values: tuple[str, ...] = ()
    """They are published as they are, also by a machine on which they do not exist."""


def new_path(results: Path, record: Record) -> Path:
    """Return a path that no other run will choose. An unwritable folder fails before measuring."""
    folder = results / KINDS[record.command].folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot save results in {folder}: {error.strerror}") from error
    if not os.access(folder, os.W_OK):
        raise UsageError(f"cannot save results in {folder}: it is not writable")
    stamp = record.created[:19].replace("-", "").replace(":", "")
    return folder / f"{stamp}-{secrets.token_hex(4)}.json"


def to_document(record: Record) -> dict[str, Any]:
    """Return the record as the JSON object that is stored."""
    document: dict[str, Any] = _rounded(asdict(record))
    entries = document.pop("entries")
    if record.planned is None:
        del document["planned"]
    if list_key := KINDS[record.command].list_key:
        return document | {list_key: entries}
    return document | entries[-1] if entries else document


def from_document(document: object) -> Record:
    """Return the record that a stored JSON object holds, or raise `UnreadableError`."""
    if not isinstance(document, dict) or type(schema := document.get("schema")) is not int:
        raise UnreadableError("not a dlbench result: it has no schema version")
    if schema > SCHEMA:
        raise UnreadableError(f"schema {schema} is newer than this dlbench reads ({SCHEMA})")
    try:
        record = msgspec.convert(document, RecordWithPaths if "kept_values" in document else Record)
        if (kind := KINDS.get(record.command)) is None:
            raise UnreadableError(f"this dlbench has no command {record.command!r}")
        stored = document.get(kind.list_key, []) if kind.list_key else [document]
        entries = (
            msgspec.convert(_upgraded(entry), kind.entry_type, str_keys=True)
            for entry in msgspec.convert(stored, list[dict[str, Any]])
        )
        return replace(record, entries=tuple(entries))
    except msgspec.ValidationError as error:
        raise UnreadableError(f"damaged: {error}") from error


def write(path: Path, record: Record) -> None:
    """Replace `path` in one step, so that a reader or a crash never meets half a file."""
    text = json.dumps(to_document(record), allow_nan=False, separators=(",", ":"))
    try:
        write_whole(path, f"{text}\n".encode())
    except OSError as error:
        raise UsageError(f"cannot save results in {path.parent}: {error.strerror}") from error


def read(path: Path) -> Record:
    """Return the record in a stored file, or raise `UnreadableError`."""
    try:
        document = msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnreadableError(f"damaged: {error}") from error
    return from_document(document)


def _upgraded(entry: dict[str, Any]) -> dict[str, Any]:
    """Add `ran_apart` to an entry of a release that stored it only as a warning."""
    return {"ran_apart": "ran by itself, not interleaved" in str(entry.get("warnings"))} | entry


def _rounded(value: Any) -> Any:
    """Drop digits that are only noise, and make what JSON cannot hold null."""
    if isinstance(value, float):
        return float(f"{value:.{_KEPT_DIGITS}g}") if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(k): v if k == "settings" else _rounded(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return value
