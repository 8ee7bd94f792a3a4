"""A loader for detection whose flip forgets the boxes. README.md shows how that is found."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch.utils.data import DataLoader, Dataset

SIZE = 128


class Shapes(Dataset):
    def __init__(self, flip_boxes):
        self.flip_boxes = flip_boxes

    def __len__(self):
        return 192

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        left, top = rng.integers(4, 80, 2).tolist()
        right, bottom = (rng.integers(24, 44, 2) + np.array([left, top])).tolist()
        image = Image.new("RGB", (SIZE, SIZE), tuple(rng.integers(20, 90, 3)))
        colour = tuple(rng.integers(140, 255, 3))
        ImageDraw.Draw(image).rounded_rectangle((left, top, right, bottom), 8, colour)
        if rng.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            if self.flip_boxes:
                left, right = SIZE - right, SIZE - left
        return {
            "image": torch.from_numpy(np.array(image)).permute(2, 0, 1),
            "boxes": torch.tensor([[left, top, right, bottom]], dtype=torch.float32),
        }


def make_loader(flip_boxes=False):
    return DataLoader(Shapes(flip_boxes), batch_size=6)
