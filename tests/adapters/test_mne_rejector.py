import pytest

pytest.importorskip("mne")

import datetime
import runpy
import sys
import warnings
from pathlib import Path

import matplotlib
import mne
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import outlierbox as ob
from outlierbox.adapters.mne import EpochRejector, RejectLog, drop_outliers

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ROOT = Path(__file__).resolve().parents[2]
CHANNELS = ["Fp1", "Fp2", "F3", "F4", "C3", "Cz", "C4", "P3", "Pz", "P4", "O1", "O2"]
INFO = mne.create_info([*CHANNELS, "STI"], 100, ["eeg"] * 12 + ["stim"])
INFO.set_montage("colin27_1005")
RULE = "amplitude:limit=150e-6"


@pytest.fixture(autouse=True)
def silence_mne():
    with mne.use_log_level("warning"):
        yield


def simulate_epochs(spikes=(), seed=0):
    """Return 40 epochs of 1 s, with a 500 µV spike at each (epoch index, channel name)."""
    data = np.random.default_rng(seed).normal(0, 1e-5, (40, 13, 100))
    for epoch, channel in spikes:
        data[epoch, CHANNELS.index(channel), 50] = 5e-4
    events = np.column_stack([np.arange(40) * 200, np.zeros(40, int), np.arange(40) % 2 + 1])
    return mne.EpochsArray(data, INFO, events, event_id={"left": 1, "right": 2})


def get_signal(epochs, channel):
    return epochs.get_data(copy=False)[:, epochs.ch_names.index(channel)]


def test_training_limits_apply_to_test_epochs_in_any_channel_order():
    rejector = EpochRejector().fit(simulate_epochs())
    test_epochs = simulate_epochs(seed=1).reorder_channels(INFO.ch_names[::-1])
    get_signal(test_epochs, "C3")[:30] *= 5

    with pytest.warns(ob.PruningWarning, match="C3"):
        cleaned, log = rejector.transform(test_epochs, return_log=True)

    assert cleaned.selection.tolist() == list(range(30, 40))
    assert cleaned.drop_log[0] == ("C3",)
    assert np.isnan(log.labels[:, 0]).all()
    assert log.labels[:, log.ch_names.index("C3")].tolist() == [1] * 30 + [0] * 10


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.sets(st.tuples(st.integers(0, 2), st.sampled_from(CHANNELS)), max_size=14))
def test_interpolation_equals_mne_and_changes_nothing_else(spikes):
    epochs = simulate_epochs(spikes)
    original_data = epochs.get_data()

    cleaned = EpochRejector(RULE, interpolate=True).fit_transform(epochs)

    assert (epochs.get_data() == original_data).all()
    assert (cleaned.get_data()[-37:] == original_data[3:]).all()
    for row in range(3):
        expected = epochs[row]
        expected.info["bads"] = [channel for epoch, channel in spikes if epoch == row]
        assert (row in cleaned.selection) == (len(expected.info["bads"]) <= 3)
        if row in cleaned.selection and expected.info["bads"]:
            actual_data = cleaned.get_data()[cleaned.selection == row]
            np.testing.assert_allclose(actual_data, expected.interpolate_bads().get_data())


def test_non_finite_samples_are_interpolated():
    epochs = simulate_epochs()
    get_signal(epochs, "Cz")[4, 10] = np.nan

    cleaned = EpochRejector(RULE, interpolate=True).fit_transform(epochs)

    assert len(cleaned) == 40
    assert np.isfinite(cleaned.get_data()).all()


def test_channel_marked_bad_after_fit_is_neither_evaluated_nor_a_source():
    rejector = EpochRejector(RULE, interpolate=True).fit(simulate_epochs())
    epochs = simulate_epochs([(3, "C3")])
    get_signal(epochs, "Cz")[:] *= 1000
    epochs.info["bads"] = ["Cz"]

    cleaned, log = rejector.transform(epochs, return_log=True)

    assert np.argwhere(log.labels > 0).tolist() == [[3, CHANNELS.index("C3")]]
    assert np.ptp(get_signal(cleaned, "C3")) < 150e-6
    assert cleaned.info["bads"] == ["Cz"]


@pytest.mark.parametrize(("factor", "cause"), [(0, "flat"), (10, "noisy"), (np.nan, "non-finite")])
def test_bad_channel_is_named_and_costs_no_epochs(factor, cause):
    epochs = simulate_epochs()
    get_signal(epochs, "C3")[:] *= factor
    rejector = EpochRejector(RULE)

    with pytest.warns(ob.PruningWarning, match=f"C3 is {cause} throughout"):
        marked = rejector.fit_transform(epochs)
    interpolated = EpochRejector(RULE, interpolate=True).fit_transform(epochs)

    assert rejector.bad_channels_ == {"C3": cause}
    assert (len(marked), marked.info["bads"], epochs.info["bads"]) == (40, ["C3"], [])
    assert (len(interpolated), interpolated.info["bads"]) == (40, [])
    assert 1e-6 < get_signal(interpolated, "C3").std() < 3e-5
    assert drop_outliers(epochs, RULE).keep.all()
    assert epochs.info["bads"] == ["C3"]


def test_shared_muscle_burst_is_not_an_eye_artifact():
    epochs = simulate_epochs()
    epochs.get_data(copy=False)[5, :2] += np.random.default_rng(1).normal(0, 1e-4, 100)

    assert EpochRejector(RULE).fit(epochs).get_reject_log(epochs).causes[5] == "amplitude"


