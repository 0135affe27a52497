import pytest

pytest.importorskip("mne")

import mne
import numpy as np

import outlierbox as ob
from outlierbox.adapters.mne import drop_outliers

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
RULE = "modzscore:8"


def simulate_epochs(spikes, **options):
    """Return 40 epochs of 1 s. `spikes` maps (epoch index, channel name) to volts."""
    info = mne.create_info(["C3", "Cz", "C4", "eye"], 100, ["eeg", "eeg", "eeg", "eog"])
    data = np.random.default_rng(0).normal(0, 1e-5, (4, 4000))
    for (epoch, channel), volts in spikes.items():
        data[info.ch_names.index(channel), 100 * epoch + 50] = volts
    events = np.column_stack([np.arange(40) * 100, np.zeros(40, int), np.arange(40) % 2 + 1])
    raw = mne.io.RawArray(data, info, verbose=False)
    names = {"left": 1, "right": 2}
    return mne.Epochs(raw, events, names, 0, 0.99, baseline=None, verbose=False, **options)


def get_drop_reasons(epochs):
    return {index: entry for index, entry in enumerate(epochs.drop_log) if entry}


@pytest.mark.parametrize("preload", [True, False])
def test_drop_log_names_channels_per_epoch(preload):
    spikes = {(3, "C3"): 5e-4, (20, "C4"): 5e-4, (20, "Cz"): -5e-4, (7, "eye"): 1}
    epochs = simulate_epochs(spikes, preload=preload)
    verdict = drop_outliers(epochs, RULE)
    assert get_drop_reasons(epochs) == {3: ("C3",), 20: ("Cz", "C4")}
    assert verdict.explain()[3] == "C3: 538 µV > 111 µV"
    original_data = simulate_epochs(spikes).get_data(verbose=False)
    assert (epochs.get_data(verbose=False) == original_data[verdict.keep]).all()


def test_earlier_drop_log_entries_are_kept():
    epochs = simulate_epochs({(5, "Cz"): 1, (9, "C4"): 5e-4}, reject={"eeg": 0.01})
    epochs.drop([0], verbose=False)
    verdict = drop_outliers(epochs, RULE)
    assert get_drop_reasons(epochs) == {0: ("USER",), 5: ("Cz",), 9: ("C4",)}
    assert (len(verdict.keep), len(epochs)) == (38, 37)


def test_bad_channels_are_ignored_unless_picked():
    epochs = simulate_epochs({(3, "C3"): 5e-4, (7, "eye"): 1})
    epochs.info["bads"] = ["C3"]
    assert drop_outliers(epochs, RULE).keep.all()
    drop_outliers(epochs, RULE, picks=["C3", "eye"])
    assert get_drop_reasons(epochs) == {3: ("C3",), 7: ("eye",)}


def test_default_rule_drops_spike_and_nan():
    epochs = simulate_epochs({(3, "C3"): 5e-4, (8, "Cz"): np.nan})
    drop_outliers(epochs)
    assert get_drop_reasons(epochs) == {3: ("C3",), 8: ("Cz",)}


def test_event_names_are_class_labels():
    right_class_spikes = {(epoch, "C4"): 5e-4 for epoch in range(1, 40, 2)}
    epochs = simulate_epochs({**right_class_spikes, (4, "C4"): 5e-4})
    verdict = drop_outliers(epochs, RULE, per_class=True)
    assert get_drop_reasons(epochs) == {4: ("C4",)}
    assert [(count.label, count.kept) for count in verdict.summary().classes] == [
        ("left", 19),
        ("right", 20),
    ]


def test_high_drop_fraction_warns():
    with pytest.warns(ob.PruningWarning):
        drop_outliers(simulate_epochs({}), "quantile:0.3,0.7")


def test_invalid_argument_drops_nothing():
    epochs = simulate_epochs({(3, "C3"): 1}, preload=True)
    with pytest.raises(ValueError, match="no rule"):
        drop_outliers(epochs, "typo")
    with pytest.raises(ValueError, match=r"epochs must be mne\.Epochs, got ndarray"):
        drop_outliers(epochs.get_data())
    assert len(epochs) == 40


def test_default_rule_drops_flat_epochs():
    epochs = simulate_epochs({}, preload=True)
    epochs.get_data(copy=False)[[7, 31]] = 0
    assert drop_outliers(epochs).discarded.tolist() == [7, 31]


def test_fixed_limit_is_in_volts():
    epochs = simulate_epochs({(3, "C3"): 99e-6, (4, "Cz"): -101e-6})
    drop_outliers(epochs, "amplitude:peak=100e-6")
    assert get_drop_reasons(epochs) == {4: ("Cz",)}
