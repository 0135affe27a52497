"""How much each rule and each peer improves shrinkage LDA on real EEG from other labs.

DIRECTORY holds the recordings that docs/validation.md credits, in the format that
`benchmarks.support.independent_recordings` describes. Each method is fitted on the training folds,
and every test trial is scored. Without DIRECTORY, only scikit-learn's tables are scored.
"""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from sklearn import datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold

import outlierbox as ob
from benchmarks.support.independent_recordings import read_recording
from benchmarks.support.tables import format_mean_with_error, print_heading, print_row

TABLE_RULES = ["none", "quantile", "auto", "repair", "cv"]
EPOCH_RULES = {"amplitude": "amplitude", "±100 µV": "amplitude:peak=100"}
TABLE_NAMES = ["iris", "wine", "digits", "breast_cancer"]
METRICS = {"auc": "AUC", "accuracy": "balanced accuracy"}
LARGE_LOSS_POINTS = 5
SHUFFLE_COUNT = 20
MIN_TRAINING_ROWS_PER_CLASS = 2


def select_development_paths(paths):
    """Return the half of the recordings on which the constants of `repair` and `cv` were chosen."""
    cueing_paths = [path for path in paths if path.stem.startswith("cueing")]
    patterns = "muse_*-s0[12]-*", "exo_s0[1-6].npz"
    return {*cueing_paths[::2], *(path for path in paths if any(map(path.match, patterns)))}


def score_lda(train_values, train_labels, test_values, test_labels):
    """Return the one-against-rest AUC and the balanced accuracy under equal priors, in percent."""
    lda = LinearDiscriminantAnalysis("lsqr", "auto").fit(train_values, train_labels)
    scores = lda.decision_function(test_values)
    if scores.ndim == 1:
        scores = np.column_stack([np.zeros_like(scores), scores])
    scores -= np.log(lda.priors_)
    aucs = [
        roc_auc_score(
            test_labels == label, scores[:, index] - logsumexp(np.delete(scores, index, 1), axis=1)
        )
        for index, label in enumerate(lda.classes_)
    ]
    accuracy = balanced_accuracy_score(test_labels, lda.classes_[scores.argmax(axis=1)])
    return {"auc": 100 * np.mean(aucs), "accuracy": 100 * accuracy}


def evaluate_methods(features, labels, splits, epoch_rejectors):
    """Yield a result per split and method. A rejector maps training rows to their keep mask."""
    for train_rows, test_rows in splits:
        train_values, train_labels = features[train_rows], labels[train_rows]
        cleaners = {}
        for rule in TABLE_RULES:
            verdict = ob.prune(train_values, rule, labels=train_labels)
            cleaners[rule] = verdict.keep, verdict.bounds.transform, verdict.selected_rule
        for name, reject_epochs in epoch_rejectors.items():
            cleaners[name] = reject_epochs(train_rows), np.asarray, name

        for method, (keep_mask, transform, selected_rule) in cleaners.items():
            class_counts = [np.sum(keep_mask[train_labels == label]) for label in set(labels)]
            if min(class_counts) < MIN_TRAINING_ROWS_PER_CLASS:
                keep_mask = np.ones_like(keep_mask)  # as a user would, who cannot train otherwise
            scores = score_lda(
                transform(train_values[keep_mask]),
                train_labels[keep_mask],
                transform(features[test_rows]),
                labels[test_rows],
            )
            yield {"method": method, "selected": selected_rule, "kept": keep_mask.mean(), **scores}


def make_epoch_rejectors(recording, peers):
    def apply_rule(rule, rows):
        return ob.prune(recording.epochs[rows], rule).keep

    def apply_peer(run_peer, rows):
        return run_peer(recording.epochs[rows], recording.rate, recording.band)

    rejectors = {name: partial(apply_rule, rule) for name, rule in EPOCH_RULES.items()}
    return rejectors | {name: partial(apply_peer, run_peer) for name, run_peer in peers.items()}


def has_class_artifact_warning(features, labels):
    messages = ob.prune(features, "none", labels=labels).summary().warnings
    return any(message.startswith("Artifacts follow the class") for message in messages)


def compute_gains(results):
    """Return each recording's mean over its folds, with scores as changes from `none`."""
    keys = ["data_set", "part", "recording", "method"]
    means = results.groupby(keys, sort=False)[["kept", *METRICS]].mean()
    for metric in METRICS:
        baseline = means[metric].xs("none", level="method")
        means[metric] -= baseline.reindex(means.index.droplevel("method")).to_numpy()
    return means.reset_index().query("method != 'none'")


