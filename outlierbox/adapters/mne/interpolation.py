"""Decide which epochs can be interpolated, and interpolate their channels with MNE."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._utils.errors import InputError
from ..._utils.formatting import format_list
from ..._utils.optional_dependencies import require_extra
from ..._utils.types import BoolArray
from .picking import find_channel_indices, get_data

with require_extra("eeg"):
    import mne

INTERPOLATED_TYPES = ("eeg", "mag", "grad")
# The largest fraction of the channels of one type that is interpolated in an epoch. Larger
# values keep no more epochs of eegmmidb's S002, S007 and S010 with simulated artifacts.
MAX_INTERPOLATED_FRACTION = 0.25


def require_positions(epochs: Any, names: Sequence[str]) -> None:
    """Raise `InputError` unless the named channels have positions, and the head has a shape."""
    indices = find_channel_indices(epochs, names)
    missing_names = [
        epochs.ch_names[index]
        for index, channel_type in zip(indices, epochs.get_channel_types(indices), strict=True)
        if channel_type in INTERPOLATED_TYPES
        and not np.linalg.norm(epochs.info["chs"][index]["loc"][:3]) > 0
    ]
    if missing_names:
        raise InputError(
            f"interpolate=True needs channel positions, which {format_list(missing_names)} lack; "
            "call epochs.set_montage first"
        )
    if not epochs.info["dig"]:
        raise InputError(
            'interpolate=True needs the head shape, but info["dig"] is empty; '
            "call epochs.set_montage first"
        )


def find_interpolable_epochs(
    is_violation: BoolArray, is_bad_channel: BoolArray, channel_types: Sequence[str]
) -> BoolArray:
    """Return True for each epoch in which few enough channels of each type are faulty.

    `is_violation` has shape (epoch_count, channel_count), and `is_bad_channel` (channel_count,).
    Channels that are bad throughout count neither as faulty nor as available.
    """
    is_interpolable = np.ones(len(is_violation), bool)
    for channel_type in set(channel_types):
        is_counted = (np.array(channel_types) == channel_type) & ~is_bad_channel
        fraction = MAX_INTERPOLATED_FRACTION if channel_type in INTERPOLATED_TYPES else 0
        is_interpolable &= is_violation[:, is_counted].sum(axis=1) <= fraction * is_counted.sum()
    return is_interpolable


def interpolate_channels(epochs: Any, names: Sequence[str], is_interpolated: BoolArray) -> None:
    """Replace, in place, the channels that `is_interpolated` marks, from the rest of `names`.

    `is_interpolated` has shape (epoch_count, len(names)).
    """
    require_positions(epochs, names)
    indices = np.array(find_channel_indices(epochs, names))
    data = get_data(epochs)
    rows_by_columns = defaultdict(list)
    for row in np.flatnonzero(is_interpolated.any(axis=1)):
        rows_by_columns[tuple(np.flatnonzero(is_interpolated[row]).tolist())].append(row)
    with mne.use_log_level("warning"):
        # Interpolation is linear, so MNE's result for the identity matrix holds the weights.
        evoked = mne.EvokedArray(np.eye(len(names)), mne.pick_info(epochs.info, indices))
        geometry = mne.channels.compute_interpolation_data(evoked.info)
        origin = next(iter(geometry.values()))["origin"]
        # Validating the unchanged `info` at each call would double the time.
        with evoked.info._skip_checks():
            for columns, rows in rows_by_columns.items():
                evoked.data = np.eye(len(names))
                evoked.info["bads"] = [names[column] for column in columns]
                evoked.interpolate_bads(origin=origin, interpolation=geometry)
                sources = np.delete(np.arange(len(names)), columns)
                weights = evoked.data[np.ix_(columns, sources)]
                data[np.ix_(rows, indices[list(columns)])] = (
                    weights @ data[np.ix_(rows, indices[sources])]
                )
