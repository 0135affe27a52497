"""The log power of raw EEG windows, from which `ChannelMonitor` detects bad electrodes."""

from collections.abc import Sequence

import numpy as np

from .._utils.arrays import make_slices
from .._utils.types import Array, FloatArray
from ..core.statistics import compute_column_quantiles

SAMPLES_PER_BLOCK = 1 << 19

# All are tuned.
BAND_HZ = (8, 30)  # blinks have little power here
TOTAL_POWER_DIVISOR = 100  # this part of the total power adds large swings and mains hum
MAX_PEAK_RATIO = 5  # spectral bins are clipped to this multiple of the median bin
MIN_RAILED_FRACTION = 0.25  # of a window's samples, at its minimum or maximum
MIN_RAILED_SAMPLES = 8
MIN_RAIL_RATIO = 2  # of a constant value to the largest magnitude of any live channel


def compute_log_powers(windows: Array | Sequence[Array], sample_rate: float) -> FloatArray:
    """Return the natural logarithm of each window's broadband power.

    The power is that at 8-30 Hz without spectral peaks, plus 1 % of the total power.

    Parameters
    ----------
    windows : array-like, shape (window_count, channel_count, sample_count)
        Unfiltered EEG.
    sample_rate : float
        In Hz.

    Returns
    -------
    log_powers : ndarray, shape (window_count, channel_count)
        -inf for a flat channel, and +inf for a railed one.
    """
    if not len(windows):
        return np.empty((0, 0))
    blocks = make_slices(len(windows), SAMPLES_PER_BLOCK // np.size(windows[0]))
    return np.concatenate(
        [_compute_block(np.asarray(windows[block], np.float64), sample_rate) for block in blocks]
    )


def compute_baseline_log_powers(log_powers: FloatArray) -> FloatArray:
    """Return each channel's median over the `log_powers` of a calibration. It is always finite."""
    medians: FloatArray = compute_column_quantiles(log_powers)[1]
    overall_median = np.nan_to_num(compute_column_quantiles(medians[:, None])[1])
    return np.where(np.isfinite(medians), medians, overall_median)


def _compute_block(windows: FloatArray, sample_rate: float) -> FloatArray:
    with np.errstate(all="ignore"):
        centred = windows - windows.mean(axis=2, keepdims=True)
        band_power = _compute_band_power(centred, sample_rate)
        total_power = np.square(centred).mean(axis=2)
        log_powers: FloatArray = np.log(band_power + total_power / TOTAL_POWER_DIVISOR)
        minimum = windows.min(axis=2, keepdims=True)
        maximum = windows.max(axis=2, keepdims=True)

    extreme_count = ((windows == minimum) | (windows == maximum)).sum(axis=2)
    is_railed = extreme_count >= max(MIN_RAILED_FRACTION * windows.shape[2], MIN_RAILED_SAMPLES)
    log_powers[is_railed] = np.inf

    # A constant far beyond every live channel's values is the amplifier's rail, so it is not flat.
    is_constant = (minimum == maximum)[..., 0]
    magnitude = np.maximum(-minimum, maximum)[..., 0]
    max_live = np.where(is_constant | np.isnan(magnitude), 0, magnitude).max(axis=1, keepdims=True)
    is_flat = is_constant & ((magnitude <= MIN_RAIL_RATIO * max_live) | (max_live == 0))
    log_powers[is_flat] = -np.inf
    return log_powers


def _compute_band_power(windows: FloatArray, sample_rate: float) -> FloatArray:
    """Integrate the Hann-windowed periodogram over `BAND_HZ`."""
    sample_count = windows.shape[2]
    taper = np.hanning(sample_count)
    frequencies = np.fft.rfftfreq(sample_count, 1 / sample_rate)
    in_band = (frequencies >= BAND_HZ[0]) & (frequencies <= BAND_HZ[1])
    spectrum = np.square(np.abs(np.fft.rfft(windows * taper)[..., in_band]))
    if spectrum.shape[2]:  # a bad contact is broadband, whereas a peak is a rhythm such as alpha
        spectrum = np.minimum(spectrum, MAX_PEAK_RATIO * np.median(spectrum, axis=2, keepdims=True))
    power: FloatArray = 2 * spectrum.sum(axis=2) / (sample_count * np.square(taper).sum())
    return power
