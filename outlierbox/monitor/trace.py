"""The last minute of every column, downsampled into a ring buffer."""

from base64 import b64encode
from typing import Any

import numpy as np

from .._utils.types import Array, BoolArray, FloatArray, IndexArray
from ..core import Bounds, as_table
from ..core.labels import Labels

SLOT_COUNT = 240
TRACE_SECONDS = 60.0
RECENT_SECONDS = 10.0  # the window of the banner's recent discard rate
RECENT_SLOT_COUNT = round(SLOT_COUNT * RECENT_SECONDS / TRACE_SECONDS)
MAX_COLUMNS = 4096

# Values are sent to the page as heights from 1 to MAX_HEIGHT, with 0 for no value.
MAX_HEIGHT = 255
LOW_LIMIT_HEIGHT = 60
HIGH_LIMIT_HEIGHT = 195
LOG_SCALE_RATIO = 10  # of positive limits, as those of powers, above which heights are logarithmic


class Trace:
    """The minimum, maximum and violations of each column, per time slot.

    A slot covers a quarter of a second if `has_times`, and otherwise one vector.
    """

    def __init__(self, column_count: int, has_times: bool) -> None:
        self.column_count = min(column_count, MAX_COLUMNS)
        self._has_times = has_times
        self._newest_slot = 0  # counted from the start of the stream
        self._minima = np.full((SLOT_COUNT, self.column_count), np.nan)
        self._maxima = np.full((SLOT_COUNT, self.column_count), np.nan)
        self._has_violation = np.zeros((SLOT_COUNT, self.column_count), bool)
        self._received_counts = np.zeros(SLOT_COUNT, np.intp)
        self._kept_counts = np.zeros(SLOT_COUNT, np.intp)

    @property
    def received_count(self) -> int:
        return int(self._received_counts.sum())

    @property
    def kept_count(self) -> int:
        return int(self._kept_counts.sum())

    def compute_violation_fractions(self) -> FloatArray:
        """Return, per column, the fraction of the occupied slots in which it rejected a vector."""
        occupied_count = max(int(np.count_nonzero(self._received_counts)), 1)
        fractions: FloatArray = self._has_violation.sum(axis=0) / occupied_count
        return fractions

    def count_recent_vectors(self) -> tuple[int, int]:
        """Return the kept and the received count of the last `RECENT_SLOT_COUNT` slots."""
        slots = self._get_recent_slots()
        return int(self._kept_counts[slots].sum()), int(self._received_counts[slots].sum())

    def has_recent_violation(self, column: int) -> bool:
        is_traced = column < self.column_count
        return is_traced and bool(self._has_violation[self._get_recent_slots(), column].any())

    def add_vectors(
        self,
        values: Array,
        times: FloatArray,
        keep: BoolArray,
        bounds: Bounds,
        labels: Labels | None,
    ) -> None:
        """Record `values`, shape (row_count, column_count), for which `bounds` decided `keep`.

        `times` ascend. They are seconds if the trace `has_times`, and otherwise row indices.
        """
        slots = (times * (SLOT_COUNT / TRACE_SECONDS if self._has_times else 1)).astype(np.int64)
        self._advance_to_slot(int(slots[-1]))
        first_row = int(slots.searchsorted(self._newest_slot - SLOT_COUNT, "right"))
        distinct_slots, starts = np.unique(slots[first_row:], return_index=True)
        starts += first_row
        indices = distinct_slots % SLOT_COUNT

        traced = values[:, : self.column_count]
        self._minima[indices] = np.fmin(self._minima[indices], np.fmin.reduceat(traced, starts))
        self._maxima[indices] = np.fmax(self._maxima[indices], np.fmax.reduceat(traced, starts))
        self._received_counts[indices] += np.diff(starts, append=len(slots))
        self._kept_counts[indices] += np.add.reduceat(keep.astype(np.intp), starts)

        rejected_rows = first_row + np.flatnonzero(~keep[first_row:])
        violations = bounds.find_violations(
            as_table(values[rejected_rows]), labels and labels.select_rows(rejected_rows)
        ).remap_rows(rejected_rows)
        violations = violations[violations.is_feature & (violations.column < self.column_count)]
        self._has_violation[slots[violations.row] % SLOT_COUNT, violations.column] = True

    def encode_columns(self, bounds: Bounds, columns: IndexArray) -> dict[str, Any]:
        """Return the data for traces.js: base64 of one byte per column and slot, oldest first."""
        order = (np.arange(SLOT_COUNT) + self._newest_slot + 1) % SLOT_COUNT
        minima = self._minima[order][:, columns]
        maxima = self._maxima[order][:, columns]
        limits = np.array(bounds.range(), np.float64)[:, columns]
        if bounds.repair_transform:  # draw the limits to which values are clipped
            clip_limits = np.array([bounds.repair_transform.low, bounds.repair_transform.high])
            low, high = clip_limits[:, bounds.evaluated_columns.searchsorted(columns)]
            limits = np.array([np.fmax(limits[0], low), np.fmin(limits[1], high)])
        low, high = _fill_open_limits(limits, np.concatenate([minima, maxima]))

        # 0 for an empty slot, and from 1 to MAX_HEIGHT as the discarded fraction goes from 0 to 1.
        received_counts = self._received_counts[order]
        discarded_counts = received_counts - self._kept_counts[order]
        levels = np.ceil((MAX_HEIGHT - 1) * discarded_counts / np.maximum(received_counts, 1))
        discard_levels = np.where(received_counts, levels + 1, 0)

        if self._has_times:
            tick_labels = ["−60 s", "−45 s", "−30 s", "−15 s", "now"]
        else:
            tick_labels = [f"{SLOT_COUNT} vectors ago", f"{SLOT_COUNT // 2}", "now"]
        return {
            "slotCount": SLOT_COUNT,
            "tickLabels": tick_labels,
            "limitHeights": [LOW_LIMIT_HEIGHT, HIGH_LIMIT_HEIGHT],
            "limitLabels": [[_format_limit(limit) for limit in pair] for pair in limits.T],
            "minima": _encode_bytes(_compute_heights(minima, low, high).T),
            "maxima": _encode_bytes(_compute_heights(maxima, low, high).T),
            "violations": _encode_bytes(self._has_violation[order][:, columns].T),
            "discardLevels": _encode_bytes(discard_levels),
        }

    def _get_recent_slots(self) -> IndexArray:
        return (self._newest_slot - np.arange(RECENT_SLOT_COUNT)) % SLOT_COUNT

    def _advance_to_slot(self, slot: int) -> None:
        """Make `slot` the newest, and clear the buffer entries that are reused."""
        first_new_slot = max(self._newest_slot, slot - SLOT_COUNT) + 1
        indices = np.arange(first_new_slot, slot + 1) % SLOT_COUNT
        self._minima[indices] = np.nan
        self._maxima[indices] = np.nan
        self._has_violation[indices] = False
        self._received_counts[indices] = 0
        self._kept_counts[indices] = 0
        self._newest_slot = slot


