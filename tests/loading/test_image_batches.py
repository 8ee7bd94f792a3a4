import io
import multiprocessing
import os
import pickle
import random
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from bench_lib.backends import prepare
from bench_lib.backends.expected import expected
from bench_lib.errors import InvalidError, UsageError
from bench_lib.loading import BatchLoader, CompactCollate, ImageBatches, image_decoding, precollated
from bench_lib.loading.crops import RandomCrops, _reduction
from bench_lib.loading.image_batches import MEAN, STD
from bench_lib.loading.image_cache import _FORMAT
from bench_lib.workloads import images as workload

SIZE = 32


@pytest.fixture(autouse=True)
def caches(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("DLBENCH_CACHE", str(folder := tmp_path_factory.mktemp("caches")))
    return folder


@pytest.fixture(params=["pillow", pytest.param("simplejpeg", marks=pytest.mark.media)])
def decoder(request, monkeypatch):
    if request.param == "pillow":
        monkeypatch.setattr(image_decoding, "simplejpeg", None)
    else:
        assert image_decoding.simplejpeg


def photo(width, height, seed=0):
    coarse = np.random.default_rng(seed).integers(256, size=(5, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encoded(image, kind="JPEG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    image.save(data := io.BytesIO(), kind, quality=95, **options)
    return data.getvalue()


def sixteen_bits(image):
    return Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)


FORMS = {
    "plain": encoded,
    "4:4:4": lambda image: encoded(image, subsampling=0),
    "4:2:2": lambda image: encoded(image, subsampling=1),
    "grey": lambda image: encoded(image.convert("L")),
    "CMYK": lambda image: encoded(image.convert("CMYK")),
    "progressive": lambda image: encoded(image, progressive=True),
    "restarts": lambda image: encoded(image, restart_marker_blocks=3),
    "trailing bytes": lambda image: encoded(image) + bytes(40),
    "two pictures": lambda image: encoded(image, "MPO", save_all=True, append_images=[image]),
    "PNG": lambda image: encoded(image, "PNG"),
    "16 bits": lambda image: encoded(sixteen_bits(image), "PNG"),
    "palette": lambda image: encoded(image.convert("P"), "PNG"),
    "alpha": lambda image: encoded(image.convert("RGBA"), "PNG"),
    "turned PNG": lambda image: encoded(image, "PNG", orientation=6),
    "WebP": lambda image: encoded(image, "WEBP"),
    "GIF": lambda image: encoded(image, "GIF"),
    "BMP": lambda image: encoded(image, "BMP"),
} | {f"EXIF {n}": lambda image, n=n: encoded(image, orientation=n) for n in range(1, 9)}


def saved(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def every_form(folder, width, height):
    """Each is named .jpg, whatever it is."""
    image = photo(width, height)
    return saved(folder, {f"{name}.jpg": form(image) for name, form in FORMS.items()})


@pytest.fixture
def pets(tmp_path):
    names = [f"{kind}/{number}.jpg" for kind in ("cat", "dog", "eel") for number in range(2)]
    return saved(tmp_path, {name: encoded(photo(150, 140, n)) for n, name in enumerate(names)})


def everything(source, seed=0):
    [batch] = BatchLoader(source, len(source), seed=seed)
    return batch


def in_levels(normalised):
    return 255 * (normalised * torch.tensor(STD)[:, None, None] + torch.tensor(MEAN)[:, None, None])


@pytest.mark.parametrize("cache", ["off", "decoded"])
@pytest.mark.parametrize(("width", "height"), [(301, 225), (555, 801), (1203, 1050)])
def test_every_form_gives_the_pixels_of_the_stock_recipe(tmp_path, decoder, cache, width, height):
    folder = every_form(tmp_path, width, height)
    settings = {"path": str(folder), "size": 112, "shuffle": False}
    [stock] = prepare("images/torch", settings)()
    [fast] = prepare("images/batched", settings | {"cache": cache})()
    apart = (in_levels(stock["image"]) - fast["image"]).abs().mean((1, 2, 3))
    names = sorted(path.stem for path in folder.iterdir())
    assert {name: float(a) for name, a in zip(names, apart, strict=True) if a > 2} == {}


@pytest.mark.parametrize(("width", "height", "most"), [(61, 45, 2), (45, 66, 2), (640, 400, 9)])
def test_a_centre_crop_is_a_resize_of_the_shorter_side(tmp_path, decoder, width, height, most):
    source = ImageBatches(every_form(tmp_path, width, height), SIZE, crop="centre", resize=36)
    for index, fast in enumerate(everything(source)["image"]):
        with open(source.path(index), "rb") as file:  # noqa: PTH123
            image = image_decoding.decoded(file.read(), "")
        resized = [int(36 * side / min(image.size)) for side in image.size]
        left, top = (round((side - SIZE) / 2) for side in resized)
        image = image.resize(resized, Image.Resampling.BILINEAR)
        stock = np.asarray(image, int)[top : top + SIZE, left : left + SIZE]
        apart = np.abs(stock - fast.permute(1, 2, 0).numpy())
        assert np.quantile(apart, 0.99) <= most, source.path(index)


@pytest.mark.parametrize("side", [61, 100, 500])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_stripes_finer_than_a_pixel_become_grey(tmp_path, decoder, kind, side):
    stripes = np.zeros((side, side), np.uint8)
    stripes[:, ::2] = 255
    folder = saved(tmp_path, {"a.jpg": encoded(Image.fromarray(stripes), kind)})
    image = everything(ImageBatches(folder, SIZE, crop="centre", resize=SIZE))["image"]
    assert (image[..., 1:-1].int() - 128).abs().max() < 12


def test_a_reduced_decode_does_not_alias(tmp_path, decoder):
    """Halving by blocks would keep half of the contrast of stripes that are 3 pixels apart."""
    stripes = np.zeros((64, 64), np.uint8)
    stripes[:, ::3] = 255
    folder = saved(tmp_path, {"a.jpg": encoded(Image.fromarray(stripes))})
    image = everything(ImageBatches(folder, SIZE, crop="centre", resize=SIZE))["image"]
    assert np.ptp(image[..., 1:-1].numpy()) < 45


@pytest.mark.parametrize("crop", ["random", "centre"])
@pytest.mark.parametrize(("width", "height"), [(1, 1), (900, 70), (333, 301), (1100, 900)])
def test_the_cache_changes_no_pixel(tmp_path, decoder, crop, width, height):
    folder = every_form(tmp_path, width, height)
    plain, cached = (ImageBatches(folder, SIZE, crop=crop, cache=c) for c in ("off", "decoded"))
    for seed in range(3):
        torch.testing.assert_close(
            everything(cached, seed), everything(plain, seed), rtol=0, atol=0
        )


def test_a_released_cache_of_the_present_format_gives_the_pixels_of_its_files():
    """If this fails, raise the format and add a sample of it, or users' caches would be misread."""
    released = Path(__file__).parents[1] / f"store/released/image-cache-{_FORMAT}"
    plain = ImageBatches(released / "photos", 4)
    place = ImageBatches(released / "photos", 4, cache="decoded").cache.file.parent
    shutil.rmtree(place)
    shutil.copytree(released / "cache", place)
    cached = ImageBatches(released / "photos", 4, cache="decoded", note=pytest.fail)
    for seed in range(20):
        assert torch.equal(everything(cached, seed)["image"], everything(plain, seed)["image"])


def test_the_cache_foresees_the_scale_of_every_crop():
    generator = random.Random(0)
    for _ in range(20_000):
        least = generator.choice([0.01, 0.08, 0.5, 1])
        crops = RandomCrops(generator.randint(1, 40), (least, least))
        size = generator.randint(1, 600), generator.randint(1, 600)
        left, top, right, bottom = crops.choose(generator, 0, *size).box
        shrinking = min(right - left, bottom - top) / crops.size
        assert _reduction(shrinking) in crops.reductions(*size)


@pytest.mark.media
@pytest.mark.parametrize(("width", "height"), [(61, 45), (333, 301), (900, 1100)])
def test_either_decoder_gives_the_same_pixels(tmp_path, monkeypatch, width, height):
    source = ImageBatches(every_form(tmp_path, width, height), SIZE)
    fast = everything(source)
    monkeypatch.setattr(image_decoding, "simplejpeg", None)
    torch.testing.assert_close(fast, everything(source), rtol=0, atol=0)


@pytest.mark.media
def test_damaged_files_fare_alike_with_either_decoder(tmp_path, monkeypatch):
    def outcome():
        try:
            return everything(source)["image"]
        except UsageError:
            return None

    generator = random.Random(0)
    whole = encoded(photo(200, 300))
    source = ImageBatches(saved(tmp_path, {"a.jpg": whole}), SIZE)
    for _ in range(300):
        data = bytearray(whole)
        data[generator.randrange(len(data))] = generator.randrange(255)
        saved(tmp_path, {"a.jpg": data})
        fast = outcome()
        with monkeypatch.context() as patch:
            patch.setattr(image_decoding, "simplejpeg", None)
            torch.testing.assert_close(fast, outcome(), rtol=0, atol=0)


@pytest.mark.parametrize("cache", ["off", "decoded"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "its bytes are damaged"),
        (lambda path: path.write_bytes(b""), "its first bytes are not"),
        (lambda path: path.write_text("<html>"), "its first bytes are not"),
        (lambda path: (path.unlink(), path.symlink_to("nowhere")), "it is a broken link"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "it is no regular file"),
    ],
)
def test_a_broken_file_is_named(pets, caches, decoder, cache, damage, message):
    damage(pets / "dog" / "1.jpg")
    with pytest.raises(UsageError, match=f"dog/1.jpg: {message}"):
        everything(ImageBatches(pets, SIZE, cache=cache))
    assert not list(caches.rglob("pixels"))


def test_crops_are_new_each_epoch_whatever_the_workers_and_after_a_resume(pets):
    def loader(**arguments):
        return BatchLoader(ImageBatches(pets, SIZE), 2, **arguments)

    alone, helped, resumed = loader(), loader(num_workers=2), loader()
    epochs = [list(alone), list(alone)]
    assert not torch.equal(epochs[0][0]["image"], epochs[1][0]["image"])
    torch.testing.assert_close([list(helped), list(helped)], epochs)
    resumed.load_state_dict(alone.state_dict() | {"epoch": 1, "batches": 1})
    torch.testing.assert_close(list(resumed), epochs[1][1:])


@pytest.mark.parametrize("collate", [precollated, CompactCollate(precollated)])
def test_kept_batches_outlast_the_reuse_of_a_workers_memory(pets, collate):
    source = ImageBatches(pets, 320, crop="centre")
    order = [[index % 6, index % 5] for index in range(24)]
    loader = DataLoader(source, batch_sampler=order, num_workers=1, collate_fn=collate)
    kept = [batch for number, batch in enumerate(loader) if number % 3 == 0]
    torch.testing.assert_close(kept, list(map(source.__getitems__, order[::3])))


def test_in_a_stock_loader_torch_seeds_the_crops(pets):
    def first(seed):
        torch.manual_seed(seed)
        return next(iter(DataLoader(ImageBatches(pets, SIZE), 6, collate_fn=precollated)))["image"]

    with torch.random.fork_rng():
        assert torch.equal(first(0), first(0))
        assert not torch.equal(first(0), first(1))


@pytest.mark.parametrize(("flip", "least", "most"), [(None, 70, 130), (False, 0, 0)])
def test_half_are_flipped(tmp_path, flip, least, most):
    ramp = Image.linear_gradient("L").rotate(90)
    source = ImageBatches(saved(tmp_path, {"a.png": encoded(ramp, "PNG")}), SIZE, flip=flip)
    images = source.__getitems__([0] * 200)["image"]
    assert least <= (images[:, 0, 0, 0] > images[:, 0, 0, -1]).sum() <= most


def test_labels_keep_their_places_where_a_class_is_missing(pets):
    train = ImageBatches(pets)
    assert train.classes == ["cat", "dog", "eel"]
    for path in (pets / "dog").iterdir():
        path.unlink()
    with pytest.raises(UsageError, match="dog: it holds no image"):
        ImageBatches(pets)
    assert everything(ImageBatches(pets, classes=train.classes))["label"].tolist() == [0, 0, 2, 2]
    with pytest.raises(UsageError, match="eel: it is not among the 2 classes"):
        ImageBatches(pets, classes=["cat", "dog"])


def test_no_image_is_left_out_for_its_format(pets):
    with pytest.raises(UsageError, match=r"cat/b\.BMP: only JPEG, PNG and WebP"):
        ImageBatches(saved(pets, {"cat/b.BMP": b""}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": 0}, "size must be at least 1"),
        ({"crop": "middle"}, "not 'middle'"),
        ({"cache": True}, "not True"),
        ({"scale": (1, 0.5)}, "the least first"),
        ({"resize": 256}, "no effect on a random crop"),
        ({"crop": "center", "flip": True}, "no effect on a centre crop"),
        ({"crop": "centre", "resize": 100}, "at least the size of 224"),
        ({"classes": ["cat", "cat"]}, "each class once"),
    ],
)
def test_bad_arguments(pets, arguments, message):
    with pytest.raises(ValueError, match=message):
        ImageBatches(pets, **arguments)


def test_normalising_gives_the_floats_of_the_stock_recipe():
    images = torch.arange(240, dtype=torch.uint8).view(2, 3, 5, 8)
    normalised = ImageBatches.normalise(images)
    torch.testing.assert_close(in_levels(normalised), images.float(), rtol=0, atol=1e-3)
    assert torch.equal(ImageBatches.normalise(images, dtype=torch.bfloat16), normalised.bfloat16())
    assert ImageBatches.normalise(images.to("meta")).is_meta
    with pytest.raises(ValueError, match="must be uint8"):
        ImageBatches.normalise(normalised)


def test_the_cache_says_its_size_before_it_writes_and_is_written_once(pets, caches):
    def note(text):
        notes.append((text, list(caches.rglob("pixels"))))

    notes = []
    notice = ImageBatches(pets).cache_notice()
    for _ in range(2):
        source = ImageBatches(pets, cache="decoded", note=note)
    assert notes == [(notice, [])]
    assert "378 kB" in notice
    assert source.cache.file.stat().st_size == 378_000
    assert source.cache_notice() is None


@pytest.mark.parametrize(
    "change",
    [
        lambda pets: saved(pets, {"cat/0.jpg": encoded(photo(80, 90, 9))}),
        lambda pets: saved(pets, {"cat/00.jpg": encoded(photo(80, 90, 9))}),
        lambda pets: (pets / "cat" / "0.jpg").unlink(),
        lambda pets: (pets / "cat" / "0.jpg").rename(pets / "eel" / "2.jpg"),
    ],
)
def test_a_change_of_the_files_replaces_the_cache(pets, caches, change):
    running = ImageBatches(pets, SIZE, cache="decoded")
    before = everything(running)
    change(pets)
    after = everything(ImageBatches(pets, SIZE, cache="decoded"))
    torch.testing.assert_close(after, everything(ImageBatches(pets, SIZE)))
    assert len(list(caches.rglob("pixels"))) == 1
    torch.testing.assert_close(everything(running), before)


def test_of_several_ranks_one_writes(pets):
    def rank():
        notes = []
        together.wait(30)
        source = ImageBatches(pets, SIZE, crop="centre", cache="decoded", note=notes.append)
        found.put((len(notes), everything(source)["image"].numpy().tobytes()))

    context = multiprocessing.get_context("fork")
    together, found = context.Barrier(3), context.Queue()
    ranks = [context.Process(target=rank) for _ in range(3)]
    for each in ranks:
        each.start()
    writes, pixels = zip(*(found.get(timeout=60) for _ in ranks), strict=True)
    for each in ranks:
        each.join()
    assert sorted(writes) == [0, 0, 1]
    plain = everything(ImageBatches(pets, SIZE, crop="centre"))
    assert set(pixels) == {plain["image"].numpy().tobytes()}


def test_a_cache_that_would_fill_the_disk_is_refused(pets, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=400_000))
    with pytest.raises(UsageError, match=r"take 378 kB, and .* has 400 kB free"):
        ImageBatches(pets, cache="decoded")


def test_a_cache_that_was_cut_short_is_named(pets):
    os.truncate(ImageBatches(pets, cache="decoded").cache.file, 1000)
    with pytest.raises(UsageError, match="pixels was cut short: remove"):
        ImageBatches(pets, cache="decoded")


@pytest.mark.parametrize("left", [None, 0, 100])
def test_a_cache_that_lost_its_index_is_named(pets, left):
    index = ImageBatches(pets, cache="decoded").cache.file.with_name("index.npz")
    if left is None:
        index.unlink()
    else:
        os.truncate(index, left)
    with pytest.raises(UsageError, match=f"index is gone or cut short: remove {index.parent}"):
        ImageBatches(pets, cache="decoded")


def test_a_spawned_worker_is_sent_no_pixels(pets):
    source = ImageBatches(pets, cache="decoded")
    sent = pickle.dumps(source)
    assert len(sent) < 5000
    torch.testing.assert_close(everything(pickle.loads(sent)), everything(source))


@pytest.mark.parametrize("fault", [{"flip": True}, {"box": (0, 0, 60, 60)}])
def test_the_case_is_invalid_if_it_strays_from_the_stock_recipe(pets, monkeypatch, fault):
    choose = workload._RecipeCrops.choose
    monkeypatch.setattr(workload._RecipeCrops, "choose", lambda *a: choose(*a)._replace(**fault))
    with pytest.raises(InvalidError, match=r"\.jpg is not as the stock recipe gives it"):
        list(expected("images/batched", {"path": str(pets)}, 6)[0])


@pytest.mark.slow
def test_the_command_says_the_size_of_the_cache(dlbench, pets):
    settings = "--set", f"path={pets}", "--set", "cache=decoded"
    done = dlbench("run", "images/batched", *settings, "--budget", "1")
    assert done.returncode == 0, done.stderr
    assert "into a cache of 378 kB" in done.stderr


@pytest.mark.slow
def test_importing_needs_no_decoder():
    code = "import sys; sys.modules.update(PIL=None, simplejpeg=None); import bench_lib.loading"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
