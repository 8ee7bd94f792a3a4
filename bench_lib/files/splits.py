"""Finds the text files to read: the shards of a folder or glob, or one split of a dataset."""

import json
import re
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from ..core.wording import setting
from ..errors import UsageError, not_installed
from ..loading.shards import files_of_split, is_sharded, list_files, note_left_out, training_files
from ..system.cache import built_once, digest
from .chats import is_chat
from .formats import MOST_CHARACTERS, data_suffix

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def text_shards(path: Path, note: Callable[[str], object]) -> list[Path]:
    """Return a file itself, the matches of a glob, or a folder's shards of its training split."""
    if not is_sharded(path):
        if not path.is_file():
            raise UsageError(
                f"{path}: {'it is no regular file' if path.exists() else 'no such file'}"
            )
        return [path]
    files = list_files(path)
    if not files:
        raise UsageError(f"{path}: no data file is there")
    if not path.is_dir():
        return files
    # An archive that was unpacked in place would give its rows twice.
    unpacked = {file.with_name(file.name + end) for file in files for end in _COMPRESSED}
    known = [file for file in files if data_suffix(file) and file not in unpacked]
    candidates = known or files
    shards = _of_one_format(path, training_files(path, candidates) or candidates)
    note_left_out(path, files, shards, note)
    return shards


def split_file(text: str, split: str, note: Callable[[str], object]) -> Path:
    """Return a folder's first shard of `split`, as upstream reads C4, or else the path."""
    folder = Path(text).expanduser().absolute()
    if not folder.is_dir():
        return folder
    found = files_of_split(folder, list_files(folder), split)
    kinds = {(path.parent, re.sub(r"\d+", "", path.name)) for path in found}
    if len(kinds) != 1:
        raise UsageError(f"{folder}: {_listed(found, folder)} the {split} split; name one file")
    if len(found) > 1:
        note(f"Only {found[0].name} was read, the first of {len(found):,} shards.")
    return found[0]


def downloaded_split(name: str, split: str, max_rows: int | None) -> Path:
    """Stream a split's text into the cache once, and return the file. `name` is `NAME[:CONFIG]`."""
    if find_spec("datasets") is None:
        raise not_installed("datasets")

    def build(folder: Path) -> None:
        import datasets

        repository, _, config = name.partition(":")
        with (folder / "rows.jsonl").open("w") as file:
            try:
                rows = datasets.load_dataset(
                    repository, config or None, split=split, streaming=True
                )
                for row in islice(rows, max_rows):
                    texts = {k: v for k, v in row.items() if type(v) is str or is_chat(v)}
                    file.write(json.dumps(texts, default=str) + "\n")
                    if file.tell() > MOST_CHARACTERS:
                        fewer = setting("max_rows", placeholder="N")
                        raise ValueError(f"it is too large; read less of it with {fewer}")
            except Exception as error:  # The hub, the network and each format have their own.
                cause = str(error).strip().partition("\n")[0]
                raise UsageError(f"cannot load the {split} split of {name}: {cause}") from None

    return built_once(f"dataset-{digest([], name, split, max_rows)}", build) / "rows.jsonl"


def _of_one_format(folder: Path, files: Sequence[Path]) -> list[Path]:
    """Return the files of the only format, or of the only one whose files are numbered."""
    by_suffix: dict[str | None, list[Path]] = {}
    for file in files:
        by_suffix.setdefault(data_suffix(file), []).append(file)
    groups = list(by_suffix.values())
    numbered = [group for group in groups if re.search(r"\d", group[0].name.removesuffix(".bz2"))]
    if len(groups) > 1 and len(numbered) != 1:
        examples = [group[0] for group in groups]
        raise UsageError(
            f"{folder}: {_listed(examples, folder)} the data; "
            f"give a glob, such as {folder / '**' / '*'}{examples[0].suffix}"
        )
    return (numbered or groups)[0]


def _listed(paths: Sequence[Path], folder: Path) -> str:
    names = ", ".join(str(path.relative_to(folder)) for path in paths[:4])
    return f"any of {names} could be" if paths else "no file is named as"
