import json

import numpy as np
import pytest

import outlierbox as ob
from tests.support.reference_data import find_files

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def simulate_correlated(rng, row_count, column_count):
    return 0.95 * rng.normal(size=(row_count, 1)) + 0.3 * rng.normal(size=(row_count, column_count))


@pytest.mark.parametrize("column_count", [3, 64])
@pytest.mark.parametrize("affected_columns", ["one column", "any column", "all columns"])
@pytest.mark.parametrize("transform", [np.asarray, np.exp], ids=["log powers", "raw powers"])
def test_auto_tolerates_forty_percent_outliers(column_count, affected_columns, transform, rng):
    logs = rng.normal(0, 0.5, (500, column_count))
    outlier_rows = np.arange(300, 500)
    columns = {
        "one column": 1,
        "any column": rng.integers(column_count, size=200),
        "all columns": ...,
    }
    logs[outlier_rows, columns[affected_columns]] += 4.5
    keep = ob.prune(transform(logs), "auto").keep
    assert keep[:300].mean() > 0.97
    assert keep[outlier_rows].mean() < 0.03


def test_residual_violation_reports_conditional_limit(rng, tmp_path):
    X = simulate_correlated(rng, 600, 12)
    X[7] = -0.5
    X[7, 4] = 3
    verdict = ob.prune(X, "auto")
    (violation,) = zip(*vars(verdict.faults([7])).values(), strict=True)
    assert violation[:3] == (7, 4, 3)
    assert 1 < violation[4] < 3 < verdict.bounds.high[4]
    assert verdict.bounds.drop_residual_tests().check(X).keep[7]

    verdict.bounds.save(tmp_path / "bounds.json")
    reloaded = ob.Bounds.load(tmp_path / "bounds.json").check(X)
    assert reloaded.explain() == verdict.explain()
    np.testing.assert_array_equal(reloaded.scores, verdict.scores)


@pytest.mark.parametrize("rule", ["auto", "mahalanobis", "iqr"])
@pytest.mark.parametrize("transform", [np.asarray, np.exp])
def test_affine_transform_preserves_verdict(rule, transform, rng):
    bounds = ob.prune(transform(simulate_correlated(rng, 300, 6)), rule).bounds
    new_rows = rng.normal(0, 2, (200, 6))
    scale, offset = np.arange(1.0, 7), np.arange(6.0)
    before = bounds.check(transform(new_rows)).keep
    assert 0 < before.mean() < 1
    after = (
        bounds.apply_affine_transform(scale, offset)
        .check(transform(new_rows) * scale + offset)
        .keep
    )
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize("artifact_fraction", [0.3, 0.6])
def test_artifacts_in_one_class_are_discarded(artifact_fraction, rng):
    X, labels = rng.normal(size=(400, 9)), np.arange(400) % 2
    is_artifact = (labels == 1) & (np.arange(400) < artifact_fraction * 400)
    X[is_artifact, 2] += 9
    verdict = ob.prune(X, "auto", labels=labels)
    assert not verdict.keep[is_artifact].any()
    assert verdict.summary().uneven_class == 1


@pytest.mark.parametrize("distance", [4, 6, 50])
def test_distant_class_loses_only_its_outliers(distance, rng):
    labels = np.arange(600) < 60
    X = rng.normal(size=(600, 5))
    X[labels, 0] += distance
    X[3, 1], X[99, 0] = 30, max(distance, 7)
    verdict = ob.prune(X, "auto", labels=labels)
    assert list(verdict.reasons()) == verdict.discarded.tolist() == [3, 99]
    assert verdict.bounds.check(X, labels=labels).discarded.tolist() == [3, 99]


@pytest.mark.parametrize(("member_count", "artifact_count"), [(6, 1), (100, 60)])
def test_distant_class_limits_exclude_artifacts(member_count, artifact_count, rng):
    X, labels = rng.normal(size=(600, 5)), np.arange(600) < member_count
    X[labels, 0] += 40
    X[:artifact_count, 3] += 15
    verdict = ob.prune(X, "auto", labels=labels)
    assert verdict.discarded.tolist() == list(range(artifact_count))
    assert all(list(reasons) == [3] for reasons in verdict.reasons().values())


