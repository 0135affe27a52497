import numpy as np
import pytest

import outlierbox as ob

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
NAMES = ["Fp1", "C3", "Cz", "C4"]


@pytest.fixture
def epochs():
    """Simulated EEG in µV, with a gain that varies between epochs."""
    rng = np.random.default_rng(0)
    return rng.normal(0, 8, (200, 4, 100)) * rng.lognormal(0, 0.12, (200, 1, 1))


@pytest.mark.parametrize("blink_count", [4, 60, 140, 170])
@pytest.mark.parametrize("unit", [1, 1e-6])
def test_blinks_are_discarded_at_any_prevalence(epochs, blink_count, unit):
    epochs[:blink_count, 0, 30:70] += np.linspace(120, 300, blink_count)[:, None] * np.hanning(40)
    verdict = ob.prune(epochs * unit, "amplitude", names=NAMES)
    assert not verdict.keep[:blink_count].any()
    assert verdict.keep[blink_count:].mean() > 0.95
    assert verdict.reasons()[0] == {"Fp1": pytest.approx(np.ptp(epochs[0, 0]) * unit)}


def test_uniformly_variable_channels_are_not_blink_channels():
    amplitudes = np.random.default_rng(0).lognormal(0, 0.4, (300, 3))
    assert ob.prune(amplitudes, "amplitude").keep.mean() > 0.97


def test_larger_threshold_raises_limits(epochs):
    default_limits, lenient_limits = (
        ob.prune(epochs, rule).bounds.high for rule in ("amplitude", "amplitude:5")
    )
    assert (lenient_limits > default_limits).all()


def test_flat_epochs_are_discarded_despite_zero_reference(epochs):
    epochs[:50, 1] *= 1e-3
    epochs[50], epochs[:, 2] = 0, 0
    verdict = ob.prune(epochs, "amplitude", names=NAMES)
    assert not verdict.keep[:51].any()
    assert verdict.keep[51:].mean() > 0.98
    assert "C3 = 0 is below" in verdict.explain()[50]
    assert "C3 = 0 is" in ob.prune(epochs, "amplitude:peak=100", names=NAMES).explain()[50]


def test_mostly_noisy_channel_is_reported(epochs):
    epochs[60:, 1] *= 30
    with pytest.warns(ob.PruningWarning):
        verdict = ob.prune(epochs, "amplitude", names=NAMES)
    assert verdict.keep[:60].mean() > 0.95
    assert not verdict.keep[60:].any()
    assert [column.name for column in verdict.summary().bad_columns] == ["C3"]


def test_warning_names_both_failing_channels(epochs):
    epochs[60:, [1, 3]] *= 30
    with pytest.warns(ob.PruningWarning, match="most often on C3, C4"):
        ob.prune(epochs, "amplitude", names=NAMES)


def test_fixed_limits_apply_to_peak_or_peak_to_peak(epochs, tmp_path):
    epochs[0, 1] += 110
    epochs[1, 2, :2] = -90, 90
    epochs[2, 3, 0] = -101
    assert ob.prune(epochs, "amplitude:limit=150").discarded.tolist() == [1]
    verdict = ob.prune(epochs, ob.Amplitude(peak=100), names=NAMES)
    assert verdict.discarded.tolist() == [0, 2]
    assert verdict.explain()[2] == "C4 = 101 is above 100"

    verdict.bounds.save(tmp_path / "bounds.json")
    bounds = ob.Bounds.load(tmp_path / "bounds.json").apply_affine_transform(
        np.full(4, 3.0), np.zeros(4)
    )
    assert bounds.check(epochs).discarded.tolist() == [0, 2]


def test_int16_amplitudes_do_not_overflow():
    epochs = np.array([[[-30_000, 30_000]]], np.int16)
    assert ob.prune(epochs, "amplitude:limit=40000").reasons() == {0: {0: 60_000}}


@pytest.mark.parametrize("epoch_count", [0, 1, 4])
def test_fewer_than_five_epochs_are_all_kept(epochs, epoch_count):
    assert ob.prune(epochs[:epoch_count], "amplitude").keep.tolist() == [True] * epoch_count


@pytest.mark.parametrize(
    ("transform", "rule", "cause"),
    [
        (lambda e: e, "amplitude:100", "amplitude:peak=100"),
        (lambda e: e * 1e-6, "amplitude:peak=100", "not in the signal's unit"),
        (lambda e: e, "amplitude:peak=100e-6", "not in the signal's unit"),
        (lambda e: e, "amplitude:5,peak=100", "only one of"),
        (lambda e: e, "amplitude:C3=5", "limit=NUMBER"),
        (lambda e: e[:, :, 0], "amplitude", "column 0 has negative values"),
        (lambda e: e[:, :, :1], "amplitude", "at least 2 samples"),
    ],
)
def test_invalid_input_raises_with_cause(epochs, transform, rule, cause):
    with pytest.raises(ValueError, match=cause):
        ob.prune(transform(epochs), rule)
