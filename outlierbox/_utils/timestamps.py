"""Conversion of timestamps with an unknown origin and unit to elapsed seconds."""

import math

import numpy as np

from .types import Array, FloatArray

# A longer gap between two timestamps counts as this long.
MAX_GAP_SECONDS = 86_400.0
# If even the shortest interval between timestamps is longer, they are taken for milliseconds.
MAX_VECTOR_INTERVAL_SECONDS = 30.0
# A first timestamp from 0 up to this is taken to count from the start of the stream.
MAX_RELATIVE_START_SECONDS = 60
# The years 2001 to 2065.
MIN_UNIX_SECONDS = 1e9
MAX_UNIX_SECONDS = 3e9
# Seconds, milliseconds, microseconds and nanoseconds.
UNIX_TICK_RATES = (1, 1e3, 1e6, 1e9)


class StreamClock:
    """A monotonic clock driven by timestamps that may have any origin, jump back or be NaN.

    Attributes
    ----------
    elapsed_seconds : float
        The time of the latest timestamp, from the start of the stream.
    ticks_per_second : float
        The unit of the timestamps, as inferred from those seen so far.
    """

    def __init__(self) -> None:
        self.elapsed_seconds = 0.0
        self.ticks_per_second = 1.0
        self._last_timestamp = math.nan
        self._min_interval = math.inf

    def convert_timestamps(self, timestamps: FloatArray) -> FloatArray:
        """Advance the clock, and return non-decreasing elapsed seconds for `timestamps`."""
        is_finite = np.isfinite(timestamps)
        increments = np.zeros(len(timestamps))
        finite_timestamps = timestamps[is_finite]
        if len(finite_timestamps):
            increments[is_finite] = self._compute_increments(finite_timestamps)
        times: FloatArray = self.elapsed_seconds + increments.cumsum()
        if len(times):
            self.elapsed_seconds = float(times[-1])
        return times

    def _compute_increments(self, timestamps: FloatArray) -> FloatArray:
        """Update the inferred unit, and return the seconds from each timestamp's predecessor."""
        if math.isnan(self._last_timestamp):
            self._last_timestamp = timestamps[0]
            if 0 <= timestamps[0] < MAX_RELATIVE_START_SECONDS:
                self.elapsed_seconds = float(timestamps[0])
        with np.errstate(over="ignore"):
            intervals = np.diff(timestamps, prepend=self._last_timestamp)
        self._last_timestamp = timestamps[-1]
        self._min_interval = intervals.min(initial=self._min_interval, where=intervals > 0)
        fallback_rate = 1e3 if self._min_interval > MAX_VECTOR_INTERVAL_SECONDS else 1.0
        self.ticks_per_second = detect_unix_tick_rate(timestamps[-1:]) or fallback_rate
        return np.clip(intervals / self.ticks_per_second, 0, MAX_GAP_SECONDS)


def detect_unix_tick_rate(values: Array) -> float | None:
    """Return the ticks per second if `values` look like Unix times, and otherwise None.

    The lowest and highest 5 % are ignored. The rest must lie within 1 % of each other.
    """
    if not len(values) or values.max() < MIN_UNIX_SECONDS:
        return None
    trim_count = len(values) // 20
    low, high = np.sort(values)[[trim_count, -1 - trim_count]].tolist()
    if high <= 1.01 * low:
        for rate in UNIX_TICK_RATES:
            if MIN_UNIX_SECONDS * rate <= low <= high <= MAX_UNIX_SECONDS * rate:
                return rate
    return None
