"""Finds out which ranks split the data, and which split the model and so are given the same data.

It only reads: it imports no framework, and makes no collective call.
"""

import gc
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from . import torch_internals
from .loaders import parts_of

_DATA = re.compile(r"dp|data|batch|replica|shard")
_CONTEXT = re.compile(r"(^|_)[cs]p($|_)|context|seq|ring|ulysses")
_MODEL = re.compile(r"(^|_)[tpm]p($|_)|tensor|pipe|stage|model")
"""What people call the dimensions of a device mesh."""
_REPLICA_NAMES = (
    ("num_replicas", "rank"),
    ("data_parallel_size", "data_parallel_rank"),
    ("dp_world_size", "dp_rank"),
    ("dp_size", "dp_rank"),
)
_PROCESS_NAMES = (("world_size", "rank"), ("num_processes", "process_index"))
"""These are often left at a default of one process, which tells nothing."""
_MESH = "torch.distributed.device_mesh:DeviceMesh"
_DDP = "torch.nn.parallel:DistributedDataParallel"
_FSDP = "torch.distributed.fsdp:FullyShardedDataParallel"
_DTENSOR = "torch.distributed.tensor:DTensor"
_STAGE = "torch.distributed.pipelining:PipelineStage"


class _Share(NamedTuple):
    """This rank's place among those that split the data."""

    rank: int
    size: int
    context: int = 1
    """How many ranks split each sequence. They average gradients, though their data is the same."""


def rank_and_world_size() -> tuple[int, int]:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(world_size)) if rank.isdigit() and world_size.isdigit() else (0, 1)


def data_parallel_rank(dataloader: Any) -> int | None:
    """Return which share of the data this rank is meant to get, or None if nothing shows it.

    Ranks with the same answer split the model. The model's word goes before the sampler's, since
    the sampler may be the fault. With several ranks, this searches the heap once.
    """
    rank, world_size = rank_and_world_size()
    if world_size == 1:
        return 0
    for ask in (_of_megatron, _of_accelerate, _of_the_model):
        with suppress(Exception):  # Another version of a framework, or a group that has ended.
            if (found := ask(rank, world_size)) is not None:
                return found
    return _of_the_sampler(dataloader, rank, world_size)


def _of_megatron(rank: int, world_size: int) -> int | None:
    state = sys.modules.get("megatron.core.parallel_state")
    if state and state.model_parallel_is_initialized():
        return int(state.get_data_parallel_rank())
    return None


def _of_accelerate(rank: int, world_size: int) -> int | None:
    state = _imported("accelerate.state:AcceleratorState")
    # Making a state would set it up, if the script has not.
    config = state and state._shared_state.get("parallelism_config")
    if config and config.total_size == world_size:
        return int(rank // config.non_data_parallel_size)
    return None


def _of_the_model(rank: int, world_size: int) -> int | None:
    if not (dist.is_available() and dist.is_initialized()):
        return None
    live = live_instances(_MESH, _DDP, _FSDP, torch_internals.FSDP_GROUP, _DTENSOR, _STAGE)
    named = (_by_names(mesh) for mesh in live[_MESH] if mesh.size() == world_size)
    # One mesh may fold the context's dimension into the data's, where another keeps it apart.
    meshed = min(filter(None, named), key=lambda share: share.size, default=None)
    wrapped = max(_averaging(live), key=lambda share: share.size, default=None)
    if meshed and not (wrapped and wrapped.size > meshed.size * meshed.context):
        return meshed.rank
    if wrapped:
        return wrapped.rank
    if any(stage.group_size == world_size for stage in live[_STAGE]):
        return 0
    # With no FSDP, a weight that is cut over all ranks is tensor parallelism.
    cut = (tensor for tensor in live[_DTENSOR] if all(p.is_shard() for p in tensor.placements))
    spanning = (tensor for tensor in cut if tensor.device_mesh.size() == world_size)
    return 0 if any(isinstance(tensor, torch.nn.Parameter) for tensor in spanning) else None


def _by_names(mesh: Any) -> _Share | None:
    """Read a mesh of all ranks. One dimension of unknown meaning leaves the answer open."""
    if not mesh.mesh_dim_names:
        return None
    data, context = [], 1
    for name, place, size in zip(
        mesh.mesh_dim_names, mesh.get_coordinate(), mesh.shape, strict=True
    ):
        name = name.lower()
        if size == 1:
            continue
        if _DATA.search(name) and not _MODEL.search(name):
            data.append((place, size))
        elif _CONTEXT.search(name):
            context *= size
        elif _DATA.search(name) or not _MODEL.search(name):
            return None
    return _flattened(data)._replace(context=context)


def _averaging(live: dict[str, list[Any]]) -> Iterator[_Share]:
    """Yield this rank's place in each group over which DDP or FSDP averages gradients."""
    wrappers = [[module.process_group] for module in live[_DDP]]
    for wrapper in (*live[_FSDP], *live[torch_internals.FSDP_GROUP]):
        wrappers.append(torch_internals.fsdp_groups(wrapper))
    for groups in wrappers:
        yield _flattened([(group.rank(), group.size()) for group in groups])


def _flattened(places: list[tuple[int, int]]) -> _Share:
    """Return one place for a place and a size in each of several dimensions."""
    rank = 0
    for place, size in places:
        rank = rank * size + place
    return _Share(rank, math.prod(size for _, size in places))


def _of_the_sampler(dataloader: Any, rank: int, world_size: int) -> int | None:
    for part in parts_of(dataloader):
        held = getattr(part, "__dict__", {})
        for names in (*_REPLICA_NAMES, *_PROCESS_NAMES):
            size, place = map(held.get, names)
            if not (isinstance(size, int) and isinstance(place, int)):
                continue
            if size == world_size:  # Each rank is to get a share, whichever it asked for.
                return rank
            if 0 <= place < size < world_size and (size > 1 or names in _REPLICA_NAMES):
                return place
    return None


def live_instances(*names: str) -> dict[str, list[Any]]:
    """Return the live objects of each `module:Class`, with those of its subclasses."""
    kinds = {kind: name for name in names for kind in _family(_imported(name))}
    live: dict[str, list[Any]] = {name: [] for name in names}
    # An instance refers to its class. `get_objects` would hold other threads' half-built tuples.
    for thing in gc.get_referrers(*kinds):
        if name := kinds.get(type(thing)):
            live[name].append(thing)
    return live


def _family(kind: Any) -> Iterator[type]:
    if kind is not None:
        yield kind
        for subclass in type.__subclasses__(kind):
            yield from _family(subclass)


def _imported(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(sys.modules.get(module), attribute, None)
