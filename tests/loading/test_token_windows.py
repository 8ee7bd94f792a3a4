import gzip
import pickle
import struct

import numpy as np
import pytest
import torch

from bench_lib.loading import TokenWindows

IDS = np.random.default_rng(0).integers(50_257, size=1000)


def megatron(folder, dtype=np.uint16, code=8):
    lengths = np.array([300, 700], np.int32)
    pointers = np.array([0, 300 * np.dtype(dtype).itemsize])
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, 2, 3)
    (folder / "a.b.idx").write_bytes(
        header + b"".join(map(bytes, [lengths, pointers, np.arange(3)]))
    )
    IDS.astype(dtype).tofile(folder / "a.b.bin")


def assert_windows(path, ids=IDS, **arguments):
    source = TokenWindows(path, 100, **arguments)
    batch = source.__getitems__([8, 0])
    assert len(source) == 9
    assert batch["tokens"].dtype == batch["labels"].dtype == torch.int64
    assert batch["tokens"].tolist() == [ids[800:900].tolist(), ids[:100].tolist()]
    assert batch["labels"].tolist() == [ids[801:901].tolist(), ids[1:101].tolist()]


@pytest.mark.parametrize(
    ("dtype", "ids"),
    [("u2", IDS), ("u2", IDS % 300), ("u4", IDS), ("u4", IDS * 5), ("u4", IDS % 4), ("i8", IDS)],
)
def test_a_flat_files_type_is_found(tmp_path, dtype, ids):
    ids.astype(dtype).tofile(tmp_path / "TRAIN.BIN")
    assert_windows(tmp_path / "TRAIN.BIN", ids)


def test_a_type_in_doubt_must_be_named(tmp_path):
    (IDS % 4).astype("u2").tofile(path := tmp_path / "dna.bin")
    with pytest.raises(ValueError, match="equally well as uint16 and as uint32"):
        TokenWindows(path, 100)
    assert_windows(path, IDS % 4, dtype="uint16")


@pytest.mark.parametrize("array", [IDS, IDS.astype(">u2"), IDS.astype("i4").reshape(10, 100)])
def test_npy(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    assert_windows(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["a.b", "a.b.bin", "a.b.idx"])
@pytest.mark.parametrize(("dtype", "code"), [(np.uint16, 8), (np.int32, 4)])
def test_megatron(tmp_path, name, dtype, code):
    megatron(tmp_path, dtype, code)
    assert_windows(tmp_path / name)


def test_the_header_of_llm_c_is_not_read_as_tokens(tmp_path):
    header = struct.pack("<3i", 20240520, 1, len(IDS)).ljust(1024, b"\0")
    (tmp_path / "a.bin").write_bytes(header + IDS.astype("u2").tobytes())
    assert_windows(tmp_path / "a.bin")


@pytest.mark.parametrize("name", ["a.b.bin", "a.b.idx", "flat.bin", "a.npy"])
def test_a_truncated_file_is_named(tmp_path, name):
    megatron(tmp_path)
    IDS.astype("u2").tofile(tmp_path / "flat.bin")
    np.save(tmp_path / "a.npy", IDS)
    (path := tmp_path / name).write_bytes(path.read_bytes()[:-3])
    with pytest.raises(ValueError, match=f"{name}: .*truncated"):
        TokenWindows(path, 100)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: np.save(file, np.array([{}] * 200)), "integers, not object"),
        (lambda file: np.save(file, IDS / 2), "integers, not float64"),
        (lambda file: np.save(file, IDS.reshape(10, 100).T), "stored by column"),
        (lambda file: torch.save(torch.tensor(IDS), file), "zip archive"),
        (lambda file: pickle.dump(IDS, file), "a pickle"),
        (lambda file: file.write(gzip.compress(IDS.tobytes())), "gzip"),
        (lambda file: file.write(b"some plain words\n" * 100), "this is text"),
        (lambda file: file.write(IDS[:100].tobytes()), "100 tokens, and needs over 100"),
        (lambda file: None, "only 0 bytes"),
    ],
)
def test_what_is_no_token_file_is_refused(tmp_path, write, message):
    with (tmp_path / "a.bin").open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match=message):
        TokenWindows(tmp_path / "a.bin", 100)


def test_pickling_leaves_the_tokens_in_the_file(tmp_path):
    IDS.tofile(tmp_path / "a.bin")
    source = TokenWindows(tmp_path / "a.bin", 100)
    first = source[3]
    pickled = pickle.dumps(source)
    assert len(pickled) < 1000
    torch.testing.assert_close(pickle.loads(pickled)[3], first)
