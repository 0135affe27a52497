"""Build a `RejectLog` from the verdict on some epochs."""

from typing import Any

import numpy as np

from ...core.epochs import get_event_names
from ...core.limits import Violations
from .interpolation import INTERPOLATED_TYPES, find_interpolable_epochs
from .picking import find_channel_indices, get_data, get_recording_rate, get_units
from .reject_log import ChannelLabel, DroppedSignal, RejectLog
from .verdict import EpochVerdict


def build_reject_log(epochs: Any, verdict: EpochVerdict, interpolate: bool) -> RejectLog:
    """Decide what to drop and what to interpolate in preloaded `epochs`."""
    names = list(map(str, verdict.table.names))
    indices = find_channel_indices(epochs, names)
    violations = verdict.faults()
    channel_violations = violations[violations.is_feature]
    is_violation = np.zeros((len(epochs), len(names)), bool)
    is_violation[channel_violations.row, channel_violations.column] = True
    is_bad_channel = np.isin(names, list(verdict.bad_channels))
    is_ignored = np.isin(names, list(verdict.ignored_channels))

    bad_epochs = ~verdict.keep
    channel_labels = np.where(is_violation | is_bad_channel, ChannelLabel.BAD, ChannelLabel.GOOD)
    if interpolate:
        channel_types = epochs.get_channel_types(indices)
        is_excluded = is_bad_channel | is_ignored
        bad_epochs = ~find_interpolable_epochs(is_violation, is_excluded, channel_types)
        # A score of the whole epoch, such as the Mahalanobis distance, names no channel.
        bad_epochs[violations.row[~violations.is_feature]] = True
        is_interpolable = ~bad_epochs[:, None] & np.isin(channel_types, INTERPOLATED_TYPES)
        is_interpolated = is_interpolable & (channel_labels == ChannelLabel.BAD)
        channel_labels[is_interpolated] = ChannelLabel.INTERPOLATED
    labels = np.full((len(epochs), len(epochs.ch_names)), np.nan)
    labels[:, indices] = np.where(is_ignored, np.nan, channel_labels)

    data = get_data(epochs)
    units = get_units(epochs, names)
    causes = [""] * len(epochs)
    dropped_signals = []
    worst = _select_worst_violations(violations)
    arrays = worst.row, worst.column, worst.value, worst.low, worst.high
    for row, column, value, low, high in zip(*(array.tolist() for array in arrays), strict=True):
        causes[row] = _find_cause(verdict, row, column, value, low)
        if bad_epochs[row] and column >= 0:
            signal = data[row, indices[column]].tolist()
            dropped_signals.append(
                DroppedSignal(row, names[column], units[column], low, high, signal)
            )
    reasons = verdict.explain()
    recording_rate = get_recording_rate(epochs)
    return RejectLog(
        bad_epochs=bad_epochs,
        labels=labels,
        ch_names=list(epochs.ch_names),
        bad_channels=dict(verdict.bad_channels),
        rule=verdict.selected_rule,
        epoch_measure=verdict.bounds.epoch_measure,
        per_class=verdict.bounds.per_class,
        interpolate=interpolate,
        selection=epochs.selection.copy(),
        onsets=epochs.events[:, 0] / recording_rate,
        recording_rate=recording_rate,
        times=epochs.times.copy(),
        meas_date=epochs.info["meas_date"],
        event_names=get_event_names(epochs),
        causes=causes,
        reasons=[reasons.get(row, "") for row in range(len(epochs))],
        dropped_signals=dropped_signals,
    )


def _select_worst_violations(violations: Violations) -> Violations:
    """Return the violation with the largest excess in each row."""
    ranked = violations[np.lexsort((-violations.compute_excess(), violations.row))]
    return ranked[np.unique(ranked.row, return_index=True)[1]]


def _find_cause(verdict: EpochVerdict, row: int, column: int, value: float, low: float) -> str:
    if column < 0:
        return str(verdict.feature_names[column])
    if not np.isfinite(value):
        return "non-finite"
    if value < low:
        return "flat"
    return "eye" if verdict.is_eye_artifact[row, column] else "amplitude"
