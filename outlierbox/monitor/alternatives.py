"""What other settings and other rules would keep of the open batch."""

from contextlib import suppress
from dataclasses import replace

from ..core import PruneOptions, Verdict, as_rule
from ..report.alternatives import RuleOutcome, evaluate_alternatives, sample_verdict

COMPARED_RULES = ("auto", "quantile", "modzscore", "keep:0.95")
NEIGHBOUR_COUNT = 2  # settings on each side of the current one

MIN_SAMPLE_ROWS = 100
MAX_SAMPLE_ROWS = 2000
MAX_SAMPLE_VALUES = 1 << 18


def compare_rules(verdict: Verdict, options: PruneOptions) -> list[RuleOutcome]:
    """Evaluate `COMPARED_RULES` and the settings nearest to `options.rule`, which gave `verdict`.

    The outcomes include that of `verdict`, and are ordered by descending kept fraction.
    """
    sample_size = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES // verdict.table.column_count)
    sample = verdict
    if not verdict.whole_groups:  # a sample would split the groups
        sample = sample_verdict(verdict, max(sample_size, MIN_SAMPLE_ROWS))
    is_estimate = sample is not verdict

    def prune_sample(rule: str) -> Verdict:
        return replace(options, rule=rule).detect_outliers(
            sample.table, labels=sample.labels, groups=sample.groups
        )

    current_rule = str(as_rule(options.rule))
    outcomes = {current_rule: RuleOutcome.from_verdict(verdict, is_current=True)}
    with suppress(ValueError):  # a class may have too few rows in the sample
        for outcome in _evaluate_neighbours(prune_sample(current_rule) if is_estimate else verdict):
            if outcome.rule and not outcome.is_current:
                outcomes[outcome.rule] = replace(outcome, is_estimate=is_estimate)
    for rule in COMPARED_RULES:
        rule_text = str(as_rule(rule))
        if rule_text not in outcomes:
            with suppress(ValueError):
                result = prune_sample(rule)
                outcomes[rule_text] = RuleOutcome.from_verdict(result, is_estimate=is_estimate)

    named_outcomes = [replace(outcome, rule=rule_text) for rule_text, outcome in outcomes.items()]
    return sorted(named_outcomes, key=lambda outcome: -outcome.kept_fraction)


def _evaluate_neighbours(verdict: Verdict) -> list[RuleOutcome]:
    """Return the outcomes of the current setting and of its nearest alternatives."""
    outcomes = evaluate_alternatives(verdict, verdict)
    current = next((index for index, outcome in enumerate(outcomes) if outcome.is_current), 0)
    return outcomes[max(current - NEIGHBOUR_COUNT, 0) : current + NEIGHBOUR_COUNT + 1]
