"""Translate DataEval-style method names and thresholds into rules of `outlierbox.core`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, override

import numpy as np

from .._utils.errors import InputError, InvalidParameterError, format_parameter
from .._utils.types import BoolArray
from ..core.limits import Ranges
from ..core.rules import RULES, Chain, LimitRule, Mahalanobis, Quantile, Rule, TrainingRows, as_rule
from ..core.rules.base import LowerUpper, format_number, parse_number
from ..core.rules.fences import parse_threshold
from ..core.table import ColumnName, find_column_index
from .defects import DefectRule

METHOD_NAMES = ("default", *RULES, "constant")


@dataclass(frozen=True)
class ConstantRule(LimitRule):
    """Applies the same fixed `bounds` to every column, whatever the data."""

    name: ClassVar[str] = "constant"
    bounds: LowerUpper

    def __str__(self) -> str:
        texts = [format_number(bound) if math.isfinite(bound) else "none" for bound in self.bounds]
        return f"constant:{','.join(texts)}"

    @override
    def fit(self, examples: TrainingRows) -> tuple[Ranges, None]:
        return Ranges(*examples.resolve_column_settings(self.bounds, {})), None


@dataclass(frozen=True)
class PerMetricRule(LimitRule):
    """Fits `metric_rules` to their metrics and `default_rule` to all others.

    Each finite bound is then clipped to the metric's `bound_limits`; an open side stays open.
    """

    name: ClassVar[str] = "per metric"
    default_rule: LimitRule
    metric_rules: Mapping[ColumnName, LimitRule] = field(hash=False)
    bound_limits: Mapping[ColumnName, LowerUpper] = field(hash=False)

    def __str__(self) -> str:
        overrides = [f"{metric} {rule}" for metric, rule in self.metric_rules.items()]
        return "; ".join([str(self.default_rule), *overrides])

    @override
    def fit(self, examples: TrainingRows) -> tuple[Ranges, BoolArray | None]:
        table = examples.table
        rule_by_column = {
            find_column_index(table.names, metric): rule
            for metric, rule in self.metric_rules.items()
        }
        assignments = [([column], rule) for column, rule in rule_by_column.items()]
        other_columns = [
            column for column in range(table.column_count) if column not in rule_by_column
        ]
        if other_columns:
            assignments.append((other_columns, self.default_rule))

        bounds = np.empty((2, table.column_count))
        for columns, rule in assignments:
            limits, _ = rule.fit(replace(examples, table=table.select_columns(np.array(columns))))
            bounds[:, columns] = limits.ranges.low, limits.ranges.high
        floor, ceiling = examples.resolve_column_settings((-math.inf, math.inf), self.bound_limits)
        return Ranges(*np.where(np.isfinite(bounds), bounds.clip(floor, ceiling), bounds)), None


def build_rule(method: Any, threshold: Any = None) -> Rule | Chain:
    """Return the rule for `method`, a rule or its text. `threshold` overrides the rule's own."""
    if isinstance(threshold, np.ndarray):
        threshold = threshold.tolist()
    if isinstance(method, str):
        name, _, argument_text = method.lower().partition(":")
        name = name.strip()
        if name in ("default", "constant"):
            if threshold is None and argument_text:
                threshold = parse_threshold_text(argument_text)
            if name == "constant":
                return ConstantRule(_parse_interval(threshold, "the threshold of constant"))
            method = DefectRule()
        elif "+" not in name and name not in RULES:
            raise InputError(
                f"there is no method {method!r}; the methods are {', '.join(METHOD_NAMES)}"
            )
    rule = as_rule(method)
    return rule if threshold is None else _replace_threshold(rule, threshold)


def apply_metric_overrides(
    default_rule: Rule | Chain,
    per_metric: Mapping[ColumnName, Any],
    limits: Mapping[ColumnName, Any],
) -> Rule | Chain:
    """Combine `default_rule` with the `per_metric` and `limits` arguments of `Outliers`.

    A value of `per_metric` is a threshold for `default_rule`, a method, or `(method, threshold)`.
    """
    if not per_metric and not limits:
        return default_rule
    metric_rules = {}
    for metric, setting in per_metric.items():
        if isinstance(setting, str | Rule):
            rule = build_rule(setting)
        elif isinstance(setting, tuple | list) and setting and isinstance(setting[0], str):
            if len(setting) > 2:
                raise InvalidParameterError(
                    "per_metric",
                    f"takes (method, threshold) for {metric}, got {setting!r}; "
                    "pass the limits in the limits parameter",
                )
            rule = build_rule(*setting)
        else:
            rule = build_rule(default_rule, setting)
        metric_rules[metric] = _require_univariate(rule)
    bound_limits = {metric: _parse_interval(pair, "limits") for metric, pair in limits.items()}
    return PerMetricRule(_require_univariate(default_rule), metric_rules, bound_limits)


def parse_threshold_text(text: str) -> Any:
    """Parse `3`, `2,4` or `none,4` as a number or a tuple, with None for an open side."""
    return parse_threshold([word.strip().lower() for word in text.split(",")])


def _replace_threshold(rule: Rule | Chain, threshold: Any) -> Rule:
    """Return `rule` with `threshold` as its first field, or as both levels of `Quantile`."""
    if isinstance(rule, Quantile):
        if np.shape(threshold) != (2,):
            raise InputError(
                f"the threshold of quantile must be a pair such as 0.01,0.99, got {threshold!r}"
            )
        lower, upper = _parse_interval(threshold, "the threshold of quantile")
        return replace(rule, lower=max(lower, 0.0), upper=min(upper, 1.0))
    if isinstance(rule, Chain) or not fields(rule):  # type: ignore[arg-type]
        raise InputError(f"{rule} takes no threshold, got {threshold!r}")
    field_name = fields(rule)[0].name  # type: ignore[arg-type]
    try:
        return replace(rule, **{field_name: threshold})  # type: ignore[type-var]
    except TypeError:
        raise InputError(f"{threshold!r} is not a valid threshold for {rule.name}") from None


def _parse_interval(value: Any, description: str) -> LowerUpper:
    """Return `value` as (lower, upper). None opens a side, and a single number is the lower."""
    pair = value if isinstance(value, tuple | list) else (value, None)
    if value is not None and len(pair) == 2:
        lower = -math.inf if pair[0] is None else parse_number(pair[0])
        upper = math.inf if pair[1] is None else parse_number(pair[1])
        if lower < upper:
            return lower, upper
    raise InputError(f"{description} needs a lower value and a larger upper one, got {value!r}")


def _require_univariate(rule: Rule | Chain) -> LimitRule:
    if not isinstance(rule, LimitRule) or isinstance(rule, Mahalanobis):
        raise InputError(
            f"{rule} evaluates metrics jointly, so it cannot be combined with "
            f"{format_parameter('per_metric')} or with limits"
        )
    return rule
