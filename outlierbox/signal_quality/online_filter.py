"""The online filter, which accepts or rejects each vector by the bounds of a calibration.

The box's gate and a scenario's classifier both use it.
"""

import math
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

import numpy as np

from .._utils.types import Array, BoolArray, FloatArray, IndexArray
from ..core import Bounds, Verdict, as_table
from ..core.labels import Label
from ..core.limits import Violations
from ..core.table import ColumnName
from .alarms import Alarm, RejectionMonitor
from .drift import DriftTracker, can_track_drift


class FilterResult(NamedTuple):
    """The outcome for one vector.

    Attributes
    ----------
    reason : str
        Why the vector was rejected, or "" if it was accepted.
    alarms : list of Alarm
        The rejection alarm, if this vector raised or cleared it.
    values : ndarray, shape (column_count,)
        The vector as the classifier must see it. A rejected vector is unchanged.
    is_repaired : bool
        Whether `values` differ from the input.
    """

    reason: str
    alarms: list[Alarm]
    values: Array
    is_repaired: bool = False


class OnlineFilter:
    """Applies bounds to a stream, tracks drift, and raises an alarm if it rejects most vectors.

    `filter_vector` decides on one vector and updates the drift and the alarm. A caller that must
    not delay any vector uses `compute_keep_mask` and `repair_vectors`, which change no state, and
    passes the received values to `record_decisions` later.

    Parameters
    ----------
    bounds : Bounds
        Their residual tests, which drift most, are not applied.
    track_drift : bool
        Shift the limits with slow drift. Bounds stay fixed unless `can_track_drift` accepts them.
    amplitude_bounds : Bounds, optional
        Further bounds, for the `amplitudes` of `filter_vector`.

    Attributes
    ----------
    calibration_bounds : Bounds
        `bounds` without their residual tests. Drift does not change them.
    """

    def __init__(
        self, bounds: Bounds, *, track_drift: bool = False, amplitude_bounds: Bounds | None = None
    ) -> None:
        import_module("numpy.ma")  # NumPy would import it on first use, and delay that vector
        self._features = _TrackedBounds(bounds, track_drift)
        self._amplitudes = amplitude_bounds and _TrackedBounds(amplitude_bounds, track_drift)
        self._rejection_monitor = RejectionMonitor()
        self.calibration_bounds = self._features.bounds

    @property
    def bounds(self) -> Bounds:
        """The current bounds. Each update of the drift replaces the object."""
        return self._features.bounds

    @property
    def amplitude_bounds(self) -> Bounds | None:
        """The current bounds on the amplitudes, if the filter has any."""
        return self._amplitudes.bounds if self._amplitudes else None

    @property
    def is_tracking_drift(self) -> bool:
        """Whether `bounds` shift with drift."""
        return self._features.drift_tracker is not None

    @property
    def active_alarm(self) -> Alarm | None:
        """The rejection alarm, while it is raised."""
        return self._rejection_monitor.active_alarm

    def compute_keep_mask(
        self, values: Array, labels: Sequence[Label | None] | None = None
    ) -> BoolArray:
        """Return True for each row of `values`, shape (row_count, column_count), that passes.

        `labels`, one per row, select the limits if the bounds have limits per class.
        """
        bounds = self._features.bounds
        if not (labels and bounds.classes):
            return bounds.check_block(values)
        if len(set(labels)) == 1:
            return bounds.check_block(values, labels[0])
        return self.check_vectors(values, labels).keep

    def repair_vectors(self, values: Array) -> tuple[Array, BoolArray]:
        """Return `values`, shape (row_count, column_count), after the current bounds' transform.

        The second result is True for each row that changed.
        """
        return self.bounds.repair_block(values)

    def check_vectors(self, values: Array, labels: Sequence[Label | None] | None = None) -> Verdict:
        """Like `compute_keep_mask`, but slower, and return a verdict that has the reasons."""
        return self.bounds.check(values, labels=np.array(labels, object) if labels else None)

    def record_decisions(
        self,
        values: Array,
        times: FloatArray,
        keep: BoolArray,
        *,
        sample_rows: IndexArray | None = None,
        bad_columns: Sequence[int] = (),
    ) -> list[Alarm]:
        """Update the rejection alarm and the drift from vectors that were already filtered.

        Parameters
        ----------
        values : ndarray, shape (row_count, column_count)
        times : ndarray, shape (row_count,)
            In seconds.
        keep : ndarray of bool, shape (row_count,)
        sample_rows : ndarray of int, optional
            Ascending indices of the rows whose values are examined; by default, all. Each also
            stands for the rows up to the next one, whose decisions are still counted.
        bad_columns : sequence of int
            Channels that have failed. They are excluded from the drift estimate.

        Returns
        -------
        alarms : list of Alarm
            The rejection alarm, each time that it was raised or cleared.
        """
        if sample_rows is None:
            sample_rows = np.arange(len(keep))
        sample_values = values[sample_rows]
        sample_times = times[sample_rows]
        observations = zip(
            sample_times.tolist(),
            np.add.reduceat(keep, sample_rows, dtype=int).tolist(),
            self._attribute_rejections(sample_values, keep[sample_rows], bad_columns),
            np.diff(sample_rows, append=len(keep)).tolist(),
            strict=True,
        )
        alarms = []
        for time, kept_count, worst_column, row_count in observations:
            alarms += self._rejection_monitor.add_counts(time, kept_count, worst_column, row_count)
        self._features.update_drift(sample_values, sample_times, bad_columns)
        return alarms

    def filter_vector(
        self,
        values: Array,
        time: float,
        *,
        amplitudes: Array | None = None,
        muted_columns: Sequence[int] = (),
        muted_channels: Sequence[int] | None = None,
        unusable_reason: str | None = None,
    ) -> FilterResult:
        """Accept, repair or reject one vector, and update the drift and the rejection alarm.

        Parameters
        ----------
        values : ndarray, shape (column_count,)
        time : float
            In seconds. If it is NaN, the drift and the alarm are not updated.
        amplitudes : ndarray, shape (channel_count,), optional
            In µV. They must lie within `amplitude_bounds` too, if the filter has those.
        muted_columns : sequence of int
            Channels that have failed. They reject no vector and are excluded from the drift.
        muted_channels : sequence of int, optional
            The same for `amplitudes`, if its columns differ from those of `values`.
        unusable_reason : str, optional
            Reject the vector for this reason, without examining its values.

        Returns
        -------
        result : FilterResult
        """
        bounds = self.bounds  # from before this vector updates the drift
        if unusable_reason:
            rejection = _Rejection(unusable_reason)
        else:
            rejection = self._features.filter_vector(values, time, muted_columns)
            if self._amplitudes and amplitudes is not None:
                if muted_channels is None:
                    muted_channels = muted_columns
                # Called for a rejected vector too, so that the amplitudes' drift is updated.
                reason, channel = self._amplitudes.filter_vector(amplitudes, time, muted_channels)
                if reason and not rejection.reason:
                    rejection = _Rejection(f"amplitude in µV: {reason}", channel)
        alarms = []
        if not math.isnan(time):
            kept_count = 0 if rejection.reason else 1
            alarms = self._rejection_monitor.add_counts(time, kept_count, rejection.worst_column)
        if rejection.reason or not bounds.repairs:
            return FilterResult(rejection.reason, alarms, values)
        repaired, is_changed = bounds.repair_block(values[None])
        return FilterResult("", alarms, repaired[0], bool(is_changed[0]))

    def _attribute_rejections(
        self, values: Array, keep: BoolArray, bad_columns: Sequence[int]
    ) -> list[ColumnName | None]:
        """Return, for each row, the name of the column to which its rejection is attributed."""
        names: list[ColumnName | None] = [None] * len(keep)
        rejected_rows = np.flatnonzero(~keep)
        if not len(rejected_rows):
            return names
        violations = self.bounds.find_violations(as_table(values[rejected_rows]), None)
        violations = violations.remap_rows(rejected_rows)
        # A bad channel takes precedence: a common reference spreads its noise over all columns.
        bad_channel_violations = violations[np.isin(violations.column, bad_columns)]
        columns = _find_worst_columns(violations) | _find_worst_columns(bad_channel_violations)
        for row, column in columns.items():
            names[row] = self.bounds.names[column]
        return names


