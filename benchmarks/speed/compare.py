"""Time `compare` against the same rules and folds with scikit-learn's shrinkage LDA."""

import time
import warnings
from functools import partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import outlierbox as ob
from benchmarks.support.tables import print_timing_heading, print_timing_row
from benchmarks.support.timing import measure_best_time
from outlierbox.bci.cross_validation import make_splits
from outlierbox.core.rules import COMPARED_RULES

ROW_COUNT = 1200
COLUMN_COUNT = 500
RULE_SETS = {"no rule": [], "quantile and repair": ["quantile", "repair"], "all": COMPARED_RULES}


def cross_validate_with_scikit_learn(X, y, rules):
    """Return the accuracies by rule and fold. Only the classifier is scikit-learn's."""
    accuracies = {rule: [] for rule in ["none", *rules]}
    for train_rows, test_rows in make_splits(y):
        for rule, fold_accuracies in accuracies.items():
            verdict = ob.prune(X[train_rows], rule, labels=y[train_rows])
            labels = y[train_rows][verdict.keep]
            if len(labels) > len(set(labels)) > 1:
                lda = LinearDiscriminantAnalysis("lsqr", "auto").fit(verdict.get_values(), labels)
                test_values = verdict.bounds.transform(X[test_rows])
                fold_accuracies.append(lda.score(test_values, y[test_rows]))
    return accuracies


def time_compare(clock):
    warnings.simplefilter("ignore")
    y = np.arange(ROW_COUNT) % 2
    X = np.random.default_rng(0).standard_t(4, (ROW_COUNT, COLUMN_COUNT)) + 0.1 * y[:, None]
    print_timing_heading(f"`compare` on {ROW_COUNT:,} × {COLUMN_COUNT} simulated values")
    for description, rules in RULE_SETS.items():
        seconds, comparison = measure_best_time(
            partial(ob.compare, X, y, rules=rules), max_repeats=3, clock=clock
        )
        peer_seconds, accuracies = measure_best_time(
            partial(cross_validate_with_scikit_learn, X, y, rules), max_repeats=3, clock=clock
        )
        np.testing.assert_allclose(comparison["none"].accuracy.per_fold, accuracies["none"])
        print_timing_row(description, seconds, "scikit-learn", peer_seconds)


def main():
    time_compare(time.perf_counter)


if __name__ == "__main__":
    main()
