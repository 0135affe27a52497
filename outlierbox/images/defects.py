"""The default method: flag values that are both statistical outliers and visible defects."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, override

import numpy as np

from .._utils.types import FloatArray
from ..core.limits import Ranges
from ..core.rules import ModZScore, TrainingRows
from ..core.rules.fences import Threshold

# Every number in this module is tuned, on photos with real blur, on generated defects and on data
# sets without known defects. benchmarks/accuracy/images.py scores them on the same kinds of data.

# Fraction of the images: a trait that is at least this common is normal for the data set.
NORMAL_TRAIT_FRACTION = 0.4
# The fence's scale is the distance from this quantile to the median, on the side without defects.
SCALE_QUANTILE_LEVEL = 0.22
# An image contains pure white if its `highlights` (0 to 255) reach this value.
MIN_WHITE_HIGHLIGHTS = 254
# Fraction of the images: if more contain pure white, the data set has a white background.
WHITE_BACKGROUND_FRACTION = 0.8


class Side(IntEnum):
    """An index into a (lower, upper) pair."""

    LOW = 0
    HIGH = 1


@dataclass(frozen=True)
class DefectCheck:
    """A one-sided test of one metric, on the scale of `log(abs(value - origin))`.

    A value is flagged if it is beyond a robust fence on that scale and meets every criterion
    below. A *score* is that logarithm, signed so that it increases towards the defect.

    Attributes
    ----------
    origin : float
        In the metric's unit. Values lie above an origin of 0 or less, and below a positive one.
    min_ratio : float
        The least factor by which the distance from `origin` differs from the median's.
    fixed_limit : float, optional
        In the metric's unit. The value must also be beyond this limit.
    min_gap_ratio : float, optional
        The least factor by which that distance differs from that of every accepted value.
    normal_fraction : float
        Values on this side are normal once this fraction of the images has them.
    """

    metric: str
    side: Side
    origin: float
    min_ratio: float
    fixed_limit: float | None = None
    min_gap_ratio: float | None = None
    normal_fraction: float = NORMAL_TRAIT_FRACTION

    def compute_bound(self, values: FloatArray, threshold: float) -> float:
        """Return the bound in the metric's unit, with the fence `threshold` scales out."""
        scores = self._compute_scores(values)
        scores = np.sort(scores[np.isfinite(scores)])
        if not len(scores) or threshold == math.inf:
            return math.inf if self.side is Side.HIGH else -math.inf

        # Defects must not widen the fence, so fit it to the scores within the fixed limit first,
        # and refit for as long as it admits more.
        fitted_count = 0
        inlier_count = int(scores.searchsorted(self._limit_score, "right")) or len(scores)
        while inlier_count > fitted_count:
            fitted_count = inlier_count
            median, margin = self._fit_fence(scores[:fitted_count], threshold)
            inlier_count = int(scores.searchsorted(median + margin, "right"))
        if inlier_count <= (1 - self.normal_fraction) * len(scores):
            median, margin = self._fit_fence(scores, threshold)
        if self.min_gap_ratio:
            margin = self._extend_to_gap(scores - median, margin, math.log(self.min_gap_ratio))

        with np.errstate(over="ignore"):
            distance = np.exp(self._side_sign * self._origin_sign * (median + margin))
        bound = float(self.origin + self._origin_sign * distance)
        if self.fixed_limit is None:
            return bound
        if self.side is Side.HIGH:
            return max(bound, self.fixed_limit)
        return min(bound, self.fixed_limit)

    def _fit_fence(self, scores: FloatArray, threshold: float) -> tuple[float, float]:
        """Return the median of `scores`, and the distance from it to the fence."""
        inner_quantile, median = np.quantile(scores, [SCALE_QUANTILE_LEVEL, 0.5])
        min_margin = math.log(self.min_ratio)
        # A data set that is inherently soft or dark requires a larger ratio.
        min_margin += max(median + min_margin - self._limit_score, 0) / 2
        return median, max(threshold * (median - inner_quantile), min_margin)

    def _extend_to_gap(self, centred_scores: FloatArray, margin: float, min_gap: float) -> float:
        """Extend `margin` along the sorted `centred_scores` to the first gap above `min_gap`."""
        normal_rank = math.floor((1 - self.normal_fraction) * len(centred_scores))
        tail_start = max(margin, centred_scores[normal_rank])
        tail = centred_scores[centred_scores.searchsorted(tail_start, "right") - 1 :]
        cutoffs = tail + np.maximum(min_gap, tail)  # gaps grow along a heavy tail
        is_before_gap = np.append(tail[1:], np.inf) > cutoffs
        return max(margin, float(cutoffs[np.argmax(is_before_gap)]))

    def _compute_scores(self, values: FloatArray) -> FloatArray:
        with np.errstate(divide="ignore", invalid="ignore"):
            log_distances = np.log(self._origin_sign * (values - self.origin))
        return self._side_sign * self._origin_sign * log_distances

    @property
    def _limit_score(self) -> float:
        if self.fixed_limit is None:
            return math.inf
        return float(self._compute_scores(np.array(self.fixed_limit)))

    @property
    def _side_sign(self) -> int:
        return 1 if self.side is Side.HIGH else -1

    @property
    def _origin_sign(self) -> int:
        """The sign of `value - origin`."""
        return 1 if self.origin <= 0 else -1


