"""Reach the tensors of a batch, however it is nested."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor


def map_tensors(function: Callable[[Tensor], Tensor], batch: Any) -> Any:
    """Return a new batch with `function` applied to each tensor. Containers keep their type."""
    if isinstance(batch, Tensor):
        return function(batch)
    if isinstance(batch, Mapping):
        return _mapping_like(batch, {k: map_tensors(function, v) for k, v in batch.items()})
    if isinstance(batch, list | tuple):
        items = [map_tensors(function, item) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        # dataclasses.replace would rerun __post_init__, and refuses fields with init=False.
        clone = copy.copy(batch)
        for field in dataclasses.fields(batch):
            object.__setattr__(clone, field.name, map_tensors(function, getattr(batch, field.name)))
        return clone
    return batch


def tensors_in(batch: Any) -> list[Tensor]:
    found: list[Tensor] = []

    def collect(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(collect, batch)
    return found


def _mapping_like(original: Any, items: dict[Any, Any]) -> Any:
    # A copy keeps what else the mapping carries, such as a BatchEncoding's encodings. Only these
    # two kinds are known to copy their storage rather than share it with the original.
    if isinstance(original, dict | UserDict):
        clone = copy.copy(original)
        for key, value in items.items():
            clone[key] = value
        return clone
    try:
        return type(original)(items)
    except TypeError:
        return items
