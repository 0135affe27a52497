"""Each column's histogram as SVG paths, on an axis that shows most values and the limits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._utils.formatting import format_list
from .._utils.types import Array, BoolArray, FloatArray, IndexArray
from ..core import Bounds, Verdict
from ..core.labels import Label

# The lower and upper limit of each column, per class. The key None applies to every row.
type ClassRanges = dict[Label | None, tuple[Array, Array]]

BIN_COUNT = 48
# In SVG user units.
PLOT_HEIGHT = 100
MIN_BAR_HEIGHT = 5  # one outlier must be visible beside thousands of other rows

TAIL_FRACTION = 0.02  # on each side; the values between the tails are the central range
MAX_LIMIT_DISTANCE = 3  # in central ranges; the axis does not extend to a more distant limit
MAX_AXIS_MARGIN = 1.0  # for the tails, in lengths of the central range with the limits
# Of the top of the central range to the median. Powers exceed it, and log powers do not.
LOG_AXIS_RATIO = 5
MAX_DESCRIBED_RANGES = 4


@dataclass(frozen=True)
class Axis:
    """The horizontal axis of a histogram, from `low` to `high`."""

    low: float
    high: float
    is_log: bool = False

    def compute_positions(self, values: Array) -> FloatArray:
        """Map `values` so that `low` is 0 and `high` is 1."""
        with np.errstate(all="ignore"):
            start, stop = _apply_scale(np.array([self.low, self.high]), self.is_log)
            return np.asarray((_apply_scale(values, self.is_log) - start) / (stop - start))

    def make_limit_path(self, limits: Sequence[float]) -> str:
        """Return an SVG path with a vertical line at each of the `limits` that is on the axis."""
        return "".join(
            f"M{position * BIN_COUNT:.1f} -8V{PLOT_HEIGHT}"
            for position in self.compute_positions(np.array(limits, float)).tolist()
            if 0 <= position <= 1
        )

    def format_range(self, low: float, high: float) -> str:
        if low == -np.inf:
            return "any value" if high == np.inf else f"up to {self.format_value(high)}"
        if high == np.inf:
            return f"from {self.format_value(low)}"
        return f"{self.format_value(low)} to {self.format_value(high)}"

    def format_value(self, value: float) -> str:
        """Format `value` with enough significant digits to distinguish positions on this axis."""
        relative_offset = abs(self.high) / (self.high - self.low) if self.high > self.low else 0
        digit_count = 3 + int(np.log10(relative_offset)) if relative_offset > 1 else 3
        rounded = float(f"{value + 0:.{digit_count}g}")  # adding 0 turns −0 into 0
        return f"{rounded:.{digit_count + 3}g}".replace("-", "−")


@dataclass(frozen=True)
class Histogram:
    """The distribution of one column.

    Attributes
    ----------
    column : int
    axis : Axis
    has_underflow, has_overflow : bool
        Whether the first or the last bin also counts values beyond the axis.
    total_path, kept_path : str
        SVG outlines for all rows and for the kept rows; empty if no value is finite.
    """

    column: int
    axis: Axis
    has_underflow: bool = False
    has_overflow: bool = False
    total_path: str = ""
    kept_path: str = ""

    def describe_limits(self, ranges: ClassRanges, verb: str) -> dict[str, str]:
        """Return this column's limits as an SVG "path" and a "text" such as "`verb` 1 to 2".

        The text has one line for each set of classes that have the same limits.
        """
        labels_by_range: dict[tuple[float, float], list[Label | None]] = {}
        for label, (low, high) in ranges.items():
            column_range = float(low[self.column]), float(high[self.column])
            labels_by_range.setdefault(column_range, []).append(label)

        described_ranges = list(labels_by_range)[:MAX_DESCRIBED_RANGES]
        lines = []
        for column_range in described_ranges:
            line = f"{verb} {self.axis.format_range(*column_range)}"
            if len(labels_by_range) > 1:
                line = f"{_format_classes(labels_by_range[column_range])}: {line}"
            lines.append(line)
        omitted_count = len(labels_by_range) - len(described_ranges)
        if omitted_count:
            lines.append(f"{omitted_count:,} more with limits of their own")
        path = self.axis.make_limit_path(np.ravel(described_ranges).tolist())
        return {"path": path, "text": "\n".join(lines)}


def get_class_ranges(verdict: Verdict) -> ClassRanges:
    """Return the limits of each class that has rows, or those that all rows have in common."""
    bounds = verdict.bounds
    if bounds.repairs:
        return {None: _get_displayed_range(bounds)}
    labels: list[Label | None] = []
    if verdict.labels and bounds.classes:
        labels = [label for label, _ in verdict.labels.split_by_class()]
    return {label: bounds.range(label) for label in labels or [None]}


def make_histograms(verdict: Verdict, columns: IndexArray) -> list[Histogram]:
    values = verdict.table.to_array()
    lows, highs = _get_displayed_range(verdict.bounds)
    histograms = []
    for column in columns.tolist():
        limits = np.array([lows[column], highs[column]], float)
        column_values = values[:, column].astype(float)
        histograms.append(_make_histogram(column, column_values, verdict.keep, limits))
    return histograms


def _get_displayed_range(bounds: Bounds) -> tuple[Array, Array]:
    """Return the limits, narrowed to the clipping limits if `bounds` repair."""
    low, high = (np.array(side, float) for side in bounds.range())
    transform = bounds.repair_transform
    if transform is not None:
        columns = bounds.evaluated_columns
        low[columns] = np.maximum(low[columns], transform.low)
        high[columns] = np.minimum(high[columns], transform.high)
    return low, high


def _make_histogram(
    column: int, values: FloatArray, keep: BoolArray, limits: FloatArray
) -> Histogram:
    is_finite = np.isfinite(values)
    values = values[is_finite]
    if not len(values):
        return Histogram(column, Axis(np.nan, np.nan))
    axis = _fit_axis(np.sort(values), limits)
    positions = np.nan_to_num(axis.compute_positions(values) * BIN_COUNT, nan=BIN_COUNT / 2)
    bins = positions.clip(0, BIN_COUNT - 1).astype(np.intp)
    total_counts = np.bincount(bins, minlength=BIN_COUNT)
    kept_counts = np.bincount(bins[keep[is_finite]], minlength=BIN_COUNT)
    heights = np.maximum(PLOT_HEIGHT * total_counts / total_counts.max(), MIN_BAR_HEIGHT)
    heights[total_counts == 0] = 0
    return Histogram(
        column,
        axis,
        has_underflow=bool(values.min() < axis.low),
        has_overflow=bool(values.max() > axis.high),
        total_path=_make_outline_path(heights),
        kept_path=_make_outline_path(heights * kept_counts / np.maximum(total_counts, 1)),
    )


def _fit_axis(sorted_values: FloatArray, limits: FloatArray) -> Axis:
    """Cover the central range of `sorted_values`, nearby `limits`, and part of the tails."""
    levels = np.array([0, TAIL_FRACTION, 0.5, 1 - TAIL_FRACTION, 1])
    quantiles = sorted_values[np.rint(levels * (len(sorted_values) - 1)).astype(int)]
    with np.errstate(all="ignore"):
        is_log = bool(quantiles[0] > 0 and quantiles[3] > LOG_AXIS_RATIO * quantiles[2])
        minimum, central_low, _, central_high, maximum = _apply_scale(quantiles, is_log)
        limits = _apply_scale(limits, is_log)

        max_distance = MAX_LIMIT_DISTANCE * ((central_high - central_low) or (maximum - minimum))
        is_near = (central_low - max_distance <= limits) & (limits <= central_high + max_distance)
        required = [central_low, central_high, *limits[is_near]]
        margin = MAX_AXIS_MARGIN * (np.ptp(required) or (maximum - minimum))
        start = min(max(minimum, min(required) - margin), *required)
        stop = max(min(maximum, max(required) + margin), *required)

        bin_width = (stop - start) / BIN_COUNT
        ends = np.array([start - bin_width, stop + bin_width])
        low, high = (np.exp(ends) if is_log else ends).tolist()
    return Axis(low, high, is_log)


def _apply_scale(values: Array, is_log: bool) -> FloatArray:
    return np.log(values) if is_log else values


def _make_outline_path(heights: FloatArray) -> str:
    rounded_heights = np.rint(heights).astype(int).tolist()
    steps = "".join(f"V{PLOT_HEIGHT - height}h1" for height in rounded_heights)
    return f"M0 {PLOT_HEIGHT}{steps}V{PLOT_HEIGHT}z"


def _format_classes(labels: list[Label | None]) -> str:
    names = ["no class" if label is None else f"class {label!s:.30}" for label in labels]
    return format_list(names, max_items=2)
