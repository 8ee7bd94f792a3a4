import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from bench_lib.backends import prepare
from bench_lib.errors import UsageError
from bench_lib.loading.image_decoding import decoded
from bench_lib.loading.image_folder import list_images

GREY = Image.fromarray(np.add.outer(np.arange(24) * 4, np.arange(32) * 4).astype(np.uint8))


def encoded(image, kind="PNG", **options):
    image.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


TURNED = (274, 3, 1, b"\6")
MISTYPED = (296, 2, 3, b"in")


def tags(*entries):
    """EXIF bytes, from each entry's tag, type, count and value."""
    packed = b"".join(struct.pack("<2HI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + packed + bytes(4)


def turned():
    exif = Image.Exif()
    exif[274] = 6
    return encoded(GREY.rotate(90, expand=True), exif=exif)


@pytest.mark.parametrize(
    "data",
    [
        *(encoded(GREY.convert(mode)) for mode in ("L", "LA", "P", "RGB", "RGBA")),
        *(encoded(GREY.convert(mode), "JPEG", quality=98) for mode in ("L", "RGB", "CMYK")),
        encoded(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)),
        encoded(GREY, "WEBP", lossless=True),
        turned(),
        encoded(GREY.rotate(90, expand=True), "JPEG", quality=98, exif=tags(TURNED, MISTYPED)),
        encoded(GREY, "JPEG", quality=98, exif=tags((274, 2, 2, b"x"))),
        encoded(GREY, "JPEG", quality=98, exif=tags(TURNED)[:12]),
        encoded(GREY, "JPEG", quality=98, exif=b"Exif\0\0not a TIFF header"),
    ],
    ids=lambda _: "",
)
def test_every_mode_gives_the_same_pixels(data):
    expected = np.asarray(GREY.convert("RGB"), int)
    assert np.abs(np.asarray(decoded(data, "a")) - expected).max() <= 2


def claiming(side):
    header = b"IHDR" + struct.pack(">2I5B", side, side, 8, 0, 0, 0, 0)
    return encoded(GREY)[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded(GREY)[33:]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (encoded(GREY, "JPEG")[:-40], "bytes are damaged"),
        (encoded(GREY)[:-30], "bytes are damaged"),
        (encoded(GREY, "TIFF"), "not those of JPEG, PNG or WebP"),
        (b"", "not those of JPEG, PNG or WebP"),
        (claiming(9500), "over the limit of 80,000,000 pixels"),
        (claiming(99_000), "over the limit of 80,000,000 pixels"),
    ],
    ids=lambda _: "",
)
def test_a_bad_image_is_named(data, message):
    with pytest.raises(UsageError, match=f"a.jpg: .*{message}"):
        decoded(data, "a.jpg")


@pytest.fixture
def folder(tmp_path):
    names = [
        "dog/b.PNG",
        "dog/deep/a.JPEG",
        "cat/a.jpg",
        "cat/._a.jpg",
        "cat/Thumbs.db",
        "cover.png",
    ]
    for name in [*names, "__MACOSX/cat/a.jpg"]:
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pets" / name).write_bytes(encoded(GREY))
    return tmp_path / "pets"


def test_stray_files_are_left_out_and_said_to_be(folder):
    notes = []
    found = list_images(folder, notes.append).by_class
    assert list(found.items()) == [
        ("cat", ["cat/a.jpg"]),
        ("dog", ["dog/b.PNG", "dog/deep/a.JPEG"]),
    ]
    assert "left out (4)" in notes[0]


def with_images(folder, names):
    for name in names:
        (folder / name).mkdir(parents=True)
        (folder / name / "a.webp").touch()
    return folder


@pytest.mark.parametrize(
    "names",
    [
        ["train/cat", "train/dog", "val/cat", "val/dog"],
        ["train/cat", "train/dog", "test", "extra"],
        ["train/cat", "train/dog"],
        ["train2017", "val2017"],
    ],
)
def test_a_folder_of_splits_is_refused_with_the_folder_to_give(tmp_path, names):
    with pytest.raises(UsageError, match=f"splits, not classes.*such as {tmp_path}/train"):
        list_images(with_images(tmp_path, names), print)


@pytest.mark.parametrize(
    ("names", "noted"),
    [
        (["bus", "train"], False),
        (["bus/red", "test_tube", "train"], False),
        (["a/cat", "a/dog", "b/cat", "b/dog"], True),
    ],
)
def test_other_folders_are_classes(tmp_path, names, noted):
    notes = []
    labels = list_images(with_images(tmp_path, names), notes.append).by_class
    assert (len(labels), bool(notes)) == (len({name.split("/")[0] for name in names}), noted)


def test_a_link_to_a_parent_is_refused(folder):
    (folder / "dog" / "all").symlink_to(folder)
    with pytest.raises(UsageError, match="all: it is a link to a folder that holds it"):
        list_images(folder, print)


def test_images_are_cropped_and_normalised(tmp_path):
    Image.new("RGB", (9, 40), (255, 0, 51)).save(tmp_path / "a.png")
    [batch] = prepare("images/torch", {"path": str(tmp_path), "size": 8})()
    expected = [(1 - 0.485) / 0.229, -0.456 / 0.224, (0.2 - 0.406) / 0.225]
    assert batch["image"].shape == (1, 3, 8, 8)
    np.testing.assert_allclose(batch["image"][0].permute(1, 2, 0), [[expected] * 8] * 8, atol=1e-5)


@pytest.mark.slow
def test_a_damaged_image_in_a_worker_is_one_line_of_wrong_input(dlbench, folder):
    (folder / "dog" / "b.PNG").write_bytes(b"half")
    done = dlbench("run", "images/torch", "--set", f"path={folder}", "--set", "num_workers=1")
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith(f"dlbench: {folder}/dog/b.PNG: its first bytes")
