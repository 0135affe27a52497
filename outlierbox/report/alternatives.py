"""What stricter and looser settings of a rule would keep."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import Any, Self

import numpy as np

from ..core import Bounds, Verdict, as_rule, as_table, detect_outliers
from ..core.limits import Ellipsoid
from ..core.rules import Alternatives, Chain, Mahalanobis, Rule
from ..core.summary import ClassCount
from .commands import get_non_default_options
from .histograms import ClassRanges, get_class_ranges


@dataclass(frozen=True)
class RuleOutcome:
    """The result of pruning with one rule.

    Attributes
    ----------
    rule : str or None
        The rule's text; None if the limits were fitted on other rows.
    kept_fraction : float
    worst_class : ClassCount or None
        The class that keeps the smallest fraction of its rows.
    ranges : ClassRanges
    is_current : bool
        Whether this is the rule in use.
    is_estimate : bool
        Whether only a sample of the rows was pruned.
    """

    rule: str | None
    kept_fraction: float
    worst_class: ClassCount | None
    ranges: ClassRanges
    is_current: bool
    is_estimate: bool

    @classmethod
    def from_verdict(
        cls, verdict: Verdict, *, is_current: bool = False, is_estimate: bool = False
    ) -> Self:
        summary = verdict.summary()
        worst_class = next(iter(summary.worst_classes), None)
        ranges = get_class_ranges(verdict)
        return cls(summary.rule, summary.share, worst_class, ranges, is_current, is_estimate)


def evaluate_alternatives(verdict: Verdict, sample: Verdict) -> list[RuleOutcome]:
    """Prune the rows of `sample` with each alternative setting of one rule of `verdict`.

    That is the first applied rule that has a setting; without one, there are no outcomes. They
    are ordered by ascending kept fraction, and include that of `verdict`.
    """
    bounds = verdict.bounds
    try:
        rules = as_rule(bounds.selected_rule).get_steps()
    except ValueError:  # the text of a user-defined rule cannot be parsed
        return []
    if not (len(verdict.keep) and len(bounds.evaluated_columns)):
        return []
    kept_fraction = verdict.summary().share
    for index, (rule, stage) in enumerate(zip(rules, bounds.stages, strict=False)):
        alternatives = rule.get_alternatives(stage, kept_fraction)
        if alternatives is not None:
            return _evaluate_settings(verdict, sample, rules, index, alternatives)
    return []


def _evaluate_settings(
    verdict: Verdict, sample: Verdict, rules: Sequence[Rule], index: int, alternatives: Alternatives
) -> list[RuleOutcome]:
    """Replace `rules[index]` with each of `alternatives` in turn."""
    current = RuleOutcome.from_verdict(verdict, is_current=True)
    refitted = _prune_again(verdict, rules)
    if not np.array_equal(refitted.keep, verdict.keep):
        current = replace(current, rule=None)
    outcomes = [(alternatives.current_setting, current)]
    for setting, alternative in alternatives.rules:
        if alternative == rules[index]:
            continue
        with suppress(ValueError):  # strict limits may leave too few rows for a later rule
            if isinstance(alternative, Mahalanobis) and len(rules) == 1:
                result = _change_radius(refitted.bounds, sample, alternative, setting)
            else:
                result = _prune_again(sample, [*rules[:index], alternative, *rules[index + 1 :]])
            outcome = RuleOutcome.from_verdict(result, is_estimate=sample is not verdict)
            outcomes.append((setting, outcome))
    outcomes.sort(key=itemgetter(0), reverse=alternatives.larger_is_stricter)
    return sorted((outcome for _, outcome in outcomes), key=attrgetter("kept_fraction"))


def _change_radius(bounds: Bounds, sample: Verdict, rule: Rule, radius: float) -> Verdict:
    """Check `sample` against resized ellipsoids. Fitting them again takes cubic time."""

    def resize_ellipsoid(limits: Any) -> Any:
        return replace(limits, radius=radius) if isinstance(limits, Ellipsoid) else limits

    (stage,) = bounds.stages
    stage = replace(
        stage,
        rule=rule,
        rule_text=str(rule),
        shared_limits=resize_ellipsoid(stage.shared_limits),
        class_limits={key: resize_ellipsoid(limits) for key, limits in stage.class_limits.items()},
    )
    bounds = replace(bounds, stages=(stage,))
    result = replace(
        sample, bounds=bounds, keep=bounds.compute_keep_mask(sample.table, sample.labels)
    )
    return result.discard_whole_groups() if sample.whole_groups else result


def sample_verdict(verdict: Verdict, max_row_count: int) -> Verdict:
    """Restrict `verdict` to `max_row_count` random rows, or return it if it has no more."""
    table = verdict.table
    if len(table) <= max_row_count:
        return verdict
    rows = np.sort(np.random.default_rng(0).choice(len(table), max_row_count, replace=False))
    return replace(
        verdict,
        keep=verdict.keep[rows],
        table=replace(
            as_table(table.select_rows(rows).to_array(), table.names), is_epochs=table.is_epochs
        ),
        labels=verdict.labels and verdict.labels.select_rows(rows),
        groups=verdict.groups and verdict.groups.select_rows(rows),
        non_limit_violations=(),
    )


def _prune_again(verdict: Verdict, rules: Sequence[Rule]) -> Verdict:
    """Apply `rules` to the rows of `verdict`, with the same options."""
    return detect_outliers(
        verdict.table,
        Chain(tuple(rules)),
        labels=verdict.labels,
        groups=verdict.groups,
        ignore_nan=verdict.bounds.ignore_nan,
        **get_non_default_options(verdict),
    )
