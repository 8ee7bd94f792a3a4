"""Megatron Energon: indexed tar shards, through a task encoder."""

import json
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from megatron import energon
from megatron.energon.epathlib import EPath

from ..workloads.base import CaseSettings, RawSample, WorkloadPlan
from .conversion import converted
from .tar_shards import raw_sample_of, write_tars
from .third_party import (
    DATALOADER_ONLY,
    SHUFFLED_BATCHES,
    refuse_tails_in_workers,
    third_party_plan,
)

_CRUDE = {"__module__": "megatron.energon", "__class__": "CrudeWebdataset"}


def _cook(members: Any) -> Any:
    return members


class _Encoder(energon.TaskEncoder):  # type: ignore[misc]
    cookers = (energon.Cooker(energon.stateless(_cook)),)
    decoder = None

    def __init__(self, collate: Callable[[list[RawSample]], Any]) -> None:
        super().__init__()
        self._collate = collate

    def batch(self, samples: list[RawSample]) -> Any:
        return self._collate(list(map(raw_sample_of, samples)))


def prepare(plan: WorkloadPlan, settings: CaseSettings) -> Callable[[], Iterable[Any]]:
    plan, delivery = third_party_plan(plan, settings, DATALOADER_ONLY)
    refuse_tails_in_workers(settings)
    copy = converted(plan, settings, "energon", _write)
    location = _through_msc(copy.bucket.name) + "/data" if copy.bucket else copy.folder
    size = settings["batch_size"]
    shuffle = plan.shuffle_seed is not None

    def build() -> Iterable[Any]:
        seed = (plan.shuffle_seed or 0) % 2**31
        dataset = energon.get_train_dataset(
            location,
            worker_config=energon.WorkerConfig(
                rank=0, world_size=1, num_workers=settings["num_workers"], seed_offset=seed
            ),
            task_encoder=_Encoder(copy.collate(settings)),
            batch_size=size,
            batch_drop_last=settings["drop_last"],
            shuffle_buffer_size=SHUFFLED_BATCHES * size if shuffle else None,
            shuffle_over_epochs_multiplier=1 if shuffle else None,
            parallel_shard_iters=None if shuffle else 1,
            max_samples_per_sequence=None,
            repeat=False,
        )
        if copy.bucket:
            # Its forked workers would share the connection that read the index, and mix replies.
            EPath(location).fs._storage_provider._s3_client.close()
        return delivery.wrap(energon.get_loader(dataset))

    return build


def _through_msc(bucket: str) -> str:
    """Give NVIDIA's Multi-Storage Client a profile for the bucket, and return its address."""
    options = {"base_path": bucket, "endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
    profile = {"storage_provider": {"type": "s3", "options": options}}
    config = Path(tempfile.mkdtemp(), "msc.json")  # The trial's folder, which is removed with it.
    config.write_text(json.dumps({"profiles": {"dlbench": profile}}))
    os.environ["MSC_CONFIG"] = str(config)
    return "msc://dlbench"


def _write(raw_samples: Iterable[RawSample], folder: Path, in_a_shard: int) -> None:
    """Write the shards, and index them as `energon prepare` does."""
    write_tars(raw_samples, folder, in_a_shard)
    energon.BaseWebdatasetFactory.prepare_dataset(
        folder,
        sorted(path.name for path in folder.iterdir()),
        split_parts_ratio=[("train", 1)],
        workers=1,
    )
    (folder / ".nv-meta" / "dataset.yaml").write_text(json.dumps(_CRUDE))
