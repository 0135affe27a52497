"""Run by test_lsl.py, inside a network namespace."""

import csv
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.bci.features import compute_band_powers
from outlierbox.bci.model import Model
from outlierbox.bci.simulation import simulate_motor_imagery
from outlierbox.bci.windows import extract_cued_windows
from outlierbox.formats.recordings import read_recording
from outlierbox.scenario.calibration.lsl_journal import LslJournal
from tests.support.boxes import wait_until
from tests.support.scenarios import SCENARIO_DIRECTORY, copy_scenario, run_json, start_in_thread
from tests.support.simulation import MOTOR_IMAGERY_SETTINGS

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    pytest.skip("LSL runs only where loopback is the one interface", allow_module_level=True)

import pylsl

CODES = {"left": 769, "right": 770}
TRAIN = 33281
RECORDING = simulate_motor_imagery(trial_count=20)[0]
FEATURE_STREAM_REPLACEMENTS = (
    ('stream = "EEG"', 'stream = "Powers"\ncarries = "features"'),
    ("csp = 6", ""),
)


class FakeAmplifier:
    """A stream of samples and one of integer markers, as OpenViBE's LSL export makes them."""

    def __init__(self, name, channels, rate, unit="microvolts"):
        info = pylsl.StreamInfo(name, "EEG", len(channels), rate, "double64", "")
        info.set_channel_labels(list(channels))
        info.set_channel_units(unit)
        self.samples = pylsl.StreamOutlet(info)
        self.markers = pylsl.StreamOutlet(pylsl.StreamInfo(f"{name} cues", "", 1, 0, "int32", ""))
        self.origin = 1000.0

    def send_session(self, values, times, trigger=True):
        """Push `values` and the cues of `RECORDING` at once, without real-time pacing."""
        assert self.samples.wait_for_consumers(30) and self.markers.wait_for_consumers(30)
        for cue in RECORDING.events:
            if times[0] <= cue.time <= times[-1]:
                self.markers.push_sample([CODES[cue.name]], self.origin + cue.time)
        self.samples.push_chunk(values, (self.origin + times).tolist())
        if trigger:
            self.markers.push_sample([TRAIN], self.origin + times[-2] + 0.002)


def open_inlet(name):
    inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", name, timeout=30)[0])
    inlet.open_stream(30)
    return inlet


def pull_samples(inlet, count):
    samples, timestamps = inlet.pull_chunk(30, count)
    return samples, np.array(timestamps)


def test_live_results_match_file_results():
    windows = extract_cued_windows(RECORDING, MOTOR_IMAGERY_SETTINGS)
    volts = np.vstack([RECORDING.signal, RECORDING.signal[:1]]).T / 1e6
    times = np.arange(len(volts)) / RECORDING.rate
    amplifier = FakeAmplifier("EEG", [*RECORDING.channels, "AccX"], RECORDING.rate, "volts")

    future = start_in_thread(
        run_json, copy_scenario("lsl.toml", ('"Markers"', '"EEG cues"'), ('"cv"', '"repair"'))
    )
    amplifier.send_session(volts, times)
    result = future.result(60)

    model = Model.load(result["files"]["model"])
    values = compute_band_powers(windows.signals, "log", model.classifier.filters)
    verdict = ob.prune(values, "repair", labels=windows.labels)
    assert model.signal.features.channels == RECORDING.channels
    assert result["repaired"] == len(verdict.repaired) > 0
    np.testing.assert_allclose(
        model.bounds.repair_transform.high, verdict.bounds.repair_transform.high, rtol=1e-6
    )
    replay = run_json(
        SCENARIO_DIRECTORY / "online.toml",
        "--model",
        "results/lsl/model.json",
        "--source",
        result["files"]["session"],
    )

    amplifier = FakeAmplifier("Live", [*RECORDING.channels, "AccX"], RECORDING.rate, "volts")
    Path("live.toml").write_text(
        "source = {type = 'lsl', stream = 'Live', markers = 'Live cues'}\n"
        "classify.model = 'results/lsl/model.json'\noutput.lsl = 'Decisions'"
    )
    future = start_in_thread(run_json, "live.toml")
    marker_inlet = open_inlet("Decisions-markers")
    amplifier.send_session(volts, times)
    published, _ = pull_samples(marker_inlet, replay["received"] - 20)
    live = future.result(60)

    assert (live["received"], live["classes"]) == (replay["received"], replay["classes"])
    with Path(replay["files"]["decisions"]).open(encoding="utf-8") as file:
        expected = [[row["class"] or "OVTK_StimulationId_Artifact"] for row in csv.DictReader(file)]
    assert published == expected[:-20]


