"""Ray Train on two workers, with a DataLoader or with Ray Data. Rank 1 collates slowly."""

import json
import sys
import time
from pathlib import Path

import ray
import ray.train.torch
import torch
from torch.utils.data import DataLoader

from bench_lib.backends.ray_instance import connect


def slow_on_rank_1(rows):
    time.sleep(0.1 * ray.train.get_context().get_world_rank())
    return {"id": torch.tensor(rows)}


def train(config):
    torch.manual_seed(0)
    model = ray.train.torch.prepare_model(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    if config["source"] == "ray-data":
        batches = ray.train.get_dataset_shard("train").iter_torch_batches(batch_size=8)
    else:
        loader = DataLoader(range(10**5), 8, collate_fn=slow_on_rank_1)
        batches = ray.train.torch.prepare_data_loader(loader)
    try:
        for _ in range(2):
            for batch in batches:
                model(batch["id"].float()[:, None]).sum().backward()
                optimizer.step()
    finally:
        Path(config["folder"], f"left-{ray.train.get_context().get_world_rank()}").touch()


connect(None)
source = sys.argv[1]
assert source != "ray-data" or len(ray.data.range(320).to_pandas()) == 320
ray.train.torch.TorchTrainer(
    train,
    train_loop_config={"source": source, "folder": str(Path.cwd())},
    datasets={"train": ray.data.range(320)} if source == "ray-data" else None,
    scaling_config=ray.train.ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.25}),
    run_config=ray.train.RunConfig(storage_path=str(Path.cwd() / "ray")),
).fit()
print(json.dumps({"finished": True}))
