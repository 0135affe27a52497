"""True and false positives of the default method."""

import numpy as np
import pytest
from scipy import ndimage

from outlierbox.images import Outliers
from tests.support.images import blur_image, make_image, make_images
from tests.support.reference_data import find_files

RNG = np.random.default_rng(0)
CLEAN_IMAGES = make_images(20, width=96, height=96)
BASE_IMAGE = make_image(99, 96, 96)


def get_reasons(*images):
    reasons_by_index = Outliers().evaluate([*CLEAN_IMAGES, *images]).reasons()
    return {index - len(CLEAN_IMAGES): reasons for index, reasons in reasons_by_index.items()}


def add_noise(pixels, std):
    return (pixels + RNG.normal(0, std, pixels.shape)).clip(0, 255)


def make_object_image(background):
    """Return a thin object on a plain background."""
    pixels = np.full_like(BASE_IMAGE, background)
    pixels[40:48] = BASE_IMAGE[40:48]
    return pixels


def test_backgrounds_and_textures_are_not_defects():
    weave = np.indices((96, 96, 1)).sum(axis=0) % 2 * 40 - 20
    blades = ndimage.uniform_filter1d(RNG.normal(0, 70, (96, 96, 1)), 6, axis=0)
    textured = [(BASE_IMAGE + texture).clip(0, 255).astype(np.uint8) for texture in (weave, blades)]
    assert get_reasons(make_object_image(0), make_object_image(255), *textured) == {}


def test_pale_object_on_white_is_not_too_bright():
    pale = 255 - (255 - make_object_image(255)) * 0.42
    assert Outliers().evaluate([*[make_object_image(255)] * 10, pale.astype(np.uint8)]).issues == {}


def test_soft_dataset_requires_larger_blur_ratio():
    def get_flagged_indices(median):
        return list(Outliers().from_stats({"softness": [median] * 20 + [2.5 * median]}).issues)

    assert get_flagged_indices(4) == [20]
    assert get_flagged_indices(12) == []


def test_diagonal_motion_blur_is_flagged():
    shaken = ndimage.convolve(BASE_IMAGE.astype(float), np.eye(7)[..., None] / 7).astype(np.uint8)
    assert get_reasons(shaken) == {0: ["blurred"]}


@pytest.mark.parametrize(
    ("add_defect", "reason"),
    [
        (lambda pixels, strength: blur_image(pixels, 1.5 + strength / 4), "blurred"),
        (lambda pixels, strength: pixels // (5 + strength), "too dark"),
        (lambda pixels, strength: 255 - (255 - pixels) // (3 + strength), "too bright"),
        (lambda pixels, strength: add_noise(pixels, 20 + 3 * strength), "noisy"),
        (lambda pixels, strength: pixels[:: 4 + strength // 4, :: 4 + strength // 4], "odd size"),
    ],
)
def test_frequent_defects_do_not_mask_each_other(add_defect, reason):
    images = [add_defect(make_image(50 + index, 96, 96), index) for index in range(10)]

    reasons_by_index = get_reasons(*(pixels.astype(np.uint8) for pixels in images))

    flagged_indices = [index for index, reasons in reasons_by_index.items() if reason in reasons]
    assert flagged_indices == list(range(10))


def test_odd_size_requires_gap():
    def get_flagged_indices(widths):
        return list(Outliers().from_stats({"width": widths}).issues)

    assert get_flagged_indices([500] * 90 + [*np.geomspace(100, 3000, 20)]) == []
    assert get_flagged_indices([500] * 90 + [*np.geomspace(100, 3000, 20), 16]) == [110]
    assert get_flagged_indices([640] * 75 + [4000] * 25) == []  # a second camera
    assert get_flagged_indices([640] * 98 + [4000] * 2) == [98, 99]


def test_flags_concentrated_in_one_class_warn():
    stats = {"highlights": [200] * 94 + [20] * 6}
    detector = Outliers(metrics="highlights")
    (warning,) = detector.from_stats(stats, labels=["day"] * 80 + ["night"] * 20).warnings
    assert "6 of the 6 flagged images are of class night, which would lose 30.0%" in warning
    assert not detector.from_stats(stats, labels=["a", "b"] * 50).warnings
    assert not detector.from_stats(stats, labels=["a"] * 100).warnings


def test_reference_defects_are_flagged(shared):
    for directory in find_files(shared / "faults/images", "*"):
        if directory.name != "correlated_grain":  # indistinguishable from sand or grass
            result = Outliers().evaluate(directory)
            assert {*map(result.name, result.issues)} == {*map(str, directory.glob("defect_*"))}
