"""What a loader's parts offer a training loop, and say of their own sampling."""

import itertools
from typing import Any

from torch.utils.data import Dataset, DistributedSampler, IterableDataset, Sampler

from ...introspect import torch_internals
from ...introspect.loaders import (
    dataloaders_in,
    draws_with_replacement,
    is_a,
    length_of,
    mixes_at_random,
    parts_of,
    pinning_note,
    wrappers_of,
)
from .readings import Traits


def describe(loader: Any, dataloaders: list[Any]) -> Traits:
    """Describe a loader, in which `dataloaders` were seen to run."""
    parts = [part for root in (loader, *dataloaders) for part in parts_of(root)]
    streams = [isinstance(inner.dataset, IterableDataset) for inner in dataloaders]
    return Traits(
        length=length_of(loader),
        workers=max((inner.num_workers for inner in dataloaders), default=None),
        dataset_size=length_of(dataloaders[0].dataset) if streams == [False] else None,
        drops_tail=_drops_tail(parts),
        with_replacement=any(map(draws_with_replacement, parts)),
        samples_at_random=any(map(mixes_at_random, parts)),
        has_set_epoch=bool(epoch_setters(loader)),
        stateful=stateful_part(loader) is not None,
        stream=any(streams),
        in_order=all(getattr(inner, "in_order", True) for inner in dataloaders),
        persistent_workers=any(inner.persistent_workers for inner in dataloaders),
        has_worker_init_fn=any(inner.worker_init_fn for inner in dataloaders),
        has_distributed_sampler=any(isinstance(part, DistributedSampler) for part in parts),
        libraries=sorted({type(part).__module__.partition(".")[0] for part in parts}),
        cycles=any(isinstance(part, itertools.cycle) for part in wrappers_of(loader)),
        notes=list(
            filter(
                None, [torch_internals.HOOKS.unavailable(), pinning_note(loader), _emptied(loader)]
            )
        ),
    )


def epoch_setters(loader: Any) -> list[Any]:
    """Return the methods that a training loop calls, and not those that the loader calls itself."""
    parts = parts_of(loader)
    driven = {id(part.sampler) for part in parts if is_a(part, "torchdata", "SamplerWrapper")}
    driven |= {id(part.dataset) for part in parts if is_a(part, "litdata", "StreamingDataLoader")}
    return [p.set_epoch for p in parts if hasattr(p, "set_epoch") and id(p) not in driven]


def stateful_part(loader: Any) -> Any | None:
    """Return the outermost part whose state covers the whole loader, if there is one."""
    dataloaders = len(dataloaders_in(loader))
    for part in wrappers_of(loader):
        if not (hasattr(part, "state_dict") and hasattr(part, "load_state_dict")):
            continue
        # accelerate's wrappers have both methods even when they keep no state.
        keeps_state = getattr(part, "use_stateful_dataloader", True)
        is_source = part is not loader and isinstance(part, Dataset | Sampler)
        if keeps_state and not is_source and len(dataloaders_in(part)) == dataloaders:
            return part
    return None


def _emptied(loader: Any) -> str | None:
    """Return a sentence if one of its DataLoaders has samples, and yet no batch."""
    for inner in dataloaders_in(loader):
        if length_of(inner) == 0 and (size := length_of(inner.dataset)):
            cause = "drop_last" if inner.drop_last else "its sampler"
            return f"A DataLoader in it has {size:,} samples, and {cause} leaves it no batch"
    return None


def _drops_tail(parts: list[Any]) -> bool | None:
    """Return whether it drops an incomplete last batch, or None if no part of it says."""
    said = [
        bool(vars(part)["drop_last"])
        for part in parts
        if "drop_last" in getattr(part, "__dict__", ()) and getattr(part, "batch_size", None)
    ]
    return any(said) if said else None
