"""Data-parallel training under srun or torchrun, in which one rank can be made slow."""

import argparse
import os
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Points(Dataset):
    def __init__(self, delay):
        self.delay = delay

    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        time.sleep(self.delay)
        return torch.full((4,), index / 1e5)


parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=24)
parser.add_argument("--slow", choices=["reads", "forward"], help="On rank 1.")
parser.add_argument("--same-data", action="store_true")
parser.add_argument("--api-key", help="Unused.")
flags = parser.parse_args()

if "RANK" not in os.environ:
    os.environ["RANK"] = os.environ["SLURM_PROCID"]
    os.environ["WORLD_SIZE"] = os.environ["SLURM_NTASKS"]
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
dist.init_process_group("gloo")
slow = flags.slow if dist.get_rank() == 1 else None
points = Points(0.05 if slow == "reads" else 0.0)
sampler = DistributedSampler(points, rank=0 if flags.same_data else None)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step, batch in enumerate(DataLoader(points, 2, sampler=sampler), 1):
    time.sleep(0.1 if slow == "forward" else 0.01)
    model(batch).sum().backward()
    optimizer.step()
    if step == flags.steps:
        break
dist.destroy_process_group()
