"""The windows of intact EEG that the motor-imagery scenario's gate rejects, by eye activity.

DIRECTORY holds the files of scenario_scores.py. Each subject's third run is replayed through a
model trained on the first two. The labels come from a formula on Fp1 and Fp2, which favours
amplitude rules.
"""

import argparse
import logging
from collections import Counter
from pathlib import Path

import numpy as np
from msgspec import structs
from scipy.signal import butter, find_peaks, sosfiltfilt

from benchmarks.support.eeg_files import SCENARIO_DIRECTORY, iter_motor_imagery_subjects
from benchmarks.support.tables import print_heading, print_row
from outlierbox.bci.channels import find_channel_indices
from outlierbox.bci.dataset import build_training_set
from outlierbox.bci.online_classifier import OnlineClassifier
from outlierbox.bci.pipeline import train_model
from outlierbox.scenario import read_scenario

BLINK = "blink"
MOVEMENT = "other eye movement"
STILL = "still eyes"
LABELS = BLINK, MOVEMENT, STILL


def label_eye_activity(run, end_times):
    """Yield each window's label. A blink peaks at 120 µV; a movement spans 70 µV in 0.5 s."""
    frontal = run.signal[find_channel_indices(run.channels, ["Fp1", "Fp2"])].mean(axis=0)
    eog = sosfiltfilt(butter(2, [0.5, 8], "bandpass", fs=run.rate, output="sos"), frontal)
    half_second = round(run.rate / 2)
    blink_times = find_peaks(eog, prominence=120, width=(None, half_second))[0] / run.rate
    amplitudes = np.ptp(np.lib.stride_tricks.sliding_window_view(eog, half_second), axis=1)
    for end_time in end_times:
        seconds_to_blink = np.abs(blink_times - (end_time - 0.5)).min(initial=np.inf)
        start = round((end_time - 1) * run.rate)
        if seconds_to_blink < 0.5:
            yield BLINK
        elif seconds_to_blink < 0.625 or amplitudes[start:][:half_second].max() >= 70:
            yield MOVEMENT
        else:
            yield STILL


def print_counts(name, window_counts, rejected_counts, exempt_channels=()):
    passed_fraction = 1 - rejected_counts.total() / window_counts.total()
    cells = [
        f"{rejected_counts[label] / max(window_counts[label], 1):.0%} of {window_counts[label]:,}"
        for label in LABELS
    ]
    print_row(name, f"{passed_fraction:.0%}", *cells, ", ".join(exempt_channels))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    logging.disable()
    scenario = read_scenario(SCENARIO_DIRECTORY / "motor-imagery.toml")
    total_window_counts = Counter()
    total_rejected_counts = Counter()
    print_heading("Windows rejected", "Subject", "Passed", *LABELS, "No limit on amplitude")
    for name, runs, cues in iter_motor_imagery_subjects(directory):
        features = structs.replace(scenario.features, cues=cues)
        dataset = build_training_set([("run", run) for run in runs[:2]], features, scenario.rule)
        result = train_model(dataset, scenario.prune_options)
        decisions = list(OnlineClassifier(result.model).replay_recording(runs[2]))
        labels = list(label_eye_activity(runs[2], [decision.time for decision in decisions]))
        window_counts = Counter(labels)
        rejected_counts = Counter(
            label for label, decision in zip(labels, decisions, strict=True) if decision.reason
        )
        print_counts(name, window_counts, rejected_counts, result.task_channels)
        total_window_counts += window_counts
        total_rejected_counts += rejected_counts
    print_counts("all", total_window_counts, total_rejected_counts)


if __name__ == "__main__":
    main()