def test_feature_vectors_are_labelled_by_cues():
    table = extract_cued_windows(RECORDING, MOTOR_IMAGERY_SETTINGS)
    values = compute_band_powers(table.signals, "log")
    amplifier = FakeAmplifier("Powers", RECORDING.channels, 0)
    future = start_in_thread(
        run_json,
        copy_scenario("lsl.toml", ('"Markers"', '"Powers cues"'), *FEATURE_STREAM_REPLACEMENTS),
        "--rule=auto",
    )
    # Add one vector before the first trial, and one after the trigger.
    amplifier.send_session(
        values[[0, *range(len(values)), 0]], np.array([0.5, *table.end_times, 200])
    )
    result = future.result(60)
    assert result["received"] == len(values)
    assert result["discarded"] == ob.prune(values, "auto", labels=table.labels).discarded.tolist()
    assert result["held_out"] == "trial"


def kill_run_at_half_session(amplifier, scenario, values, times):
    """Return the number of samples in the journal, after appending a partial record."""
    half, journal = len(times) // 2, Path("results/lsl/calibration.journal")
    command = [sys.executable, "-m", "outlierbox", "run", scenario]
    with subprocess.Popen(command) as process:
        try:
            amplifier.send_session(values[:half], times[:half], trigger=False)
            wait_until(
                lambda: journal.exists() and LslJournal.read_file(journal).sample_count == half, 90
            )
        finally:
            process.kill()
    with journal.open("ab") as file:
        file.write(b"\xff\0\0\0 a torn record")
    return half


def test_killed_run_resumes_only_on_the_same_outlet(caplog):
    values, times = RECORDING.signal.T.copy(), np.arange(RECORDING.signal.shape[1]) / 128
    amplifier = FakeAmplifier("Crash", RECORDING.channels, RECORDING.rate)
    scenario = copy_scenario("lsl.toml", ('"EEG"', '"Crash"'), ('"Markers"', '"Crash cues"'))
    half = kill_run_at_half_session(amplifier, scenario, values, times)
    shutil.copytree("results/lsl", "other")

    future = start_in_thread(run_json, scenario)
    wait_until(lambda: "Recording Crash" in caplog.text)
    amplifier.send_session(values[half + 64 :], times[half + 64 :])
    result = future.result(60)

    session = read_recording(result["files"]["session"])
    assert (session.joints, result["received"]) == ([half], 220)
    np.testing.assert_allclose(session.signal[:, :half], RECORDING.signal[:, :half])
    assert Path(result["files"]["session"]).stat().st_mode & 0o777 == 0o600
    assert not Path("results/lsl/calibration.journal").exists()

    amplifier = FakeAmplifier("Next", RECORDING.channels, RECORDING.rate)
    scenario = copy_scenario("lsl.toml", ('"EEG"', '"Next"'), ('"Markers"', '"Next cues"'))
    future = start_in_thread(run_json, scenario, "-o", "other", "--monitor")
    wait_until(lambda: "Recording Next" in caplog.text)
    assert "The live page is at http://127.0.0.1" in caplog.text
    amplifier.send_session(values, times)
    result = future.result(60)

    (unfinished,) = set(Path("other").glob("*.fif")) - {Path(result["files"]["session"])}
    assert read_recording(unfinished).signal.shape[1] == half
    assert read_recording(result["files"]["session"]).signal.shape[1] == len(times) - 1


def test_invalid_channel_or_stream_fails_before_recording():
    amplifier = FakeAmplifier("Small", ["C3", "Cz", "C4"], 128)
    names = ('"EEG"', '"Small"'), ('"Markers"', '"Small cues"')
    with pytest.raises(
        ValueError, match="Small: the signal has no channel Pz; its channels are C3, Cz, C4"
    ):
        run_json(copy_scenario("lsl.toml", *names, ("csp = 6", 'channels = ["Pz"]')))
    with pytest.raises(ValueError, match="Small: there is no column 'Pz'"):
        run_json(copy_scenario("lsl.toml", *names, ("csp = 6", "")), "--rule", "zscore:3,Pz=2")
    with pytest.raises(TimeoutError, match=r"no LSL stream 'Absent' .* seen: .*'Small'"):
        run_json(copy_scenario("lsl.toml", ('"EEG"', '"Absent"\nwait = 1')))
    del amplifier
