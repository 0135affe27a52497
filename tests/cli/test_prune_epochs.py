import pytest

pytest.importorskip("mne")

from pathlib import Path

import mne
import numpy as np
from scipy.io import savemat

from tests.support.commands import run_prune, run_prune_json
from tests.support.recording_files import write_eeglab, write_fif

CHANNELS = ["C3", "Cz", "C4", "Pz"]
MICROVOLTS = np.random.default_rng(0).normal(0, 10, (30, 4, 100))
MICROVOLTS[4, 0, 50] = 900
MICROVOLTS[:, 3] = 0


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mne.use_log_level("error"):
        epochs = mne.EpochsArray(MICROVOLTS / 1e6, mne.create_info(CHANNELS, 100, "eeg"))
        epochs.set_eeg_reference(projection=True).save("a-epo.fif", fmt="double")
        events = [("cue", 100.0 * index + 1, index + 1.0) for index in range(30)]
        fields = {
            "data": MICROVOLTS.transpose(1, 2, 0),
            "chanlocs": np.array([(name,) for name in CHANNELS], [("labels", "O")]),
            "event": np.array(events, [("type", "O"), ("latency", "O"), ("epoch", "O")]),
            "epoch": np.array([("cue",)] * 30, [("eventtype", "O")]),
        }
        shape = {"nbchan": 4, "pnts": 100, "trials": 30, "srate": 100.0, "xmin": 0.0, "xmax": 0.99}
        savemat("a.set", shape | fields)
        yield


@pytest.mark.parametrize("name", ["a-epo.fif", "a.set"])
def test_kept_and_discarded_epochs_are_written_unchanged(name):
    result = run_prune_json(f"{name} -o kept-epo.fif --discarded bad-epo.fif.gz --report a.html")

    assert (result["rule"], result["discarded"]) == ("amplitude:3", [4])
    assert result["bad_channels"] == {"Pz": "flat"}
    kept = mne.read_epochs("kept-epo.fif", proj=False)
    assert (kept.drop_log[4], kept.info["bads"]) == (("C3",), ["Pz"])
    np.testing.assert_allclose(kept.get_data() * 1e6, np.delete(MICROVOLTS, 4, 0), rtol=1e-6)
    assert mne.read_epochs("bad-epo.fif.gz").selection.tolist() == [4]
    assert "outlierbox prune a" in Path("a.html").read_text("utf-8")


def test_saved_bounds_apply_to_another_file():
    run_prune("a-epo.fif --save-bounds bounds.json")

    assert run_prune_json("a.set --bounds bounds.json")["discarded"] == [4]


def test_exempt_channel_drops_no_epoch():
    assert run_prune_json("a-epo.fif --exempt C3 --discarded bad-epo.fif")["kept"] == 30


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a-epo.fif -o kept.csv", "end the name in one of -epo.fif"),
        ("a-epo.fif -o a-epo.fif", "would change the input"),
        ("a-epo.fif -o -", "standard output"),
        ("a-epo.fif --label y", "--label applies to tables"),
        ("a_raw.fif", "outlierbox run"),
        ("continuous.set", "outlierbox run"),
        ("truncated-epo.fif", "cut short"),
    ],
)
def test_invalid_input_names_the_cause(arguments, message):
    write_fif(Path("a_raw.fif"))
    write_eeglab(Path("continuous.set"))
    Path("truncated-epo.fif").write_bytes(Path("a-epo.fif").read_bytes()[:-5000])

    with pytest.raises(ValueError, match=message):
        run_prune(arguments)


def test_report_command_rewrites_every_output_and_exempts_no_bad_channel():
    outputs = "-o kept-epo.fif --discarded bad-epo.fif --save-bounds b.json --report a.html"

    run_prune(f"a-epo.fif {outputs}")

    page = Path("a.html").read_text("utf-8")
    assert f"outlierbox prune a-epo.fif {outputs} --rule" in page
    assert "--exempt" not in page


def test_eeglab_epochs_are_named_by_their_time_locking_event():
    cues = [(1.0 + index % 2, 100.0 * index + 21) for index in range(29)]
    responses = [("response", 100.0 * index + 60) for index in range(0, 29, 3)]
    events = sorted([*cues, *responses, ("fixation", 5.0)], key=lambda event: event[1])
    data = MICROVOLTS.copy()
    data[1::10, 3, 20] = 200
    fields = {
        "data": data.transpose(1, 2, 0),
        "chanlocs": np.array([(name,) for name in [*CHANNELS[:3], "Trigger"]], [("labels", "O")]),
        "event": np.array(events, [("type", "O"), ("latency", "O")]),
    }
    shape = {"nbchan": 4, "pnts": 100, "trials": 30, "srate": 100.0, "xmin": -0.2, "xmax": 0.79}
    savemat("b.set", {"EEG": shape | fields})

    result = run_prune_json("b.set -o kept-epo.fif")

    assert (result["columns"], result["discarded"]) == (CHANNELS[:3], [4])
    kept = mne.read_epochs("kept-epo.fif")
    assert {name: len(kept[name]) for name in kept.event_id} == {"1": 14, "2": 14, "unknown": 1}
