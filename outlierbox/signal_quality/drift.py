"""Bounds that track slow drift, but not a failing channel."""

import math
from collections import deque
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from .._utils.errors import InputError
from .._utils.types import Array, BoolArray, FloatArray
from ..core import Bounds
from ..core.rules import Amplitude
from ..core.rules.amplitude import BLINK_CHANNEL_FRACTION, BLINK_LIMIT_RATIOS, DEFAULT_THRESHOLD
from ..core.statistics import compute_column_quantiles
from .baseline import LOG_POWER_UNIT, Baseline, compute_common_mode

# All are tuned.
WINDOW_SECONDS = 120.0  # drift is estimated over this sliding window
WARM_UP_SECONDS = 10.0  # the correction ramps up linearly over this time
SAMPLE_INTERVAL_SECONDS = 0.25
UPDATE_INTERVAL_SECONDS = 1.0

# The largest drift that is tracked, in the normalized units of `Baseline`.
MAX_COMMON_DRIFT = 1.0
MAX_COLUMN_DRIFT = 0.6

# In log amplitude. Amplitude limits are tight, and a shifted limit is only an estimate.
AMPLITUDE_MARGIN = 0.25
# Blinks raise this quantile of a channel's amplitude, and not its lower quartile.
BLINK_QUANTILE_LEVEL = 0.9

NO_DRIFT_REFERENCE_MESSAGE = (
    "following drift needs bounds that store the quartiles of their calibration, as those of the "
    "rules auto, amplitude, repair and cv do; calibrate again with one of these rules"
)


def can_track_drift(bounds: Bounds) -> bool:
    """Return True if `bounds` store the quartiles of their calibration.

    Only `auto`, `amplitude`, `repair` and `cv` store them, and version-1 files have none.
    """
    return bounds.quartiles is not None


def require_drift_reference(bounds: Bounds) -> None:
    """Raise InputError unless drift can be tracked from `bounds`."""
    if not can_track_drift(bounds):
        raise InputError(NO_DRIFT_REFERENCE_MESSAGE)


