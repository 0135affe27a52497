from dataclasses import replace
from io import BytesIO

import numpy as np
from PIL import Image

from outlierbox.images import CopyGroup, Outliers, image_stats
from tests.support.images import make_image, make_images, write_images

PHOTOS = make_images(12, width=200, height=150)


def find_copies(*datasets, **read_options):
    return Outliers().evaluate(*datasets, **read_options).copies


def resize_and_compress(pixels, size):
    buffer = BytesIO()
    Image.fromarray(pixels).resize(size).save(buffer, "JPEG", quality=80)
    return Image.open(buffer)


def test_identical_pixels_are_exact_copies_across_formats(tmp_path):
    paths = [
        *write_images(tmp_path, PHOTOS[:1], "a.bmp"),
        *write_images(tmp_path, PHOTOS[:1], "a.png"),
    ]
    assert find_copies([*PHOTOS, *paths]) == [CopyGroup([0, 12, 13], True, [])]


def test_altered_images_are_near_copies():
    altered = (
        resize_and_compress(PHOTOS[3], (133, 101)),
        resize_and_compress(PHOTOS[3], (224, 224)),
        PHOTOS[5] / 300,
    )
    result = Outliers().evaluate([*PHOTOS, *altered])
    assert result.copies == [CopyGroup([3, 12, 13], False, []), CopyGroup([5, 14], False, [])]
    assert result.keep.all()
    assert "copies: 3 (sets: 2)\n  image 3, image 12, image 13  (near)" in repr(result)


def test_featureless_images_are_not_copies():
    flat = [np.full((64, 64), intensity, np.uint8) for intensity in (0, 90, 91, 255)]
    ramps = [
        np.linspace(0, maximum, 64)[None].repeat(64, 0).astype(np.uint8) for maximum in (100, 200)
    ]
    tiny = [make_image(0, 8, 8), make_image(1, 8, 8), flat[0].reshape(32, 128)]
    assert find_copies([*flat, *ramps, *tiny, None, None]) == []
    assert find_copies([]) == find_copies([PHOTOS[0]] * 2, copies=False) == []


def test_cross_split_copies_come_first(tmp_path):
    write_images(tmp_path / "set/train/cat", [PHOTOS[0]] * 3 + [PHOTOS[1]])
    write_images(tmp_path / "set/test/cat", [PHOTOS[2], PHOTOS[1]])
    image_stats(tmp_path / "set").save(tmp_path / "stats.json")
    assert Outliers().from_stats(tmp_path / "stats.json").copies == [
        CopyGroup([1, 5], True, ["test", "train"]),
        CopyGroup([2, 3, 4], True, []),
    ]
    assert find_copies(PHOTOS[:3], PHOTOS[2:]) == [
        CopyGroup([(0, 2), (1, 0)], True, ["data set 0", "data set 1"])
    ]


def test_near_copies_are_found_in_large_dataset():
    rng = np.random.default_rng(0)
    count = 20_000
    bits = rng.integers(2, size=(count, 320), dtype=np.uint8)
    bits[-200:, 64:] = bits[:200, 64:] ^ rng.permuted([[1] * 12 + [0] * 244] * 200, axis=1)
    stats = Outliers().from_stats({"width": np.ones(count)}).stats
    stats = replace(stats, fingerprints=np.packbits(bits, axis=1).view(np.uint64))
    group_keys = [group.keys for group in Outliers().from_stats(stats).copies]
    assert group_keys == [[row, count - 200 + row] for row in range(200)]
