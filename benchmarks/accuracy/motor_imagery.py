"""The accuracy of scenarios/motor-imagery.toml, as recorded and with severe simulated artifacts.

DIRECTORY holds runs 4, 8 and 12 of some subjects of PhysioNet's eegmmidb, named like S007R04.edf.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score

from benchmarks.baselines import mne_pipeline
from benchmarks.support.artifacts import add_artifacts
from benchmarks.support.eeg_files import SCENARIO_DIRECTORY
from benchmarks.support.tables import print_heading, print_row
from outlierbox.bci.dataset import build_training_set
from outlierbox.bci.pipeline import compute_lda_input, fit_classifier, fit_pipeline, train_model
from outlierbox.bci.windows import extract_cued_windows
from outlierbox.core import detect_outliers
from outlierbox.formats.recordings import read_recording
from outlierbox.scenario import read_scenario

SCENARIO = read_scenario(SCENARIO_DIRECTORY / "motor-imagery.toml")
MIN_RECOVERABLE_ACCURACY = 0.02  # below this, the recovered fraction is noise


def build_dataset(recordings):
    runs = [("run", recording) for recording in recordings]
    return build_training_set(runs, SCENARIO.features, SCENARIO.rule, keep_bad_channels=True)


def compute_accuracy(classifier, dataset, row_indices, transform=np.asarray):
    features = transform(compute_lda_input(dataset, row_indices, classifier.filters))
    return np.mean(classifier.lda.predict(features) == dataset.labels[row_indices])


def print_recorded_scores(subject, paths, recordings):
    result = train_model(build_dataset(recordings), SCENARIO.prune_options)
    X, y, run_indices = mne_pipeline.read_windows(paths)
    peer_scores = cross_val_score(
        mne_pipeline.make_classifier(), X, y, groups=run_indices, cv=LeaveOneGroupOut()
    )
    print_row(
        subject,
        f"{result.verdict.keep.mean():.1%}",
        result.scores.accuracy,
        result.unpruned_scores.accuracy,
        f"{peer_scores.mean():.1%} ± {100 * peer_scores.std(ddof=1):.1f}",
    )


def evaluate_with_artifacts(subject_number, recordings, seed_count):
    """Return the mean accuracy on clean test runs with no pruning, auto, the oracle and cv."""
    clean = build_dataset(recordings)
    end_times = [extract_cued_windows(run, SCENARIO.features).end_times for run in recordings]
    accuracies = []
    for seed in range(seed_count):
        runs_and_masks = [
            add_artifacts(run, end_times[index], [subject_number, index, seed])
            for index, run in enumerate(recordings)
        ]
        runs, masks = zip(*runs_and_masks, strict=True)
        contaminated = build_dataset(runs)
        has_artifact = np.concatenate(masks)
        for train_rows, test_rows in LeaveOneGroupOut().split(clean.features, groups=clean.runs):
            keep = detect_outliers(contaminated.rule_input[train_rows], "auto").keep
            selections = train_rows, train_rows[keep], train_rows[~has_artifact[train_rows]]
            classifiers = [fit_classifier(contaminated, rows) for rows in selections]
            accuracies.append([compute_accuracy(c, clean, test_rows) for c in classifiers])
            verdict, classifier, *_ = fit_pipeline(contaminated, SCENARIO.prune_options, train_rows)
            transform = verdict.bounds.transform
            accuracies[-1].append(compute_accuracy(classifier, clean, test_rows, transform))
    return np.mean(accuracies, axis=0)


def print_artifact_scores(name, unpruned, pruned, oracle, selected):
    recovered = "too small to measure"
    if oracle - unpruned > MIN_RECOVERABLE_ACCURACY:
        recovered = f"{(pruned - unpruned) / (oracle - unpruned):.0%}"
    print_row(
        name, f"{unpruned:.1%}", f"{pruned:.1%}", f"{oracle:.1%}", recovered, f"{selected:.1%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    subjects = [path.name[:4] for path in sorted(arguments.directory.glob("S???R04.edf"))]
    paths = {
        subject: [arguments.directory / f"{subject}R{run:02}.edf" for run in (4, 8, 12)]
        for subject in subjects
    }
    recordings = {subject: list(map(read_recording, paths[subject])) for subject in subjects}

    columns = "Kept", "outlierbox", "Without pruning", "MNE and scikit-learn"
    print_heading("As recorded", "Subject", *columns)
    for subject in subjects:
        print_recorded_scores(subject, paths[subject], recordings[subject])

    columns = "No pruning", "`auto`", "Oracle", "Loss recovered", f"`{SCENARIO.rule}`"
    print_heading("With simulated artifacts", "Subject", *columns)
    results = []
    for subject in subjects:
        accuracies = evaluate_with_artifacts(int(subject[1:]), recordings[subject], arguments.seeds)
        print_artifact_scores(subject, *accuracies)
        results.append(accuracies)
    print_artifact_scores("mean", *np.mean(results, axis=0))


if __name__ == "__main__":
    main()
