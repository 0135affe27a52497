"""Image data sets for the benchmarks: random crops of photos, some with a generated defect."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

DEFECTS = ("dark", "bright", "blurred", "noisy", "blank", "odd size")


def load_photos(directory):
    """Return the files in `directory` as RGB images of at most 2,000 pixels a side."""
    photos = [Image.open(path).convert("RGB") for path in sorted(Path(directory).iterdir())]
    for photo in photos:
        photo.thumbnail((2000, 2000))
    return photos


def make_random_crop(photos, size, rng):
    """Return a region of a random photo, at least half the largest that fits, resized to `size`."""
    photo = photos[rng.integers(len(photos))]
    scale = min(photo.width / size[0], photo.height / size[1])
    scale *= rng.uniform(min(max(0.5, 1 / scale), 1), 1) * 0.999
    width = size[0] * scale
    height = size[1] * scale
    left = rng.uniform(0, photo.width - width)
    top = rng.uniform(0, photo.height - height)
    region = (left, top, left + width, top + height)
    return photo.resize(size, Image.Resampling.LANCZOS, region, reducing_gap=3)


def add_defect(image, defect, rng):
    """Return a copy of `image` with one of `DEFECTS`, at a random strength."""
    pixels = np.asarray(image, float)
    match defect:
        case "dark":
            pixels = pixels * rng.uniform(0.05, 0.25)
        case "bright" if rng.random() < 0.5:  # compressed towards white
            pixels = 255 - (255 - pixels) * rng.uniform(0.05, 0.25)
        case "bright":  # clipped at white
            pixels = pixels * rng.uniform(1.5, 2.5) + rng.uniform(150, 190)
        case "noisy":
            pixels = pixels + rng.normal(0, rng.uniform(20, 50), pixels.shape)
        case "blank":
            pixels = rng.uniform(0, 255, 3) + rng.normal(0, rng.uniform(0, 1.5), pixels.shape)
        case "blurred":
            return image.filter(ImageFilter.GaussianBlur(rng.uniform(1.5, 4)))
        case "odd size":
            factor = rng.uniform(3, 5)
            scales = [(factor, factor), (1 / factor, 1 / factor), (1, 1 / factor)]
            x_scale, y_scale = scales[rng.integers(3)]
            return image.resize((round(image.width * x_scale), round(image.height * y_scale)))
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def make_defect_dataset(photos, image_count, side, seed, defect_fraction=0.1):
    """Return crops whose sides are within 20 % of `side` pixels, and `{index: defect}`."""
    rng = np.random.default_rng(seed)
    sizes = (side * rng.uniform(0.8, 1.2, (image_count, 2))).astype(int).tolist()
    images = [make_random_crop(photos, tuple(size), rng) for size in sizes]
    defect_count = round(image_count * defect_fraction)
    defect_indices = rng.choice(image_count, defect_count, replace=False).tolist()
    defects = {index: DEFECTS[rank % len(DEFECTS)] for rank, index in enumerate(defect_indices)}
    for index, defect in defects.items():
        images[index] = add_defect(images[index], defect, rng)
    return images, defects


def write_images(directory, images, suffix):
    for index, image in enumerate(images):
        image.save(Path(directory) / f"{index:05}{suffix}", quality=90, compress_level=1)
