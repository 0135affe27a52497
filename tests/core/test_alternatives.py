import numpy as np
import pytest

import outlierbox as ob
from outlierbox.core.limits import Ranges
from outlierbox.core.rules import LimitRule

X = np.random.default_rng(0).lognormal(0, 0.3, (300, 3))


class Unbounded(LimitRule):
    name = "unbounded"

    def __str__(self):
        return self.name

    def fit(self, examples):
        return Ranges.make_unbounded(examples.table.column_count), None


def get_alternatives(rule):
    verdict = ob.prune(X, rule, labels=np.arange(len(X)) % 2)
    (stage,) = verdict.bounds.stages
    return stage.rule.get_alternatives(stage, verdict.summary().share)


@pytest.mark.parametrize(
    "rule", ["quantile", "zscore", "keep", "auto", "mahalanobis", "amplitude:limit=2"]
)
def test_alternatives_are_monotonic_in_their_setting(rule):
    alternatives = get_alternatives(rule)
    strict_to_lenient = sorted(alternatives.rules, reverse=alternatives.larger_is_stricter)
    kept_counts = [ob.prune(X, variant).keep.sum() for _, variant in strict_to_lenient]
    assert kept_counts == sorted(kept_counts)
    assert kept_counts[0] < kept_counts[-1]


def test_alternatives_keep_ratio_of_sides():
    alternatives = get_alternatives("zscore:2,4")
    assert alternatives.current_setting == 4
    assert dict(alternatives.rules)[6] == ob.ZScore((3, 6))


@pytest.mark.parametrize("rule", ["mislabelled", Unbounded()])
def test_rules_have_no_alternatives_by_default(rule):
    assert get_alternatives(rule) is None


@pytest.mark.parametrize(
    ("rule", "expected"), [(ob.Amplitude(5), ob.Amplitude(5)), (Unbounded(), None)]
)
def test_loaded_stage_restores_only_built_in_rules(rule, expected):
    (stage,) = ob.Bounds.from_json(ob.prune(X, rule).bounds.to_json()).stages
    assert stage.rule == expected
    assert stage.rule_text == str(rule)
