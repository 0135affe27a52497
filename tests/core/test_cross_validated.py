import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score

import outlierbox as ob
from outlierbox.core import as_rule
from outlierbox.core.lda import fit_lda

LABELS = np.arange(240) % 2


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def contaminated(rng):
    X = rng.normal(size=(240, 8)) + 0.6 * LABELS[:, None]
    return X + (rng.random(X.shape) < 0.05) * rng.normal(0, 60, X.shape)


def test_selected_rule_is_applied_reported_and_saved(contaminated):
    verdict = ob.prune(contaminated, "cv", labels=LABELS)
    (selection,) = verdict.summary().selections
    assert verdict.selected_rule == "repair"
    assert list(selection.scores) == ["none", "auto", "repair"]
    assert selection.scores["repair"] > selection.scores["none"] + 0.1
    assert "with cv\n  cv selected repair." in repr(verdict)
    expected = ob.prune(contaminated, "repair", labels=LABELS).get_values()
    np.testing.assert_array_equal(verdict.get_values(), expected)
    loaded = ob.Bounds.from_json(verdict.bounds.to_json())
    assert (loaded.rule, loaded.selected_rule, loaded.selections) == ("cv", "repair", [selection])


def test_tie_selects_none_which_still_discards_non_finite_rows(rng):
    X = rng.normal(size=(240, 3)) + 20 * LABELS[:, None]
    X[5, 0] = np.nan
    verdict = ob.prune(X, "cv", labels=LABELS)
    assert verdict.selected_rule == "none"
    assert verdict.explain() == {5: "column 0 is NaN"}


@pytest.mark.parametrize(
    ("row_count", "labels", "groups", "reason"),
    [
        (240, None, None, "no labels"),
        (240, np.zeros(240), None, "one class"),
        (8, LABELS[:8], None, "fewer than two classes have"),
        (240, LABELS, LABELS, "too few groups"),
    ],
)
def test_fallback_to_auto_gives_its_reason(contaminated, row_count, labels, groups, reason):
    X = contaminated[:row_count]
    verdict = ob.prune(X, "cv", labels=labels, groups=groups)
    assert verdict.selected_rule == "auto"
    assert reason in repr(verdict)
    np.testing.assert_array_equal(verdict.keep, ob.prune(X, "auto", labels=labels).keep)


def test_groups_keep_repeated_rows_out_of_the_test_folds(rng):
    X = np.tile(rng.normal(size=(40, 60)), (6, 1))

    def score(groups):
        return ob.prune(X, "cv:none", labels=LABELS, groups=groups).bounds.selections[0].scores

    assert score(None)["none"] > 0.95
    assert score(np.arange(240) % 40)["none"] < 0.75


def test_candidate_that_leaves_too_few_rows_is_not_selected(contaminated):
    verdict = ob.prune(contaminated, "cv:zscore:0.001,iqr+mislabelled", labels=LABELS)
    assert verdict.bounds.selections[0].scores["zscore:0.001"] is None
    assert verdict.selected_rule == str(as_rule("iqr+mislabelled"))


@pytest.mark.parametrize(
    "candidates",
    [["zscore:3", "none"], ["zscore:2,none", "auto"], ["quantile:0.02,0.9,linear", "repair:2"]],
)
def test_text_form_round_trips(candidates):
    rule = ob.CrossValidated(candidates)
    assert as_rule(str(rule)) == rule
    assert len(rule.candidates) == 2


@pytest.mark.parametrize("candidates", [[], ["cv"], ["auto+repair"], ["mislabelled"]])
def test_invalid_candidates_raise(candidates):
    with pytest.raises(ValueError, match="candidate"):
        ob.CrossValidated(candidates)


def test_lead_within_the_noise_does_not_displace_repair():
    selections = []
    for seed in range(20):
        X = np.random.default_rng(seed).standard_t(3, (120, 30))
        selections += ob.prune(X, "cv", labels=LABELS[:120]).bounds.selections
    trailing = [s for s in selections if s.scores["repair"] < max(s.scores.values())]
    assert len(trailing) >= 8
    assert sum(s.selected_rule != "repair" for s in trailing) <= 3
    assert all("within the noise" in s.reason for s in trailing if s.selected_rule == "repair")


def test_nearly_separable_table_is_left_unchanged():
    X, y = load_breast_cancer(return_X_y=True)
    assert ob.prune(X, "cv", labels=y).selected_rule == "none"


def test_repair_is_not_selected_where_it_destroys_the_signal(rng):
    # The signal is the difference of two columns that share strong noise.
    X = 5 * rng.normal(size=(240, 1)) + rng.normal(size=(240, 2))
    X[:, 0] += 3 * LABELS
    selection = ob.prune(X, "cv:none,repair:0.5", labels=LABELS).bounds.selections[0]
    assert selection.selected_rule == "none"
    assert selection.scores["none"] > selection.scores["repair:0.5"]


def test_score_of_several_classes_equals_one_against_rest_auc(rng):
    labels = np.repeat(np.arange(5), 30)
    values = rng.normal(size=(150, 3)) + rng.normal(size=(5, 3))[labels]
    folds = np.arange(150) % 30 // 10
    expected_aucs = [
        roc_auc_score(
            labels[folds == fold],
            fit_lda(values[folds != fold], labels[folds != fold]).predict_proba(
                values[folds == fold]
            ),
            multi_class="ovr",
        )
        for fold in range(3)
    ]

    [selection] = ob.prune(values, "cv:none", labels=labels).summary().selections

    assert selection.scores["none"] == pytest.approx(np.mean(expected_aucs))
