import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import outlierbox as ob
from outlierbox.core import selection
from tests.support.reference_data import load_golden_cases
from tests.support.tables import compute_expected_keep_mask, get_finite_columns, table_strategy

level_strategy = st.sampled_from([0, 0.001, 0.01, 0.02, 0.25, 0.5, 0.75, 0.99, 1]) | st.floats(0, 1)
limits_strategy = st.just([0.01, 0.99]) | st.lists(level_strategy, min_size=2, max_size=2).map(
    sorted
)


def compute_limits_by_sorting(column, lower, upper, method):
    n = len(column)
    if not n:
        return -np.inf, np.inf
    if method == "linear":
        low, high = np.quantile(column, [lower, upper])
    else:
        first = min(int(lower * n), n - 1)
        low, high = np.sort(column)[[first, max(int(upper * n) - 1, first)]]
    return -np.inf if lower == 0 else low, np.inf if upper == 1 else high


def assert_equals_full_sort(X, lower, upper, method="rank"):
    original = X.copy()
    verdict = ob.prune(X, ob.Quantile(lower, upper, method))
    low, high = np.transpose(
        [compute_limits_by_sorting(c, lower, upper, method) for c in get_finite_columns(X)]
    )
    np.testing.assert_array_equal(verdict.bounds.low, low)
    np.testing.assert_array_equal(verdict.bounds.high, high)
    expected = (
        np.ones(len(X), bool)
        if (lower, upper) == (0, 1)
        else compute_expected_keep_mask(X, low, high)
    )
    np.testing.assert_array_equal(verdict.keep, expected)
    np.testing.assert_array_equal(X, original)


@settings(max_examples=250)
@given(table_strategy(), limits_strategy, st.sampled_from(["rank", "linear"]))
def test_selection_matches_full_sort(X, limits, method):
    assert_equals_full_sort(X, *limits, method)


@given(table_strategy(), limits_strategy)
def test_selection_is_exact_when_brackets_miss(X, limits):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "BRACKET_STANDARD_ERRORS", 0.1)
        patch.setattr(selection, "MAX_DIRECT_VALUES", 0)
        patch.setattr(selection, "MAX_DIRECT_ROWS", 4096)
        assert_equals_full_sort(X, *limits)


@given(table_strategy(), limits_strategy)
def test_verdict_is_independent_of_row_order(X, limits):
    permutation = np.random.default_rng(0).permutation(len(X))
    rule = ob.Quantile(*limits)
    np.testing.assert_array_equal(
        ob.prune(X[permutation], rule).keep, ob.prune(X, rule).keep[permutation]
    )


def test_keep_mask_matches_openvibe(shared):
    for X, lower, upper, expected in load_golden_cases(shared):
        np.testing.assert_array_equal(ob.prune(X, ob.Quantile(lower, upper)).keep, expected)


@pytest.mark.parametrize(
    ("row_count", "lower", "upper", "ranks"),
    [
        (2, 0.01, 0.99, [1]),
        (10, 0.01, 0.99, [9]),
        (50, 0.02, 0.95, [0, 47, 48, 49]),
        (99, 0.01, 0.99, [98]),
        (100, 0.01, 0.99, [0, 99]),
        (101, 0.01, 0.99, [0, 99, 100]),
        (100, 0.29, 1, list(range(28))),  # 0.29 * 100 is just under 29
    ],
)
def test_both_ranks_are_truncated(row_count, lower, upper, ranks):
    X = np.random.default_rng(0).permutation(row_count)[:, None]
    assert sorted(X[~ob.prune(X, ob.Quantile(lower, upper)).keep, 0]) == ranks


def test_one_outlying_column_discards_row():
    X = [[1, 50], [2, 10], [3, 30], [4, 20], [5, 40]]
    assert ob.prune(X, "quantile:0.2,0.8").keep.tolist() == [False, False, True, True, False]


def test_integers_beyond_float64_stay_exact(tmp_path):
    X = (2**62 + np.arange(100))[:, None]
    verdict = ob.prune(X, "quantile:0.02,1")
    verdict.bounds.save(tmp_path / "bounds.json")
    assert verdict.reasons() == {0: {0: 2**62}, 1: {0: 2**62 + 1}}
    assert ob.Bounds.load(tmp_path / "bounds.json").check(X).discarded.tolist() == [0, 1]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_data_frame_provides_column_names(frame):
    X = frame({"C3": [1.0, 2.0, 3.0, 90.0], "C4": [5, 5, 5, 5]})
    assert ob.prune(X, "quantile:0,0.75").reasons() == {3: {"C3": 90.0}}


def test_missing_values_become_nan():
    frame = pd.DataFrame({"a": pd.array([1, None, 1], "Int64"), "b": [2.0, 2.0, 2.0]})
    masked = np.ma.masked_equal([[1], [-999], [1]], -999)
    assert ob.prune(frame, "iqr").explain() == {1: "a is NaN"}
    assert ob.prune(masked, "iqr").explain() == {1: "column 0 is NaN"}


@pytest.mark.parametrize(
    ("X", "options", "cause"),
    [
        ([1, 2, 3], {}, "2 dimensions"),
        ([[1, 2], [3]], {}, "differ in length"),
        ([[1j]], {}, "real numbers"),
        (pd.DataFrame([[1, "me"]]), {"names": ["a", "who"]}, "column 'who' is not numeric"),
        ([[1, 2]], {"names": ["a"]}, "1 names for 2 columns"),
        ([[1, 2]], {"names": ["a", "a"]}, "two columns are named 'a'"),
        ([[1, 2]], {"labels": [0, 1]}, "one entry per row"),
        ([[1, 2]], {"per_class": True}, "needs labels"),
        ([[1], [2]], {"per_class": True, "labels": ["a", None]}, "row 1 has none"),
        ([[1, 2]], {"exempt": ["Cz"]}, "no column 'Cz'"),
        ([[1, 2]], {"rule": "quantile:0.9,0.1"}, "lower <= upper"),
        ([[1, 2]], {"rule": "quantile:nan"}, "lower <= upper"),
        ([[1, 2]], {"rule": "zcore"}, "no rule 'zcore'"),
        ([[1, 2]], {"rule": "zscore:-1"}, "0 or more"),
        ([[1, 2]], {"rule": "auto:3"}, "too many numbers"),
        ([[1, 2]], {"rule": "mislabelled"}, "needs labels"),
    ],
)
def test_invalid_input_raises_with_cause(X, options, cause):
    with pytest.raises(ValueError, match=cause):
        ob.prune(X, **options)


def test_low_kept_fraction_warns_with_cause():
    X = np.random.default_rng(0).normal(size=(2000, 64))
    with pytest.warns(ob.PruningWarning, match="any one of its 64 values.*keep:0.95.*auto"):
        verdict = ob.prune(X)
    assert f"kept {verdict.keep.sum()} of 2,000" in repr(verdict)
    X[:, 5] = np.nan
    with pytest.warns(ob.PruningWarning, match="NaN or infinity, most often in column 5"):
        ob.prune(X)
