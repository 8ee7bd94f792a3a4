"""By default, a batch is plain, dense tensors that share nothing, however it was loaded."""

import io
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from bench_lib import loading
from bench_lib.loading import (
    ArrayBatches,
    BatchLoader,
    BatchSource,
    CausalBatches,
    CompactCollate,
    DevicePrefetcher,
    ImageBatches,
    MockGPTBatches,
    PairBatches,
    RaggedRows,
    TokenWindows,
    precollated,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*pin_memory")

ROWS = RaggedRows.of([range(1, 3 + n) for n in range(6)])


class Views(BatchSource):
    """Returns every kind of tensor that is not the batch's own."""

    def __init__(self, width):
        self.data = torch.arange(6 * width).view(6, width)
        self.constant = torch.ones(width)
        self.in_shared_memory = torch.ones(2 * width).share_memory_()

    def __len__(self):
        return 6

    def gather(self, indices):
        fresh = self.data[indices]
        return {
            "of the data": self.data[indices[0] : indices[-1] + 1],
            "tokens": fresh[:, :-1],
            "labels": fresh[:, 1:],
            "once": fresh,
            "twice": fresh,
            "flat": fresh.view(-1),
            "transposed": self.data[indices].T,
            "expanded": self.constant.expand(2, -1),
            "kept": self.constant,
            "shared": self.in_shared_memory,
        }


def token_windows(folder, dtype="u2", shards=1, seq_len=8):
    for shard in range(shards):
        np.save(folder / f"{shard}.npy", np.arange(6 // shards * seq_len + 1).astype(dtype))
    return TokenWindows([folder / f"{shard}.npy" for shard in range(shards)], seq_len)


def arrays(order):
    values = np.arange(72).reshape(6, 3, 4).copy(order)
    return ArrayBatches({"x": values, "again": values})


def images(folder):
    for index in range(6):
        Image.new("L", (9, 9), 40 * index).save(folder / f"{index}.png")
    return ImageBatches(folder, 300, crop="centre", note=print)


SOURCES = {
    "images": images,
    "arrays": lambda _: arrays("C"),
    "arrays by column": lambda _: arrays("F"),
    "tokens": token_windows,
    "int64 shards": partial(token_windows, dtype="i8", shards=2),
    "long tokens": partial(token_windows, seq_len=40_000),
    "causal": lambda _: CausalBatches(ROWS, 0, multiple=4, shift=True),
    "pairs": lambda _: PairBatches(ROWS, [1] * 6, np.ones((3, 6)).T),
    "mock": lambda _: MockGPTBatches(6, 8, mask=True),
    "compiled mock": lambda _: MockGPTBatches(6, 600, mask=True, compiled=True),
    "a user's": lambda _: Views(4),
    "a user's, large": lambda _: Views(80_000),
}


def assert_own_batches(loader):
    """Overwrite each field in turn, as batches come, and see that no other one changes."""
    expected = [{name: field.clone() for name, field in batch.items()} for batch in loader]
    assert len(expected) == 3
    kept = []
    for batch, values in zip(loader, expected, strict=True):
        torch.save(batch, saved := io.BytesIO())
        loaded = torch.load(io.BytesIO(saved.getvalue()))
        for name, field in batch.items():
            assert (name, type(field), field.is_contiguous()) == (name, torch.Tensor, True)
            assert torch.equal(field, values[name]), name
            assert torch.equal(loaded[name], field), name
            assert loaded[name].untyped_storage().nbytes() == field.nbytes, name
            mark = np.array(-1 - len(kept)).astype(field.numpy().dtype)
            field.numpy()[...] = mark
            kept.append((field, mark))
    assert all((field.numpy() == mark).all() for field, mark in kept)
    torch.testing.assert_close(next(iter(loader)), expected[0])


def workers(count):
    return {"num_workers": count, "persistent_workers": count > 0}


def test_every_source_is_covered(tmp_path):
    offered = {getattr(loading, name) for name in loading.__all__}
    built_in = offered & set(BatchSource.__subclasses__())
    assert built_in <= {type(make(tmp_path)) for make in SOURCES.values()}


@pytest.mark.parametrize("count", [0, 1, 2])
@pytest.mark.parametrize("source", SOURCES)
def test_every_source_with_any_workers(tmp_path, source, count):
    assert_own_batches(BatchLoader(SOURCES[source](tmp_path), 2, **workers(count)))


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_in_a_stock_loader(tmp_path, source):
    assert_own_batches(DataLoader(SOURCES[source](tmp_path), 2, collate_fn=precollated))


@pytest.mark.parametrize("arguments", [workers(0), workers(1), {"pin_memory": True}], ids=str)
@pytest.mark.parametrize("width", [4, 80_000])
def test_whatever_a_transform_returns(width, arguments):
    def transform(batch):
        return views.gather(batch["id"].numpy()) | {"id": batch["id"], "label": batch["id"]}

    views = Views(width)
    source = ArrayBatches({"id": range(6)})
    assert_own_batches(BatchLoader(source, 2, transform=transform, **arguments))


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("width", [4, 80_000])
def test_whatever_a_compact_collate_returns(width, count):
    collate = CompactCollate(Views(width).gather)
    assert_own_batches(DataLoader(range(6), 2, collate_fn=collate, **workers(count)))


def test_views_behind_a_prefetcher_without_a_device():
    def collate(indices):
        return Views(4).gather(indices)

    assert_own_batches(DevicePrefetcher(DataLoader(range(6), 2, collate_fn=collate), "cpu"))


def test_sharing_is_asked_for_by_name():
    batch = next(iter(BatchLoader(MockGPTBatches(6, 8, materialise=False), 2)))
    assert batch["labels"].data_ptr() == batch["tokens"].data_ptr() + 8
    assert batch["loss_mask"].stride(0) == 0
    source = Views(4)
    source.materialise = False
    assert next(iter(BatchLoader(source, 2)))["kept"] is source.constant
