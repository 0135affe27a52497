"""The monitor's copy of a batch."""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from .._utils.errors import InvalidParameterError
from .._utils.timestamps import StreamClock
from .._utils.types import Array, BoolArray, FloatArray
from ..core import PruneOptions, Verdict
from ..core.labels import NO_LABEL, Label, Labels
from .value_file import ValueFile


@dataclass(frozen=True)
class ClassTotals:
    """The counts of one class. `label` is None for unlabelled vectors.

    A trial is a group of vectors, and counts as kept if any of them is kept.
    """

    label: Label | None
    received_count: int
    kept_count: int
    trial_count: int
    kept_trial_count: int

    def to_dict(self) -> dict[str, Any]:
        """Return the counts under the keys of `outlierbox status --json`."""
        return {
            "label": self.label,
            "received": self.received_count,
            "kept": self.kept_count,
            "trials": self.trial_count,
            "trials_kept": self.kept_trial_count,
        }


class BatchCopy:
    """Vectors in order of arrival, with their values in a temporary file to bound memory use.

    Unlike the box's `VectorBuffer`, it takes values of mixed precision, leaves no file behind if
    the process is killed, and is laid out for counting trials several times per second.
    """

    def __init__(self, column_count: int, has_times: bool) -> None:
        self.column_count = column_count
        self.has_times = has_times
        self.values = ValueFile(column_count, np.float32)
        self._clock = StreamClock()
        self._times = array("d")
        # Each row stores the code of its (label, group) pair, so that counting is one bincount.
        self._pair_codes: dict[tuple[Any, Any], int] = {}
        self._row_codes = array("i")
        self._decoded_pairs: tuple[Labels, Labels] | None = None

    @classmethod
    def for_vectors(cls, values: Array, timestamps: FloatArray | None) -> Self:
        """Create an empty copy for a batch that begins with these vectors."""
        has_times = timestamps is not None and bool(np.isfinite(timestamps).any())
        return cls(values.shape[1], has_times)

    def __len__(self) -> int:
        return len(self._times)

    def add_vectors(
        self,
        values: Array,
        timestamps: FloatArray | None,
        labels: Sequence[Any] | None,
        groups: Sequence[Any] | None,
    ) -> None:
        """Append `values`, shape (row_count, column_count); the others have one entry per row."""
        row_count = len(values)
        for parameter, entries in ("times", timestamps), ("labels", labels), ("groups", groups):
            if entries is not None and len(entries) != row_count:
                problem = f"must have one entry per row, got {len(entries)} for {row_count} rows"
                raise InvalidParameterError(parameter, problem)

        if values.dtype != np.float32 and self.values.dtype == np.float32:
            self._convert_to_float64()
        self.values.append_rows(values)

        missing = [None] * row_count
        pairs = zip(
            missing if labels is None else labels,
            missing if groups is None else groups,
            strict=True,
        )
        codes = self._pair_codes
        self._row_codes.extend(codes.setdefault(pair, len(codes)) for pair in pairs)

        if not self.has_times:
            self._times.extend(range(len(self), len(self) + row_count))
            return
        if timestamps is None:
            timestamps = np.full(row_count, np.nan)
        self._times.extend(self._clock.convert_timestamps(timestamps).tolist())

    def find_recent_start(self, duration: float) -> int:
        """Return the first row of the last `duration`, in the unit of `get_times`."""
        return bisect_left(self._times, self._times[-1] - duration)

    def get_times(self, start: int = 0) -> FloatArray:
        """From row `start` on: seconds into the stream if `has_times`, else row indices."""
        return np.array(self._times[start:])

    def get_labels(self, start: int = 0) -> Labels | None:
        """Return the labels from row `start` on, or None if no vector has one."""
        pair_labels, _ = self._decode_pairs()
        return self._expand_to_rows(pair_labels, start)

    def get_groups(self) -> Labels | None:
        """Return the group of each row, or None if no vector has one."""
        _, pair_groups = self._decode_pairs()
        return self._expand_to_rows(pair_groups, 0)

    def prepare_pruning(self, options: PruneOptions) -> Callable[[], Verdict]:
        """Return a function that prunes the current rows, and is unaffected by later ones."""
        table = self.values.get_table()
        return partial(
            options.detect_outliers, table, labels=self.get_labels(), groups=self.get_groups()
        )

    def count_by_class(self, keep: BoolArray, start: int = 0) -> list[ClassTotals]:
        """Return the totals of each class from row `start` on, with the unlabelled vectors last."""
        row_codes = np.asarray(self._row_codes[start:])
        received_counts = np.bincount(row_codes, minlength=len(self._pair_codes))
        kept_counts = np.bincount(row_codes[keep[start:]], minlength=len(self._pair_codes))
        pair_labels, pair_groups = self._decode_pairs()
        is_trial = pair_groups.codes != NO_LABEL
        is_kept_trial = is_trial & (kept_counts > 0)
        totals = [
            ClassTotals(
                label,
                received_count=int(received_counts[pairs].sum()),
                kept_count=int(kept_counts[pairs].sum()),
                trial_count=int(is_trial[pairs].sum()),
                kept_trial_count=int(is_kept_trial[pairs].sum()),
            )
            for label, pairs in pair_labels.split_by_class()
        ]
        return sorted(totals, key=lambda entry: entry.label is None)

    def _convert_to_float64(self) -> None:
        """Rewrite the file. As in the box, a batch is float32 only if all of its vectors are."""
        old_values = self.values.get_table()
        self.values = ValueFile(self.column_count, np.float64)
        if len(old_values):
            old_values.map_blocks(self.values.append_rows)

    def _decode_pairs(self) -> tuple[Labels, Labels]:
        """Return the label and the group of each pair code."""
        pair_count = len(self._pair_codes)
        if self._decoded_pairs is None or len(self._decoded_pairs[0].codes) < pair_count:
            labels, groups = zip(*self._pair_codes, strict=True)
            self._decoded_pairs = (
                Labels.from_values(np.array(labels, object), pair_count),
                Labels.from_values(np.array(groups, object), pair_count),
            )
        return self._decoded_pairs

    def _expand_to_rows(self, pair_values: Labels, start: int) -> Labels | None:
        if not pair_values.classes:
            return None
        return pair_values.select_rows(np.asarray(self._row_codes[start:]))
