"""One electrode of real EEG fails, in the calibration or online. The failures are simulated.

DIRECTORY holds the files of scenario_scores.py. Each run is replayed through a model trained on
the session's other runs, with another electrode each time.
"""

import argparse
import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs
from scipy.signal import butter, sosfiltfilt

from benchmarks.support.eeg_files import (
    SCENARIO_DIRECTORY,
    iter_motor_imagery_subjects,
    iter_muse_sessions,
)
from benchmarks.support.tables import format_mean_with_error, print_heading, print_row
from outlierbox.bci.channels import find_channel_indices
from outlierbox.bci.dataset import build_training_set
from outlierbox.bci.online_classifier import OnlineClassifier
from outlierbox.bci.pipeline import train_model
from outlierbox.scenario import read_scenario
from outlierbox.scenario.output.decisions import DecisionCounts

MOTOR_CHANNELS = ["FC3", "FCz", "FC4", "C3", "Cz", "C4", "CP3", "CPz", "CP4"]
ONLINE_ONSET_SECONDS = 10
# Title, scenario file, data loader, and changes to the scenario's features.
SETUPS = [
    (
        "9 channels",
        "motor-imagery.toml",
        iter_motor_imagery_subjects,
        {"channels": MOTOR_CHANNELS, "csp": 0},
    ),
    (
        "9 channels, CSP",
        "motor-imagery.toml",
        iter_motor_imagery_subjects,
        {"channels": MOTOR_CHANNELS},
    ),
    ("64 channels, CSP", "motor-imagery.toml", iter_motor_imagery_subjects, {}),
    ("Muse, ERP", "p300.toml", iter_muse_sessions, {}),
]


def simulate_failure(run, channel, failure, onset_seconds, rng):
    """Make `channel` "flat", or "loose": slow drift, and 5 to 12 times its 8-30 Hz amplitude."""
    signal = run.signal.copy()
    (channel_index,) = find_channel_indices(run.channels, [channel])
    affected = signal[channel_index, round(onset_seconds * run.rate) :]
    knots = rng.normal(0, 200, round(3 * len(affected) / run.rate) + 2)
    drift = np.interp(np.arange(len(affected)) * 3 / run.rate, np.arange(len(knots)), knots)
    sections = butter(4, [8, 30], "bandpass", fs=run.rate, output="sos")
    noise = rng.normal(size=len(affected))
    baseline = np.median(np.abs(sosfiltfilt(sections, signal[channel_index])))
    noise *= rng.uniform(5, 12) * baseline / np.median(np.abs(sosfiltfilt(sections, noise)))
    affected[:] = 0 if failure == "flat" else affected + noise + drift
    return replace(run, signal=signal)


def calibrate_model(scenario, features, runs):
    """Return the model, and the channels that the calibration excluded."""
    dataset = build_training_set([("run", run) for run in runs], features, scenario.rule)
    return train_model(dataset, scenario.prune_options).model, dataset.eeg.bad_channels


def replay_run(model, run):
    """Return the decision counts, the failed channels, and the time of their first detection."""
    classifier = OnlineClassifier(model)
    counts = DecisionCounts()
    detection_time = np.nan
    for decision in classifier.replay_recording(run):
        counts.add_decision(decision)
        if classifier.failed_channels and np.isnan(detection_time):
            detection_time = decision.time
    return counts, classifier.failed_channels, detection_time


def evaluate_session(scenario, features, runs, rng):
    """Yield each case's name with (correct, passed fraction, accuracy change, delay)."""
    for test_index, test_run in enumerate(runs):
        training_runs = runs[:test_index] + runs[test_index + 1 :]
        candidates = features.channels or (MOTOR_CHANNELS if features.csp else test_run.channels)
        channel = str(rng.choice(candidates))
        model, excluded = calibrate_model(scenario, features, training_runs)
        intact, failed, _ = replay_run(model, test_run)
        passed_fraction = intact.kept_count / intact.received_count
        yield "intact", (not excluded + failed, passed_fraction, np.nan, np.nan)

        run_seconds = training_runs[-1].signal.shape[1] / test_run.rate
        onset_seconds = (1 - 0.3 * len(training_runs)) % 1 * run_seconds
        for failure in "loose", "flat":
            last_run = simulate_failure(training_runs[-1], channel, failure, onset_seconds, rng)
            reduced_model, excluded = calibrate_model(
                scenario, features, [*training_runs[:-1], last_run]
            )
            online_run = simulate_failure(test_run, channel, failure, ONLINE_ONSET_SECONDS, rng)
            online_counts, failed, detection_time = replay_run(model, online_run)
            for phase, counts, detected, delay in (
                ("in the calibration", replay_run(reduced_model, test_run)[0], excluded, np.nan),
                ("online", online_counts, failed, detection_time - ONLINE_ONSET_SECONDS),
            ):
                is_correct = [bad.name.lower() for bad in detected] == [channel.lower()]
                accuracy_change = counts.balanced_accuracy - intact.balanced_accuracy
                relative_count = counts.kept_count / intact.kept_count
                yield f"{failure} {phase}", (is_correct, relative_count, accuracy_change, delay)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable()
    rng = np.random.default_rng(arguments.seed)
    print_heading(
        "A failing electrode",
        *("Set-up", "Electrode", "Identified", "Windows passed, against intact (worst)"),
        *("Balanced accuracy, points", "Detection delay in seconds, worst"),
    )
    for title, file_name, iter_sessions, overrides in SETUPS:
        scenario = read_scenario(SCENARIO_DIRECTORY / file_name)
        results = defaultdict(list)
        for _, runs, cues in iter_sessions(arguments.directory):
            features = structs.replace(scenario.features, cues=cues, **overrides)
            for case, result in evaluate_session(scenario, features, runs[:3], rng):
                results[case].append(result)
        for case, case_results in results.items():
            is_correct, passed, accuracy_changes, delays = np.array(case_results, float).T
            print_row(
                title,
                case,
                f"{is_correct.sum():.0f} of {len(is_correct)}",
                f"{passed.mean():.0%} ({passed.min():.0%})",
                format_mean_with_error(100 * accuracy_changes) if case != "intact" else "",
                f"{delays.max():.1f}" if case.endswith("online") else "",
            )


if __name__ == "__main__":
    main()
