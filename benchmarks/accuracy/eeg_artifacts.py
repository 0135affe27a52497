"""The clean windows that each rule keeps and the artifacts that it detects, beside the peers.

DIRECTORY holds runs of PhysioNet's eegmmidb, named like S002R04.edf. support/eeg_cases.py defines
the artifacts.
"""

import argparse
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
from pyriemann.artifact_detection import Potato, PotatoField

from benchmarks.baselines.epoch_rejection import compute_covariances, run_autoreject
from benchmarks.support import eeg_cases
from benchmarks.support.tables import format_percent, print_heading, print_row
from outlierbox.core import detect_outliers

# An artifact is strong, or severe, if it multiplies the power of a channel by more than this.
STRONG_POWER_RATIO = 4
SEVERE_POWER_RATIO = 10
CHANNELS_PER_POTATO = 8


def prune_powers(rule, windows, labels):
    powers = np.mean(windows**2, axis=2, dtype=np.float64)
    features = np.log(powers) if powers.shape[1] > len(eeg_cases.MOTOR_CHANNELS) else powers
    return detect_outliers(features, rule, labels=labels).keep


def prune_amplitudes(rule, windows, _labels):
    return detect_outliers(windows, rule).keep


def run_potato(windows, _labels):
    matrices = compute_covariances(windows)
    return Potato().fit(matrices).predict(matrices) == 1


def run_potato_field(windows, _labels):
    potato_count = max(windows.shape[1] // CHANNELS_PER_POTATO, 3)
    channel_groups = np.array_split(windows, potato_count, axis=1)
    matrices = [compute_covariances(group) for group in channel_groups]
    return PotatoField(potato_count).fit(matrices).predict(matrices) == 1


PEERS = {
    "autoreject, global": lambda windows, _labels: run_autoreject(windows, eeg_cases.SAMPLE_RATE),
    "Potato": run_potato,
    "PotatoField": run_potato_field,
}


def compute_fraction(mask):
    return mask.mean() if len(mask) else np.nan


def evaluate_on_features(runs, seed, methods):
    """Yield the kept fraction of the recorded windows, and the recall for each kind of artifact."""
    recorded = eeg_cases.make_recorded_case(runs)
    contaminated_cases = [
        eeg_cases.make_artifact_case(runs, seed),
        eeg_cases.make_loose_electrode_case(runs, seed),
        eeg_cases.make_class_artifact_case(runs, seed),
    ]
    for table_name, channels in (
        ("9 raw powers", eeg_cases.find_channels(runs[0], eeg_cases.MOTOR_CHANNELS)),
        ("64 log powers", slice(None)),
    ):
        clean = recorded.windows[:, channels]
        for method_name, compute_keep_mask in methods.items():
            fractions = [compute_keep_mask(clean, recorded.labels).mean()]
            for case in contaminated_cases:
                windows = case.windows[:, channels]
                power_ratios = ((windows**2).sum(axis=2) / (clean**2).sum(axis=2)).max(axis=1)
                is_discarded = ~compute_keep_mask(windows, case.labels)
                is_strong = case.is_contaminated & (power_ratios > STRONG_POWER_RATIO)
                fractions.append(compute_fraction(is_discarded[is_strong]))
            is_severe = case.is_contaminated & (power_ratios > SEVERE_POWER_RATIO)
            fractions.append(compute_fraction(is_discarded[is_severe]))
            yield (table_name, method_name), fractions


def evaluate_on_blinks(runs, methods):
    """Yield each method's specificity, recall and F1 score on real blinks."""
    windows, labels = eeg_cases.extract_blink_windows(runs)
    windows -= windows.mean(axis=2, keepdims=True)  # baseline correction
    for method_name, compute_keep_mask in methods.items():
        is_discarded = ~compute_keep_mask(windows, None)
        true_positives = is_discarded[labels == eeg_cases.BLINK]
        false_positives = is_discarded[labels == eeg_cases.CLEAN]
        positive_count = true_positives.sum() + false_positives.sum()
        f1 = 2 * true_positives.sum() / (positive_count + len(true_positives))
        specificity = 1 - compute_fraction(false_positives)
        yield method_name, [specificity, compute_fraction(true_positives), f1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--no-peers", action="store_true", help="peers take a minute per subject")
    parser.add_argument("--blinks-only", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    peers = {} if arguments.no_peers else PEERS
    power_methods = {
        f"`{rule}`": partial(prune_powers, rule) for rule in ("quantile", "mahalanobis", "auto")
    }
    amplitude_methods = {
        f"`{rule}`": partial(prune_amplitudes, rule)
        for rule in ("amplitude", "amplitude:5", "amplitude:peak=100", "auto")
    }

    feature_results = defaultdict(list)
    blink_results = defaultdict(list)
    for seed, (subject, runs) in enumerate(eeg_cases.iter_subjects(arguments.directory), 1):
        print(subject, end=" ", flush=True)
        if not arguments.blinks_only:
            for key, fractions in evaluate_on_features(runs, seed, power_methods | peers):
                feature_results[key].append(fractions)
        for key, fractions in evaluate_on_blinks(runs, amplitude_methods | peers):
            blink_results[key].append(fractions)

    print_heading(
        "Percent kept and detected, mean over subjects",
        *("Table", "Method", "Recorded kept", "Strong artifacts", "Loose electrode"),
        *("In one class", "Of those, tenfold"),
    )
    for key, fractions in feature_results.items():
        print_row(*key, *map(format_percent, np.nanmean(fractions, axis=0)))
    print_heading("Real blinks, mean over subjects", "Method", "Clean kept", "Detected", "F1")
    for key, fractions in blink_results.items():
        print_row(key, *map(format_percent, np.nanmean(fractions, axis=0)))


if __name__ == "__main__":
    main()