DEFAULT_CHECKS = (
    DefectCheck("highlights", Side.LOW, origin=-1, min_ratio=2, fixed_limit=60),
    DefectCheck("shadows", Side.HIGH, origin=256, min_ratio=1.5, fixed_limit=145),
    DefectCheck("variation", Side.LOW, origin=-1, min_ratio=4, fixed_limit=2.5),
    DefectCheck("contrast", Side.LOW, origin=-0.01, min_ratio=4, fixed_limit=0.25),
    DefectCheck("blur", Side.HIGH, origin=-1, min_ratio=2.5, fixed_limit=5.5),
    # Small images have a softness of 0, which this origin excludes from the fit.
    DefectCheck("softness", Side.HIGH, origin=0, min_ratio=2.15, fixed_limit=8.3),
    DefectCheck("grain", Side.HIGH, origin=-0.3, min_ratio=3, fixed_limit=4.5),
    DefectCheck("missing", Side.HIGH, origin=-0.01, min_ratio=2),
    DefectCheck("size", Side.LOW, origin=-1, min_ratio=4.2, min_gap_ratio=2),
    DefectCheck("width", Side.LOW, origin=-1, min_ratio=2.5, min_gap_ratio=1.5),
    DefectCheck("height", Side.LOW, origin=-1, min_ratio=2.5, min_gap_ratio=1.5),
    # A sizeable minority of larger images indicates a second camera, not a defect.
    DefectCheck("size", Side.HIGH, origin=-1, min_ratio=4.2, min_gap_ratio=2, normal_fraction=0.1),
    DefectCheck(
        "width", Side.HIGH, origin=-1, min_ratio=2.5, min_gap_ratio=1.5, normal_fraction=0.1
    ),
    DefectCheck(
        "height", Side.HIGH, origin=-1, min_ratio=2.5, min_gap_ratio=1.5, normal_fraction=0.1
    ),
    # From these origins, the distances are width / height and height / width.
    DefectCheck(
        "aspect_ratio", Side.LOW, origin=-1.001, min_ratio=1.8, fixed_limit=-0.6, min_gap_ratio=1.5
    ),
    DefectCheck(
        "aspect_ratio", Side.HIGH, origin=1.001, min_ratio=1.8, fixed_limit=0.6, min_gap_ratio=1.5
    ),
)
DEFAULT_METRICS = tuple(dict.fromkeys(check.metric for check in DEFAULT_CHECKS))
# `noise` also flags textures, so it is evaluated only if the user names it.
OPT_IN_CHECKS = (DefectCheck("noise", Side.HIGH, origin=-10, min_ratio=1.5, fixed_limit=8),)


@dataclass(frozen=True)
class DefectRule(ModZScore):
    """Applies each metric's `DefectCheck`, or the modified z-score fence if it has none."""

    name: ClassVar[str] = "default"
    threshold: Threshold = 3.5

    @override
    def fit(self, examples: TrainingRows) -> tuple[Ranges, None]:
        fallback_ranges, _ = super().fit(examples)
        bounds = np.array([fallback_ranges.low, fallback_ranges.high])
        columns = {name: index for index, name in enumerate(examples.table.names)}
        checks = [check for check in DEFAULT_CHECKS + OPT_IN_CHECKS if check.metric in columns]
        bounds[:, [columns[check.metric] for check in checks]] = [[-np.inf], [np.inf]]
        values = examples.table.to_array()
        for check in checks:
            column = columns[check.metric]
            threshold = self._get_threshold(check)
            bounds[check.side, column] = check.compute_bound(values[:, column], threshold)
        if "shadows" in columns and "highlights" in columns:
            has_white = values[:, columns["highlights"]] >= MIN_WHITE_HIGHLIGHTS
            # On a white background, a pale image shows a pale object and is not overexposed.
            if has_white.sum() > WHITE_BACKGROUND_FRACTION * len(values):
                bounds[Side.HIGH, columns["shadows"]] = np.inf
        return Ranges(bounds[Side.LOW], bounds[Side.HIGH]), None

    def _get_threshold(self, check: DefectCheck) -> float:
        """Return the threshold for the metric and side of `check`; infinite for an open side."""
        threshold = self.columns.get(check.metric, self.threshold)
        side_threshold = threshold[check.side] if isinstance(threshold, tuple | list) else threshold
        return math.inf if side_threshold is None else float(side_threshold)
