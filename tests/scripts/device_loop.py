"""A loop on a device, fed from the host or from the device itself. It prints its time a step."""

import json
import sys
import time

import torch
from torch.utils.data import DataLoader

device, source, wait_s = sys.argv[1], sys.argv[2], float(sys.argv[3])
batch = torch.zeros(4096, 4096 if device == "cuda" else 64)
if source == "device":
    batch = batch.to(device)
elif source == "pinned":
    batch = batch.pin_memory()
model = torch.nn.Linear(batch.shape[1], batch.shape[1], device=device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
ends = []
for inputs in DataLoader(range(200), collate_fn=lambda _: time.sleep(wait_s) or batch):
    loss = model(inputs.to(device, non_blocking=True)).sum()
    loss.backward()
    optimizer.step()
    loss.item()
    ends.append(time.perf_counter())
print(json.dumps({"step_s": (ends[-1] - ends[99]) / 100}))
