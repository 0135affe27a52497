"""Each column's baseline, and the normalized scale on which drift and failures are measured."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from .._utils.types import Array, BoolArray, FloatArray
from ..core.statistics import NORMAL_MAD

# The unit of the normalized scale is the change that identifies a bad channel. All are tuned.
LOG_POWER_UNIT = 2.5  # natural logarithm of power: a factor of 12
MIN_LOG_UNIT = 1.7  # log amplitudes vary less than log powers, and get a smaller unit
UNIT_IN_STDS = 6.5  # of the median column
MIN_LOG_UNIT_IN_STDS = 3  # of the column itself
# A few overlapping windows understate the variance, so the unit grows by this / row_count.
SMALL_SAMPLE_CORRECTION = 16

# Heuristics that recognize the type of a feature from its quartiles. All are tuned.
LOG_POWER_STD_RANGE = (0.18, 0.8)  # of a natural logarithm of power
MIN_MAGNITUDE_VARIATION = 0.1  # coefficient of variation of powers and amplitudes
MIN_LOG_POWER_MEDIAN = 1.2  # positive log powers have a larger median than this...
MAX_LOG_POWER_VARIATION = 0.35  # ...and a smaller coefficient of variation than this

# Columns are compared with each other only if there are this many.
MIN_COMPARABLE_COLUMNS = 6
# A plausible baseline lies within these distances of the other columns'. Normalized units; tuned.
MAX_BELOW_MEDIAN = 1.2
MAX_ABOVE_MEDIAN = 0.9
MAX_ABOVE_SECOND_LARGEST = 0.4
FEATURE_TOLERANCE = 0.5  # added to each, for features of unknown type


@dataclass(frozen=True)
class Baseline:
    """Maps values to a normalized scale, on which a change of 1 identifies a bad channel.

    Attributes
    ----------
    is_log_scaled : ndarray of bool, shape (column_count,)
        Whether the logarithm is taken first.
    unit : ndarray, shape (column_count,)
        The divisor. Infinite for a binary or constant column, which is ignored.
    centre : ndarray, shape (column_count,)
        The baseline, on the normalized scale.
    is_positive : ndarray of bool, shape (column_count,)
        Whether a value of exactly 0 means that there is no signal.
    """

    is_log_scaled: BoolArray
    unit: FloatArray
    centre: FloatArray
    is_positive: BoolArray

    @classmethod
    def from_log_powers(cls, log_powers: FloatArray) -> Self:
        """Create the baseline of EEG channels from one typical log power per channel."""
        all_false = np.zeros(len(log_powers), bool)
        return cls(
            is_log_scaled=all_false,
            unit=np.full(len(log_powers), LOG_POWER_UNIT),
            centre=_clip_to_other_columns(log_powers / LOG_POWER_UNIT),
            is_positive=all_false,
        )

    @classmethod
    @np.errstate(all="ignore")
    def from_quartiles(cls, quartiles: FloatArray, row_count: float = math.inf) -> Self:
        """Create the baseline of features of unknown type.

        `quartiles`, shape (3, column_count), were estimated from `row_count` rows.
        """
        is_varying = quartiles[2] > quartiles[0]
        use_logarithm = _are_magnitudes(quartiles[:, is_varying])
        is_log_scaled = np.full(quartiles.shape[1], use_logarithm)
        lower, median, upper = np.log(quartiles) if use_logarithm else quartiles

        # Artifacts inflate the upper quartile, so it is used only if the lower one is tied.
        std = np.where(median > lower, median - lower, upper - lower) / NORMAL_MAD
        unit = _estimate_unit(std, _compute_low_median(std[is_varying]), use_logarithm, row_count)
        centre = median / unit

        # A binary or constant column is not a channel, but one with zero power is a dead channel.
        is_dead = np.isnan(quartiles[1]) | (is_log_scaled & (quartiles[1] == 0))
        unit = np.where(is_varying | is_dead, unit, np.inf)
        centre = np.where(np.isinf(unit), 0, centre)

        is_live = is_varying & np.isfinite(centre)
        if _are_comparable(median[is_live], unit[is_live]):
            shared_unit = _compute_low_median(unit[is_live])
            clipped = _clip_to_other_columns(median[is_live] / shared_unit, FEATURE_TOLERANCE)
            centre[is_live] = clipped * shared_unit / unit[is_live]
        return cls(is_log_scaled, unit, centre, is_positive=quartiles[0] > 0)

    def normalize_values(self, values: Array) -> FloatArray:
        """Normalize `values`, shape (row_count, column_count). No signal gives -inf or NaN."""
        with np.errstate(all="ignore"):
            values = np.asarray(values, np.float64)
            scaled = np.where(self.is_log_scaled, np.log(np.maximum(values, 0)), values)
            scaled[(values == 0) & self.is_positive] = -np.inf
            normalized: FloatArray = scaled / self.unit
        return np.where(np.isinf(self.unit), 0.0, normalized)

    def compute_deviations(self, normalized: FloatArray) -> FloatArray:
        """Return each normalized value's change from the baseline, less the common mode."""
        with np.errstate(all="ignore"):
            change = np.where(
                np.isfinite(normalized), normalized - np.nan_to_num(self.centre), normalized
            )
            # If most channels fail, the common mode moves, but the intact channels do not.
            max_deviation = 2 * np.abs(change)
            deviation = np.clip(change - compute_common_mode(change), -max_deviation, max_deviation)
            # A channel that has dropped to the level of the others was repaired, and is not flat.
            _, high_median = _compute_row_medians(normalized)
            min_deviation = 2 * np.minimum(normalized - high_median, 0)
            return np.where(np.isfinite(change), np.maximum(deviation, min_deviation), change)

    def compute_level_changes(self, values: Array) -> FloatArray:
        """Return for each row the normalized change that over half of the channels reach.

        The result has shape (row_count,), and is negative if most of the channels have fallen.
        It is 0 unless at least two channels have a signal.
        """
        with np.errstate(all="ignore"):
            changes = (self.normalize_values(values) - self.centre)[:, np.isfinite(self.unit)]
        if changes.shape[1] < 2:
            return np.zeros(len(changes))
        magnitudes, _ = _compute_row_medians(np.abs(changes))
        level_changes = np.where(compute_common_mode(changes) < 0, -magnitudes, magnitudes)[:, 0]
        return np.where(np.isfinite(changes).sum(axis=1) < 2, 0.0, level_changes)


