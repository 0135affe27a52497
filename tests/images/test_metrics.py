import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from scipy import stats as scipy_stats

from outlierbox.images import METRICS, image_stats
from tests.support.images import blur_image, make_image, make_images


def measure_image(image, **options):
    stats = image_stats([image], **options)
    return dict(zip(stats.names, stats.values[0], strict=True))


def compute_expected_metrics(pixels):
    values = pixels.ravel().astype(float)
    quartiles = np.percentile(values, [0, 25, 50, 75, 100])
    kernel = np.array([[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]])
    edges = ndimage.convolve(pixels.mean(axis=0), kernel, mode="nearest") + 0.5
    varies = np.ptp(values) > 0
    return {
        "mean": values.mean() / 255,
        "std": values.std() / 255,
        "skew": scipy_stats.skew(values) if varies else 0,
        "kurtosis": scipy_stats.kurtosis(values) if varies else 0,
        "entropy": scipy_stats.entropy(np.bincount(pixels.ravel())),
        "zeros": np.mean(values == 0),
        "brightness": quartiles[1],
        "darkness": quartiles[3],
        "highlights": np.percentile(values, 99),
        "shadows": values.min(),
        "contrast": np.ptp(values) / (quartiles.mean() + 1e-12),
        "sharpness": edges.clip(0, 255).std(),
    }


SHAPES = st.tuples(st.sampled_from([1, 3, 7, 9]), array_shapes(min_dims=2, max_dims=2, max_side=9))


@given(SHAPES.flatmap(lambda shape: arrays(np.uint8, (shape[0], *shape[1]))))
def test_metrics_match_definitions_for_each_dtype(pixels):
    actual = measure_image(pixels, channel_axis=0)
    for name, value in compute_expected_metrics(pixels).items():
        assert actual[name] == pytest.approx(value, abs=1e-7), name
    for converted, value_range in [(pixels.astype(np.uint16) * 257, None), (pixels / 255, (0, 1))]:
        converted_metrics = measure_image(converted, channel_axis=0, value_range=value_range) | {
            "depth": 8
        }
        assert converted_metrics == pytest.approx(actual, abs=1e-5, nan_ok=True)


def test_large_image_metrics_match_definitions():
    pixels = np.random.default_rng(0).integers(0, 200, (3, 700, 600), np.uint8)
    actual = measure_image(pixels)
    expected = compute_expected_metrics(pixels)
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


def test_metrics_are_independent_of_other_images():
    images = [*make_images(300), make_image(1, 20, 20), make_image(2) / 255, *make_images(3)]
    batch_values = image_stats(images).values
    for index in (0, 150, 299, 300, 301, 304):
        np.testing.assert_allclose(batch_values[index], image_stats([images[index]]).values[0])


def test_constant_image_has_zero_variation():
    stats = image_stats([np.full((3, 30, 30), intensity, np.uint8) for intensity in range(256)])
    for name in (
        "std",
        "var",
        "skew",
        "kurtosis",
        "entropy",
        "variation",
        "blur",
        "noise",
        "grain",
    ):
        assert not stats[name].any(), name
    assert stats["brightness"] == pytest.approx(range(256))


def test_missing_and_zeros_are_fractions_of_all_values():
    pixels = np.full((10, 10), 0.5)
    pixels[:2] = np.nan
    pixels[2:5] = 0
    actual = measure_image(pixels)
    assert (actual["missing"], actual["zeros"], actual["mean"]) == pytest.approx((0.2, 0.3, 0.3125))


def test_out_of_range_floats_are_reported():
    images = [pixels / 255 for pixels in make_images(20)]
    original_means = image_stats(images)["mean"]
    images[0][0, 0, 0] = 1.01
    images[1][0, 0, 0] = -0.01
    images[2][0, 0, 0] = np.inf
    images[19] *= 1000
    stats = image_stats(images)
    assert stats["mean"][:19] == pytest.approx(original_means[:19], abs=1e-3)
    assert list(stats.out_of_range) == [0, 1, 2, 19]
    assert "value_range" in stats.out_of_range[19]


def test_dark_first_image_does_not_set_range():
    images = [make_image(0) / 255.0, *(pixels.astype(np.float32) for pixels in make_images(4))]
    assert image_stats(images)["mean"] == pytest.approx([pixels.mean() / 255 for pixels in images])


def test_isolated_out_of_range_images_are_reported():
    out_of_range_image = make_image(0) * 40.0
    assert list(
        image_stats([out_of_range_image, *make_images(20), out_of_range_image]).out_of_range
    ) == [0, 21]


def test_nonstandard_range_must_be_declared():
    pixels = make_image(0)
    for nonstandard in ((pixels - 120.0) / 60, pixels * 40.0, pixels.astype(np.int16) - 200):
        with pytest.raises(ValueError, match="value_range"):
            image_stats([nonstandard])
    assert measure_image(pixels / 127.5 - 1, value_range=(-1, 1))["mean"] == pytest.approx(
        pixels.mean() / 255
    )
    twelve_bit_metrics = measure_image(pixels.astype(np.uint16) * 16, value_range=(0, 4095))
    assert (twelve_bit_metrics["depth"], twelve_bit_metrics["mean"]) == pytest.approx(
        (12, pixels.mean() * 16 / 4095)
    )
    for invalid_range in (255, (1, 1), (0, np.nan)):
        with pytest.raises(ValueError, match="black, then white"):
            image_stats([pixels], value_range=invalid_range)


def test_blur_depends_on_smoothing_not_exposure():
    pixels = make_image(0, 96, 96)
    motion_blurred = ndimage.uniform_filter1d(pixels, 13, axis=1)
    sharp, dim, soft, softer, motion = image_stats(
        [pixels, pixels // 4, blur_image(pixels, 1), blur_image(pixels, 3), motion_blurred]
    )["blur"]
    assert dim == pytest.approx(sharp, rel=0.1)
    assert sharp < 2 < soft < 6 < min(softer, motion)


def test_noise_estimates_standard_deviation():
    pixels = np.random.default_rng(0).normal(128, 12, (200, 200)).round().astype(np.uint8)
    assert measure_image(pixels)["noise"] == pytest.approx(12, rel=0.05)


def test_metrics_are_selected_by_name_or_group():
    stats = image_stats(make_images(2), ["Width", "visual", "width"])
    assert stats.names == ["width", "brightness", "darkness", "contrast", "sharpness"]
    all_stats = image_stats(make_images(2))
    for name in METRICS:
        np.testing.assert_array_equal(image_stats(make_images(2), name)[name], all_stats[name])
    with pytest.raises(ValueError, match="no metric 'brigthness'"):
        image_stats(make_images(2), ["brigthness"])


def test_texture_metrics_are_robust_to_dtype_and_nan():
    pixels = (make_image(0, 70, 60) + np.random.default_rng(0).integers(0, 9, (60, 70, 3))).astype(
        "u1"
    )
    floats = pixels / 255
    actual = measure_image(pixels)
    assert measure_image(floats) | {"depth": 8} == pytest.approx(actual, rel=1e-5)
    floats[30, 30] = np.nan
    for name in ("softness", "grain"):
        assert measure_image(floats)[name] == pytest.approx(actual[name], rel=0.05)
