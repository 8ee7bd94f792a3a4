"""When `diagnose` recommends ImageBatches."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from torch.utils.data import DataLoader, Subset

import bench_lib
from bench_lib import loading
from bench_lib.agent.images.recipe import fast_loader, recipe_of
from bench_lib.commands.diagnose import fix_validator
from bench_lib.commands.diagnose.image_fast_path import _advice, _line


class Photos:
    def __init__(self, folder, alter=lambda image: image, sample=lambda *both: both):
        self.files = sorted(folder.glob("*/*.jpg"))
        self.alter = alter
        self.sample = sample

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        image = self.alter(Image.open(self.files[index]).convert("RGB")).resize((32, 32))
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255
        return self.sample(pixels, int(self.files[index].parent.name))


def cropped(image):
    return image.crop((random.randrange(400), random.randrange(400), 1000, 1000))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    image = Image.radial_gradient("L").resize((1000, 1000)).convert("RGB")
    for index in range(24):
        (folder / str(index % 3)).mkdir(exist_ok=True)
        image.save(folder / str(index % 3) / f"{index}.jpg")
    return folder


@pytest.mark.parametrize(
    ("alter", "crop", "differs"),
    [(cropped, "random", "flips half"), (lambda image: image, "centre", "the middle 87.5%")],
)
def test_the_recipe_is_read_off_the_samples(folder, alter, crop, differs):
    recipe = recipe_of(DataLoader(Photos(folder, alter), 4, num_workers=1), False)
    assert (recipe.folder, recipe.size, recipe.crop) == (str(folder), 32, crop)
    assert (recipe.loader["batch_size"], recipe.loader["num_workers"]) == (4, 1)
    assert differs in _advice(recipe)


def test_a_part_of_the_folder_is_not_replaced_by_all_of_it(folder):
    recipe = recipe_of(DataLoader(Subset(Photos(folder), range(0, 24, 2)), 4), False)
    assert sum(len(batch["label"]) for batch in fast_loader(recipe)) == 12
    assert "Subset(ImageBatches(" in _line(recipe)
    assert "12 samples and the folder 24 images" in _advice(recipe)
    assert "Subset" not in _line(replace(recipe, samples=24))


@pytest.mark.parametrize(
    "arguments",
    [
        {"alter": lambda image: image.rotate(5)},
        {"alter": lambda image: ImageEnhance.Color(image).enhance(2)},
        {"sample": lambda pixels, label: (pixels, pixels[0] > 0)},
        {"sample": lambda pixels, label: (pixels, pixels.flip(2), label)},
        {"sample": lambda pixels, label: (pixels[:1], label)},
        {"sample": lambda pixels, label: (pixels[:, :16], label)},
        {"sample": lambda pixels, label: (pixels, label % 2)},
        {"sample": lambda pixels, label: (pixels, label + 0.5)},
    ],
    ids=["rotated", "jittered", "mask", "two views", "grey", "oblong", "other labels", "a score"],
)
def test_a_dataset_that_does_something_else_has_no_recipe(folder, arguments):
    assert recipe_of(DataLoader(Photos(folder, **arguments), 4), False) is None


def test_nor_has_a_loader_with_a_collate_of_its_own(folder):
    assert recipe_of(DataLoader(Photos(folder), 4, collate_fn=list), False) is None


@pytest.mark.slow
def test_the_gain_is_measured_and_the_line_runs(folder, monkeypatch):
    monkeypatch.setattr(fix_validator, "_TRIAL_S", 0.2)
    monkeypatch.setattr("bench_lib.commands.diagnose.stage_costs.more_workers", lambda *_: [])
    diagnosis = bench_lib.diagnose(DataLoader(Photos(folder, cropped), 4), budget=30)
    [remedy] = [cause.remedy for cause in diagnosis.findings if cause.code == "slow-images"]
    assert remedy.ratio.low > 1
    assert not remedy.audited
    loader = eval(remedy.line.replace("...", "4"), vars(loading) | {"DataLoader": DataLoader})
    assert next(iter(loader))["image"].shape == (4, 3, 32, 32)
