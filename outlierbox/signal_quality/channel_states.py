"""The state of each channel in a single window, by its deviation from the baseline."""

from collections import Counter
from enum import IntEnum

import numpy as np

from .._utils.types import Array, BoolArray
from .baseline import Baseline

# Deviations, in the normalized units of `Baseline`. All are tuned.
UNCERTAIN_THRESHOLD = 0.6
NOISY_THRESHOLD = 1.0
FLAT_THRESHOLD = -1.2
ISOLATION_MARGIN = 0.4  # above the second largest deviation of the window


class ChannelState(IntEnum):
    """An "isolated" deviation is much larger than that of any other good channel."""

    NORMAL = 0
    UNCERTAIN = 1
    ISOLATED_MILD_NOISE = 2
    FLAT = 3
    RAILED = 4
    SHARED_NOISE = 5
    ISOLATED_NOISE = 6
    NAN = 7


def _make_lookup_table(*states: ChannelState) -> BoolArray:
    return np.isin(list(ChannelState), states)


# Lookup tables to index with an array of states. Each includes the states of the one before it.
IS_DEFINITE_FAILURE = _make_lookup_table(
    ChannelState.FLAT, ChannelState.RAILED, ChannelState.ISOLATED_NOISE, ChannelState.NAN
)
IS_SEVERE = IS_DEFINITE_FAILURE | _make_lookup_table(ChannelState.SHARED_NOISE)
IS_ABNORMAL = IS_SEVERE | _make_lookup_table(ChannelState.ISOLATED_MILD_NOISE)

_CAUSES = {ChannelState.FLAT: "flat", ChannelState.RAILED: "railed", ChannelState.NAN: "nan"}


def classify_channels(baseline: Baseline, rows: Array, is_bad: BoolArray | bool = False) -> Array:
    """Return the `ChannelState` of each value of `rows`, shape (row_count, channel_count).

    Channels that `is_bad` marks are left out when the others are tested for isolation.
    """
    deviations = baseline.compute_deviations(baseline.normalize_values(rows))
    good_deviations = np.where(is_bad | ~np.isfinite(deviations), 0, deviations)
    second_largest = np.sort(good_deviations, axis=1)[:, -2:-1] if deviations.shape[1] > 1 else 0
    is_isolated = deviations > second_largest + ISOLATION_MARGIN

    states = np.full(deviations.shape, ChannelState.NORMAL, np.int8)
    states[np.abs(deviations) > UNCERTAIN_THRESHOLD] = ChannelState.UNCERTAIN
    states[(deviations > UNCERTAIN_THRESHOLD) & is_isolated] = ChannelState.ISOLATED_MILD_NOISE
    states[deviations > NOISY_THRESHOLD] = ChannelState.SHARED_NOISE
    states[(deviations > NOISY_THRESHOLD) & is_isolated] = ChannelState.ISOLATED_NOISE
    states[deviations == np.inf] = ChannelState.RAILED
    states[~(deviations >= FLAT_THRESHOLD)] = ChannelState.FLAT
    states[np.isnan(rows)] = ChannelState.NAN
    return states


def find_main_cause(states: Array) -> str:
    """Return the most frequent of `CHANNEL_CAUSES` among one channel's abnormal states."""
    causes = Counter(_CAUSES.get(state, "noisy") for state in states[IS_ABNORMAL[states]].tolist())
    return causes.most_common(1)[0][0]
