"""Raw samples in tar shards, as WebDataset and Energon read them."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import webdataset

from ..workloads.base import RawSample
from .conversion import in_shards

_EXTENSIONS = {np.ndarray: "npy", bytes: "bin", str: "txt", int: "cls"}
# The libraries' own decoders would also unpickle, given a member of that name.
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "npy": lambda data: np.lib.format.read_array(io.BytesIO(data)),
    "bin": bytes,
    "txt": bytes.decode,
    "cls": int,
}


def write_tars(raw_samples: Iterable[RawSample], folder: Path, in_a_shard: int) -> None:
    for number, shard in enumerate(in_shards(raw_samples, in_a_shard)):
        with (folder / f"shard-{number:03}.tar").open("wb") as f, webdataset.TarWriter(f) as tar:
            for place, raw_sample in enumerate(shard):
                members = {f"{name}.{_EXTENSIONS[type(v)]}": v for name, v in raw_sample.items()}
                tar.write({"__key__": f"{number:03}{place:09}", **members})


def raw_sample_of(members: RawSample) -> RawSample:
    named = ((name.split("."), data) for name, data in without_keys(members).items())
    return {name: _DECODERS[extension](data) for (name, extension), data in named}


def without_keys(sample: RawSample) -> dict[str, Any]:
    """Leave out `__key__` and the like, which the libraries add at every stage."""
    return {name: value for name, value in sample.items() if not name.startswith("__")}
