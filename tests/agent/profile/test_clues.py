"""The clues that one fetch gives, with the real libraries."""

import io
import sys
from functools import partial

import numpy as np
import pytest
from PIL import Image

from bench_lib.agent.profile.clues import fetch_with_clues
from bench_lib.agent.profile.stack_sampler import StackSampler


@pytest.mark.parametrize("compression", ["gzip", None])
def test_only_a_compressed_chunk_has_to_be_read_whole(tmp_path, compression):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        rows = file.create_dataset("x", (100, 8), "f4", chunks=(50, 8), compression=compression)
        _, clues = fetch_with_clues(lambda: rows[3])
    assert clues == ({"hdf5_chunk_bytes": 1600, "hdf5_read_bytes": 32} if compression else {})


def test_the_decoded_size_follows_a_draft(tmp_path):
    Image.new("RGB", (640, 480)).save(tmp_path / "a.jpg")

    def read(size):
        with Image.open(tmp_path / "a.jpg") as image:
            image.draft("RGB", size)
            return np.asarray(image.resize((32, 32)))

    assert fetch_with_clues(lambda: read((640, 480)))[1] == {"decoded_size": (640, 480)}
    assert fetch_with_clues(lambda: read((32, 32)))[1] == {"decoded_size": (80, 60)}


def test_arrays_are_advised_only_for_columns_that_are_long_enough_to_gain():
    datasets = pytest.importorskip("datasets")
    long = {"mel": [[[1.0] * 128] * 128], "wave": [[1.0] * 9000]}
    short = {"box": [[[1.0] * 4]], "ids": [[1] * 500], "words": [["a"] * 9000]}
    table = datasets.Dataset.from_dict(long | short)
    read = datasets.Dataset.__getitem__
    row, clues = fetch_with_clues(lambda: table[0])
    assert clues == {"nested_columns": ("mel",), "long_columns": ("wave",), "table_columns": 5}
    assert (row, datasets.Dataset.__getitem__) == (table[0], read)


@pytest.fixture
def reads(tmp_path):
    """For each library, a read of row `i` that goes through all 500 rows, and one that does not."""
    datasets, h5py, pd = map(pytest.importorskip, ("datasets", "h5py", "pandas"))
    rows = np.random.default_rng(0).random((500, 40))
    table = datasets.Dataset.from_dict({"x": rows})
    frame = pd.DataFrame(rows).assign(name="a")
    np.savez_compressed(tmp_path / "a.npz", x=rows, y=rows[:9])
    with h5py.File(tmp_path / "a.h5", "w") as file, np.load(tmp_path / "a.npz") as archive:
        stored = file.create_dataset("x", data=rows, compression="gzip")
        yield {
            "slice": (lambda i: table[:]["x"][i], lambda i: table[i : i + 4]["x"]),
            "column": (lambda i: list(table["x"])[i], lambda i: table["x"][i]),
            "values": (lambda i: frame.values[i], lambda i: frame.iloc[i].values),
            "hdf5": (lambda i: stored[:][i], lambda i: stored[i]),
            "npz": (lambda i: archive["x"][i], lambda i: archive["y"][i]),
        }


@pytest.mark.parametrize("kind", ["slice", "column", "values", "hdf5", "npz"])
def test_a_whole_read_is_a_clue_only_when_it_is_repeated(reads, monkeypatch, kind):
    monkeypatch.setattr("bench_lib.agent.profile.clues._NOTABLE_SHARE", 0)
    for read, rows in zip(reads[kind], (500, None), strict=True):
        earlier = set()
        first, second = (fetch_with_clues(partial(read, i), earlier)[1] for i in range(2))
        assert (first.get("whole_rows"), second.get("whole_rows")) == (None, rows)


def test_a_watched_call_keeps_its_caller_in_the_sampled_stack(tmp_path):
    sampler = StackSampler()
    sampler.stage = "fetch"

    class Sampled(io.BytesIO):
        def read(self, *size):
            sampler.tick(0, sys._getframe())
            return super().read(*size)

    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    image = Image.open(Sampled((tmp_path / "a.png").read_bytes()))
    sampler.hand_over()

    def users_fetch():
        return image.load()

    fetch_with_clues(users_fetch)
    stacks = sampler.hand_over()
    assert stacks and all("users_fetch" in stack and "noting" not in stack for stack in stacks)
