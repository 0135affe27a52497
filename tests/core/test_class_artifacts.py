"""The test for artifacts that follow the class."""

import numpy as np
import pytest
from scipy import signal
from sklearn import datasets

import outlierbox as ob
from outlierbox.core import as_table
from outlierbox.core.class_artifacts import find_class_artifacts
from outlierbox.core.labels import Labels


def find_artifacts(X, y, groups=None):
    group_labels = None if groups is None else Labels.from_values(groups, len(X))
    return find_class_artifacts(as_table(X), Labels.from_values(y, len(X)), group_labels)


def simulate_trials(seed, artifact_fractions, row_count=300):
    rng = np.random.default_rng(seed)
    y = rng.integers(len(artifact_fractions), size=row_count)
    X = rng.normal(size=(row_count, 8))
    X[rng.random(row_count) < np.take(artifact_fractions, y), :2] += 12
    return X, y


@pytest.mark.parametrize("transform", [np.asarray, np.exp, lambda X: 1e-6 * X])
def test_names_the_class_with_more_artifacts(transform):
    X, y = simulate_trials(0, [0.05, 0.05, 0.4])

    result = find_artifacts(transform(X), np.array(["left", "right", "feet"])[y])

    assert result.label == "feet"
    assert result.class_fraction == pytest.approx(0.4, abs=0.1)
    assert result.other_fraction == pytest.approx(0.05, abs=0.05)
    assert "of class feet" in str(result)


@pytest.mark.parametrize("rule", ["none", "quantile", "auto", "repair", "cv"])
def test_prune_warns_under_every_rule_unless_the_columns_are_exempt(rule):
    X, y = simulate_trials(0, [0.05, 0.4])

    with pytest.warns(ob.PruningWarning) as caught:
        ob.prune(X, rule, labels=y)
    exempt_warnings = ob.prune(X, rule, labels=y, exempt=[0, 1]).summary().warnings

    assert any("Artifacts follow the class" in str(warning.message) for warning in caught)
    assert exempt_warnings == []


def test_finds_artifacts_in_a_long_table_with_alternating_classes():
    X = np.random.default_rng(0).normal(size=(20_480, 4))
    X[1::6, 0] += 12

    assert find_artifacts(X, np.arange(len(X)) % 2).label == 1


def test_distant_class_is_no_artifact():
    X, y = simulate_trials(0, [0, 0, 0])
    X[y == 2] += 50

    assert find_artifacts(X, y) is None


def test_class_with_larger_variance_is_no_artifact():
    X, y = datasets.make_blobs(600, 4, cluster_std=[1, 2.5, 0.5], random_state=0)

    assert find_artifacts(X, y) is None


def test_signed_column_does_not_turn_high_powers_into_artifacts():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    powers = rng.lognormal(size=(600, 16)) * (1 + 4 * y[:, None])

    assert find_artifacts(np.column_stack([powers, rng.normal(size=600)]), y) is None


@pytest.mark.parametrize("name", ["iris", "wine", "digits", "breast_cancer"])
def test_clean_tables_give_no_warning(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)

    assert find_artifacts(X, y) is None
    assert find_artifacts(X - X.mean(axis=0), y) is None


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_windows_of_one_trial_are_no_extra_evidence(is_shuffled):
    warning_count = 0
    for seed in range(60):
        X, y = simulate_trials(seed, [0.2, 0.2], row_count=60)
        trials = np.arange(60).repeat(12)
        if is_shuffled:
            np.random.default_rng(seed).shuffle(trials)
        result = find_artifacts(X[trials], y[trials], trials if is_shuffled else None)
        warning_count += result is not None

    assert warning_count <= 2


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf])
def test_constant_table_gives_no_warning(value):
    assert find_artifacts(np.full((40, 3), value), np.arange(40) % 2) is None


@pytest.mark.parametrize(("name", "is_confounded"), [("dsi24", True), ("usbamp", False)])
def test_real_speller_epochs(shared, name, is_confounded):
    stored = np.load(shared / f"eeg/independent/bci4kids_{name}.npz")
    sos = signal.butter(4, (1, 30), "bandpass", fs=int(stored["rate"]), output="sos")
    filtered = signal.sosfiltfilt(sos, stored["signal"].astype(float))
    onsets, labels = stored["events"][:-10].T
    epochs = np.stack([filtered[:, onset : onset + 104] for onset in onsets])

    assert (find_artifacts(epochs, labels) is not None) == is_confounded
