import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import outlierbox as ob
from outlierbox.signal_quality.online_filter import OnlineFilter

LABELS = np.arange(200) % 2


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def features(rng):
    X = rng.normal(size=(200, 6)) + LABELS[:, None]
    X[7, 2] = 500
    return X


def test_none_keeps_every_row_unchanged(features):
    features[3, 0] = np.nan
    verdict = ob.prune(features, "none")
    np.testing.assert_array_equal(verdict.get_values(), features)
    assert verdict.bounds.check(features).keep.all()
    assert verdict.explain() == {}


@pytest.mark.parametrize("per_class", [False, True])
def test_repair_keeps_the_row_and_reduces_its_outlier(features, per_class):
    original = features.copy()
    verdict = ob.prune(features, "repair", labels=LABELS, per_class=per_class)
    values = verdict.get_values()
    assert verdict.keep.all()
    assert 1 < values[7, 2] < 5
    assert verdict.repaired.tolist() == np.flatnonzero((values != features).any(axis=1)).tolist()
    assert f"repaired {len(verdict.repaired)} rows" in repr(verdict)
    np.testing.assert_array_equal(features, original)


def test_non_finite_rows_are_discarded_and_never_made_finite(features):
    features[3, 0], features[4, 1] = np.nan, np.inf
    verdict = ob.prune(features, "repair")
    assert verdict.explain() == {3: "column 0 is NaN", 4: "column 1 is infinite"}
    assert not {3, 4} & set(verdict.repaired)
    transformed = verdict.bounds.transform(features)
    np.testing.assert_array_equal(np.isfinite(transformed), np.isfinite(features))
    np.testing.assert_array_equal(transformed[verdict.keep], verdict.get_values())


def test_exempt_and_binary_columns_are_unchanged(features):
    features[:, 0] = np.arange(200) // 2 % 2
    features[9, 2] = np.nan
    values = ob.prune(features, "repair", exempt=[2]).get_values()
    np.testing.assert_array_equal(values[:, [0, 2]], features[:, [0, 2]])
    assert (values[:, 1] != features[:, 1]).any()


@pytest.mark.parametrize("rule", ["repair", "cv"])
@pytest.mark.parametrize("shape", [(0, 3), (1, 3), (50, 3), (50, 0)])
def test_degenerate_table_is_unchanged(rule, shape):
    X = np.full(shape, 0.1)
    verdict = ob.prune(X, rule, labels=np.arange(len(X)) % 2)
    np.testing.assert_array_equal(verdict.get_values(), X)
    np.testing.assert_array_equal(ob.Bounds.from_json(verdict.bounds.to_json()).transform(X), X)


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(5, 80), st.integers(1, 70), st.sampled_from(["f4", "f8"]))
def test_saved_bounds_repair_single_rows_as_the_table(seed, row_count, column_count, dtype):
    X = np.random.default_rng(seed).standard_t(2, (row_count, column_count)).astype(dtype)
    verdict = ob.prune(X, "repair", labels=np.arange(row_count) % 3)
    online_filter = OnlineFilter(ob.Bounds.from_json(verdict.bounds.to_json()))
    results = [online_filter.filter_vector(row, time) for time, row in enumerate(X)]
    np.testing.assert_array_equal([result.values for result in results], verdict.get_values())
    assert [i for i, result in enumerate(results) if result.is_repaired] == list(verdict.repaired)


@pytest.mark.parametrize("rule", ["repair", "auto"])
def test_transform_takes_one_vector(features, rule):
    bounds = ob.prune(features, rule, exempt=[0]).bounds
    np.testing.assert_array_equal(bounds.transform(features[7]), bounds.transform(features)[7])


def test_repair_is_independent_of_unit(features):
    in_volts = ob.prune(features * 1e-6, "repair").get_values()
    np.testing.assert_allclose(in_volts * 1e6, ob.prune(features, "repair").get_values(), atol=1e-5)


def test_chain_checks_received_values_and_repairs_kept_rows(features):
    verdict = ob.prune(features, "repair+zscore:6")
    assert verdict.discarded.tolist() == [7]
    expected = np.delete(ob.prune(features, "repair").get_values(), 7, axis=0)
    np.testing.assert_array_equal(verdict.get_values(), expected)


def test_rare_class_of_a_sampled_table_is_not_clipped(rng):
    X = rng.normal(size=(200_000, 3))
    labels = np.zeros(len(X), int)
    labels[:10] = 1
    X[:10] += 30
    assert np.median(ob.prune(X, "repair", labels=labels).bounds.transform(X[:10])) > 15


def test_transform_follows_drift(rng):
    bounds = ob.prune(rng.normal(size=(500, 4)), "repair").bounds
    drifted = rng.normal(size=(200, 4)) + 1.5
    means = {}
    for track_drift in False, True:
        online_filter = OnlineFilter(bounds, track_drift=track_drift)
        values = [online_filter.filter_vector(row, i / 4).values for i, row in enumerate(drifted)]
        means[track_drift] = np.mean(values[100:])
    assert means[False] < 1
    assert means[True] == pytest.approx(1.5, abs=0.2)


def test_epochs_are_refused_by_repair_and_returned_whole_by_other_rules(rng):
    epochs = rng.normal(size=(30, 4, 16))
    with pytest.raises(ValueError, match="not epochs"):
        ob.prune(epochs, "repair")
    with pytest.raises(ValueError, match="not epochs"):
        ob.prune(epochs[:, :, 0], "repair").bounds.transform(epochs)
    verdict = ob.prune(epochs, "quantile")
    np.testing.assert_array_equal(verdict.get_values(), epochs[verdict.keep])
    np.testing.assert_array_equal(verdict.bounds.transform(epochs), epochs)


def test_stored_transform_of_another_width_is_refused(features):
    stored = json.loads(ob.prune(features, "repair").bounds.to_json())
    stored["stages"][0]["transform"]["scale"].pop()
    with pytest.raises(ValueError, match="scale has shape"):
        ob.Bounds.from_json(json.dumps(stored).encode())


def test_noisy_row_ends_nearer_to_the_centre_than_a_clean_one(rng):
    bounds = ob.prune(rng.normal(size=(2000, 64)), "repair").bounds
    clean, noisy = bounds.transform([np.tile([0.9, -0.9], 32), np.tile([50, -50], 32)])
    np.testing.assert_array_equal(clean, np.tile([0.9, -0.9], 32))
    assert np.abs(noisy).max() < 0.7


def test_outer_class_is_not_scaled_into_the_middle_one(rng):
    labels = np.arange(600) % 3
    X = rng.standard_t(3, (600, 4)) + 12 * labels[:, None]
    values = ob.prune(X, "repair", labels=labels).get_values()
    np.testing.assert_array_equal(np.rint(values.mean(axis=1) / 12), labels)


def test_repairing_bounds_refuse_to_check_epochs():
    rng = np.random.default_rng(0)
    bounds = ob.prune(rng.normal(size=(50, 3)), "repair").bounds
    with pytest.raises(ValueError, match="not epochs"):
        bounds.check(rng.normal(size=(10, 3, 20)))


@pytest.mark.parametrize("rule", ["repair", "cv:repair"])
def test_distant_class_of_three_rows_is_not_clipped_into_the_others(rng, rule):
    labels = np.repeat([0, 1, 2], [100, 100, 3])
    values = rng.normal(size=(len(labels), 4))
    values[labels == 2, 0] += 20

    repaired = ob.prune(values, rule, labels=labels).get_values()

    assert repaired[labels == 2, 0].min() > 15
