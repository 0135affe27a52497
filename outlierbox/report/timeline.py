"""The discarded fraction of the rows over time."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from .._utils.timestamps import detect_unix_tick_rate
from .._utils.types import BoolArray, FloatArray, IndexArray

MAX_BIN_COUNT = 90
MAX_TICK_COUNT = 5


@dataclass(frozen=True)
class Timeline:
    """Row counts in equal bins, whose `edges` are seconds if `has_times`, and otherwise rows."""

    edges: FloatArray
    received_counts: IndexArray
    discarded_counts: IndexArray
    has_times: bool

    @property
    def discarded_fractions(self) -> FloatArray:
        return self.discarded_counts / np.maximum(self.received_counts, 1)

    def describe_bins(self) -> list[str]:
        """Return a text such as "3 of 40 from 12.0 s" for each bin."""
        start_format = "{:,.1f} s" if self.has_times else "row {:,.0f}"
        bins = zip(self.edges[:-1], self.received_counts, self.discarded_counts, strict=True)
        return [
            f"{discarded_count:,} of {received_count:,} from {start_format.format(start)}"
            for start, received_count, discarded_count in bins
        ]

    def compute_ticks(self) -> list[tuple[float, str]]:
        """Return the position, from 0 to 1, and the text of each axis tick."""
        start = self.edges[0]
        length = np.ptp(self.edges) or 1
        steps = 10 ** np.floor(np.log10(length / MAX_TICK_COUNT)) * np.array([1, 2, 5, 10, 20])
        step = max(steps[length / steps < MAX_TICK_COUNT][0], 0 if self.has_times else 1)
        values = step * np.arange(np.ceil(start / step), (start + length) // step + 1)
        return [((value - start) / length, f"{value + 0:,.10g}") for value in values.tolist()]


def convert_unix_times(times: FloatArray) -> tuple[FloatArray, datetime | None]:
    """Return Unix `times` as seconds after the earliest, with its date; other times unchanged."""
    earliest = np.min(times, where=np.isfinite(times), initial=np.inf, keepdims=True)
    ticks_per_second = detect_unix_tick_rate(earliest)
    if not ticks_per_second:
        return times, None
    start_date = datetime.fromtimestamp(earliest[0] / ticks_per_second, UTC)
    return (times - earliest) / ticks_per_second, start_date


def make_timeline(keep: BoolArray, times: FloatArray | None) -> Timeline:
    """Bin the rows by `times` if those ascend, and otherwise by row index."""
    bin_count = min(MAX_BIN_COUNT, max(len(keep), 1))
    if times is not None and _is_ascending(times):
        edges = np.linspace(times[0], times[-1], bin_count + 1)
        received_counts, _ = np.histogram(times, edges)
        discarded_counts, _ = np.histogram(times[~keep], edges)
        return Timeline(edges, received_counts, discarded_counts, has_times=True)
    row_edges = np.arange(bin_count + 1) * len(keep) // bin_count
    discarded_counts = np.diff(np.flatnonzero(~keep).searchsorted(row_edges))
    return Timeline(row_edges.astype(float), np.diff(row_edges), discarded_counts, has_times=False)


def _is_ascending(times: FloatArray) -> bool:
    if not np.isfinite(times).all():
        return False
    intervals = np.diff(times)
    return bool(intervals.any() and intervals.min() >= 0)
