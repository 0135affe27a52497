import numpy as np
import pytest

import outlierbox as ob
from outlierbox.signal_quality.drift import DriftTracker


def filter_with_drift_tracking(rule, rows, calibration):
    """Return the keep mask of `rows`, which arrive one per second."""
    tracker = DriftTracker(ob.prune(calibration, rule).bounds.drop_residual_tests())
    keep = []
    for time, row in enumerate(rows):
        keep.append(tracker.bounds.check_block(row[None])[0])
        tracker.add_vectors(row[None], [time])
    return np.array(keep)


def simulate_slow_drift():
    calibration, rows = np.random.default_rng(0).lognormal(3, 0.15, (2, 400, 6))
    return calibration, rows * np.exp(np.linspace(0, 1.1, 400))[:, None]


RULES_AND_TRANSFORMS = [("auto", np.log), ("auto", abs), ("amplitude", abs)]


@pytest.mark.parametrize(("rule", "transform"), RULES_AND_TRANSFORMS)
def test_bounds_track_slow_drift(rule, transform):
    calibration, rows = map(transform, simulate_slow_drift())

    assert ob.prune(calibration, rule).bounds.check_block(rows[-100:]).mean() < 0.2
    assert filter_with_drift_tracking(rule, rows, calibration)[-100:].mean() > 0.8


@pytest.mark.parametrize("gain", [6, 1e-3])
@pytest.mark.parametrize(("rule", "transform"), RULES_AND_TRANSFORMS)
def test_failed_channel_is_not_tracked(rule, transform, gain):
    calibration, rows = simulate_slow_drift()
    rows[50:, 2] *= gain

    keep = filter_with_drift_tracking(rule, transform(rows[:170]), transform(calibration))

    assert not keep[50:].any()


@pytest.mark.parametrize("ramp_seconds", [1, 150])
def test_isolated_growth_below_alarm_level_is_not_tracked(ramp_seconds):
    calibration, rows = np.random.default_rng(0).lognormal(3, 0.12, (2, 330, 8))
    rows[:, 2] *= np.interp(np.arange(330), [0, ramp_seconds], [1, 2.6])

    assert filter_with_drift_tracking("amplitude", rows, calibration)[-50:].mean() < 0.3


def test_linearly_scaled_amplitudes_are_tracked():
    # These vary too little for the baseline to take their logarithm.
    calibration, rows = np.random.default_rng(0).lognormal(5, 0.07, (2, 40, 6))
    bounds = ob.prune(calibration, "amplitude").bounds
    tracker = DriftTracker(bounds)

    tracker.add_vectors(1.3 * rows, np.arange(40))

    assert (tracker.bounds.high > 1.1 * bounds.high).all()


def test_blinks_are_rejected_after_calibration_full_of_blinks():
    calibration, rows = np.random.default_rng(0).lognormal(3, 0.12, (2, 200, 8))
    calibration[:, 0] *= np.linspace(1, 2.2, 200)
    is_blink = np.arange(200) % 4 == 0
    rows[is_blink, 0] *= 2.5

    keep = filter_with_drift_tracking("amplitude", rows, calibration)

    assert keep[60:][~is_blink[60:]].mean() > 0.95
    assert keep[60:][is_blink[60:]].mean() < 0.1


def test_loose_reference_is_not_tracked():
    calibration, rows = np.random.default_rng(0).lognormal(3, 0.3, (2, 300, 6))

    assert not filter_with_drift_tracking("auto", 1000 * rows, calibration).any()


def test_tracker_requires_calibration_quartiles():
    with pytest.raises(ValueError, match="auto, amplitude"):
        DriftTracker(ob.prune(np.eye(3)).bounds)
