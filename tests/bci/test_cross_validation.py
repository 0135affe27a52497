import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from outlierbox.bci.cross_validation import Accuracy, make_splits


@given(st.lists(st.integers(2, 6), min_size=6, max_size=30), st.integers(0, 99))
def test_splits_partition_rows_by_group(sizes, seed):
    groups = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))

    splits = make_splits(groups % 2, groups)

    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(groups)))
    for train, test in splits:
        assert len(train) + len(test) == len(groups)
        assert not set(groups[train]) & set(groups[test])
        assert set(groups[train] % 2) == {0, 1}


def test_ungrouped_rows_are_split_into_consecutive_segments():
    tests = [test.tolist() for _, test in make_splits([0] * 10 + [1] * 10)]

    assert tests == [[k, k + 1, k + 10, k + 11] for k in range(0, 10, 2)]


def test_three_runs_give_three_folds():
    runs = np.repeat(["a", "b", "c"], 4)

    assert [set(runs[test]) for _, test in make_splits([0, 1] * 6, runs)] == [{"a"}, {"b"}, {"c"}]


@pytest.mark.parametrize(
    ("y", "groups", "message"),
    [
        ([0] * 10, None, "two or more classes"),
        ([0, 1] * 5, [7] * 10, "too few groups"),
        ([0, 1] * 5, [0, 1] * 5, "too few groups"),
        ([*range(6)] * 5, [*range(6)] * 5, "too few groups"),
        (range(10), None, "too few rows"),
        (range(2000), None, "column of classes"),
    ],
)
def test_untrainable_splits_are_rejected(y, groups, message):
    with pytest.raises(ValueError, match=message):
        make_splits(y, groups)


def test_accuracy_prints_spread_in_percentage_points():
    assert str(Accuracy.from_folds([0.7, 0.8, 0.9])) == "80.0% ± 10.0"
