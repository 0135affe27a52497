"""Limits on each channel's amplitude in an epoch, for blinks, movement and flat signal.

Arrays of amplitudes have shape (channel_count, epoch_count). Unless noted otherwise, the constants
are tuned on eegmmidb's subjects S001 to S024, with benchmarks/accuracy/eeg_artifacts.py.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self, override

import numpy as np

from ..._utils.errors import InputError
from ..._utils.types import FloatArray, IndexArray
from ..epochs import EpochMeasure
from ..limits import Ranges
from ..stage import Stage
from ..statistics import MINUS_ONE_SIGMA_LEVEL, compute_quantiles, load_finite_columns
from ..table import ColumnName
from .alternatives import THRESHOLD_GRID, make_relative_grid
from .base import Alternatives, LimitRule, TrainingRows, format_number, parse_number

# In standard deviations of the epochs' largest z-scores.
DEFAULT_THRESHOLD = 3.0
# Input validation, not tuned: a larger threshold is probably meant as a fixed limit in µV.
MIN_THRESHOLD = 1
MAX_THRESHOLD = 20
# Input validation, not tuned: a fixed limit that differs from the typical amplitude by this factor
# is in another unit.
UNIT_MISMATCH_RATIO = 1e4

MIN_FIT_EPOCHS = 5
MAX_FIT_EPOCHS = 2048
REFINEMENT_ITERATIONS = 3
# The smallest cutoff on a z-score of log amplitude.
MIN_Z_CUTOFF = 3.0
# The cutoff is multiplied by 1 + this / epoch_count, because few epochs give an uncertain scale.
SMALL_SAMPLE_EPOCHS = 20
# The smallest standard deviation, in natural-log units.
MIN_LOG_STD = 0.01

# The quantile levels of a channel's low, reference and high amplitude.
LOW_LEVEL = 0.1
REFERENCE_LEVEL = 0.2
HIGH_LEVEL = 0.93
# The range of the upper limit, in multiples of the reference amplitude, at the default threshold.
MIN_LIMIT_RATIO = 1.7
MAX_LIMIT_RATIO = 6.0
# The lower limit, as a fraction of the baseline amplitude. An epoch below it is flat.
FLAT_FRACTION = 0.1
# An amplitude is plausible within this factor of the lower quartile of the channels' medians.
MAX_PEER_RATIO = 3

# The fraction of the channels, those with the largest high-to-low ratio, that may hold blinks.
BLINK_CHANNEL_FRACTION = 0.04
# Their log ratio must exceed this multiple of the channels' reference quantile of log ratios,
BLINK_PEER_FACTOR = 1.3
# with the required ratio clipped to this range.
BLINK_DETECTION_RATIOS = (2.5, 4.0)
# A blink channel's limit lies this fraction of the way from low to high, on a log scale,
BLINK_LIMIT_POSITION = 0.6
# clipped to this range of multiples of its low amplitude.
BLINK_LIMIT_RATIOS = (2.0, 3.4)


@dataclass(frozen=True)
class Amplitude(LimitRule):
    """Discard the epochs in which a channel's amplitude is too large, or flat.

    The input is epochs, or a table of non-negative amplitudes. By default, each channel's upper
    limit is fitted to its log peak-to-peak amplitudes. Artifacts only add amplitude, so the scale
    is estimated below the median. Give at most one of the parameters.

    Parameters
    ----------
    threshold : float, default 3.0
        In robust standard deviations, from 1 to 20. A larger value discards fewer epochs.
    limit : float, optional
        A fixed upper limit on the peak-to-peak amplitude, in the unit of the signal.
    peak : float, optional
        A fixed limit on the absolute value of every sample, in the unit of the signal:
        `peak=100` means ±100.

    Raises
    ------
    ValueError
        If a parameter is out of range, or more than one is given.
    """

    name = "amplitude"
    supports_drift_tracking = True

    threshold: float = DEFAULT_THRESHOLD
    limit: float | None = field(default=None, kw_only=True)
    peak: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not MIN_THRESHOLD <= self.threshold <= MAX_THRESHOLD:
            raise InputError(
                f"threshold must be from {MIN_THRESHOLD} to {MAX_THRESHOLD} standard deviations, "
                f"got {self.threshold:g}; for a fixed limit write "
                f"amplitude:peak={self.threshold:g} (±) or "
                f"amplitude:limit={self.threshold:g} (peak to peak)"
            )
        if len(self._fixed_limits) + (self.threshold != DEFAULT_THRESHOLD) > 1:
            raise InputError("amplitude takes only one of threshold, limit and peak")
        for parameter, value in self._fixed_limits.items():
            if not 0 < value < np.inf:
                raise InputError(f"{parameter} must be finite and greater than 0, got {value:g}")

    def __str__(self) -> str:
        arguments = [f"{key}={format_number(value)}" for key, value in self._fixed_limits.items()]
        return f"amplitude:{arguments[0] if arguments else format_number(self.threshold)}"

    @property
    def _fixed_limits(self) -> dict[str, float]:
        """`limit` or `peak` by its name, if one is set."""
        parameters = {"limit": self.limit, "peak": self.peak}
        return {name: value for name, value in parameters.items() if value is not None}

    @property
    @override
    def epoch_measure(self) -> EpochMeasure:
        return "peak_to_peak" if self.peak is None else "peak"

    @property
    @override
    def is_fixed(self) -> bool:
        return bool(self._fixed_limits)

    @classmethod
    @override
    def from_text(
        cls, arguments: Sequence[str], named_arguments: Mapping[ColumnName, Sequence[str]]
    ) -> Self:
        fixed_limits = {
            str(key).lower(): parse_number("/".join(parts))
            for key, parts in named_arguments.items()
        }
        if not fixed_limits.keys() <= {"limit", "peak"}:
            raise InputError("amplitude takes a threshold, limit=NUMBER or peak=NUMBER")
        return cls(*map(parse_number, arguments), **fixed_limits)

    @override
    def fit(self, examples: TrainingRows) -> tuple[Ranges, None]:
        amplitudes = load_finite_columns(examples.table.sample_rows(MAX_FIT_EPOCHS))
        has_negative_values = (amplitudes < 0).any(axis=1)
        if has_negative_values.any():
            name = examples.table.names[int(has_negative_values.argmax())]
            raise InputError(
                f"the rule amplitude needs amplitudes, but column {name!r} has negative values; "
                "pass epochs of shape (epochs, channels, samples), or use auto for other features"
            )
        baseline = _estimate_baseline_amplitudes(amplitudes)
        with np.errstate(divide="ignore", invalid="ignore"):
            is_above_flat = amplitudes > FLAT_FRACTION * baseline[:, None]
            log_amplitudes = np.where(is_above_flat, np.log(amplitudes), np.nan)
        centre, high = np.exp(_fit_log_limits(log_amplitudes, self.threshold))
        for fixed_limit in self._fixed_limits.values():
            _check_limit_unit(fixed_limit, baseline)
            high[:] = fixed_limit
        high[np.isnan(high)] = np.inf
        flat_limit = FLAT_FRACTION * np.fmin(np.fmin(centre, baseline), high)
        return Ranges(np.where(baseline > 0, flat_limit, -np.inf), high, centre), None

    @override
    def get_alternatives(self, stage: Stage, kept_fraction: float) -> Alternatives:
        if self.limit:
            grid = make_relative_grid(self.limit)
            return Alternatives(self.limit, [(limit, Amplitude(limit=limit)) for limit in grid])
        if self.peak:
            grid = make_relative_grid(self.peak)
            return Alternatives(self.peak, [(peak, Amplitude(peak=peak)) for peak in grid])
        return Alternatives(
            self.threshold, [(threshold, Amplitude(threshold)) for threshold in THRESHOLD_GRID]
        )


def _estimate_baseline_amplitudes(amplitudes: FloatArray) -> FloatArray:
    """Return each channel's median amplitude, or its low quantile if most epochs are noisy.

    By the median of such a channel, its clean epochs would count as flat. The low quantile is used
    only if it resembles the other channels.
    """
    low, medians = np.nan_to_num(compute_quantiles(amplitudes, LOW_LEVEL, 0.5))
    peer_amplitude = compute_quantiles(medians[None], 0.25).item()
    is_plausible = (peer_amplitude / MAX_PEER_RATIO < low) & (low < peer_amplitude * MAX_PEER_RATIO)
    return np.asarray(np.where(is_plausible & (medians > MAX_LIMIT_RATIO * low), low, medians))


def _fit_log_limits(log_amplitudes: FloatArray, threshold: float) -> tuple[FloatArray, FloatArray]:
    """Return each channel's centre and upper limit, as log amplitudes.

    The estimates are refined by iterative trimming, from the half of the epochs with the smallest
    maximum z-score. Artifacts only add amplitude, so every scale is estimated below its centre.
    """
    channel_count, epoch_count = log_amplitudes.shape
    low, minus_sigma, reference, centre, high = compute_quantiles(
        log_amplitudes, LOW_LEVEL, MINUS_ONE_SIGMA_LEVEL, REFERENCE_LEVEL, 0.5, HIGH_LEVEL
    )
    if epoch_count < MIN_FIT_EPOCHS or not channel_count:
        return centre, np.full(channel_count, np.inf)
    epoch_scores = _compute_max_z_scores(log_amplitudes, centre, centre - minus_sigma)
    is_inlier = epoch_scores <= np.median(epoch_scores)
    for _ in range(REFINEMENT_ITERATIONS):
        inliers = log_amplitudes[:, is_inlier]
        minus_sigma, centre = compute_quantiles(inliers, MINUS_ONE_SIGMA_LEVEL, 0.5)
        epoch_scores = _compute_max_z_scores(log_amplitudes, centre, centre - minus_sigma)
        inlier_scores = epoch_scores[None, is_inlier]
        low_score, median_score = compute_quantiles(inlier_scores, MINUS_ONE_SIGMA_LEVEL, 0.5)[:, 0]
        cutoff = max(median_score + threshold * (median_score - low_score), MIN_Z_CUTOFF)
        is_inlier = epoch_scores <= cutoff
    cutoff *= 1 + SMALL_SAMPLE_EPOCHS / epoch_count
    limits = centre + cutoff * np.maximum(centre - minus_sigma, MIN_LOG_STD)

    leniency = threshold / DEFAULT_THRESHOLD
    min_log_ratio, max_log_ratio = leniency * np.log([MIN_LIMIT_RATIO, MAX_LIMIT_RATIO])
    limits = reference + np.clip(limits - reference, min_log_ratio, max_log_ratio)

    # Blinks in most epochs inflate every scale estimate, so their channels get a separate cap.
    blink_channels = _find_blink_channels(np.nan_to_num(high - low))
    blink_limits = _compute_blink_limits(low, high, leniency)
    limits[blink_channels] = np.minimum(limits, blink_limits)[blink_channels]
    return centre, limits


def _compute_blink_limits(low: FloatArray, high: FloatArray, leniency: float) -> FloatArray:
    """Return log limits between the `low` log amplitude and the `high` one, which blinks set."""
    min_log_ratio, max_log_ratio = np.log(BLINK_LIMIT_RATIOS)
    limits = low + np.clip(BLINK_LIMIT_POSITION * (high - low), min_log_ratio, max_log_ratio)
    return np.asarray(limits + (leniency - 1) * min_log_ratio)


def _find_blink_channels(log_ratios: FloatArray) -> IndexArray:
    """Return the few channels with the largest high-to-low `log_ratios`, if those are large."""
    candidates = np.argsort(-log_ratios)[: math.ceil(BLINK_CHANNEL_FRACTION * len(log_ratios))]
    peer_log_ratio = compute_quantiles(log_ratios[None], REFERENCE_LEVEL).item()
    min_log_ratio = np.clip(BLINK_PEER_FACTOR * peer_log_ratio, *np.log(BLINK_DETECTION_RATIOS))
    return candidates.compress(log_ratios[candidates] > min_log_ratio)


def _compute_max_z_scores(
    log_amplitudes: FloatArray, centre: FloatArray, std: FloatArray
) -> FloatArray:
    """Return each epoch's largest z-score over the channels, and at least 0."""
    z_scores = (log_amplitudes - centre[:, None]) / np.maximum(std, MIN_LOG_STD)[:, None]
    return np.asarray(np.fmax.reduce(z_scores, axis=0, initial=0))


def _check_limit_unit(limit: float, baseline: FloatArray) -> None:
    amplitude = baseline.max(initial=0)
    if amplitude and not 1 / UNIT_MISMATCH_RATIO < limit / amplitude < UNIT_MISMATCH_RATIO:
        raise InputError(
            f"the amplitude limit {limit:g} is not in the signal's unit, where amplitudes are "
            f"about {amplitude:.2g}; 100 µV is 100e-6 in volts, which MNE uses"
        )
