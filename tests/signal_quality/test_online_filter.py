import math

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.signal_quality.online_filter import OnlineFilter

NAMES = ["C3", "Cz", "C4", "P3", "Pz", "P4"]
CALIBRATION, ROWS = np.random.default_rng(0).lognormal(3, 0.3, (2, 400, 6))
TYPICAL_VECTOR = np.full(6, 20.0)
NOISY_CZ_VECTOR = TYPICAL_VECTOR * [1, 1000, 1, 1, 1, 1]


def fit_bounds(rule="auto"):
    return ob.prune(CALIBRATION, rule, names=NAMES).bounds


@pytest.mark.parametrize("track_drift", [False, True])
def test_immediate_and_deferred_updates_agree(track_drift):
    rows = ROWS * np.exp(np.linspace(0, 1.5, 400))[:, None]
    rows[100:150, 1] *= 1000
    immediate = OnlineFilter(fit_bounds(), track_drift=track_drift)
    deferred = OnlineFilter(fit_bounds(), track_drift=track_drift)
    alarms = []

    for time, row in enumerate(rows):
        result = immediate.filter_vector(row, time)
        keep = deferred.compute_keep_mask(row[None])
        assert keep[0] == (not result.reason)
        assert deferred.record_decisions(row[None], np.array([time]), keep) == result.alarms
        alarms += result.alarms

    assert alarms[0].name == "Cz"
    assert np.array_equal(immediate.bounds.high, deferred.bounds.high)
    assert np.array_equal(immediate.bounds.high, fit_bounds().high) != track_drift


def test_muted_column_rejects_no_vector():
    online_filter = OnlineFilter(fit_bounds())

    assert online_filter.filter_vector(NOISY_CZ_VECTOR, 0).reason.startswith("Cz = ")
    assert online_filter.filter_vector(NOISY_CZ_VECTOR, 1, muted_columns=[1]).reason == ""


def test_amplitude_bounds_reject_vector_with_typical_features():
    online_filter = OnlineFilter(fit_bounds(), amplitude_bounds=fit_bounds("amplitude"))

    result = online_filter.filter_vector(TYPICAL_VECTOR, 0, amplitudes=NOISY_CZ_VECTOR)

    assert result.reason.startswith("amplitude in µV: Cz = ")


def test_unusable_vectors_count_towards_alarm():
    online_filter = OnlineFilter(fit_bounds())

    for time in range(11):
        result = online_filter.filter_vector(TYPICAL_VECTOR, time, unusable_reason="dropout")

    assert result.reason == "dropout"
    assert [alarm.message for alarm in result.alarms] == ["the gate has rejected 100% for 10 s"]


def test_vectors_without_time_raise_no_alarm():
    online_filter = OnlineFilter(fit_bounds(), track_drift=True)

    for _ in range(50):
        assert online_filter.filter_vector(NOISY_CZ_VECTOR, math.nan).reason

    assert online_filter.active_alarm is None


def test_rejections_are_attributed_to_bad_channel_first():
    rows = np.tile(NOISY_CZ_VECTOR * [10, 1, 1, 1, 1, 1], (11, 1))
    online_filter = OnlineFilter(fit_bounds())

    (alarm,) = online_filter.record_decisions(
        rows, np.arange(11.0), np.zeros(11, bool), bad_columns=[0]
    )

    assert alarm.name == "C3"


def test_bounds_without_quartiles_stay_fixed():
    assert not OnlineFilter(fit_bounds("zscore"), track_drift=True).is_tracking_drift


def test_mahalanobis_rejection_has_reason():
    result = OnlineFilter(fit_bounds("mahalanobis")).filter_vector(NOISY_CZ_VECTOR, 0)

    assert result.reason.startswith("mahalanobis distance = ")
