"""Reduction of epochs to a table with one amplitude per channel."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from .._utils.arrays import make_slices
from .._utils.errors import InputError
from .._utils.formatting import format_list
from .._utils.parallel import map_parallel
from .._utils.types import Array, FloatArray

EpochMeasure = Literal["peak_to_peak", "peak"]

# Values per chunk, so that the pass for the minima finds the chunk still in the CPU cache.
CHUNK_VALUES = 1 << 17


def compute_amplitudes(epochs: Array, measure: EpochMeasure = "peak_to_peak") -> FloatArray:
    """Compute each channel's amplitude in each epoch.

    Parameters
    ----------
    epochs : ndarray, shape (epoch_count, channel_count, sample_count)
    measure : {"peak_to_peak", "peak"}
        The maximum minus the minimum, or the largest absolute value.

    Returns
    -------
    ndarray, shape (epoch_count, channel_count)
        In the unit of `epochs`.

    Raises
    ------
    ValueError
        If `epochs` does not hold real numbers, or has fewer than 2 samples per epoch.
    """
    epoch_count, channel_count, sample_count = epochs.shape
    if epochs.dtype.kind not in "biuf":
        raise InputError(f"epochs must be real numbers, not {epochs.dtype}")
    if sample_count < 2:
        raise InputError(
            "epochs must have shape (epochs, channels, samples) with at least 2 samples, "
            f"got shape {epochs.shape}"
        )
    # In float64, the difference of two 16-bit samples cannot overflow.
    extrema = np.empty((2, epoch_count, channel_count))
    output = extrema
    if abs(epochs.strides[0]) < abs(epochs.strides[1]):  # column-major: chunk by channel
        epochs = epochs.swapaxes(0, 1)
        output = extrema.swapaxes(1, 2)
    chunks = make_slices(len(epochs), CHUNK_VALUES // max(epochs.shape[1] * sample_count, 1))
    map_parallel(lambda chunk: _write_extrema(epochs[chunk], output[:, chunk]), chunks)
    maxima, minima = extrema
    with np.errstate(invalid="ignore", over="ignore"):
        if measure == "peak":
            return np.asarray(np.maximum(abs(maxima), abs(minima)))
        return np.asarray(maxima - minima)


def is_mne_epochs(X: Any) -> bool:
    """Return whether `X` is MNE's `Epochs`, without importing MNE."""
    return hasattr(X, "ch_names") and hasattr(X, "drop_log")


def read_mne_channels(epochs: Any, names: Sequence[str | int]) -> tuple[Array, list[str]]:
    """Return the samples of the channels `names` of MNE's `Epochs`, and each epoch's event name.

    If `names` is a range, as for unnamed columns, all channels are returned.
    """
    picks = None if isinstance(names, range) else list(names)
    missing_names = [name for name in picks or () if name not in epochs.ch_names]
    if missing_names:
        raise InputError(f"the epochs lack the channels {format_list(missing_names)}")
    if not epochs.preload:  # reading applies the epochs' own `reject` in place
        epochs = epochs.copy()
    data = epochs.get_data(picks, verbose="error")
    return data, get_event_names(epochs)


def get_event_names(epochs: Any) -> list[str]:
    """Return the event name of each of MNE's `Epochs`."""
    names_by_code = {code: name for name, code in epochs.event_id.items()}
    return [names_by_code.get(code, str(code)) for code in epochs.events[:, 2].tolist()]


def _write_extrema(chunk: Array, output: FloatArray) -> None:
    """Write the maxima along the last axis of `chunk` to `output[0]`, the minima to `output[1]`."""
    for ufunc, extrema in zip((np.maximum, np.minimum), output, strict=True):
        if chunk.flags.c_contiguous:  # on short epochs, `reduceat` costs half as much as `reduce`
            starts = np.arange(0, chunk.size, chunk.shape[2])
            extrema[:] = ufunc.reduceat(chunk.ravel(), starts).reshape(extrema.shape)
        else:
            extrema[:] = ufunc.reduce(chunk, axis=2)