def compute_common_mode(changes: FloatArray) -> FloatArray:
    """Return each row's median, shape (row_count, 1).

    For an even count, it is the value nearest to 0 between the low and the high median.
    """
    if changes.shape[1] < 2:
        return np.zeros((len(changes), 1))
    common_mode: FloatArray = np.clip(0, *_compute_row_medians(changes))
    return np.nan_to_num(common_mode)


def _compute_row_medians(rows: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the low and the high median of each row's finite values, shape (row_count, 1)."""
    sorted_rows = np.sort(np.where(np.isfinite(rows), rows, np.nan), axis=1)
    counts = np.maximum(np.isfinite(sorted_rows).sum(axis=1, keepdims=True), 1)
    low_median = np.take_along_axis(sorted_rows, (counts - 1) // 2, axis=1)
    high_median = np.take_along_axis(sorted_rows, counts // 2, axis=1)
    return low_median, high_median


def _compute_low_median(values: FloatArray) -> float:
    if not len(values):
        return math.nan
    low_median, _ = _compute_row_medians(values[None])
    return float(low_median[0, 0])


def _estimate_unit(
    std: FloatArray, median_std: float, is_log_scaled: bool, row_count: float
) -> FloatArray:
    """Return each column's unit from its robust `std` and that of the median column."""
    if is_log_scaled or LOG_POWER_STD_RANGE[0] < median_std < LOG_POWER_STD_RANGE[1]:
        shared_unit = np.clip(UNIT_IN_STDS * median_std, MIN_LOG_UNIT, LOG_POWER_UNIT)
        unit = np.fmax(shared_unit, MIN_LOG_UNIT_IN_STDS * std)
    else:
        unit = UNIT_IN_STDS * np.fmax(std, median_std) * (1 + SMALL_SAMPLE_CORRECTION / row_count)
    return np.asarray(np.where(np.isfinite(unit), unit, LOG_POWER_UNIT))


def _are_magnitudes(quartiles: FloatArray) -> bool:
    """Return True for powers or amplitudes, and False for their logarithms or signed values."""
    if not quartiles.size or (quartiles[0] < 0).any() or not quartiles[0].any():
        return False
    std = _compute_low_median(quartiles[1] - quartiles[0]) / NORMAL_MAD
    median = _compute_low_median(quartiles[1])
    max_log_power_std = min(LOG_POWER_STD_RANGE[1], MAX_LOG_POWER_VARIATION * median)
    are_log_powers = median > MIN_LOG_POWER_MEDIAN and std < max_log_power_std
    return std > MIN_MAGNITUDE_VARIATION * median and not are_log_powers


def _are_comparable(medians: FloatArray, units: FloatArray) -> bool:
    """Return True if all but the two extreme `medians` lie within two units: one feature type."""
    if len(medians) < MIN_COMPARABLE_COLUMNS:
        return False
    return bool(np.ptp(np.sort(medians)[1:-1]) < 2 * np.median(units))


def _clip_to_other_columns(centre: FloatArray, tolerance: float = 0.0) -> FloatArray:
    """Clip each `centre` that is far from all others: its channel was bad from the start."""
    finite_centres = np.sort(centre[np.isfinite(centre)])
    if len(finite_centres) < 3:
        return centre
    median = finite_centres[(len(finite_centres) - 1) // 2]
    low = median - MAX_BELOW_MEDIAN - tolerance
    high = min(median + MAX_ABOVE_MEDIAN, finite_centres[-2] + MAX_ABOVE_SECOND_LARGEST) + tolerance
    return np.asarray(np.where(np.isfinite(centre), np.clip(centre, low, high), median))
