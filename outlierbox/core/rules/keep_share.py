"""A rule that keeps a given fraction of the rows, ranked by their largest robust z-score."""

import math
from dataclasses import dataclass
from functools import partial
from typing import override

import numpy as np

from ..._utils.errors import InputError
from ..._utils.types import Array, BoolArray, FloatArray
from ..limits import Ranges
from ..stage import Stage
from ..statistics import compute_robust_scale, is_negligible
from .base import Alternatives, LimitRule, TrainingRows, format_number
from .fences import compute_fences

# The kept fractions for `get_alternatives`.
SHARE_GRID = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.925, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999, 1)
# A generous bound on the relative rounding error between a z-score and its fence.
Z_SCORE_TOLERANCE = 1e-13


@dataclass(frozen=True)
class KeepShare(LimitRule):
    """Keep median ± t × MAD in each column, with the smallest t that keeps `share` of the rows.

    Ties can raise the kept fraction above `share`, and non-finite rows can lower it.

    Parameters
    ----------
    share : float, default 0.95
        The fraction of the rows to keep, greater than 0 and at most 1.

    Raises
    ------
    ValueError
        If `share` is out of range.
    """

    name = "keep"

    share: float = 0.95

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise InputError(f"share must be above 0 and at most 1, got {self.share}")

    def __str__(self) -> str:
        return f"keep:{format_number(self.share)}"

    @override
    def fit(self, examples: TrainingRows) -> tuple[Ranges, BoolArray | None]:
        centre, scale = compute_robust_scale(examples.table)
        scale = examples.zero_binary_scales(centre, scale)
        inverse_scale = 1 / np.where(is_negligible(scale, centre), np.inf, scale)
        finite_centre = np.where(np.isnan(centre), 0, centre)
        row_scores = examples.table.map_rows(
            partial(_compute_max_z_scores, finite_centre, inverse_scale, examples.ignore_nan)
        )
        finite_scores = row_scores[np.isfinite(row_scores)]
        # Rounding first keeps a product such as 0.07 * 400 = 28.000000000000004 at 28 rows.
        keep_count = min(math.ceil(round(self.share * len(row_scores), 6)), len(finite_scores))
        if not keep_count:
            return compute_fences(centre, scale, math.inf), None
        finite_scores.partition(keep_count - 1)
        threshold = float(finite_scores[keep_count - 1])
        ranges = compute_fences(centre, scale, threshold)

        # The scores give the keep-mask without another pass, unless one is within rounding error
        # above the threshold, where `ranges` could decide differently.
        magnitude = threshold + np.abs(finite_centre * inverse_scale).max(initial=0)
        keep_mask = row_scores <= threshold
        near_count = np.count_nonzero(row_scores <= threshold + Z_SCORE_TOLERANCE * magnitude)
        return ranges, keep_mask if near_count == np.count_nonzero(keep_mask) else None

    @override
    def get_alternatives(self, stage: Stage, kept_fraction: float) -> Alternatives:
        return make_share_alternatives(self.share)


def make_share_alternatives(current_share: float) -> Alternatives:
    """Return a `KeepShare` rule for each fraction in `SHARE_GRID`."""
    return Alternatives(current_share, [(share, KeepShare(share)) for share in SHARE_GRID])


def _compute_max_z_scores(
    centre: FloatArray, inverse_scale: FloatArray, ignore_nan: bool, block: Array
) -> FloatArray:
    """Return each row's largest absolute z-score, which is not finite if the row is not."""
    z_scores = block - centre
    z_scores *= inverse_scale
    if ignore_nan:
        z_scores[np.isnan(block)] = 0
    return np.asarray(np.abs(z_scores, out=z_scores).max(axis=1, initial=0))
