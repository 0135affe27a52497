"""Channel selection, re-referencing, and interpolation of bad channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .._utils.errors import InputError
from .._utils.formatting import format_list
from .._utils.types import FloatArray

# Fraction of each channel's variance that is added to the diagonal. Any small value serves:
# the covariance of a recording that is already average-referenced is rank-deficient.
INTERPOLATION_RIDGE = 1e-3
# With two channels, an average reference leaves one signal and its negative.
MIN_AVERAGE_REFERENCE_CHANNELS = 3
MAX_CHANNELS_IN_MESSAGE = 70


def find_channel_indices(channels: Sequence[str], requested: Sequence[str]) -> list[int]:
    """Return the index in `channels` of each `requested` name, or all indices if it is empty.

    Names are compared after `normalize_channel_name`.
    """
    if not requested:
        return list(range(len(channels)))
    index_by_name = {normalize_channel_name(name): index for index, name in enumerate(channels)}
    missing = [name for name in requested if normalize_channel_name(name) not in index_by_name]
    if missing:
        raise InputError(
            f"the signal has no channel {format_list(missing)}; "
            f"its channels are {format_list(channels, MAX_CHANNELS_IN_MESSAGE)}"
        )
    return [index_by_name[normalize_channel_name(name)] for name in requested]


def normalize_channel_name(name: str) -> str:
    """Fold the letter case, and strip the spaces and dots with which EDF files pad names."""
    return name.strip(" .").casefold()


def apply_reference(signal: FloatArray, reference: str) -> FloatArray:
    """Re-reference `signal`, shape (channels, ...); `reference` is "average" or "none"."""
    if reference == "none":
        return signal
    # The summation order of `ndarray.mean` depends on the shape, and so on the chunk size.
    return signal - sum(signal) / len(signal)


@dataclass(frozen=True)
class ChannelInterpolator:
    """Least-squares regression of the bad channels on the good ones.

    Attributes
    ----------
    bad_indices, good_indices : list of int
    weights : ndarray, shape (bad channels, good channels)
    residual_factor : ndarray, shape (channels, bad channels)
        A square root of the residual covariance. Power estimates add it, because the power of
        an interpolated channel would otherwise be biased low.
    """

    bad_indices: list[int]
    good_indices: list[int]
    weights: FloatArray
    residual_factor: FloatArray

    @classmethod
    def from_covariance(cls, covariance: FloatArray, bad_indices: Sequence[int]) -> Self:
        """Fit to the `covariance` of all channels in the calibration, before re-referencing."""
        channel_count = len(covariance)
        bad = list(bad_indices)
        good = [index for index in range(channel_count) if index not in bad]

        good_covariance = covariance[np.ix_(good, good)]
        ridge = INTERPOLATION_RIDGE * np.diag(good_covariance.diagonal())
        cross_covariance = covariance[np.ix_(good, bad)]
        solution = np.linalg.lstsq(good_covariance + ridge, cross_covariance)[0]
        weights = np.asarray(solution.T, np.float64)

        residual_covariance = covariance[np.ix_(bad, bad)] - weights @ cross_covariance
        eigenvalues, eigenvectors = np.linalg.eigh(residual_covariance)
        residual_factor = np.zeros((channel_count, len(bad)))
        residual_factor[bad] = eigenvectors * np.sqrt(eigenvalues.clip(0))
        return cls(bad, good, weights, residual_factor)

    def interpolate_window(self, window: FloatArray) -> FloatArray:
        """Return a copy of `window`, shape (channels, ...), with the bad channels estimated."""
        interpolated = window.copy()
        interpolated[self.bad_indices] = np.tensordot(self.weights, window[self.good_indices], 1)
        return interpolated
