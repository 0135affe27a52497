"""Synthetic images with edges and shading."""

import numpy as np
from PIL import Image, ImageFilter


def make_image(seed, width=40, height=32):
    """Return coloured rectangles on a gradient: uint8, shape (height, width, 3)."""
    rng = np.random.default_rng(seed)
    pixels = np.linspace(rng.uniform(30, 90, 3), rng.uniform(150, 230, 3), width)[None]
    pixels = pixels.repeat(height, axis=0)
    for _ in range(12):
        top = rng.integers(height)
        left = rng.integers(width)
        pixels[top : top + height // 3, left : left + width // 3] = rng.uniform(10, 245, 3)
    return pixels.astype(np.uint8)


def make_images(count, **size):
    return [make_image(seed, **size) for seed in range(count)]


def blur_image(pixels, radius=2.5):
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(radius)))


def make_defect_dataset():
    """Return 30 clean images followed by one of each defect, and `{index: reason}`."""
    base = make_image(99)
    noise = np.random.default_rng(0).normal(0, 35, base.shape)
    defects = {
        "too dark": base // 8,
        "too bright": 255 - (255 - base) // 8,
        "blurred": blur_image(base),
        "noisy": (base + noise).clip(0, 255).astype(np.uint8),
        "blank or faint": np.full_like(base, (200, 30, 30)),
        "odd size": make_image(99, 160, 128),
        "odd shape": make_image(99, 72, 18),
    }
    return [*make_images(30), *defects.values()], dict(enumerate(defects, 30))


def write_images(directory, images, name_template="{:02}.png"):
    """Save `images` below `directory`, formatting each index into `name_template`."""
    paths = [directory / name_template.format(index) for index in range(len(images))]
    for path, pixels in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return paths
