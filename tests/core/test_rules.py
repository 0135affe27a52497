import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import outlierbox as ob
from outlierbox.core import selection
from outlierbox.core.rules import RULES, as_rule
from tests.support.tables import compute_expected_keep_mask, get_finite_columns, table_strategy

PER_COLUMN_RULES = ["quantile", "zscore", "modzscore", "iqr", "adaptive", "keep", "auto"]


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def compute_zscore_fence(x):
    return x.mean(), x.mean(), 3 * x.std()


def compute_modzscore_fence(x):
    if set(x) <= {0, 1} and np.median(x) != 0.5:
        return 0, 0, 0
    deviations = np.abs(x - np.median(x))
    return np.median(x), np.median(x), 3.5 * (np.median(deviations) or deviations.mean()) / 0.6745


def compute_iqr_fence(x):
    first, third = np.quantile(x, [0.25, 0.75], method="midpoint")
    return first, third, 1.5 * (third - first)


# Each returns the lower location, the upper location, and the distance of the fences from them.
REFERENCE_FENCES = {
    "zscore": compute_zscore_fence,
    "modzscore": compute_modzscore_fence,
    "iqr": compute_iqr_fence,
}


@given(table_strategy(), st.sampled_from(list(REFERENCE_FENCES)))
def test_fences_match_reference_definitions(X, rule):
    verdict = ob.prune(X, rule)
    low, high = verdict.bounds.range()
    for j, column in enumerate(get_finite_columns(X)):
        first, last, distance = REFERENCE_FENCES[rule](column) if len(column) else (0, 0, 0)
        expected = (first - distance, last + distance) if distance > 1e-10 else (-np.inf, np.inf)
        assert (low[j], high[j]) == pytest.approx(expected, abs=1e-8)
    np.testing.assert_array_equal(verdict.keep, compute_expected_keep_mask(X, low, high))


def test_fences_match_dataeval_on_edge_cases(shared):
    cases = json.loads((shared / "images/golden/expected.json").read_text())["threshold_cases"]
    for name, case in cases.items():
        for rule, expected in case["bounds"].items():
            bounds = ob.prune(np.array(case["values"], float)[:, None], rule).bounds
            actual = [side[0] if np.isfinite(side[0]) else np.nan for side in bounds.range()]
            np.testing.assert_allclose(actual, np.array(expected, float), 1e-5, 1e-5, True, name)


@given(table_strategy(), st.sampled_from([*PER_COLUMN_RULES, "zscore+keep:0.8"]))
def test_bounds_and_violations_match_keep_mask(X, rule):
    verdict = ob.prune(X, rule)
    np.testing.assert_array_equal(verdict.bounds.check(X).keep, verdict.keep)
    np.testing.assert_array_equal(np.unique(verdict.faults().row), verdict.discarded)


@given(
    table_strategy(dtypes=["f8"]),
    st.sampled_from(PER_COLUMN_RULES),
    st.sampled_from([1e-6, 1e-12, 1e-26, 3e7]),
)
def test_verdict_is_independent_of_unit(X, rule, unit):
    np.testing.assert_array_equal(ob.prune(X * unit, rule).keep, ob.prune(X, rule).keep)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("row_count", [0, 1, 2, 50])
def test_constant_table_is_kept(rule, row_count):
    X = np.full((row_count, 3), 0.1)
    assert ob.prune(X, rule, labels=np.arange(row_count) % 2).keep.tolist() == [True] * row_count


@pytest.mark.parametrize("rule", RULES)
def test_non_finite_rows_are_discarded(rule, rng):
    X = rng.lognormal(size=(60, 3))
    X[3, 1], X[8, 2] = np.nan, -np.inf
    reasons = ob.prune(X, rule, labels=np.arange(60) % 2, names="abc").explain()
    assert "b is NaN" in reasons[3]
    assert "c is infinite" in reasons[8]


@pytest.mark.parametrize(
    "text",
    [
        *RULES,
        "zscore:2,none",
        "iqr:1e+1,C3=2/4",
        "quantile:0,0.9,linear,C3=0.1/1",
        " Auto + keep:.9",
    ],
)
def test_text_form_round_trips(text):
    assert as_rule(str(as_rule(text))) == as_rule(text)


def test_thresholds_apply_per_side_and_column():
    X = np.array([[-1.0] * 3, [1.0] * 3])
    rule = ob.ZScore((2, None), columns={"b": (1, 4)})
    bounds = ob.prune(X, rule, names="abc", exempt=["c"]).bounds
    assert bounds.low == pytest.approx([-2, -1, -np.inf])
    assert bounds.high == pytest.approx([np.inf, 4, np.inf])
    assert bounds.check([[0, 0, np.nan], [0, 5, 0]]).reasons() == {1: {"b": 5}}


def test_chain_fits_each_rule_on_kept_rows(rng):
    X = rng.standard_t(2, (500, 3))
    expected = ob.prune(X, "iqr").keep
    expected[expected.copy()] = ob.prune(X[expected], "zscore:2").keep
    np.testing.assert_array_equal(ob.prune(X, ob.IQR() + ob.ZScore(2)).keep, expected)


@pytest.mark.parametrize("rule", [*PER_COLUMN_RULES, "mahalanobis"])
def test_per_class_equals_pruning_each_class_alone(rule, rng):
    labels = rng.choice(["left", "right", "feet"], 600)
    X = rng.standard_t(3, (600, 4)) + 9 * (labels == "feet")[:, None]
    keep = ob.prune(X, rule, labels=labels, per_class=True).keep
    for label in set(labels):
        np.testing.assert_array_equal(
            keep[labels == label], ob.prune(X[labels == label], rule).keep
        )


