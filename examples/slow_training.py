"""The slow training script that docs/guide.md mends."""

import time

import torch
from slow_loader import Clips, collate
from torch.utils.data import DataLoader, Subset


def main():
    dataset = Subset(Clips(), range(1024))
    loader = DataLoader(dataset, batch_size=16, shuffle=True, collate_fn=collate)
    model = torch.nn.Linear(16_000, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5)
    for clips in loader:
        optimizer.zero_grad()
        model(clips).square().mean().backward()
        optimizer.step()
        time.sleep(0.05)  # Stands for a larger model on a GPU.


if __name__ == "__main__":
    main()
