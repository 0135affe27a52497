"""The quantile rule of OpenViBE's Outlier removal box."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, override

import numpy as np

from ..._utils.errors import InputError
from ..._utils.types import Array, BoolArray, FloatArray, IndexArray
from ..limits import UNBOUNDED, Ranges, cast_losslessly
from ..selection import select_order_statistics
from ..stage import Stage
from ..statistics import interpolate_ranks, select_adjacent_values
from ..table import ColumnName
from .alternatives import make_two_sided_grid
from .base import (
    Alternatives,
    LimitRule,
    LowerUpper,
    StageResult,
    TrainingRows,
    format_number,
    parse_number,
)

METHODS = ("rank", "linear")
# The lower and upper quantile level that leave their side open.
OPEN_LEVELS = np.array([[0.0], [1.0]])
# The discarded fraction per side, for `get_alternatives`.
TAIL_GRID = (0.2, 0.1, 0.05, 0.03, 0.02, 0.015, 0.01, 0.0075, 0.005, 0.002, 0.001, 5e-4, 2e-4, 0)


@dataclass(frozen=True)
class Quantile(LimitRule):
    """Keep the rows whose values all lie between two quantiles of their column.

    This is the default rule. Without ties, it keeps exactly the rows that OpenViBE keeps.

    Parameters
    ----------
    lower, upper : float, default 0.01 and 0.99
        Quantile levels, with `0 <= lower <= upper <= 1`. 0 and 1 leave their side open.
    method : {"rank", "linear"}, default "rank"
        Among a column's n sorted finite values, "rank" takes those at the zero-based ranks
        `trunc(lower * n)` and `trunc(upper * n) - 1`. "linear" equals `numpy.quantile`.
    columns : mapping of str or int to (float, float), optional
        `(lower, upper)` for individual columns, by name or index.

    Raises
    ------
    ValueError
        If the levels are out of order or out of range, or if `method` is unknown.
    """

    name = "quantile"
    is_rank_based = True

    lower: float = 0.01
    upper: float = 0.99
    method: str = "rank"
    columns: Mapping[ColumnName, LowerUpper] = field(default_factory=dict, kw_only=True, hash=False)

    def __post_init__(self) -> None:
        for lower, upper in self._get_all_levels():
            if not 0 <= lower <= upper <= 1:
                raise InputError(
                    f"quantile limits need 0 <= lower <= upper <= 1, got {lower} and {upper}"
                )
        if self.method not in METHODS:
            raise InputError(f"method must be 'rank' or 'linear', got {self.method!r}")

    def __str__(self) -> str:
        arguments = [format_number(self.lower), format_number(self.upper)]
        if self.method != "rank":
            arguments.append(self.method)
        for name, (lower, upper) in self.columns.items():
            arguments.append(f"{name}={format_number(lower)}/{format_number(upper)}")
        return "quantile:" + ",".join(arguments)

    @classmethod
    @override
    def from_text(
        cls, arguments: Sequence[str], named_arguments: Mapping[ColumnName, Sequence[str]]
    ) -> Self:
        method = next((argument for argument in arguments if argument in METHODS), "rank")
        columns = {name: _parse_levels(levels) for name, levels in named_arguments.items()}
        lower, upper = _parse_levels([argument for argument in arguments if argument != method])
        return cls(lower, upper, method, columns=columns)

    @override
    def fit_stage(self, examples: TrainingRows, per_class: bool) -> StageResult:
        if all(levels == (0, 1) for levels in self._get_all_levels()):
            # A stage without limits keeps even the rows with NaN or infinity.
            return StageResult(Stage(self, str(self)), np.ones(len(examples.table), bool))
        return super().fit_stage(examples, per_class)

    @override
    def fit(self, examples: TrainingRows) -> tuple[Ranges, BoolArray | None]:
        """Compute each column's lower and upper limit from its order statistics."""
        table = examples.table
        levels = examples.resolve_column_settings((self.lower, self.upper), self.columns)
        if self.method == "rank":
            selection = select_order_statistics(
                table, lambda counts: _compute_truncated_ranks(levels, counts), gather_tails=True
            )
            limits = cast_losslessly(selection.values)
        else:
            below, above, selection = select_adjacent_values(
                table, lambda counts: levels * (counts - 1), gather_tails=True
            )
            limits = interpolate_ranks(below, above, levels * (selection.finite_counts - 1))
        is_open = (selection.finite_counts == 0) | (levels == OPEN_LEVELS)
        limits = np.where(is_open, UNBOUNDED, limits)
        ranges = Ranges(limits[0], limits[1])
        if selection.scan is None or examples.ignore_nan:
            return ranges, None
        return ranges, selection.scan.compute_keep_mask(*ranges.round_to_dtype(table.dtype))

    @override
    def get_alternatives(self, stage: Stage, kept_fraction: float) -> Alternatives:
        current_tail, grid = make_two_sided_grid((self.lower, 1 - self.upper), TAIL_GRID)
        return Alternatives(
            current_tail,
            [
                (tail, replace(self, lower=lower_tail, upper=round(1 - upper_tail, 12)))
                for tail, (lower_tail, upper_tail) in grid.items()
            ],
            larger_is_stricter=True,
        )

    def _get_all_levels(self) -> list[LowerUpper]:
        return [(self.lower, self.upper), *self.columns.values()]


def _compute_truncated_ranks(levels: FloatArray, counts: IndexArray) -> Array:
    """Return OpenViBE's ranks of the two limits. If they cross, both take the lower rank."""
    ranks = (levels * counts).astype(np.intp)
    ranks[1] = np.maximum(ranks[1] - 1, ranks[0])
    return ranks


def _parse_levels(arguments: Sequence[str]) -> LowerUpper:
    """Parse up to two quantile levels. A missing or empty one gets its default."""
    if len(arguments) > 2:
        raise InputError("quantile takes two limits, written with a decimal point")
    lower_text, upper_text = (*arguments, "", "")[:2]
    lower = parse_number(lower_text) if lower_text else Quantile.lower
    upper = parse_number(upper_text) if upper_text else Quantile.upper
    return lower, upper
