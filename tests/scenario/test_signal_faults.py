"""Failing electrodes, blinks, drift, and what a file marks as bad."""

import re
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

from outlierbox.bci.model import Model
from outlierbox.bci.simulation import simulate_motor_imagery
from outlierbox.recording import BadSpan, Event, Recording
from outlierbox.scenario import read_scenario, run_scenario
from outlierbox.scenario.config import apply_overrides
from outlierbox.scenario.live_page import LivePage
from tests.support.scenarios import (
    NO_REPORT,
    SCENARIO_DIRECTORY,
    copy_scenario,
    inject_channel_fault,
    read_decisions,
    run_json,
    run_text,
    write_fif,
)

CALIBRATION = simulate_motor_imagery(0, 20)[0]
TEST_RUN = simulate_motor_imagery(1, 10)[0]


@pytest.fixture
def scenario():
    return copy_scenario("simulated.toml", NO_REPORT)


@pytest.fixture
def classify_file(simulated_result):
    def classify_file(source, *options):
        model = simulated_result["files"]["model"]
        return run_json(
            SCENARIO_DIRECTORY / "online.toml", "--model", model, "--source", source, *options
        )

    return classify_file


@pytest.fixture(scope="module")
def intact_result(simulated_result, tmp_path_factory):
    directory, model = tmp_path_factory.mktemp("intact"), simulated_result["files"]["model"]
    source = write_fif(directory / "a", TEST_RUN)
    return run_json(
        SCENARIO_DIRECTORY / "online.toml", "--model", model, "--source", source, "-o", directory
    )


def compute_pass_rate(result, start=0, stop=np.inf):
    rows = [row for row in read_decisions(result) if start < float(row["time"]) <= stop]
    return np.mean([bool(row["class"]) for row in rows])


def mark_channel_bad(path, channel):
    mne = pytest.importorskip("mne")
    raw = mne.io.read_raw_fif(path, preload=True, verbose="error")
    raw.info["bads"] = [channel]
    raw.save(path, overwrite=True, verbose="error")
    return path


@pytest.mark.parametrize("fault", ["flat", "railed", "noisy"])
def test_calibration_excludes_bad_channel(scenario, fault):
    source = write_fif("a", CALIBRATION, signal=inject_channel_fault(CALIBRATION, "P3", fault, 80))

    result = run_json(scenario, "--source", source, "--rule", "zscore:4,P3=2,C3=5")

    (bad,) = result["bad_channels"]
    assert bad == {"name": "P3", "cause": fault, "since": pytest.approx(80, abs=2)}
    assert result["kept"] > 0.85 * result["received"]
    assert "P3" not in Model.load(result["files"]["model"]).signal.features.channels
    assert f"P3 ({fault}) had been excluded" in result["methods"]


def test_bad_channels_can_be_kept(scenario):
    source = write_fif(
        "a", CALIBRATION, signal=inject_channel_fault(CALIBRATION, "P3", "noisy", 80)
    )
    Path(scenario).write_text(
        Path(scenario).read_text().replace("[prune]", "[prune]\nkeep_bad_channels = true")
    )
    assert run_json(scenario, "--source", source)["bad_channels"] == []


def test_marked_trials_and_channels_are_excluded(scenario):
    spans = [BadSpan(cue.time, cue.time + 4, "move") for cue in CALIBRATION.events[:3]]
    first = write_fif("a", CALIBRATION, bad_spans=spans)
    second = mark_channel_bad(write_fif("b", TEST_RUN), "Oz")

    result = run_json(scenario, "--source", "*_raw.fif")

    assert result["received"] == 11 * (20 - 3 + 10)
    assert result["trials_left_out"] == {"BAD_move": 3}
    assert [bad["name"] for bad in result["bad_channels"]] == ["Oz"]
    text = run_text(scenario, "--source", first, second)
    assert "left out 3 trials: BAD_move" in text
    assert "left out channel Oz (marked bad in the file)" in text


def test_blinks_are_counted_per_class(scenario):
    signal = CALIBRATION.signal.copy()
    for cue in CALIBRATION.events:
        if cue.name == "left":
            signal[:2, round((cue.time + 2) * 128) :][:, :64] += 250 * np.hanning(64)
    source = write_fif("a", CALIBRATION, signal=signal)

    result = run_json(scenario, "--source", source)

    assert result["blinks"]["left"] == 10 > 5 > result["blinks"]["right"]
    assert any("Blinks follow class left" in warning for warning in result["warnings"])
    assert result["kept"] > 0.85 * result["received"]
    strict = run_json(scenario, "--source", source, "--rule", "amplitude")
    assert strict["kept"] <= strict["received"] - 40
    assert "peak-to-peak amplitude" in strict["methods"]


@pytest.mark.parametrize("fault", ["flat", "noisy"])
def test_online_bad_channel_is_interpolated_until_recovery(
    classify_file, intact_result, fault, caplog
):
    intact_rows = {row["time"]: row for row in read_decisions(intact_result)}
    intact_pass_rate = compute_pass_rate(intact_result, 20, 40)
    assert intact_result["bad_channels"] == []

    result = classify_file(
        write_fif("b", TEST_RUN, signal=inject_channel_fault(TEST_RUN, "P3", fault, 10, 40))
    )

    (bad,) = result["bad_channels"]
    assert bad == {"name": "P3", "cause": fault, "since": pytest.approx(10, abs=2)}
    assert compute_pass_rate(result, 11, 13) == 0
    assert compute_pass_rate(result, 20, 40) >= 0.85 * intact_pass_rate
    row_pairs = [(row, intact_rows[row["time"]]) for row in read_decisions(result)]
    row_pairs = [
        (faulty_row, intact_row)
        for faulty_row, intact_row in row_pairs
        if faulty_row["class"] and intact_row["class"]
    ]
    assert (
        np.mean(
            [faulty_row["class"] == intact_row["class"] for faulty_row, intact_row in row_pairs]
        )
        > 0.9
    )
    assert "P3 has recovered" in caplog.text
    assert float(row_pairs[-1][0]["p(left)"]) == pytest.approx(float(row_pairs[-1][1]["p(left)"]))


