"""How much each rule improves shrinkage LDA on band powers of motor imagery, run by run.

ARCHIVE is a .npz file with one row per window: `y`, `subject`, `run`, `trial`, and a table for each
name in `TABLE_KEYS`. docs/validation.md describes the tables and credits the recordings.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut

import outlierbox as ob
from benchmarks.accuracy.independent_eeg import METRICS, score_lda
from benchmarks.support.tables import format_mean_with_error, print_heading, print_row

RULES = ["none", "auto", "repair", "cv"]
TABLE_KEYS = [
    f"{features}_{condition}"
    for features in ("motor9_raw", "all64_log")
    for condition in ("recorded", "art10", "severe10")
]


def score_subject(X, y, runs, trials):
    """Return the mean scores over the held-out runs, shape (rule_count, metric_count)."""
    scores = []
    for train_rows, test_rows in LeaveOneGroupOut().split(X, groups=runs):
        for rule in RULES:
            verdict = ob.prune(X[train_rows], rule, labels=y[train_rows], groups=trials[train_rows])
            result = score_lda(
                verdict.get_values(),
                y[train_rows][verdict.keep],
                verdict.bounds.transform(X[test_rows]),
                y[test_rows],
            )
            scores.append([result[metric] for metric in METRICS])
    return np.reshape(scores, (-1, len(RULES), len(METRICS))).mean(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    stored = dict(np.load(parser.parse_args().archive))
    warnings.simplefilter("ignore", ob.PruningWarning)
    subject_masks = [stored["subject"] == subject for subject in np.unique(stored["subject"])]
    title = f"Change in {' / '.join(METRICS.values())} ({len(subject_masks)} subjects)"
    print_heading(title, "Table", "AUC under none", *RULES[1:], "Worst AUC under cv")
    for table_key in TABLE_KEYS:
        arrays = [stored[key] for key in (table_key, "y", "run", "trial")]
        scores = np.array(
            [score_subject(*(array[mask] for array in arrays)) for mask in subject_masks]
        )
        gains = (scores[:, 1:] - scores[:, :1]).transpose(1, 2, 0)
        print_row(
            table_key,
            f"{scores[:, 0, 0].mean():.1f}",
            *(" / ".join(map(format_mean_with_error, rule_gains)) for rule_gains in gains),
            f"{gains[-1, 0].min():+.1f}",
        )


if __name__ == "__main__":
    main()
