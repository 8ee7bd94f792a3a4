"""The slow loader that docs/diagnose.md mends."""

import time

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset


class Clips(Dataset):
    def __len__(self):
        return 4096

    def __getitem__(self, index):
        time.sleep(0.002)  # Stands for a read from remote storage.
        return np.random.default_rng(index).random(16_000, np.float32)


def collate(clips):
    return torch.tensor(clips)


def make_loader():
    return DataLoader(Clips(), batch_size=16, shuffle=True, collate_fn=collate)


def mended():
    return DataLoader(Clips(), batch_size=16, shuffle=True)
