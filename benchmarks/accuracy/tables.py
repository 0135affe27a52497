"""The clean rows that each rule keeps in tables, and the outliers that it detects.

DIRECTORY holds labelled tables from ADBench, as .npz files with `X` and `y` (1 for an anomaly).
Without it, only the results on simulated data are printed.
"""

import argparse
import sys
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

from benchmarks.support.tables import format_percent, print_heading, print_row
from outlierbox.core import detect_outliers
from outlierbox.core.rules import RULES

SEEDS = range(10)
UNSUPERVISED_RULES = [rule for rule in RULES if rule not in ("mislabelled", "none", "repair", "cv")]


def run_correlation_trial(reversed_pairs, rng, row_count, column_count):
    """Correlate column pairs at 0.95, and give `reversed_pairs` opposite signs in 2 % of rows."""
    X = rng.normal(size=(row_count, column_count))
    X[:, 1::2] = 0.95 * X[:, ::2] + np.sqrt(1 - 0.95**2) * X[:, 1::2]
    is_outlier = np.arange(row_count) % 50 == 0
    values = rng.choice([-1.5, 1.5], (is_outlier.sum(), column_count // 2))[:, reversed_pairs]
    X[is_outlier, : 2 * values.shape[1]] = np.kron(values, [1, -1])
    return detect_outliers(X, "mahalanobis").keep, is_outlier


def run_label_noise_trial(rng, row_count, column_count):
    """Separate two classes by six standard deviations, and flip 5 % of the labels."""
    y = np.arange(row_count) % 2
    X = rng.normal(size=(row_count, column_count)) + y[:, None] * 6 / np.sqrt(column_count)
    is_flipped = rng.permutation(row_count) < row_count // 20
    return detect_outliers(X, "mislabelled", labels=y ^ is_flipped).keep, is_flipped


def evaluate_clean_tables():
    tables = {
        f"{distribution} × {column_count}": getattr(np.random.default_rng(0), distribution)(
            size=(1000, column_count)
        )
        for distribution, column_count in product(("normal", "lognormal"), (3, 64, 700))
    }
    print_heading("Percent kept of 1,000 clean simulated rows", "Rule", *tables)
    for rule in UNSUPERVISED_RULES:
        kept_fractions = (detect_outliers(X, rule).keep.mean() for X in tables.values())
        print_row(f"`{rule}`", *map(format_percent, kept_fractions))


def evaluate_simulated_outliers():
    print_heading("Simulated outliers, percent over ten seeds", "Case", "Found", "Others discarded")
    trials = {
        "`mahalanobis`, every pair reversed": partial(run_correlation_trial, slice(None)),
        "`mahalanobis`, one pair reversed": partial(run_correlation_trial, slice(1)),
        "`mislabelled`": run_label_noise_trial,
    }
    for name, run_trial in trials.items():
        for row_count, column_count in (1000, 2), (1000, 64), (200, 256):
            rates = []
            for seed in SEEDS:
                keep, is_outlier = run_trial(np.random.default_rng(seed), row_count, column_count)
                rates.append([np.mean(~keep[is_outlier]), np.mean(~keep[~is_outlier])])
            description = f"{name}, {row_count} × {column_count}"
            print_row(description, *map(format_percent, np.mean(rates, axis=0)))


def evaluate_labelled_tables(directory):
    tables = [dict(np.load(path)) for path in sorted(directory.glob("*.npz"))]
    if not tables:
        sys.exit(f"{directory} holds no .npz file")
    columns = "Mean F1", "Mean % discarded", "Maximum % discarded"
    print_heading(f"{len(tables)} labelled tables", "Rule", *columns)
    for rule in UNSUPERVISED_RULES:
        f1_scores = []
        discarded_fractions = []
        for table in tables:
            is_discarded = ~detect_outliers(table["X"], rule).keep
            f1_scores.append(f1_score(table["y"] == 1, is_discarded))
            discarded_fractions.append(is_discarded.mean())
        print_row(
            f"`{rule}`",
            f"{np.mean(f1_scores):.3f}",
            format_percent(np.mean(discarded_fractions)),
            format_percent(max(discarded_fractions)),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path)
    directory = parser.parse_args().directory
    evaluate_clean_tables()
    evaluate_simulated_outliers()
    if directory:
        evaluate_labelled_tables(directory)


if __name__ == "__main__":
    main()
