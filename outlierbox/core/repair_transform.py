"""The transform of the rule `repair`: how it is fitted, applied and stored.

The constants were tuned on the development recordings of benchmarks/accuracy/independent_eeg.py.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct, field

from .._utils.arrays import decode_float_array
from .._utils.errors import InputError
from .._utils.types import Array, BoolArray, FloatArray, IndexArray
from .statistics import NORMAL_MAD, compute_chi_square_ratio, compute_medians, is_negligible

# Tuned: the energy limit is the 90 % quantile for normal data, which is this z-score.
ENERGY_LIMIT_Z_SCORE = 1.2816
# Tuned: the weight of the energy of the class medians. It keeps the rows of well-separated classes
# from being scaled into a class that lies nearer to the centre.
SEPARATION_WEIGHT = 8


class StoredRepairTransform(Struct, forbid_unknown_fields=True):
    """A `RepairTransform` in a bounds file. Each `name` is a stored key, and must not change."""

    centre: list[float] = field(name="centre")
    min_median: list[float] = field(name="min_median")
    max_median: list[float] = field(name="max_median")
    scale: list[Annotated[float, Meta(gt=0)] | None] = field(name="scale")
    threshold: Annotated[float, Meta(gt=0)] = field(name="threshold")
    base_energy: Annotated[float, Meta(ge=0)] = field(name="base_energy")
    max_energy: Annotated[float, Meta(gt=0)] = field(name="max_energy")


@dataclass(frozen=True, eq=False)
class RepairTransform:
    """Clips each value, then scales a row with a high energy towards the centre.

    A value's z-score is its distance from the range of the class medians, in units of `scale`. A
    row's energy is `base_energy` plus the sum of its squared z-scores after clipping. The transform
    takes no labels.

    Attributes
    ----------
    centre, min_median, max_median : ndarray, shape (column_count,)
        The mean, minimum and maximum of the class medians.
    scale : ndarray, shape (column_count,)
        The robust standard deviation within the classes. It is infinite for a column that is never
        changed.
    threshold : float
        The z-score at which values are clipped.
    base_energy, max_energy : float
        A row whose energy exceeds `max_energy` is scaled by `max_energy / energy`.
    """

    centre: FloatArray
    min_median: FloatArray
    max_median: FloatArray
    scale: FloatArray
    threshold: float
    base_energy: float
    max_energy: float

    @cached_property
    def low(self) -> FloatArray:
        """The lower clipping limit of each column."""
        return self.min_median - self.threshold * self.scale

    @cached_property
    def high(self) -> FloatArray:
        """The upper clipping limit of each column."""
        return self.max_median + self.threshold * self.scale

    @classmethod
    def fit(cls, values: FloatArray, class_codes: IndexArray, threshold: float) -> Self:
        """Fit to finite `values`, of which there is at least one row for each code from 0 up."""
        medians = np.array(
            [compute_medians(values[class_codes == code]) for code in range(class_codes.max() + 1)]
        )
        # Equal class weights put the centre on the decision boundary of an equal-priors LDA, so
        # that scaling lowers a row's confidence without favouring the most frequent class.
        centre = (medians / len(medians)).sum(axis=0)
        scale = compute_medians(np.abs(values - medians[class_codes])) / NORMAL_MAD
        # A column that is mostly one value per class holds categories, which must stay exact.
        is_categorical = is_negligible(scale, centre) | ((values == 0) | (values == 1)).all(axis=0)
        scale[is_categorical] = np.inf

        base_energy = SEPARATION_WEIGHT * float(
            np.square((medians - centre) / scale).sum(axis=1).mean()
        )
        unscaled = cls(centre, medians.min(axis=0), medians.max(axis=0), scale, threshold, 0, 1)
        energies = unscaled._compute_energies(np.clip(values, unscaled.low, unscaled.high))
        column_count = max(int(np.isfinite(scale).sum()), 1)
        ratio = compute_chi_square_ratio(column_count, ENERGY_LIMIT_Z_SCORE)
        max_energy = base_energy + ratio * float(np.median(energies))
        return replace(unscaled, base_energy=base_energy, max_energy=max_energy or 1.0)

    def transform(self, block: Array) -> FloatArray:
        """Return a repaired float64 copy of `block`. NaN and infinity stay as they are."""
        is_finite = np.isfinite(block)
        has_non_finite = not is_finite.all()
        repaired = np.where(is_finite, block, self.centre) if has_non_finite else block
        # Row-major order makes a row's sum, to the last bit, independent of the block around it.
        repaired = np.maximum(repaired, self.low, order="C")
        np.minimum(repaired, self.high, out=repaired)
        energies = self._compute_energies(repaired)[:, None]
        # Dividing by the energy, not by its root, weights a row by the inverse of its noise
        # variance, as the likelihood ratio of a multivariate t distribution does.
        scaled = repaired - self.centre
        scaled *= self.max_energy / np.maximum(energies, self.max_energy)
        scaled += self.centre
        np.copyto(repaired, scaled, where=(energies > self.max_energy) & self._is_repaired)
        return np.where(is_finite, repaired, block) if has_non_finite else repaired

    def apply_affine_transform(self, scale: FloatArray, offset: FloatArray) -> RepairTransform:
        """Return the transform that maps `x * scale + offset` to `self(x) * scale + offset`."""
        return replace(
            self,
            centre=self.centre * scale + offset,
            min_median=self.min_median * scale + offset,
            max_median=self.max_median * scale + offset,
            scale=self.scale * scale,
        )

    def to_stored(self) -> StoredRepairTransform:
        """Return the struct that a bounds file holds."""
        return StoredRepairTransform(
            self.centre.tolist(),
            self.min_median.tolist(),
            self.max_median.tolist(),
            self.scale.tolist(),
            self.threshold,
            self.base_energy,
            self.max_energy,
        )

    @classmethod
    def from_stored(cls, stored: StoredRepairTransform, column_count: int) -> Self:
        """Validate and convert `stored`. Raise `ValueError` if it is inconsistent."""
        min_median = decode_float_array(stored.min_median, "min_median", column_count)
        max_median = decode_float_array(stored.max_median, "max_median", column_count)
        if (min_median > max_median).any():
            raise InputError("a min_median of the transform is above its max_median")
        return cls(
            decode_float_array(stored.centre, "centre", column_count),
            min_median,
            max_median,
            np.fmin(decode_float_array(stored.scale, "scale", column_count), np.inf),
            stored.threshold,
            stored.base_energy,
            stored.max_energy,
        )

    @cached_property
    def _is_repaired(self) -> BoolArray:
        return np.isfinite(self.scale)

    def _compute_energies(self, clipped: FloatArray) -> FloatArray:
        z_scores = np.maximum(clipped, self.min_median)
        np.minimum(z_scores, self.max_median, out=z_scores)
        z_scores -= clipped
        z_scores /= self.scale
        z_scores *= z_scores
        return np.asarray(z_scores.sum(axis=1) + self.base_energy)
