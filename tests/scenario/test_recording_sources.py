"""Cues and channels of recordings, as `run` reads them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from outlierbox.bci.features import FeatureSettings
from outlierbox.bci.model import Model
from outlierbox.bci.simulation import simulate_motor_imagery
from outlierbox.bci.windows import extract_cued_windows
from outlierbox.recording import BadSpan, Event
from outlierbox.report import Report
from tests.support.scenarios import SCENARIO_DIRECTORY, copy_scenario, run_json, write_fif

RECORDING = simulate_motor_imagery(0, 10)[0]


def write_headset_scenario(source_keys):
    """Write a recording whose classes are in the column Direction, and a scenario for it."""
    times = np.arange(RECORDING.signal.shape[1]) / RECORDING.rate
    directions = np.full(len(times), "rest", object)
    for time, name in RECORDING.events:
        directions[(times >= time) & (times < time + 5)] = name
    rows = np.column_stack([times, RECORDING.signal[5:8].T.round(2), directions])
    header = "timestamps,TP9,TP10,Right AUX,Direction"
    np.savetxt("muse.csv", rows, "%s", ",", header=header, comments="")
    Path("muse.toml").write_text(
        f"[source]\ntype = 'files'\npaths = ['muse.csv']\n{source_keys}\n"
        "[features]\ncues = ['left', 'right']\nchannels = ['TP9', 'TP10', 'right aux']\n"
        "[output]\nreport = false"
    )
    return "muse.toml"


def test_named_cue_column_and_auxiliary_channel_are_used():
    result = run_json(write_headset_scenario("label = 'Direction'\nheader = 1"))

    model = result["files"]["model"]
    assert [count["received"] for count in result["trials"]] == [5, 5]
    assert Model.load(model).signal.features.channels == ["TP9", "TP10", "Right AUX"]
    assert run_json(SCENARIO_DIRECTORY / "online.toml", "--model", model, "--source", "muse.csv")[
        "kept"
    ]


def test_error_without_events_names_source_label():
    with pytest.raises(ValueError, match=r"its events: none; .* source\.label"):
        run_json(write_headset_scenario(""))


def test_two_names_of_one_cue_give_one_trial():
    codes = [Event(time + 0.004, str(len(name))) for time, name in RECORDING.events]
    recording = replace(RECORDING, events=sorted(RECORDING.events + codes))
    settings = FeatureSettings(cues={"left": "L", "4": "L", "right": "R", "5": "R"})

    windows = extract_cued_windows(recording, settings)

    assert np.unique(windows.trial_indices).tolist() == list(range(10))


def test_rapid_erp_stimuli_of_one_class_stay_separate():
    settings = FeatureSettings(kind="erp", cues={"row 1": 0, "row 2": 0})

    assert len(settings.select_cues([Event(1.0, "row 1"), Event(1.0625, "row 2")])) == 2


def test_cues_outside_the_signal_are_named_as_the_cause():
    events = [Event(time + 1000, name) for time, name in RECORDING.events]

    with pytest.raises(ValueError, match="every cue lies outside the signal"):
        extract_cued_windows(replace(RECORDING, events=events), FeatureSettings(cues=["left"]))


def test_report_counts_a_trial_in_a_bad_span_as_not_kept(monkeypatch):
    summaries = []

    def make_report(*arguments, training, **options):
        summaries.append(training)
        return Report(*arguments, training=training, **options)

    monkeypatch.setattr("outlierbox.report.Report", make_report)
    source = write_fif("a", RECORDING, bad_spans=[BadSpan(2, 6.5, "move")])

    result = run_json(copy_scenario("simulated.toml"), "--source", source)

    (summary,) = summaries
    assert sorted((count.received, count.kept) for count in summary.trials) == [(5, 4), (5, 5)]
    assert summary.scores[0].chance_limit == result["chance_limit"]
    assert summary.scores[0].noise > 0
