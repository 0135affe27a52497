"""Rules whose limits are a location estimate ± a threshold × a scale estimate."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, override

import numpy as np

from ..._utils.errors import InputError
from ..._utils.types import FloatArray
from ..limits import UNBOUNDED, Ranges
from ..stage import Stage
from ..statistics import (
    compute_mean_and_std,
    compute_midpoint_quantiles,
    compute_robust_scale,
    is_negligible,
)
from ..table import ColumnName, Table
from .alternatives import THRESHOLD_GRID, make_two_sided_grid
from .base import Alternatives, LimitRule, LowerUpper, TrainingRows, format_number, parse_number

type Threshold = float | tuple[float | None, float | None]

# Derived: a relative margin of a few units in the last place. It keeps a value that lies exactly
# on a fence inside, however a change of unit rounds it.
ROUNDING_TOLERANCE = 8 * math.ulp(1)
# The direction from the location to the lower and to the upper limit.
SIDE_SIGNS = np.array([[-1.0], [1.0]])


@np.errstate(invalid="ignore", over="ignore")
def compute_fences(
    location: FloatArray, scale: FloatArray, threshold: FloatArray | float
) -> Ranges:
    """Return the ranges `location ± threshold * scale`, open where `scale` is negligible.

    Each argument has shape (2, column_count), for the lower and upper side, or broadcasts to it.
    """
    distance = threshold * scale * (1 + ROUNDING_TOLERANCE) + np.abs(location) * ROUNDING_TOLERANCE
    limits = np.where(is_negligible(scale, location), UNBOUNDED, location + SIDE_SIGNS * distance)
    centre = location if location.ndim == 1 else (location[0] + location[1]) / 2
    return Ranges(limits[0], limits[1], centre)


@dataclass(frozen=True)
class Fence(LimitRule):
    """The base class of rules that keep `location ± threshold × scale` in each column.

    Parameters
    ----------
    threshold : float or (float or None, float or None)
        In units of the scale: one for both sides, or `(lower, upper)`. None leaves a side open.
    columns : mapping of str or int to threshold, optional
        Thresholds for individual columns, by name or index.

    Raises
    ------
    ValueError
        If a threshold is negative, or is neither a number nor a pair.
    """

    threshold: Threshold = math.inf
    columns: Mapping[ColumnName, Threshold] = field(default_factory=dict, kw_only=True, hash=False)

    def __post_init__(self) -> None:
        for threshold in (self.threshold, *self.columns.values()):
            _normalize_threshold(threshold)

    def __str__(self) -> str:
        arguments = [_format_threshold(self.threshold, ",")]
        for name, threshold in self.columns.items():
            arguments.append(f"{name}={_format_threshold(threshold, '/')}")
        return f"{self.name}:" + ",".join(arguments)

    @abstractmethod
    def estimate_location_and_scale(self, table: Table) -> tuple[FloatArray, FloatArray]:
        """Return both estimates, each of shape (column_count,) or, per side, (2, column_count)."""

    @classmethod
    @override
    def from_text(
        cls, arguments: Sequence[str], named_arguments: Mapping[ColumnName, Sequence[str]]
    ) -> Self:
        columns = {name: parse_threshold(sides) for name, sides in named_arguments.items()}
        return cls(parse_threshold(arguments) if arguments else cls.threshold, columns=columns)

    @override
    def fit(self, examples: TrainingRows) -> tuple[Ranges, None]:
        """Compute each column's lower and upper limit from its location and scale."""
        overrides = {name: _normalize_threshold(value) for name, value in self.columns.items()}
        thresholds = examples.resolve_column_settings(
            _normalize_threshold(self.threshold), overrides
        )
        location, scale = self.estimate_location_and_scale(examples.table)
        if location.ndim == 1:
            scale = examples.zero_binary_scales(location, scale)
        return compute_fences(location, scale, thresholds), None

    @override
    def get_alternatives(self, stage: Stage, kept_fraction: float) -> Alternatives:
        current, grid = make_two_sided_grid(_normalize_threshold(self.threshold), THRESHOLD_GRID)
        return Alternatives(
            current, [(setting, replace(self, threshold=sides)) for setting, sides in grid.items()]
        )


@dataclass(frozen=True)
class ZScore(Fence):
    """Keep mean ± threshold × population standard deviation in each column.

    Parameters
    ----------
    threshold : float or (float or None, float or None), default 3.0
        In standard deviations: one for both sides, or `(lower, upper)`. None leaves a side open.
    columns : mapping of str or int to threshold, optional
        Thresholds for individual columns, by name or index.
    """

    name = "zscore"

    threshold: Threshold = 3.0

    @override
    def estimate_location_and_scale(self, table: Table) -> tuple[FloatArray, FloatArray]:
        return compute_mean_and_std(table)


@dataclass(frozen=True)
class ModZScore(Fence):
    """Keep median ± threshold × MAD / 0.6745 in each column: the modified z-score.

    Parameters
    ----------
    threshold : float or (float or None, float or None), default 3.5
        In robust standard deviations: one for both sides, or `(lower, upper)`. None leaves a side
        open.
    columns : mapping of str or int to threshold, optional
        Thresholds for individual columns, by name or index.

    References
    ----------
    Iglewicz and Hoaglin (1993), How to Detect and Handle Outliers.
    """

    name = "modzscore"

    threshold: Threshold = 3.5

    @override
    def estimate_location_and_scale(self, table: Table) -> tuple[FloatArray, FloatArray]:
        return compute_robust_scale(table)


@dataclass(frozen=True)
class IQR(Fence):
    """Keep Q1 − threshold × IQR to Q3 + threshold × IQR in each column: Tukey's fences.

    The quartiles follow NumPy's "midpoint" method. A column with equal quartiles gets no limits.

    Parameters
    ----------
    threshold : float or (float or None, float or None), default 1.5
        In interquartile ranges: one for both sides, or `(lower, upper)`. None leaves a side open.
    columns : mapping of str or int to threshold, optional
        Thresholds for individual columns, by name or index.
    """

    name = "iqr"

    threshold: Threshold = 1.5

    @override
    def estimate_location_and_scale(self, table: Table) -> tuple[FloatArray, FloatArray]:
        quartiles = compute_midpoint_quantiles(table, 0.25, 0.75)
        return quartiles, quartiles[1] - quartiles[0]


def parse_threshold(words: Sequence[str]) -> Any:
    """Parse `["3"]` as 3.0 and `["none", "4"]` as `(None, 4.0)`. The length is not validated."""
    sides = tuple(None if word in ("none", "") else parse_number(word) for word in words)
    return sides[0] if len(sides) == 1 else sides


def _normalize_threshold(threshold: Any) -> LowerUpper:
    """Validate `threshold`, and return one value per side, with infinity for an open side."""
    pair = threshold if isinstance(threshold, tuple | list) else (threshold, threshold)
    sides = [math.inf if side is None else parse_number(side) for side in pair]
    if len(sides) != 2 or not all(side >= 0 for side in sides):
        raise InputError(
            f"threshold must be a number of 0 or more, or one for each side, got {threshold}"
        )
    return sides[0], sides[1]


def _format_threshold(threshold: Threshold, separator: str) -> str:
    lower, upper = map(format_number, _normalize_threshold(threshold))
    return lower if lower == upper else f"{lower}{separator}{upper}"