class DriftTracker:
    """Shifts bounds by the change in each column's lower quartile since the calibration.

    Artifacts raise values, so they hardly move that quartile. Rejected vectors are used too,
    because a filter that learned from accepted vectors only could reject everything for ever.

    Parameters
    ----------
    bounds : Bounds
        The bounds of the calibration; see `can_track_drift`.

    Attributes
    ----------
    bounds : Bounds
        The current, shifted bounds.
    """

    def __init__(self, bounds: Bounds) -> None:
        require_drift_reference(bounds)
        assert bounds.quartiles is not None
        self.bounds = bounds
        self._calibration_bounds = bounds
        self._baseline = Baseline.from_quartiles(bounds.quartiles)
        self._lower_quartile = self._baseline.normalize_values(bounds.quartiles[:1])[0]

        # A log amplitude changes half as much as the log power of the same signal.
        are_amplitudes = all(isinstance(stage.rule, Amplitude) for stage in bounds.stages)
        amplitude_factor = np.minimum(LOG_POWER_UNIT / 2 / self._baseline.unit, 1)
        factor = np.where(self._baseline.is_log_scaled & are_amplitudes, amplitude_factor, 1)
        self._max_common_drift = MAX_COMMON_DRIFT * factor
        self._max_column_drift = MAX_COLUMN_DRIFT * factor
        self._blink_limit_offsets = _compute_blink_limit_offsets(bounds)

        self._drift = np.zeros(len(bounds.evaluated_columns))
        capacity = round(WINDOW_SECONDS / SAMPLE_INTERVAL_SECONDS)
        self._changes: deque[FloatArray] = deque(maxlen=capacity)
        self._last_timestamp = -math.inf
        # These three count observed seconds, which exclude pauses in the stream.
        self._observed_time = 0.0
        self._sample_times: deque[float] = deque(maxlen=capacity)
        self._last_update_time = -math.inf

    def add_vectors(self, values: Array, times: ArrayLike, bad_columns: Iterable[int] = ()) -> None:
        """Update `bounds` from `values`, shape (row_count, column_count), at `times` seconds.

        The values of `bad_columns` are ignored.
        """
        sample_rows = self._sample_rows(times)
        if not sample_rows:
            return
        columns = self._calibration_bounds.evaluated_columns
        normalized = self._baseline.normalize_values(values[sample_rows][:, columns])
        is_valid = np.abs(self._baseline.compute_deviations(normalized)) <= 1
        is_valid &= ~np.isin(columns, list(bad_columns))
        self._changes.extend(np.where(is_valid, normalized - self._lower_quartile, np.nan))
        if self._observed_time >= self._last_update_time + UPDATE_INTERVAL_SECONDS:
            self._last_update_time = self._observed_time
            self._update_bounds()

    def _sample_rows(self, times: ArrayLike) -> list[int]:
        """Return the index of one row per sample interval, and advance the observed time."""
        sample_rows = []
        for row, timestamp in enumerate(np.asarray(times, float).tolist()):
            interval = abs(timestamp - self._last_timestamp)  # the clock may have restarted
            if interval >= 0.99 * SAMPLE_INTERVAL_SECONDS:  # with a tolerance for rounding
                self._observed_time += min(interval, UPDATE_INTERVAL_SECONDS)
                self._last_timestamp = timestamp
                self._sample_times.append(self._observed_time)
                sample_rows.append(row)
        return sample_rows

    def _update_bounds(self) -> None:
        in_window = np.array(self._sample_times) > self._observed_time - WINDOW_SECONDS
        changes = np.array(self._changes)[in_window]
        low_change, high_change = compute_column_quantiles(changes, (0.25, BLINK_QUANTILE_LEVEL))
        # The few valid values of a failing column do not represent its drift.
        has_estimate = 2 * np.isfinite(changes).sum(axis=0) > len(changes)
        self._drift = np.where(has_estimate, self._estimate_drift(low_change), self._drift)

        unit = np.nan_to_num(self._baseline.unit, posinf=0)
        is_log_scaled = self._baseline.is_log_scaled
        shift = self._drift * unit
        if self._blink_limit_offsets is not None:
            has_blinks = _find_blink_channels((high_change - low_change) * unit)
            has_blinks &= self._observed_time >= WARM_UP_SECONDS
            # When the eyes come to rest, only these channels drop, and that is not a failure.
            blink_shift = np.fmin(low_change * unit - shift, 0) + self._blink_limit_offsets
            margin = np.where(has_blinks, blink_shift, AMPLITUDE_MARGIN)
            shift += margin * (is_log_scaled & has_estimate)
        self.bounds = self._calibration_bounds.apply_affine_transform(
            np.exp(shift * is_log_scaled), shift * ~is_log_scaled
        )

    def _estimate_drift(self, quartile_change: FloatArray) -> FloatArray:
        """Return the part of each column's `quartile_change` that counts as drift."""
        common_drift = compute_common_mode(quartile_change[None])[0]
        column_drift = quartile_change - common_drift
        # A column that has moved far by itself is failing, even if it has raised no alarm.
        column_drift = np.where(abs(column_drift) <= self._max_column_drift, column_drift, 0)
        common_drift = np.clip(common_drift, -self._max_common_drift, self._max_common_drift)
        warm_up_factor = min(self._observed_time / WARM_UP_SECONDS, 1)
        drift: FloatArray = (common_drift + column_drift) * warm_up_factor
        return drift


def _compute_blink_limit_offsets(bounds: Bounds) -> FloatArray | None:
    """Return the log ratio of each channel's limit, if it had blinks, to its calibrated limit.

    A calibration may have had too few blinks to identify the channels, or hardly any window
    without one. Return None unless `bounds` come from an adaptive `amplitude` rule alone.
    """
    stage, *later_stages = bounds.stages
    if later_stages or stage.is_fixed or not isinstance(stage.rule, Amplitude):
        return None
    assert bounds.quartiles is not None
    ratio = BLINK_LIMIT_RATIOS[0] ** (stage.rule.threshold / DEFAULT_THRESHOLD)
    with np.errstate(all="ignore"):
        calibrated_limits = bounds.high[bounds.evaluated_columns]
        offsets: FloatArray = np.log(bounds.quartiles[0] * ratio / calibrated_limits)
    return np.nan_to_num(offsets, nan=0, posinf=0, neginf=0)


def _find_blink_channels(log_ratios: FloatArray) -> BoolArray:
    """Mark the few channels with the largest ratios of high to low amplitude, if they are large."""
    log_ratios = np.nan_to_num(log_ratios)
    max_channel_count = math.ceil(BLINK_CHANNEL_FRACTION * len(log_ratios))
    is_among_largest = log_ratios >= np.sort(log_ratios)[-max_channel_count]
    has_blinks: BoolArray = is_among_largest & (log_ratios > math.log(BLINK_LIMIT_RATIOS[0]))
    return has_blinks
