"""Infer dropouts, the effective sampling rate and each marker's sample from timestamps.

The thresholds in this module are heuristics. docs/recordings.md describes their effect.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from ..._utils.types import FloatArray

logger = logging.getLogger(__name__)

# A shorter loss is ignored, so that one or two lost Bluetooth samples do not discard a trial.
MIN_DROPOUT_SECONDS = 0.02
# A dropout must also exceed this multiple of the clock's wander from one second to the next.
MIN_DROPOUT_WANDER_RATIO = 12
# Samples that were delayed, and not lost, are assumed to catch up within this time.
MAX_STALL_SECONDS = 5.0
# How long a live stream's samples are held back while they may still catch up.
LIVE_HOLD_SECONDS = 1.0
# The history from which a live stream's jitter is estimated.
LIVE_HISTORY_SECONDS = 10
# A backward step larger than this is a clock reset.
MIN_CLOCK_RESET_SECONDS = 1.0
# The block length over which timestamps are smoothed against jitter.
SMOOTHING_SECONDS = 10.0
# The nominal rate is used unless the measured rate differs from it by more than this fraction.
NOMINAL_RATE_TOLERANCE = 0.05
# A measured rate within this fraction of a common rate is rounded to it.
COMMON_RATE_TOLERANCE = 0.01
COMMON_RATES_HZ = np.array([125, 128, 200, 220, 250, 256, 300, 500, 512, 1000, 1024, 2000, 2048])


@dataclass(frozen=True, eq=False)
class SampleClock:
    """The mapping between a source's clock and sample indices.

    Attributes
    ----------
    timestamps : ndarray, shape (sample_count,)
        The time of each sample on the source's clock, in seconds.
    joints : sequence of int
        The index of each sample that follows a discontinuity, in ascending order.
    """

    timestamps: FloatArray
    joints: Sequence[int]

    @classmethod
    def from_timestamps(cls, timestamps: FloatArray, approximate_rate: float) -> Self:
        """Create a clock whose joints are the dropouts in `timestamps`, which may jitter."""
        return cls(timestamps, find_dropouts(timestamps, approximate_rate))

    def estimate_rate(self, nominal_rate: float | None = None) -> float:
        """Return `nominal_rate` in Hz, or the measured rate if it is absent or contradicted.

        The result is 0 if there is no `nominal_rate` and the timestamps span no time.
        """
        extents = [_measure_segment(segment) for segment in np.split(self.timestamps, self.joints)]
        sample_count, duration = np.sum(extents, axis=0).tolist()
        if duration <= 0 or (nominal_rate and duration < MAX_STALL_SECONDS):
            return nominal_rate or 0.0
        measured_rate = sample_count / duration
        if nominal_rate and abs(measured_rate / nominal_rate - 1) <= NOMINAL_RATE_TOLERANCE:
            return nominal_rate
        rate = _round_rate(measured_rate)
        if nominal_rate:
            logger.warning(
                "Read at %g Hz, as the timestamps show; the nominal rate is %g Hz.",
                rate,
                nominal_rate,
            )
        return rate

    def locate_samples(self, times: FloatArray, rate: float) -> FloatArray:
        """Return the fractional sample index of each of `times`, or NaN for a time in a gap.

        Times before the first sample and after the last are extrapolated. Interpolating between
        timestamps keeps a marker at its sample when the amplifier's clock drifts from `rate`.
        """
        sample_count = len(self.timestamps)
        result = np.full(len(times), np.nan)
        for start, stop in pairwise([0, *self.joints, sample_count]):
            positions = start + _interpolate_positions(times, self.timestamps[start:stop], rate)
            is_first = start == 0
            is_last = stop == sample_count
            is_inside = (positions >= start - 0.5) & (positions < stop)
            is_beyond_ends = ((positions < 0) & is_first) | ((positions >= stop) & is_last)
            clipped = positions.clip(
                -np.inf if is_first else start, np.inf if is_last else stop - 1
            )
            result = np.where(is_inside | (is_beyond_ends & np.isnan(result)), clipped, result)
        return result


class OnlineDropoutDetector:
    """Detect dropouts in a live stream. A stream with a `rate` of 0 is irregular and has none."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._history = np.empty(0)

    def consume_timestamps(
        self, timestamps: FloatArray, is_final: bool = False
    ) -> tuple[int, list[int]]:
        """Consume the leading `timestamps` for which it is decided whether they follow a dropout.

        Parameters
        ----------
        timestamps : ndarray, shape (sample_count,)
            Those that the previous call did not consume, and then the new ones.
        is_final : bool
            Consume all of them, because no more will follow.

        Returns
        -------
        consumed_count : int
            The remaining samples are late, and may still catch up.
        joints : list of int
            The indices into `timestamps` of the consumed samples that follow a dropout.
        """
        if not (self._rate and len(timestamps)):
            return len(timestamps), []
        history_length = len(self._history)
        combined = np.concatenate([self._history, timestamps])
        joints = [
            joint - history_length
            for joint in find_dropouts(combined, self._rate)
            if joint >= history_length
        ]
        consumed_count = len(timestamps)
        if not is_final:
            # The stream's effective rate and jitter are not yet known during warm-up.
            is_warming_up = len(combined) < MAX_STALL_SECONDS * self._rate
            for joint in joints:
                if is_warming_up or np.ptp(timestamps[joint:]) < LIVE_HOLD_SECONDS:
                    consumed_count = joint
                    break
        max_history_length = math.ceil(LIVE_HISTORY_SECONDS * self._rate)
        self._history = combined[: history_length + consumed_count][-max_history_length:]
        return consumed_count, [joint for joint in joints if joint < consumed_count]