def test_widened_tolerances_reproduce_verdict(rng):
    X, drifted = simulate_correlated(rng, 600, 64), simulate_correlated(rng, 300, 64)
    X[7] = -0.5
    drifted[:, 9] += 2.5
    X[7, 4] = 3
    verdict = ob.prune(X, "auto")
    assert verdict.discarded.tolist() == verdict.bounds.check(X).discarded.tolist() == [7]
    assert verdict.bounds.check(drifted).keep.mean() > 0.97
    drifted[:, 9] += 5
    assert verdict.bounds.check(drifted).keep.mean() < 0.1


def test_short_wide_correlated_tables_are_kept(rng):
    tables = [0.9 * rng.normal(size=(30, 1)) + rng.normal(0, 0.44, (30, 700)) for _ in range(10)]
    assert np.mean([ob.prune(X, "auto").keep for X in tables]) >= 0.97


@pytest.mark.parametrize("zero_fraction", [0.002, 0.01, 0.05, 0.5])
def test_violations_are_valid_for_powers_with_zeros(zero_fraction, rng):
    X = np.exp(simulate_correlated(rng, 300, 60)) * (rng.random((300, 60)) > zero_fraction)
    X[:3] *= 1e4
    verdict = ob.prune(X, "auto")
    violations = verdict.faults()
    assert not verdict.keep[:3].any()
    assert set(violations.row) == set(verdict.discarded)
    assert ((violations.value < violations.low) | (violations.value > violations.high)).all()


@pytest.mark.parametrize("other_magnitude", [0, 1, 1e7])
@pytest.mark.parametrize("values", [[1e9], [1e9, 1e9, 1e9, 2]])
def test_rare_huge_values_are_discarded(other_magnitude, values, rng):
    X = rng.uniform(0, other_magnitude, (500, 3))
    X[:, 0] = 0
    X[: len(values), 0] = values
    assert ob.prune(X, "auto").discarded.tolist() == np.flatnonzero(X[:, 0] == 1e9).tolist()


@pytest.mark.parametrize("log_std", [0.1, 0.3, 0.7])
@pytest.mark.parametrize("flat_count", [2, 90])
def test_flat_amplitudes_are_discarded(log_std, flat_count, rng):
    X = 40 * rng.lognormal(0, log_std, (300, 8))
    X[:flat_count, 3] = 0
    verdict = ob.prune(X, "auto")
    assert all(verdict.reasons()[row] == {3: 0} for row in range(flat_count))
    assert verdict.keep[flat_count:].mean() > 0.97


@pytest.mark.parametrize("row_count", [100, 20_000])
@pytest.mark.parametrize("nonzero_fraction", [0, 0.2])
def test_huge_value_in_sparse_column_is_discarded(row_count, nonzero_fraction, rng):
    X = rng.normal(size=(row_count, 3))
    X[:, 1] = rng.integers(1, 5, row_count) * (rng.random(row_count) < nonzero_fraction)
    X[77, 1] = 1e9
    discarded_rows = [row for row, reasons in ob.prune(X, "auto").reasons().items() if 1 in reasons]
    assert discarded_rows == [77]


@pytest.mark.parametrize("rule", ["auto", "modzscore", "adaptive", "iqr", "keep", "mahalanobis"])
@pytest.mark.parametrize("one_count", [5, 100, 950])
@pytest.mark.parametrize("unit", [1, 1e-12])
def test_robust_rules_keep_minority_of_binary_column(rule, one_count, unit, rng):
    X = rng.normal(size=(1000, 4)) * unit
    X[:, 0] = np.arange(1000) < one_count
    keep = ob.prune(X, rule).keep
    assert min(keep[:one_count].mean(), keep[one_count:].mean()) >= 0.8


@pytest.mark.parametrize("kind", ["counts", "sparse", "rectified", "standardised powers"])
def test_clean_non_normal_tables_are_kept(kind, rng):
    X = {
        "counts": rng.poisson(0.5, (1000, 200)),
        "sparse": rng.lognormal(size=(1000, 200)) * (rng.random((1000, 200)) < 0.1),
        "rectified": np.maximum(rng.normal(np.linspace(0.3, 3, 200), 1, (300, 200)), 0),
        "standardised powers": rng.lognormal(size=(1000, 9)) - 1.65,
    }[kind]
    assert ob.prune(X, "auto").keep.mean() >= 0.95


