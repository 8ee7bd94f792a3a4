"""A stream that every worker reads whole. docs/audit.md shows how that is found."""

import torch
from torch.utils.data import DataLoader, IterableDataset


class Rows(IterableDataset):
    def __iter__(self):
        return iter(torch.arange(8000).view(1000, 8))


def make_loader():
    return DataLoader(Rows(), batch_size=10)
