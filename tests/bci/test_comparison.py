import subprocess
import sys

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import outlierbox as ob
from outlierbox.adapters.sklearn import OutlierRepair
from outlierbox.bci.comparison import compare_pruners
from outlierbox.bci.cross_validation import make_splits
from outlierbox.core.rules import RULES


def make_trials(seed=0, class_separation=0.5):
    groups = np.arange(300) // 10
    y = groups % 2
    return (
        np.random.default_rng(seed).normal(size=(300, 4)) + class_separation * y[:, None],
        y,
        groups,
    )


def test_unpruned_scores_match_scikit_learn():
    X, y, groups = make_trials()
    lda, splits = LinearDiscriminantAnalysis("lsqr", "auto"), make_splits(y, groups)
    expected = cross_val_score(lda, X, y, cv=splits)
    auc = cross_val_score(lda, X, y, cv=splits, scoring="roc_auc").mean()

    comparison = ob.compare(X, y, groups=groups)

    assert [result.rule for result in comparison.results] == ["none", *RULES, "repair", "cv"]
    assert comparison["none"].accuracy.per_fold == pytest.approx(expected)
    assert comparison["none"].balanced_accuracy == pytest.approx(expected.mean())
    assert comparison["none"].auc == pytest.approx(auc)
    assert comparison["keep"].kept == pytest.approx(0.95)


def test_noise_with_rare_targets_scores_at_chance():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1200, 8)), rng.random(1200) < 1 / 6

    comparison = ob.compare(X, y, rules=["auto", "keep:0.8"])

    for result in comparison.results:
        assert result.chance == 0.5
        assert result.balanced_accuracy == pytest.approx(0.5, abs=0.05)
        assert result.auc == pytest.approx(0.5, abs=0.06)
    assert comparison.recommended == "none"
    assert "Chance is 50.0%" in str(comparison)


def test_rare_class_reaches_optimal_balanced_accuracy():
    y = np.arange(1200) % 10 == 0
    X = np.random.default_rng(0).normal(size=(1200, 1)) + y[:, None]
    assert ob.compare(X, y, rules=[])["none"].balanced_accuracy == pytest.approx(0.69, abs=0.05)


def test_three_classes_have_no_auc():
    X, _, groups = make_trials()
    comparison = ob.compare(X, groups % 3, groups=groups, rules="auto")
    assert (comparison["auto"].auc, comparison["auto"].chance) == (None, pytest.approx(1 / 3))
    assert "AUC" not in str(comparison)


def test_chance_limit_counts_each_trial_once():
    X, y, groups = make_trials()
    limits = [ob.compare(X, y, groups=g, rules=[]).chance_limit for g in (groups, None)]
    assert limits == pytest.approx([0.5 + 1.645 * 0.5 / n**0.5 for n in (30, 300)], abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_no_rule_is_recommended_for_clean_data(seed):
    X, y, groups = make_trials(seed)

    comparison = ob.compare(X, y, groups=groups, rules=["quantile", "iqr:0.5", "keep:0.7"])

    assert comparison.recommended == "none"
    assert "Recommended: no pruning" in str(comparison)


def test_rule_with_significant_gain_is_recommended():
    X, y, groups = make_trials(class_separation=2)
    X[::37] = np.random.default_rng(1).normal(size=X[::37].shape) * 1e4

    comparison = ob.compare(X, y, groups=groups, rules=["quantile:0,1", ob.Auto()])

    assert comparison.recommended == "auto"
    assert comparison["auto"].gain > 0.2
    assert comparison["quantile:0,1"].gain == 0


def test_pruner_receives_only_training_rows():
    X, y, groups = make_trials(class_separation=20)
    y[::10] ^= 1  # these can only be classified wrongly
    received_rows = []

    def drop_mislabelled(rows):
        received_rows.append(rows.tolist())
        return rows % 10 != 0

    result = compare_pruners(X, y, groups, {"oracle": drop_mislabelled})["oracle"]

    assert received_rows == [train.tolist() for train, _ in make_splits(y, groups)]
    assert result.kept == result.accuracy.mean == pytest.approx(0.9)


def test_rule_that_empties_a_class_has_no_accuracy():
    X, y, groups = make_trials()
    names = np.array(["left", "right"])[y]

    comparison = compare_pruners(X, names, groups, {"harsh": lambda rows: y[rows] == 0})

    assert comparison["harsh"].accuracy is None
    assert comparison["harsh"].kept_per_class == {"left": 1, "right": 0}
    assert "harsh left no row of class right" in str(comparison)


def test_unusable_rows_are_excluded():
    X, y, _ = make_trials()
    labels = y.astype(object)
    X[0, 0], X[1, 1], labels[2] = np.nan, np.inf, None

    comparison = ob.compare(X, labels, rules="auto", per_class=True)

    assert (comparison.row_count, comparison.left_out_count) == (297, 3)
    assert comparison.results == ob.compare(X[3:], y[3:], rules="auto", per_class=True).results


def test_exempt_columns_discard_nothing():
    X, y, _ = make_trials()

    comparison = ob.compare(X, y, rules="quantile", names=list("abcd"), exempt=list("abc"))

    assert comparison["quantile"].kept == pytest.approx(0.98, abs=0.005)


def test_quantile_is_not_recommended_for_64_real_channels(shared):
    data = np.load(shared / "eeg/features/S007_all64_log_recorded.npz")

    comparison = ob.compare(data["X"], data["y"], groups=data["trial"], rules="quantile")

    assert comparison["quantile"].kept < 0.8
    assert comparison.recommended == "none"


def test_repair_is_scored_on_repaired_test_rows_and_can_be_applied():
    _, y, groups = make_trials()
    rng = np.random.default_rng(1)
    X = rng.normal(size=(300, 8)) + 1.5 * y[:, None]
    X += (rng.random(X.shape) < 0.1) * rng.normal(0, 100, X.shape)
    pipeline = make_pipeline(OutlierRepair(), LinearDiscriminantAnalysis("lsqr", "auto"))
    expected = cross_val_score(pipeline, X, y, cv=make_splits(y, groups), scoring="roc_auc")

    comparison = ob.compare(X, y, groups=groups, rules=["none", "repair"])

    assert comparison["repair"].auc == pytest.approx(expected.mean())
    assert ob.prune(X, comparison.recommended).selected_rule == "repair"


def test_compare_imports_neither_scikit_learn_nor_scipy():
    program = (
        "import sys, numpy, outlierbox\n"
        "X = numpy.random.default_rng(0).normal(size=(100, 3))\n"
        "outlierbox.prune(X, outlierbox.compare(X, numpy.arange(100) % 2).recommended)\n"
        "print(sorted({'sklearn', 'scipy'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
