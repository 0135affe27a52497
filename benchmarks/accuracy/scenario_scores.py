"""Held-out scores of the ERP and motor-imagery scenarios on real EEG, beside the peers.

DIRECTORY holds real/muse-p300_*.npz, real/muse-n170_*.npz, real/mmidb-*.npz and edf/S???R??.edf.
Every method prunes the same training folds of the same windows, and every held-out window is
scored.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from msgspec import structs

from benchmarks.baselines.epoch_rejection import PEERS
from benchmarks.support.eeg_files import (
    SCENARIO_DIRECTORY,
    iter_motor_imagery_subjects,
    iter_muse_sessions,
)
from benchmarks.support.tables import format_mean_with_error, print_heading, print_row
from outlierbox.bci.dataset import build_training_set
from outlierbox.bci.pipeline import cross_validate, select_fold_groups, train_model
from outlierbox.scenario import read_scenario


def evaluate_peer(compute_keep_mask, dataset, band, metric):
    """Return the peer's held-out score, and its mean kept fraction."""
    epochs = np.array(dataset.eeg.windows)
    _, groups = select_fold_groups(dataset, "auto")
    kept_fractions = []

    def select_rows(row_indices):
        keep = compute_keep_mask(epochs[row_indices], dataset.eeg.signal.rate, band)
        kept_fractions.append(keep.mean())
        return row_indices[keep]

    return getattr(cross_validate(dataset, groups, select_rows), metric), np.mean(kept_fractions)


def print_scores(title, scenario_name, sessions, metric, peers):
    scenario = read_scenario(SCENARIO_DIRECTORY / scenario_name)
    print_heading(
        f"{title}: the score in percent, its change in points, and (the kept fraction)",
        *("Session", "none", "outlierbox", *peers, "Excluded channels"),
    )
    baselines = []
    gains = defaultdict(list)
    for name, runs, cues in sessions:
        features = structs.replace(scenario.features, cues=cues)
        dataset = build_training_set([("run", run) for run in runs], features, scenario.rule)
        result = train_model(dataset, scenario.prune_options)
        scores = {"outlierbox": (getattr(result.scores, metric), result.verdict.keep.mean())}
        for peer_name, peer in peers.items():
            scores[peer_name] = evaluate_peer(peer, dataset, features.band, metric)
        baseline = 100 * getattr(result.unpruned_scores, metric)
        baselines.append(baseline)
        cells = []
        for method, (score, kept_fraction) in scores.items():
            gain = 100 * score - baseline
            gains[method].append(gain)
            cells.append(f"{gain:+.1f} ({kept_fraction:.0%})")
        print_row(name, f"{baseline:.1f}", *cells, ", ".join(map(str, dataset.eeg.bad_channels)))
    means = [format_mean_with_error(baselines, ""), *map(format_mean_with_error, gains.values())]
    print_row("mean ± standard error", *means, "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", choices=["erp", "motor-imagery"])
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    peers = {} if arguments.no_peers else PEERS
    if arguments.only != "motor-imagery":
        print_scores("ERP, AUC", "p300.toml", iter_muse_sessions(arguments.directory), "auc", peers)
    if arguments.only != "erp":
        subjects = iter_motor_imagery_subjects(arguments.directory)
        title = "Motor imagery, balanced accuracy"
        print_scores(title, "motor-imagery.toml", subjects, "balanced_accuracy", peers)


if __name__ == "__main__":
    main()
