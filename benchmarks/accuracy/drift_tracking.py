"""Gates with and without drift tracking, and the channel alarms, on later runs of real EEG.

DIRECTORY holds eegmmidb runs named like S002R04.edf. Each subject's first run is the calibration.
"""

import argparse
from dataclasses import dataclass, field

import numpy as np

from benchmarks.support.eeg_cases import (
    BLINK,
    CLEAN,
    EYE_CHANNELS,
    MOTOR_CHANNELS,
    SAMPLE_RATE,
    apply_band_pass,
    extract_blink_windows,
    extract_windows,
    find_channels,
    iter_subjects,
)
from benchmarks.support.tables import print_heading, print_row
from outlierbox.core import detect_outliers
from outlierbox.signal_quality.channel_monitor import ChannelMonitor
from outlierbox.signal_quality.drift import DriftTracker
from outlierbox.signal_quality.log_power import compute_baseline_log_powers, compute_log_powers

MIN_WINDOW_COUNT = 20  # of one label, for a subject to be scored on that label
FAILURE_ONSET_SECONDS = 10
# Rule, feature set, and whether the gate tracks drift.
GATES = [
    ("quantile", "61 log powers", False),
    ("auto", "61 log powers", False),
    ("auto", "61 log powers", True),
    ("auto", "9 raw powers", False),
    ("auto", "9 raw powers", True),
    ("amplitude", "61 amplitudes", False),
    ("amplitude", "61 amplitudes", True),
]


@dataclass
class GateScores:
    """One value per subject. A calm subject has at least `MIN_WINDOW_COUNT` clean windows."""

    false_positive_rates: list = field(default_factory=list)
    calm_recalls: list = field(default_factory=list)
    restless_recalls: list = field(default_factory=list)

    def add_subject(self, keep, labels):
        is_calm = (labels == CLEAN).sum() >= MIN_WINDOW_COUNT
        if is_calm:
            self.false_positive_rates.append(1 - keep[labels == CLEAN].mean())
        if (labels == BLINK).sum() >= MIN_WINDOW_COUNT:
            recalls = self.calm_recalls if is_calm else self.restless_recalls
            recalls.append(1 - keep[labels == BLINK].mean())


def extract_features(run):
    """Return each feature set, and the blink labels, of one-second windows."""
    windows, labels = extract_blink_windows([run])
    filtered = apply_band_pass(run.signal - run.signal.mean(axis=0), 8, 30)
    powers = np.square(extract_windows(filtered, SAMPLE_RATE * np.arange(len(labels)))).mean(axis=2)
    return {
        "61 log powers": np.log(np.delete(powers, find_channels(run, EYE_CHANNELS), axis=1)),
        "9 raw powers": powers[:, find_channels(run, MOTOR_CHANNELS)],
        "61 amplitudes": np.ptp(windows, axis=2),
        "labels": labels,
    }


def apply_gate(bounds, features, track_drift):
    if not track_drift:
        return bounds.check_block(features)
    tracker = DriftTracker(bounds)
    keep = []
    for second, row in enumerate(features[:, None]):
        keep.append(tracker.bounds.check_block(row)[0])
        tracker.add_vectors(row, [second])
    return np.array(keep)


def collect_alarms(calibration_run, signal):
    """Return the time and channel of each alarm for `signal`, in windows every 0.25 s."""
    calibration_starts = np.arange(0, 120 * SAMPLE_RATE, SAMPLE_RATE)
    calibration_windows = extract_windows(calibration_run.signal, calibration_starts)
    baseline = compute_baseline_log_powers(compute_log_powers(calibration_windows, SAMPLE_RATE))
    monitor = ChannelMonitor(calibration_run.channels, baseline)
    starts = np.arange(0, signal.shape[1] - SAMPLE_RATE, SAMPLE_RATE // 4)
    log_powers = compute_log_powers(extract_windows(signal, starts), SAMPLE_RATE)
    return [
        (time, alarm.name)
        for row, time in zip(log_powers[:, None], starts / SAMPLE_RATE + 1, strict=True)
        for alarm in monitor.add_rows(row, [time])
        if alarm.active
    ]


def measure_alarm_delay(runs, gain):
    """Multiply C3 by `gain`; return the seconds until its alarm, or inf unless it is alone."""
    signal = runs[1].signal[:, : 25 * SAMPLE_RATE].copy()
    (c3_index,) = find_channels(runs[1], ["c3"])
    signal[c3_index, FAILURE_ONSET_SECONDS * SAMPLE_RATE :] *= gain
    match collect_alarms(runs[0], signal):
        case [(time, name)] if name == runs[1].channels[c3_index]:
            return time - FAILURE_ONSET_SECONDS
    return np.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    scores_by_gate = {gate: GateScores() for gate in GATES}
    excluded_subjects = {}
    delays = []
    for subject, runs in iter_subjects(parser.parse_args().directory):
        alarms = collect_alarms(runs[0], np.hstack([run.signal for run in runs]))
        if alarms:
            excluded_subjects[subject] = sorted({name for _, name in alarms})
            continue
        delays.append([measure_alarm_delay(runs, gain) for gain in (10, 0)])
        calibration, *online_runs = map(extract_features, runs)
        labels = np.concatenate([run["labels"] for run in online_runs])
        for (rule, feature_set, track_drift), scores in scores_by_gate.items():
            bounds = detect_outliers(calibration[feature_set], rule).bounds.drop_residual_tests()
            features = np.concatenate([run[feature_set] for run in online_runs])
            scores.add_subject(apply_gate(bounds, features, track_drift), labels)

    columns = "Clean windows rejected (worst)", "Blinks detected", "Calm", "Restless"
    print_heading("Gates on later runs", "Gate", "Features", *columns)
    for (rule, feature_set, track_drift), scores in scores_by_gate.items():
        calm, restless = scores.calm_recalls, scores.restless_recalls
        print_row(
            f"`{rule}`, following" if track_drift else f"`{rule}`",
            feature_set,
            f"{np.mean(scores.false_positive_rates):.1%} ({max(scores.false_positive_rates):.0%})",
            *(f"{np.mean(recalls):.1%}" for recalls in (calm + restless, calm, restless)),
        )
    print(
        f"\n{len(scores.false_positive_rates)} subjects are calm; "
        f"{len(scores.restless_recalls)} have under {MIN_WINDOW_COUNT} clean windows."
    )
    print(f"These subjects raise alarms as recorded, and are excluded: {excluded_subjects}")
    for failure, seconds in zip(["ten times as large", "flat"], np.transpose(delays), strict=True):
        print(
            f"C3 {failure}: the only alarm, within 5 s, in {(seconds <= 5).sum()} of "
            f"{len(seconds)} subjects; at worst {seconds.max():g} s."
        )


if __name__ == "__main__":
    main()