def test_online_marked_channel_is_interpolated(classify_file):
    result = classify_file(
        mark_channel_bad(write_fif("a", TEST_RUN, bad_spans=[BadSpan(5, 6, "move")]), "P3")
    )
    assert [bad["name"] for bad in result["bad_channels"]] == ["P3"]
    assert compute_pass_rate(result) > 0.7
    assert sum(row["reason"] == "BAD_move" for row in read_decisions(result)) == 7


def test_no_online_window_crosses_a_joint(classify_file):
    stepped = TEST_RUN.signal + 1e4 * np.outer(np.arange(12), np.arange(62 * 128) >= 128 * 20)
    result = classify_file(write_fif("a", TEST_RUN, signal=stepped, joints=[128 * 20]))
    assert [row for row in read_decisions(result) if 20 < float(row["time"]) < 21] == []
    assert result["bad_channels"] == []
    assert compute_pass_rate(result, 20) > 0.7


def test_replay_feeds_the_live_page(simulated_result, caplog):
    status_codes = []

    def fetch_page(decision):
        if not status_codes:
            url = re.search(r"live page is at (\S+)", caplog.text)[1]
            status_codes.append(build_opener(ProxyHandler({})).open(url, timeout=30).status)

    fast = read_scenario(copy_scenario("online.toml", ("speed = 0", "speed = 1000"), ("20", "10")))
    scenario = apply_overrides(fast, model=simulated_result["files"]["model"])
    result = run_scenario(scenario, on_decision=fetch_page, monitor=LivePage(enabled=True))
    assert (status_codes, result.facts["received"]) == ([200], 245)


def test_gate_rejects_out_of_band_blink(classify_file, intact_result):
    signal = TEST_RUN.signal.copy()
    signal[:2, 128 * 10 :][:, :96] += 300 * np.hanning(96)
    assert compute_pass_rate(intact_result, 10.25, 11.25) == 1

    result = classify_file(write_fif("b", TEST_RUN, signal=signal))

    reasons = [
        row["reason"] for row in read_decisions(result) if 10.25 < float(row["time"]) <= 11.25
    ]
    assert [reason[:21] for reason in reasons] == ["amplitude in µV: Fp1 "] * 4


def test_gate_tracks_gain_change(classify_file, caplog):
    source = write_fif("a", TEST_RUN, signal=TEST_RUN.signal * 1.9)

    tracking_pass_rate = compute_pass_rate(classify_file(source), 15)
    fixed = classify_file(source, "--no-follow")

    assert tracking_pass_rate > 0.7 > 0.3 > compute_pass_rate(fixed, 15)
    assert fixed["alarms"][0]["cause"] == "rejecting"
    assert "The gate has rejected" in caplog.text


def simulate_alpha_task(seed, trial_count=16):
    """A headset on which closing the eyes raises a large rhythm behind the ears."""
    time = np.arange(128 * (6 * trial_count + 2)) / 128
    cues = [Event(2.0 + 6 * trial, ("closed", "open")[trial % 2]) for trial in range(trial_count)]
    signal = np.random.default_rng(seed).normal(0, 8, (4, len(time)))
    signal[[0, 3]] += 45 * np.sin(2 * np.pi * 10.3 * time) * ((time - 2) % 12 < 4.5)
    return Recording(signal, 128.0, ["TP9", "AF7", "AF8", "TP10"], cues)


def test_task_channels_have_no_amplitude_limit():
    changes = ('"left", "right"]', '"closed", "open"]\nreference = "none"'), ("csp = 4", "")
    scenario = copy_scenario("simulated.toml", NO_REPORT, *changes)
    trained = run_json(scenario, "--source", write_fif("a", simulate_alpha_task(0)))
    assert trained["bad_channels"] == []
    test_run = simulate_alpha_task(1, trial_count=7)
    test_run.signal[1:3, 128 * 31 :][:, :64] += 200 * np.hanning(64)
    source = write_fif("b", test_run)

    result = run_json(
        SCENARIO_DIRECTORY / "online.toml", "--model", trained["files"]["model"], "--source", source
    )

    closed = [row["class"] for row in read_decisions(result) if row["truth"] == "closed"]
    assert closed.count("closed") > 0.9 * len(closed)
    assert (compute_pass_rate(result, 31.25, 32.25), result["bad_channels"]) == (0, [])
    assert any("no limit on the amplitude of TP9, TP10" in text for text in trained["warnings"])


def test_online_trial_continues_after_missing_sample(classify_file):
    cue, signal = TEST_RUN.events[0], TEST_RUN.signal[:, : 128 * 7].copy()
    signal[:, round((cue.time + 1) * 128)] = np.nan
    rows = read_decisions(classify_file(write_fif("a", TEST_RUN, signal=signal, events=[cue])))
    assert {row["truth"] for row in rows if 2 < float(row["time"]) - cue.time < 4} == {cue.name}
