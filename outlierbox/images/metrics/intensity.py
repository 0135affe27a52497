"""Metrics of the distribution of pixel values, all computed from one histogram per image."""

from functools import cache

import numpy as np
from PIL import Image
from scipy.sparse import csr_array

from ..._utils.types import Array, FloatArray
from ..pixel_scale import ValueRange, normalize_values

INTENSITY_METRICS = frozenset(
    {"mean", "std", "var", "skew", "kurtosis", "entropy", "missing", "zeros"}
    | {"brightness", "darkness", "contrast", "highlights", "shadows"}
)
BIN_COUNT = 256
QUANTILE_LEVELS = np.array([0, 0.25, 0.5, 0.75, 0.99, 1])
# Values per image. Pillow's histogram is the fastest, but each call has a fixed overhead.
MIN_VALUES_FOR_PILLOW = 1 << 18


def compute_intensity_metrics(stack: Array, value_range: ValueRange) -> dict[str, FloatArray]:
    """Return each of `INTENSITY_METRICS`, with shape (image_count,).

    `stack` has shape (image_count, channels, height, width). Non-finite values count as missing.
    """
    values = stack.reshape(len(stack), -1)
    value_count = values.shape[1]
    if values.dtype == np.uint8:
        raw_values = np.arange(BIN_COUNT)[None]
        counts = _compute_uint8_histograms(values)
    else:
        raw_values, counts = _count_unique_values(values)
    intensities = np.fmax(normalize_values(raw_values, value_range), 0)  # NaN has a count of 0
    finite_counts = counts.sum(axis=1)
    probabilities = counts / finite_counts[:, None]

    minimum, q25, median, q75, q99, maximum = _compute_quantiles(intensities, counts, finite_counts)
    is_constant = minimum == maximum
    mean = np.where(is_constant, minimum, np.vecdot(probabilities, intensities))
    deviations = intensities - mean[:, None]
    weighted_powers = probabilities * deviations
    weighted_powers *= deviations
    variance = weighted_powers.sum(axis=1)
    third_moment = np.vecdot(weighted_powers, deviations)
    weighted_powers *= deviations
    fourth_moment = np.vecdot(weighted_powers, deviations)

    bin_indices = np.minimum(intensities * BIN_COUNT, BIN_COUNT - 1).astype(np.uint8)
    bin_counts = _bincount_rows(np.broadcast_to(bin_indices, counts.shape), counts)
    bin_probabilities = bin_counts / finite_counts[:, None]
    log_probabilities = np.log(np.maximum(bin_probabilities, 1e-300))
    five_number_mean = (minimum + q25 + median + q75 + maximum) / 5
    return {
        "mean": mean,
        "std": np.sqrt(variance),
        "var": variance,
        "skew": np.where(is_constant, 0, third_moment / variance**1.5),
        "kurtosis": np.where(is_constant, 0, fourth_moment / variance**2 - 3),
        "entropy": np.abs(np.vecdot(bin_probabilities, log_probabilities)),
        "missing": 1 - finite_counts / value_count,
        "zeros": np.where(finite_counts, np.vecdot(counts, raw_values == 0) / value_count, np.nan),
        "brightness": 255 * q25,
        "darkness": 255 * q75,
        "contrast": (maximum - minimum) / (five_number_mean + 1e-12 / 255),
        "highlights": 255 * q99,
        "shadows": 255 * minimum,
    }


def _count_unique_values(values: Array) -> tuple[Array, Array]:
    """Return each row's sorted unique values and their counts, both padded with zeros.

    Non-finite values get a count of 0. Most float images have only 256 unique values.
    """
    sorted_values = np.sort(values, axis=1)
    is_run_end = np.ones(values.shape, bool)
    np.not_equal(sorted_values[:, :-1], sorted_values[:, 1:], out=is_run_end[:, :-1])
    run_ends = np.flatnonzero(is_run_end)
    row_offsets = np.arange(len(values) + 1) * values.shape[1]
    unique_counts = np.diff(run_ends.searchsorted(row_offsets))
    is_used = np.arange(unique_counts.max()) < unique_counts[:, None]
    unique_values = np.zeros(is_used.shape, values.dtype)
    unique_values[is_used] = sorted_values.take(run_ends)
    counts = np.zeros(is_used.shape, np.int32)
    counts[is_used] = np.diff(run_ends, prepend=-1)
    return unique_values, counts * np.isfinite(unique_values)


def _compute_quantiles(intensities: Array, counts: Array, finite_counts: Array) -> FloatArray:
    """Return each histogram's interpolated `QUANTILE_LEVELS`, with shape (6, image_count)."""
    ranks = QUANTILE_LEVELS[:, None] * (finite_counts - 1)
    # With one cumulative count over all images, a single binary search serves them all.
    image_offsets = finite_counts.cumsum() - finite_counts
    global_ranks = np.array([np.floor(ranks), np.ceil(ranks)], np.int64) + image_offsets
    indices = counts.cumsum().searchsorted(global_ranks.T, side="right").T
    below, above = intensities.take(indices % intensities.size)
    return np.asarray(np.where(finite_counts, below + (above - below) * (ranks % 1), np.nan))


def _compute_uint8_histograms(values: Array) -> Array:
    """Return the histogram of each row of `values`, with shape (row_count, 256)."""
    use_pillow = values.shape[1] >= MIN_VALUES_FOR_PILLOW
    pillow_length = values.shape[1] // 4 * 4 if use_pillow else 0
    remainder = values[:, pillow_length:]
    weights = _get_ones(remainder.size.bit_length())[: remainder.size]
    counts = _bincount_rows(remainder, weights)
    if use_pillow:
        for row_index, row in enumerate(values):
            # Read as four bands, consecutive equal values do not stall on a single counter.
            image = Image.frombuffer("RGBA", (pillow_length // 4, 1), row, "raw", "RGBA", 0, 1)
            band_counts = np.array(image.histogram(), np.int32).reshape(4, BIN_COUNT)
            counts[row_index] += band_counts.sum(axis=0)
    return counts


def _bincount_rows(bin_indices: Array, weights: Array) -> Array:
    """Return `numpy.bincount` of each row, faster: a CSR matrix sums its duplicate entries."""
    row_offsets = np.arange(len(bin_indices) + 1, dtype=np.int32) * bin_indices.shape[1]
    csr_parts = weights.ravel(), bin_indices.astype(np.int32, order="C").ravel(), row_offsets
    return np.asarray(csr_array(csr_parts, shape=(len(bin_indices), BIN_COUNT)).toarray())


@cache
def _get_ones(log2_length: int) -> Array:
    return np.ones(1 << log2_length, np.int32)
