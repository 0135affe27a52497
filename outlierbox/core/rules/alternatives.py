"""Grids of settings from which rules build their `Alternatives`."""

import math
from collections.abc import Sequence

from .base import LowerUpper

THRESHOLD_GRID = (1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 8, 10, 15, 20)
# Multiples of the current setting, for a setting that has no natural scale.
RELATIVE_GRID = (0.5, 0.6, 0.7, 0.8, 0.9, 1.1, 1.25, 1.5, 2, 3, 5)


def make_relative_grid(setting: float) -> list[float]:
    """Return rounded multiples of `setting`, or none if it is 0."""
    return [_round_setting(setting * factor) for factor in RELATIVE_GRID] if setting else []


def make_two_sided_grid(
    sides: Sequence[float], grid: Sequence[float]
) -> tuple[float, dict[float, LowerUpper]]:
    """Return the larger finite one of two `sides`, and both sides for each other `grid` value.

    Unequal sides keep their ratio.
    """
    current = round(max((side for side in sides if side < math.inf), default=math.inf), 12)
    lower_ratio, upper_ratio = (side / current if 0 < current < math.inf else 1 for side in sides)
    return current, {
        setting: (_round_setting(setting * lower_ratio), _round_setting(setting * upper_ratio))
        for setting in grid
        if setting != current
    }


def _round_setting(value: float) -> float:
    return float(f"{value:.3g}")