class _Rejection(NamedTuple):
    reason: str  # empty if the vector is accepted
    worst_column: ColumnName | None = None


class _TrackedBounds:
    """`bounds` without residual tests, shifted by `drift_tracker` if there is one."""

    def __init__(self, bounds: Bounds, track_drift: bool) -> None:
        self.bounds = bounds.drop_residual_tests()
        self.drift_tracker: DriftTracker | None = None
        if track_drift and can_track_drift(bounds):
            self.drift_tracker = DriftTracker(self.bounds)

    def update_drift(self, values: Array, times: FloatArray, bad_columns: Sequence[int]) -> None:
        if self.drift_tracker:
            self.drift_tracker.add_vectors(values, times, bad_columns)
            self.bounds = self.drift_tracker.bounds

    def filter_vector(self, values: Array, time: float, muted_columns: Sequence[int]) -> _Rejection:
        """Check `values` against the bounds from before their own update of the drift."""
        bounds = self.bounds
        block = values[None]
        if not math.isnan(time):
            self.update_drift(block, np.array([time]), muted_columns)
        if len(muted_columns):
            columns = list(muted_columns)
            block = block.copy()
            block[0, columns] = np.clip(np.nan_to_num(values), *bounds.range())[columns]
        if bounds.check_block(block)[0]:
            return _Rejection("")
        verdict = bounds.check(block)
        column = _find_worst_columns(verdict.faults()).get(0)  # None for a Mahalanobis distance
        name = None if column is None else verdict.feature_names[column]
        return _Rejection(verdict.explain()[0], name)


def _find_worst_columns(violations: Violations) -> dict[int, int]:
    """Map each row to the column that lies farthest outside its range, relative to that range."""
    violations = violations[violations.is_feature]
    order = violations.compute_excess().argsort()
    return dict(zip(violations.row[order].tolist(), violations.column[order].tolist(), strict=True))