def print_overall_gains(title, gains):
    columns = "Kept, %", "AUC", "Balanced accuracy", "Worst AUC", f"Lose over {LARGE_LOSS_POINTS}"
    print_heading(f"{title} ({gains['recording'].nunique()})", "Method", *columns)
    for method, rows in gains.groupby("method", sort=False):
        print_row(
            method,
            f"{100 * rows['kept'].mean():.0f}",
            *(format_mean_with_error(rows[metric].to_numpy()) for metric in METRICS),
            f"{rows['auc'].min():+.1f}",
            str(np.sum(rows["auc"] < -LARGE_LOSS_POINTS)),
        )


def print_gains_by_data_set(gains):
    counts = gains.groupby("data_set", sort=False)["recording"].nunique()
    columns = [name if count == 1 else f"{name} ({count})" for name, count in counts.items()]
    print_heading(f"Change in {' / '.join(METRICS.values())}, by data set", "Method", *columns)
    for method, rows in gains.groupby("method", sort=False):
        means = rows.groupby("data_set", sort=False)[[*METRICS]].mean().to_numpy()
        print_row(method, *(f"{auc:+z.1f} / {accuracy:+z.1f}" for auc, accuracy in means))


def evaluate_recordings(paths, peers):
    development_paths = select_development_paths(paths)
    rng = np.random.default_rng(0)
    records, warned_names, shuffled_warnings = [], [], []
    for path in paths:
        print(path.stem, end=" ", file=sys.stderr, flush=True)
        recording = read_recording(path)
        features, labels = recording.features, recording.labels
        keys = {
            "data_set": path.stem.split("-")[0] if "-" in path.stem else path.stem.split("_")[0],
            "part": "Development" if path in development_paths else "Held-out",
            "recording": path.stem,
        }
        rejectors = make_epoch_rejectors(recording, peers)
        records += [
            keys | r for r in evaluate_methods(features, labels, recording.splits, rejectors)
        ]
        if has_class_artifact_warning(features, labels):
            warned_names.append(path.stem)
        for _ in range(SHUFFLE_COUNT):
            shuffled_warnings.append(has_class_artifact_warning(features, rng.permutation(labels)))

    results = pd.DataFrame(records)
    gains = compute_gains(results)
    print_overall_gains("All recordings", gains)
    for part, part_gains in gains.groupby("part"):
        print_overall_gains(f"{part} recordings", part_gains)
    is_warned = gains["recording"].isin(warned_names)
    print_overall_gains("Recordings whose artifacts do not follow the class", gains[~is_warned])
    print_gains_by_data_set(gains)
    selection_counts = results.query("method == 'cv'")["selected"].value_counts()
    print(f"\nFolds in which cv selected each rule: {selection_counts.to_dict()}")
    large_losses = gains.query(f"method == 'cv' and auc < -{LARGE_LOSS_POINTS}")
    baseline_aucs = results.query("method == 'none'").groupby("recording")["auc"].mean()
    for name, gain in zip(large_losses["recording"], large_losses["auc"], strict=True):
        print(f"Large loss under cv: {name}, {gain:+.1f} from an AUC of {baseline_aucs[name]:.1f}")
    print(f"Artifacts follow the class in: {', '.join(warned_names)}")
    print(f"With shuffled labels: {sum(shuffled_warnings)} of {len(shuffled_warnings):,}")


def evaluate_tables():
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=4, random_state=0)
    records = []
    for name in TABLE_NAMES:
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        keys = {"data_set": name, "part": "", "recording": name}
        records += [keys | result for result in evaluate_methods(X, y, folds.split(X, y), {})]
    print_gains_by_data_set(compute_gains(pd.DataFrame(records)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--no-peers", action="store_true", help="skip autoreject and pyRiemann")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ob.PruningWarning)
    if arguments.directory:
        paths = sorted(arguments.directory.glob("*.npz"))
        if not paths:
            sys.exit(f"{arguments.directory} holds no .npz file")
        peers = {}
        if not arguments.no_peers:
            from benchmarks.baselines.epoch_rejection import PEERS, run_grouped_potato_field

            # PotatoField has no default set of potatoes, and its result depends on the set.
            peers = PEERS | {"PotatoField, grouped": run_grouped_potato_field}
        evaluate_recordings(paths, peers)
    evaluate_tables()


if __name__ == "__main__":
    main()
