"""Find the channels that are flat or noisy throughout, by comparison with the other channels.

The constants are tuned on eegmmidb's S002, S004, S007 and S010 and on Muse recordings, with
benchmarks/accuracy/interpolation.py.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._utils.types import FloatArray
from .picking import find_channel_indices, get_data

# Fewer epochs cannot distinguish a faulty channel from an artifact.
MIN_EPOCH_COUNT = 5
# The size of the evenly spaced sample that is examined.
MAX_SAMPLED_EPOCHS = 48
MAX_SAMPLED_TIMES = 128
# "Throughout" means in this fraction of the epochs.
MIN_FAULTY_FRACTION = 0.8
# A noisy channel's spread exceeds this multiple of the other channels' upper quartile.
NOISY_RATIO = 4.0
# A flat channel's spread is below this multiple of the other channels' lower quartile.
FLAT_RATIO = 0.1
# Healthy channels of another type, such as depth electrodes, can differ by more than these ratios.
COMPARABLE_TYPES = ("eeg", "mag", "grad")
MIN_PEER_COUNT = 2


def find_bad_channels(epochs: Any, names: Sequence[str]) -> dict[str, str]:
    """Return the cause, "flat", "noisy" or "non-finite", for each faulty channel among `names`."""
    if len(epochs) < MIN_EPOCH_COUNT:
        return {}
    indices = find_channel_indices(epochs, names)
    channel_types = np.array(epochs.get_channel_types(indices))
    spreads = _compute_spreads(get_data(epochs), indices)
    is_non_finite = np.isnan(spreads).mean(axis=0) >= MIN_FAULTY_FRACTION
    levels = [1 - MIN_FAULTY_FRACTION, MIN_FAULTY_FRACTION]
    low, high = np.quantile(np.nan_to_num(spreads), levels, axis=0)

    causes = {}
    for index, name in enumerate(names):
        is_peer = (channel_types == channel_types[index]) & (low > 0)
        is_peer[index] = False
        min_spread, max_spread = 0.0, np.inf
        if channel_types[index] in COMPARABLE_TYPES and is_peer.sum() >= MIN_PEER_COUNT:
            # Each quartile is rounded outwards, so among four channels it is the extreme peer.
            rank = (is_peer.sum() - 1) // 4
            peer_spreads = np.sort(low[is_peer])
            min_spread = FLAT_RATIO * peer_spreads[rank]
            max_spread = NOISY_RATIO * peer_spreads[-1 - rank]
        if is_non_finite[index]:
            causes[name] = "non-finite"
        elif high[index] <= min_spread:
            causes[name] = "flat"
        elif low[index] > max_spread:
            causes[name] = "noisy"
    return causes


def _compute_spreads(data: FloatArray, channel_indices: list[int]) -> FloatArray:
    """Return interquartile ranges, shape (sampled_epoch_count, channel_count).

    Unlike the peak-to-peak amplitude, this is hardly raised by a blink in every epoch.
    """
    epoch_indices = np.linspace(0, len(data) - 1, min(len(data), MAX_SAMPLED_EPOCHS)).astype(int)
    time_step = -(-data.shape[2] // MAX_SAMPLED_TIMES)
    sample = np.sort(data[epoch_indices, :, ::time_step][:, channel_indices])
    rank = sample.shape[2] // 4
    with np.errstate(invalid="ignore"):
        spreads = sample[..., -1 - rank] - sample[..., rank]
    return np.where(np.isfinite(sample).all(axis=2), spreads, np.nan)
