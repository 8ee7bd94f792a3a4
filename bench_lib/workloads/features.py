"""Dense float samples that cost nothing to fetch, so that moving their bytes is all the work."""

import math
import re
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..errors import UsageError
from .base import Options, Plan

FLOATS_IN_A_PAGE = 1024


class Features(Dataset[dict[str, Tensor]]):
    """Overlapping views of one buffer: all distinct, yet 9 MB by default and not 1.2 GB."""

    def __init__(self, samples: int, shape: tuple[int, ...], seed: int) -> None:
        size = math.prod(shape)
        stride = min(size, FLOATS_IN_A_PAGE)
        values = np.random.default_rng(seed).random(size + (samples - 1) * stride, np.float32)
        self.samples = torch.from_numpy(values).unfold(0, size, stride)
        self.shape = shape

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return {"features": self.samples[index].view(self.shape)}


def plan(options: Options) -> Plan:
    text = options["shape"]
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*)*", text):
        raise UsageError(f"shape is positive sizes joined by x, such as 3x224x224, not {text!r}")
    shape = tuple(map(int, text.split("x")))
    return Plan(partial(Features, options["samples"], shape, options["seed"]), has_floats=True)