def test_version_1_auto_bounds_keep_their_verdict():
    shared = {"type": "ranges", "low": [-13.29, -21.59], "high": [13.29, 22.19]}
    class_limits = {"type": "ranges", "low": [-25.31, -289.24], "high": [84.71, 348.94]}
    stage = {"rule": "auto", "shared": shared, "classes": [{"label": 1, "limits": class_limits}]}
    file = {"format": "outlierbox-bounds", "version": 1, "names": ["C3", "C4"], "exempt": []}
    text = json.dumps(file | {"ignore_nan": False, "stages": [stage]})
    bounds, X = ob.Bounds.from_json(text.encode()), [[13.29, 0], [30, 30], [90, 0]]
    assert bounds.check(X).explain() == {2: "C3 = 90 is above 13.29"}
    assert bounds.check(X, labels=[0, 1, 1]).keep.tolist() == [True, True, False]
    assert ob.Bounds.from_json(bounds.to_json()).check(X).keep.tolist() == [True, True, False]


def test_public_tables_keep_over_half_of_rows(shared):
    for path in find_files(shared / "tables", "*.npz"):
        assert ob.prune(np.load(path)["X"], "auto").keep.mean() > 0.5, path.name


@pytest.mark.parametrize("rule", ["auto", "mahalanobis"])
@pytest.mark.parametrize("kind", ["adjacent", "shuffled", "bootstrap", "jittered"])
def test_repeated_rows_are_kept_and_their_outlier_is_not(rule, kind, rng):
    X = rng.normal(size=(150, 64))
    X[0] += 8
    rows = np.arange(150).repeat(4)
    if kind == "shuffled":
        rng.shuffle(rows)
    elif kind == "bootstrap":
        rows[4:] = rng.integers(1, 150, len(rows) - 4)
    noise = rng.normal(0, 0.02 * (kind == "jittered"), (len(rows), 64))
    keep = ob.prune(X[rows] + noise, rule).keep
    assert keep[rows > 0].mean() > 0.97
    assert not keep[rows == 0].any()


@pytest.mark.parametrize("rule", ["auto", "mahalanobis"])
def test_overlapping_windows_are_kept_and_their_artifact_is_not(rule, rng):
    powers = rng.chisquare(2, (30 * 16, 64))
    powers[200:202, :8] *= 2000
    X = np.log(np.lib.stride_tricks.sliding_window_view(powers, 16, axis=0).mean(axis=2))
    keep = ob.prune(X, rule).keep
    assert np.delete(keep, slice(185, 202)).mean() > 0.97
    assert not keep[186:201].any()


@pytest.mark.parametrize("log_std", [0.15, 0.2, 0.25])
@pytest.mark.parametrize("shape", [(40, 500), (60, 700)])
def test_short_wide_log_normal_tables_are_kept(log_std, shape, rng):
    kept_fractions = [
        ob.prune(rng.lognormal(0, log_std, shape), "auto").keep.mean() for _ in range(5)
    ]
    assert np.mean(kept_fractions) >= 0.98


@pytest.mark.parametrize("responding_class_count", [1, 4])
def test_high_values_are_responses_only_if_several_classes_have_their_own(
    responding_class_count, rng
):
    labels = rng.integers(4, size=400)
    powers = rng.lognormal(0, 0.3, (400, 4, 3))  # (trials, frequencies, channels)
    strong_rows = np.flatnonzero((rng.random(400) < 0.25) & (labels < responding_class_count))
    powers[strong_rows, labels[strong_rows]] *= 15
    powers[strong_rows[0], :, 0] *= 15  # an electrode pop is broadband
    X = powers.reshape(400, -1)
    verdict = ob.prune(X, "auto", labels=labels)
    assert verdict.keep[strong_rows[1:]].mean() == (responding_class_count > 1)
    assert not verdict.keep[strong_rows[0]]
    np.testing.assert_array_equal(verdict.bounds.check(X, labels=labels).keep, verdict.keep)
