"""What the audio and video workloads share: their files and their order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from ..core.settings import Setting
from ..files.media_folder import list_media
from ..loading import BatchOrder
from .base import CaseSettings, Storage, WorkloadPlan, refuse_changes
from .latency import delayed


def media_files(
    settings: CaseSettings,
    suffixes: Sequence[str],
    default: Callable[[], Path],
    of_default: Mapping[str, Setting],
) -> Storage:
    """List the user's folder, or else the default one, which `of_default` describes."""
    if settings["path"]:
        refuse_changes(settings, of_default, "with path: it describes the default files")
    root = Path(settings["path"]).expanduser().absolute() if settings["path"] else default()
    storage = Storage()
    storage.files = list_media(root, suffixes, storage.note)
    return storage


def in_order(
    plan: WorkloadPlan, settings: CaseSettings, samples: int, lengths: ArrayLike | None = None
) -> WorkloadPlan:
    """Give a plan an order that is known ahead, so that the check decodes only a few batches."""
    plan = delayed(plan, settings["latency"])
    batching = {key: settings[key] for key in ("batch_size", "shuffle", "seed", "drop_last")}

    def for_rank(rank: int, ranks: int) -> WorkloadPlan:
        order = BatchOrder(samples, **batching, lengths=lengths, rank=rank, ranks=ranks)
        return replace(plan, batch_sampler=order, for_rank=for_rank)

    return for_rank(0, 1)
