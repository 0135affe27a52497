"""A rule that changes outlying values instead of discarding their rows."""

from dataclasses import dataclass
from typing import override

import numpy as np

from ..._utils.errors import InputError
from ..._utils.types import FloatArray, IndexArray
from ..limits import Ranges
from ..repair_transform import RepairTransform
from ..stage import Stage
from .base import Rule, StageResult, TrainingRows, format_number

# Tuned on the development recordings of benchmarks/accuracy/independent_eeg.py.
DEFAULT_THRESHOLD = 2.5
# With fewer rows, a class's MAD is often 0.
MIN_SCALE_ROWS = 5
# Derived: with fewer rows, one outlier moves a class's median.
MIN_MEDIAN_ROWS = 3


@dataclass(frozen=True)
class Repair(Rule):
    """Keep every finite row, and pull its outlying values towards the centre.

    Each value is clipped to `threshold` robust standard deviations beyond the outermost class
    medians. A row whose squared z-scores then have an unusually large sum is scaled towards the
    centre. Labels are used for fitting if they are given; `per_class` changes nothing.

    Train on `verdict.get_values()`, and pass test and online rows through `bounds.transform`.

    Parameters
    ----------
    threshold : float, default 2.5
        The clipping limit, in robust standard deviations.

    Raises
    ------
    ValueError
        If `threshold` is not positive and finite.
    """

    name = "repair"
    supports_drift_tracking = True

    threshold: float = DEFAULT_THRESHOLD

    def __post_init__(self) -> None:
        if not 0 < self.threshold < np.inf:
            raise InputError(f"threshold must be finite and above 0, got {self.threshold}")

    def __str__(self) -> str:
        if self.threshold == DEFAULT_THRESHOLD:
            return self.name
        return f"{self.name}:{format_number(self.threshold)}"

    @property
    @override
    def can_repair(self) -> bool:
        return True

    @override
    @np.errstate(all="ignore")
    def fit_stage(self, examples: TrainingRows, per_class: bool) -> StageResult:
        if examples.table.is_epochs:
            raise InputError(
                "repair takes a table of shape (rows, features), not epochs; "
                "extract features first, or use the rule amplitude"
            )
        unbounded = Ranges.make_unbounded(examples.table.column_count)
        values, class_codes = _load_classes(examples.sample_finite_rows())
        transform = None
        if len(values) >= MIN_SCALE_ROWS and values.size:
            transform = RepairTransform.fit(values, class_codes, self.threshold)
        stage = Stage(self, str(self), unbounded, transform=transform)
        return StageResult(stage, examples.compute_keep_mask(unbounded))


def _load_classes(sample: TrainingRows) -> tuple[FloatArray, IndexArray]:
    """Return the rows of the classes that have a median, with new codes, or all rows as one class.

    The latter applies unless most labelled rows are in classes that are large enough for a MAD.
    """
    values = sample.table.to_array().astype(np.float64, copy=False)
    if sample.labels:
        codes, class_sizes = sample.labels.codes, sample.labels.count_per_class()
        if 2 * class_sizes[class_sizes >= MIN_SCALE_ROWS].sum() > class_sizes.sum():
            classes = np.flatnonzero(class_sizes >= MIN_MEDIAN_ROWS)
            is_used = np.isin(codes, classes)
            return values[is_used], classes.searchsorted(codes[is_used])
    return values, np.zeros(len(values), np.intp)