def find_dropouts(timestamps: FloatArray, rate: float) -> list[int]:
    """Return the index of each sample that follows lost samples or a clock reset.

    Lost samples increase the delay of all later timestamps. A late packet is not a dropout,
    because the samples after it catch up.
    """
    steps = np.diff(timestamps)
    candidates = np.flatnonzero(steps > 1 / rate + MIN_DROPOUT_SECONDS) + 1
    resets: list[int] = (np.flatnonzero(steps < -MIN_CLOCK_RESET_SECONDS) + 1).tolist()
    if not len(candidates):
        return resets

    samples_per_second = max(round(rate), 2)
    delays, wander, jitter = _estimate_delays(timestamps, samples_per_second)
    threshold = max(MIN_DROPOUT_SECONDS, 0.5 / rate, MIN_DROPOUT_WANDER_RATIO * wander)
    lookahead = round(MAX_STALL_SECONDS * samples_per_second)
    dropouts = []
    for index in candidates.tolist():
        lasting_delay = delays[index : index + lookahead].min() - delays[index - 1]
        # In the last second, the samples that would catch up may not have arrived yet.
        is_near_end = len(timestamps) - index < samples_per_second
        if lasting_delay > threshold + jitter * is_near_end:
            dropouts.append(index)
    return sorted([*resets, *dropouts])


def estimate_median_step(values: FloatArray, window_length: int) -> float:
    """Return the median increase per sample over windows of up to `window_length` samples.

    Unlike the median of adjacent differences, this is robust to bursts as well as to gaps.
    """
    if len(values) < 2:
        return 0.0
    lag = max(min(window_length, len(values) // 4), 1)
    return float(np.median(values[lag:] - values[:-lag])) / lag


def _estimate_delays(
    timestamps: FloatArray, samples_per_second: int
) -> tuple[FloatArray, float, float]:
    """Return each sample's delay against a steady clock, the wander and the jitter, in seconds.

    The wander is the lower quartile of the change in minimum delay from one second to the next.
    The jitter is the median range of the delays within a second. Both are 0 below 3 s of samples.
    """
    indices = np.arange(len(timestamps))
    step = estimate_median_step(timestamps, samples_per_second)
    delays = timestamps - timestamps[0] - step * indices
    block_count = len(timestamps) // samples_per_second
    if block_count < 3:
        return delays, 0.0, 0.0
    # The minimum delay in each second follows the amplifier's clock most closely, so it gives
    # the remaining drift. `blocks` is a view, and is detrended together with `delays`.
    blocks = delays[: block_count * samples_per_second].reshape(block_count, samples_per_second)
    delays -= np.median(np.diff(blocks.min(axis=1))) / samples_per_second * indices
    wander = float(np.quantile(np.abs(np.diff(blocks.min(axis=1))), 0.25))
    jitter = float(np.median(np.ptp(blocks, axis=1)))
    return delays, wander, jitter


def _round_rate(measured_rate: float) -> float:
    """Round to a common rate if one is near, or else to a nonzero integer."""
    nearest_rate = COMMON_RATES_HZ[np.abs(COMMON_RATES_HZ - measured_rate).argmin()]
    if abs(measured_rate / nearest_rate - 1) < COMMON_RATE_TOLERANCE:
        return float(nearest_rate)
    return float(round(measured_rate) or measured_rate)


def _measure_segment(timestamps: FloatArray) -> tuple[int, float]:
    """Return the samples and seconds between the least delayed sample of each outer quarter."""
    delays = timestamps - np.linspace(timestamps[0], timestamps[-1], len(timestamps))
    quarter_length = max(len(timestamps) // 4, 1)
    first = int(delays[:quarter_length].argmin())
    last = len(timestamps) - quarter_length + int(delays[-quarter_length:].argmin())
    return last - first, float(timestamps[last] - timestamps[first])


def _interpolate_positions(times: FloatArray, timestamps: FloatArray, rate: float) -> FloatArray:
    """Return the fractional index of `times` in one continuous segment, extrapolating linearly."""
    knot_indices, knot_times = _smooth_timestamps(timestamps, rate)
    if len(knot_times) > 1:
        rate = np.ptp(knot_indices) / (np.ptp(knot_times) or np.inf)
    overshoot = times - np.clip(times, knot_times[0], knot_times[-1])
    positions: FloatArray = np.interp(times, knot_times, knot_indices) + overshoot * rate
    return positions


def _smooth_timestamps(timestamps: FloatArray, rate: float) -> tuple[FloatArray, FloatArray]:
    """Return the central sample index and the smoothed time of each block of `timestamps`.

    Each time uses the block's median delay, which a stall does not shift.
    """
    sample_count = len(timestamps)
    block_count = min(max(int(sample_count / rate / SMOOTHING_SECONDS), 2), sample_count)
    edges = np.arange(block_count + 1) * sample_count // block_count
    first_indices = edges[:-1]
    last_indices = edges[1:] - 1
    trend = np.linspace(timestamps[0], timestamps[-1], sample_count)
    median_delays = [np.median(block) for block in np.split(timestamps - trend, edges[1:-1])]
    times = (trend[first_indices] + trend[last_indices]) / 2 + median_delays
    return (first_indices + last_indices) / 2, np.maximum.accumulate(times)
