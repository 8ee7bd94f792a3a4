"""What the two calibration workloads share: windows with their targets, and the cache of them."""

import hashlib
import pickle
import random
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import TensorDataset

from .base import Options, Plan

VOCAB_SIZE = 32_000  # Llama's.
IGNORED = -100

Tokens: TypeAlias = NDArray[np.int64]
Choose: TypeAlias = Callable[[random.Random], Tokens]
"""Picks the text that the next window is cut from."""


def draw_windows(choose: Choose, samples: int, seq_len: int, seed: int) -> Tensor:
    generator = random.Random(seed)
    windows = []
    for _ in range(samples):
        text = choose(generator)
        start = generator.randint(0, len(text) - seq_len - 1)  # Never the last window, as upstream.
        windows.append(text[start : start + seq_len])
    return torch.from_numpy(np.stack(windows))


def with_targets(windows: Tensor) -> TensorDataset:
    targets = windows.clone()
    targets[:, :-1] = IGNORED
    return TensorDataset(windows, targets)


def cache_key(texts: Sequence[Tokens], *parameters: object) -> str:
    digest = hashlib.sha256(repr((parameters, [len(text) for text in texts])).encode())
    for text in texts:
        digest.update(text.data)
    return digest.hexdigest()


def cached(path: Path, draw: Callable[[], Tensor]) -> Tensor:
    """Load the windows at `path`; if they are missing or damaged, draw and store them."""
    if zipfile.is_zipfile(path):
        with suppress(RuntimeError, pickle.UnpicklingError):
            return cast(Tensor, torch.load(path, weights_only=True))
    windows = draw()
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        torch.save(windows, draft)
        draft.replace(path)
    return windows


def windows_plan(name: str, texts: Sequence[Tokens], choose: Choose, options: Options) -> Plan:
    parameters = options["samples"], options["seq_len"], options["seed"]

    def draw() -> Tensor:
        return draw_windows(choose, *parameters)

    if options["cache"] == "off":
        return Plan(lambda: with_targets(draw()))

    root = tempfile.mkdtemp(prefix="dlbench-cache-")
    warm = options["cache"] == "warm"

    def through_cache() -> TensorDataset:
        folder = root if warm else tempfile.mkdtemp(dir=root)
        path = Path(folder, f"{cache_key(texts, name, *parameters)}.pt")
        return with_targets(cached(path, draw))

    weakref.finalize(through_cache, shutil.rmtree, root, ignore_errors=True)
    if warm:
        through_cache()
    return Plan(through_cache)