def _fill_open_limits(limits: FloatArray, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Replace the infinite `limits`, shape (2, column_count), by the extremes of `values`."""
    low, high = limits
    is_finite = np.isfinite(values)
    minimum = values.min(axis=0, initial=np.inf, where=is_finite)
    maximum = values.max(axis=0, initial=-np.inf, where=is_finite)
    return np.where(np.isfinite(low), low, minimum), np.where(np.isfinite(high), high, maximum)


def _compute_heights(values: FloatArray, low: FloatArray, high: FloatArray) -> FloatArray:
    """Map `values` so that `low` is at `LOW_LIMIT_HEIGHT` and `high` at `HIGH_LIMIT_HEIGHT`."""
    with np.errstate(all="ignore"):
        is_log_scaled = (low > 0) & (high > LOG_SCALE_RATIO * low)

        def apply_scale(array: FloatArray) -> FloatArray:
            return np.where(is_log_scaled, np.log(np.maximum(array, 0)), array)

        origin = apply_scale(low)
        positions = (apply_scale(values) - origin) / (apply_scale(high) - origin)
        positions = np.nan_to_num(positions, nan=0.5).clip(-1, 2)
        heights = LOW_LIMIT_HEIGHT + (HIGH_LIMIT_HEIGHT - LOW_LIMIT_HEIGHT) * positions
    return np.where(np.isnan(values), 0, heights.clip(1, MAX_HEIGHT))


def _format_limit(limit: float) -> str:
    if not np.isfinite(limit):
        return ""
    return f"{limit:,.0f}" if 100 <= abs(limit) < 1e6 else f"{limit:.3g}"


def _encode_bytes(values: Array) -> str:
    return b64encode(values.astype(np.uint8).tobytes()).decode()
