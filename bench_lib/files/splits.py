"""Finds the file of one split: in a downloaded folder, or by its name in `datasets`."""

import json
import re
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from ..errors import UsageError, not_installed
from .cache import built_once, digest
from .lines import existing_file
from .tables import MOST_CHARACTERS

_SAME_SPLIT = {"validation": ("validation", "valid", "val", "dev")}


def split_file(text: str, split: str, note: Callable[[str], object]) -> Path:
    """A file is taken as it is. In a folder it is the split's first shard, as upstream reads C4."""
    folder = Path(text).expanduser().absolute()
    if not folder.is_dir():
        return existing_file(text)
    names = set(_SAME_SPLIT.get(split, [split]))
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and names & set(re.split(r"[^a-z]+", path.name.lower()))
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    kinds = {re.sub(r"\d+", "", str(path.relative_to(folder).parent / path.name)) for path in found}
    if len(kinds) != 1 or len({path.parent for path in found}) > 1:
        raise UsageError(f"{folder}: {_listed(found, folder)} the {split} split; name one file")
    if len(found) > 1:
        note(f"Only {found[0].name} was read, the first of {len(found):,} shards.")
    return found[0]


def downloaded_split(name: str, split: str, max_rows: int | None) -> Path:
    """`name` is `NAME` or `NAME:CONFIG`. Its text is streamed once into the cache."""
    if find_spec("datasets") is None:
        raise not_installed("datasets", "datasets")

    def build(folder: Path) -> None:
        import datasets

        repository, _, config = name.partition(":")
        with (folder / "rows.jsonl").open("w") as file:
            try:
                rows = datasets.load_dataset(
                    repository, config or None, split=split, streaming=True
                )
                for row in islice(rows, max_rows):
                    file.write(json.dumps({k: v for k, v in row.items() if type(v) is str}) + "\n")
                    if file.tell() > MOST_CHARACTERS:
                        raise ValueError("it is too large; read less of it with --set max_rows=N")
            except Exception as error:  # The hub, the network and each format have their own.
                cause = str(error).strip().partition("\n")[0]
                raise UsageError(f"cannot load the {split} split of {name}: {cause}") from None

    return built_once(f"dataset-{digest([], name, split, max_rows)}", build) / "rows.jsonl"


def _listed(paths: Sequence[Path], folder: Path) -> str:
    names = ", ".join(str(path.relative_to(folder)) for path in paths[:4])
    return f"any of {names} could be" if paths else "no file is named as"
