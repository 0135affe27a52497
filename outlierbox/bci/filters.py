"""Causal IIR filters whose output does not depend on the chunk size."""

from collections.abc import Sequence

import numpy as np

from .._utils.errors import InputError
from .._utils.types import BoolArray, FloatArray

MAINS_FREQUENCIES_HZ = (50, 60)
# A low quality factor gives a wide notch, whose transient decays within a fraction of a second.
NOTCH_QUALITY_FACTOR = 10
IDENTITY_SECTION = np.array([1.0, 0, 0, 1, 0, 0])


class CausalFilter:
    """A stateful cascade of second-order `sections`, in SciPy's `sos` layout.

    Each channel's first sample is subtracted, so that a DC offset causes no transient.
    A non-finite sample gives NaN in the output and does not enter the filter state.
    """

    def __init__(self, sections: FloatArray) -> None:
        self._sections = sections
        self._state: FloatArray | None = None
        self._dc_offset: FloatArray = np.empty((0, 1))
        self._last_finite_sample: FloatArray = np.empty((0, 1))

    def filter_chunk(self, chunk: FloatArray) -> FloatArray:
        """Filter the next samples, shape (channels, samples)."""
        from scipy.signal import sosfilt

        is_missing = ~np.isfinite(chunk)
        if self._state is None:
            self._state = np.zeros((len(self._sections), len(chunk), 2))
            self._dc_offset = np.where(is_missing[:, :1], 0.0, chunk[:, :1])
            self._last_finite_sample = self._dc_offset
        if is_missing.any():
            chunk = self._fill_forward(chunk, is_missing)
        self._last_finite_sample = chunk[:, -1:].copy()

        filtered: FloatArray
        filtered, self._state = sosfilt(self._sections, chunk - self._dc_offset, zi=self._state)
        filtered[is_missing] = np.nan
        return filtered

    def _fill_forward(self, chunk: FloatArray, is_missing: BoolArray) -> FloatArray:
        """Replace each missing sample by the channel's last finite one."""
        padded = np.hstack([self._last_finite_sample, chunk])
        finite_indices = np.where(is_missing, 0, np.arange(1, padded.shape[1]))
        return np.take_along_axis(padded, np.maximum.accumulate(finite_indices, axis=1), axis=1)


class FilterBank:
    """One band-pass filter for each of `bands`, applied to the same signal."""

    def __init__(self, bands: Sequence[tuple[float, float]], order: int, rate: float) -> None:
        self._filters = [make_band_pass_filter(band, order, rate, "bands") for band in bands]

    def filter_chunk(self, chunk: FloatArray) -> FloatArray:
        """Filter `chunk`, shape (channels, samples); return (channels, bands, samples)."""
        return np.stack([band_pass.filter_chunk(chunk) for band_pass in self._filters], axis=1)


def make_band_pass_filter(
    band: tuple[float, float], order: int, rate: float, key: str = "band"
) -> CausalFilter:
    """Design a Butterworth band-pass filter; `band` and `rate` are in Hz. Errors name `key`."""
    from scipy.signal import butter

    if band[1] >= rate / 2:
        raise InputError(
            f"features.{key} must end below {rate / 2:g} Hz, half of the sampling rate; "
            f"got {band[1]:g} Hz"
        )
    return CausalFilter(butter(order, band, "bandpass", fs=rate, output="sos"))


def make_mains_notch_filter(rate: float) -> CausalFilter:
    """Design a notch at each mains frequency below the Nyquist frequency. Blinks pass."""
    from scipy.signal import iirnotch

    sections = [
        np.hstack(iirnotch(frequency, NOTCH_QUALITY_FACTOR, rate))
        for frequency in MAINS_FREQUENCIES_HZ
        if frequency < rate / 2
    ]
    return CausalFilter(np.array(sections or [IDENTITY_SECTION]))