@pytest.mark.parametrize("share", [0.07, 0.5, 0.95, 1])
def test_keep_share_keeps_exact_fraction(share, rng):
    assert ob.prune(rng.lognormal(size=(400, 64)), ob.KeepShare(share)).keep.sum() == round(
        share * 400
    )


@pytest.mark.parametrize("column_count", [3, 64, 700])
@pytest.mark.parametrize("shape", ["normal", "lognormal"])
@pytest.mark.parametrize("row_count", [330, 1100])
def test_auto_keeps_clean_data_at_any_width(column_count, shape, row_count, rng):
    assert ob.prune(getattr(rng, shape)(size=(row_count, column_count)), "auto").keep.mean() >= 0.97


def test_auto_keeps_small_distant_class(rng):
    labels = np.arange(500) < 40
    X = rng.normal(size=(500, 6)) + 10 * labels[:, None]
    X[0] += 50
    verdict = ob.prune(X, "auto", labels=labels)
    assert verdict.keep[labels].tolist() == [False] + [True] * 39
    np.testing.assert_array_equal(verdict.bounds.check(X).keep, verdict.keep)
    with pytest.warns(ob.PruningWarning, match="No row of class True is left"):
        assert "class True: kept 0 of 40" in repr(ob.prune(X, "modzscore", labels=labels))


@pytest.mark.parametrize(
    ("row_count", "column_count"), [(1000, 2), (1000, 8), (200, 64), (60, 100)]
)
def test_mahalanobis_finds_multivariate_outliers(row_count, column_count, rng):
    X = 0.95**0.5 * rng.normal(size=(row_count, 1)) + 0.05**0.5 * rng.normal(
        size=(row_count, column_count)
    )
    is_outlier = np.arange(row_count) % 20 == 0
    X[is_outlier] = rng.uniform(0.8, 1.3, (is_outlier.sum(), column_count)) * (-1) ** np.arange(
        column_count
    )
    verdict = ob.prune(X, "mahalanobis")
    assert verdict.keep[is_outlier].mean() <= 0.1
    assert verdict.keep[~is_outlier].mean() > 0.97
    assert verdict.reasons()[0]["mahalanobis"] > 3
    np.testing.assert_array_equal(ob.prune(X * 1e-12, "mahalanobis").keep, verdict.keep)


def test_mahalanobis_finds_one_decorrelated_pair(rng):
    X = np.repeat(rng.normal(size=(1000, 32)), 2, axis=1) + 0.23 * rng.normal(size=(1000, 64))
    X[:20, :2], X[20, 5] = [1.5, -1.5], 1e300
    keep = ob.prune(X, "mahalanobis").keep
    assert keep[:20].sum() <= 2
    assert not keep[20]
    assert keep[21:].mean() > 0.99


def test_auto_gives_single_row_class_no_limits(rng):
    X = rng.normal(size=(100, 3))
    X[0] = 1000
    assert not ob.prune(X, "auto", labels=np.arange(100) == 0).keep[0]


@pytest.mark.parametrize(
    ("row_count", "column_count", "class_count"), [(1000, 2, 2), (600, 8, 3), (120, 100, 2)]
)
def test_mislabelled_finds_flipped_labels(row_count, column_count, class_count, rng):
    true_labels = np.arange(row_count) % class_count
    X = rng.normal(size=(row_count, column_count)) + true_labels[:, None] * max(
        5 / column_count**0.5, 1.2
    )
    is_flipped = rng.permutation(row_count) < row_count // 20
    verdict = ob.prune(X, "mislabelled", labels=(true_labels + is_flipped) % class_count)
    assert verdict.keep[is_flipped].mean() <= 0.1
    assert verdict.keep[~is_flipped].mean() > 0.97
    suggestions = {
        row: reason["fits_better"] for row, reason in verdict.reasons().items() if is_flipped[row]
    }
    assert np.mean([true_labels[row] == suggested for row, suggested in suggestions.items()]) > 0.9


def test_mislabelled_keeps_overlapping_classes(rng):
    verdict = ob.prune(rng.normal(size=(2000, 9)), "mislabelled", labels=np.arange(2000) % 2)
    assert verdict.keep.mean() > 0.97


def test_mislabelled_keeps_groups_in_one_fold(rng):
    trial = np.tile(np.arange(40), 10)
    X = (
        rng.normal(size=(40, 100))[trial]
        + 0.05 * rng.normal(size=(400, 100))
        + (trial % 2)[:, None]
    )
    labels = np.where(trial == 0, 1, trial % 2)
    assert ob.prune(X, "mislabelled", labels=labels).keep[::40].all()
    assert not ob.prune(X, "mislabelled", labels=labels, groups=trial).keep[::40].any()


@settings(max_examples=40)
@given(table_strategy(), st.sampled_from(["iqr", "modzscore"]))
def test_bracket_scan_matches_direct_selection(X, rule):
    expected = ob.prune(X, rule).bounds.range()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "MAX_DIRECT_VALUES", 0)
        patch.setattr(selection, "MAX_DIRECT_ROWS", 4096)
        np.testing.assert_array_equal(ob.prune(X, rule).bounds.range(), expected)


def test_rules_do_not_import_heavy_libraries():
    program = (
        "import sys, numpy, outlierbox; X = numpy.random.default_rng(0).random((99, 3))\n"
        "outlierbox.prune(X, 'auto+mahalanobis+amplitude')\n"
        "sys.exit(bool({'sklearn', 'scipy', 'importlib.metadata'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