@pytest.mark.parametrize(("fp1_gain", "cause"), [(0.5, "eye"), (0, "amplitude")])
def test_frontal_channel_is_blamed_only_for_unshared_artifacts(fp1_gain, cause):
    epochs = simulate_epochs()
    blink = 170e-6 * np.hanning(100)
    get_signal(epochs, "Fp2")[::3] += blink
    get_signal(epochs, "Fp1")[::3] += fp1_gain * blink
    rejector = EpochRejector(RULE).fit(epochs)

    summary = rejector.verdict_.summary()

    assert set(rejector.get_reject_log(epochs).causes[::3]) == {cause}
    assert [column.name for column in summary.bad_columns] == ([] if fp1_gain else ["Fp2"])
    assert summary.warnings[0].startswith("Eye artifacts") == bool(fp1_gain)


@pytest.mark.parametrize("date", [None, datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)])
def test_log_locates_dropped_epoch_in_cropped_recording(date):
    signal = np.hstack(simulate_epochs([(20, "C3")]).get_data())
    raw = mne.io.RawArray(signal, INFO, first_samp=700).set_meas_date(date)
    events = mne.make_fixed_length_events(raw)
    options = {"tmin": 0.1, "tmax": 0.9, "baseline": None, "verbose": "error"}
    epochs = mne.Epochs(raw, events, decim=2, **options).drop([0, 1])

    log = EpochRejector(RULE).fit(epochs).get_reject_log(epochs)
    raw.set_annotations(log.to_annotations(raw.first_samp))

    assert not epochs.preload
    dropped = log.to_pandas().query("dropped")
    assert (dropped.index.tolist(), dropped.onset.tolist()) == ([20], [27.0])
    drop_log = mne.Epochs(raw, events, preload=True, **options).drop_log
    assert {i: entry for i, entry in enumerate(drop_log) if entry} == {20: ("BAD_amplitude",)}


def test_edited_log_overrules_limits():
    epochs = simulate_epochs([(3, "C3")])
    rejector = EpochRejector(RULE).fit(epochs)
    log = rejector.get_reject_log(epochs)
    log.bad_epochs[[3, 5]] = False, True

    assert rejector.transform(epochs, reject_log=log).drop_log[3:6] == ((), (), ("USER",))
    with pytest.raises(ValueError, match="other epochs"):
        rejector.transform(epochs[1:], reject_log=log)


@pytest.mark.parametrize("difference", ["onsets", "event names"])
def test_log_of_another_run_of_equal_length_is_refused(difference):
    epochs = simulate_epochs([(3, "C3")])
    rejector = EpochRejector(RULE).fit(epochs)
    log = rejector.get_reject_log(epochs)
    if difference == "onsets":
        epochs.events[:, 0] += 50
    else:
        epochs.event_id = {f"other {name}": code for name, code in epochs.event_id.items()}

    with pytest.raises(ValueError, match="other epochs"):
        rejector.transform(epochs, reject_log=log)


def make_log():
    epochs = simulate_epochs([(3, "C3"), *((7, name) for name in CHANNELS[4:9])])
    get_signal(epochs, "O2")[:] = 0
    return EpochRejector(RULE, interpolate=True).fit(epochs).get_reject_log(epochs)


def test_saved_and_version_1_logs_load_whole(tmp_path):
    log = make_log()
    log.save(tmp_path / "log.npz")

    np.testing.assert_equal(vars(RejectLog.load(tmp_path / "log.npz")), vars(log))
    stored_log = RejectLog.load(ROOT / "tests/compatibility/data/reject-log-1.npz")
    assert stored_log.format_methods() == log.format_methods()
    np.testing.assert_equal(stored_log.labels, log.labels)
    np.testing.assert_allclose(stored_log.dropped_signals[0].values, log.dropped_signals[0].values)
    with pytest.raises(FileExistsError):
        log.save(tmp_path / "log.npz")
    np.savez(tmp_path / "other.npz", labels=log.labels)
    with pytest.raises(ValueError, match="not written by outlierbox"):
        RejectLog.load(tmp_path / "other.npz")


def test_methods_paragraph_gives_counts():
    paragraph = make_log().format_methods()

    assert "(O2: flat) were interpolated" in paragraph
    assert "(1 of the epochs, with a mean of 1.0 channels)" in paragraph
    assert paragraph.endswith("Of 40 epochs, 1 was rejected (2.5%): 1 for excessive amplitude.")


def test_plot_shows_labels_and_dropped_signal_against_limit():
    label_axes, signal_axes = sorted(make_log().plot(show=False).axes, key=lambda ax: not ax.images)

    assert label_axes.images[0].get_array().shape == (40, 12)
    assert signal_axes.lines[0].get_ydata().max() == pytest.approx(500)
    assert signal_axes.patches[0].get_height() == pytest.approx(150)


def test_invalid_use_names_the_cause():
    epochs = simulate_epochs()
    with pytest.raises(ValueError, match="call fit first"):
        EpochRejector().transform(epochs)
    with pytest.raises(ValueError, match="lacks the channels Cz"):
        EpochRejector().fit(epochs).transform(epochs.copy().drop_channels("Cz"))
    with pytest.raises(ValueError, match="set_montage"):
        EpochRejector(interpolate=True).fit(epochs.set_montage(None))


def test_example_study_writes_results_of_three_subjects(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(shared / "eeg/edf"), str(tmp_path)])
    monkeypatch.setattr(matplotlib.figure.Figure, "savefig", lambda _, path: Path(path).touch())

    with warnings.catch_warnings(record=True, action="always") as caught:
        runpy.run_path(str(ROOT / "examples/mne_study.py"))

    assert len(list(tmp_path.iterdir())) == 15
    assert "BAD_eye" in mne.read_annotations(tmp_path / "S007R12-annot.fif").description
    assert not [warning for warning in caught if "throughout" in str(warning.message)]
