"""`prune` and `compare` on simulated arrays, beside NumPy, Polars and scikit-learn.

The parts `small` and `compare` each take under half a minute.
"""

import argparse
import time
from functools import partial

import numpy as np
import polars as pl
from sklearn.ensemble import IsolationForest

import outlierbox as ob
from benchmarks.baselines.array_rules import NUMPY_RULES, POLARS_RULES, apply_polars_rule
from benchmarks.speed.compare import time_compare
from benchmarks.support.tables import format_shape, print_timing_heading, print_timing_row
from benchmarks.support.timing import measure_best_time

TABLE_SHAPES = [(500, 30), (3000, 40), (20_000, 64), (100_000, 64), (1_000_000, 64)]
EPOCH_SHAPES = [(100, 64, 640), (500, 64, 250), (1000, 8, 250)]
SMALL_CASES = [
    ("quantile", (330, 6)),
    ("quantile", (330, 64)),
    ("quantile", (200, 2000)),
    ("modzscore", (700, 48)),
]
COLUMN_MAJOR_SHAPES = [(3000, 40), (20_000, 64), (100_000, 64)]
PER_CLASS_SHAPE = (4000, 32)
CLASS_COUNT = 40
PARTS = ("large", "small", "compare")
MAX_NUMPY_ROWS = 100_000  # above this, NumPy is several times slower than Polars


def time_call(clock, function):
    return measure_best_time(function, duration_seconds=0.25, max_repeats=1000, clock=clock)[0]


def compare_with_fastest(clock, description, function, peers):
    seconds = time_call(clock, function)
    peer_seconds, peer_name = min((time_call(clock, peer), name) for name, peer in peers.items())
    print_timing_row(description, seconds, peer_name, peer_seconds)


def time_univariate_rules(clock, X):
    shape = format_shape(X.shape)
    for rule in "quantile", "iqr", "modzscore", "keep":
        peers = {"Polars": partial(apply_polars_rule, rule, X)}
        if len(X) <= MAX_NUMPY_ROWS:
            peers["NumPy"] = partial(NUMPY_RULES[rule], X)
            assert (ob.prune(X, rule).keep == peers["NumPy"]()).all(), f"{rule} differs at {shape}"
        compare_with_fastest(clock, f"`{rule}`, {shape}", partial(ob.prune, X, rule), peers)
    time_column_major(clock, X)


def time_column_major(clock, X):
    shape = format_shape(X.shape)
    column_major = np.asfortranarray(X)
    frame = pl.from_numpy(column_major)
    peers = {"Polars on its own frame": partial(POLARS_RULES["quantile"], frame)}
    description = f"`quantile`, {shape}, column-major"
    compare_with_fastest(clock, description, partial(ob.prune, column_major), peers)


def time_multivariate_rules(clock, X):
    """Time on correlated columns, which is the slowest case for `auto`."""
    X = X + 2 * X[:, :1] + np.roll(X, 1, axis=1)
    forest = IsolationForest(n_jobs=-1, random_state=0)
    forest_seconds = time_call(clock, partial(forest.fit_predict, X))
    for rule in "auto", "mahalanobis":
        seconds = time_call(clock, partial(ob.prune, X, rule))
        description = f"`{rule}`, {format_shape(X.shape)}"
        print_timing_row(description, seconds, "IsolationForest", forest_seconds)


def apply_numpy_quantiles_per_class(X, y):
    keep_mask = np.empty(len(X), bool)
    for label in np.unique(y):
        is_member = y == label
        keep_mask[is_member] = NUMPY_RULES["quantile"](X[is_member])
    return keep_mask


def time_small_tables(clock):
    """`prune` includes the diagnostics behind its warnings, which the peers lack."""
    rng = np.random.default_rng(0)
    print_timing_heading("`prune` on small simulated arrays")
    for rule, shape in SMALL_CASES:
        X = rng.standard_normal(shape)
        peers = {"NumPy": partial(NUMPY_RULES[rule], X)}
        description = f"`{rule}`, {format_shape(shape)}"
        compare_with_fastest(clock, description, partial(ob.prune, X, rule), peers)

    X = rng.standard_normal(PER_CLASS_SHAPE)
    y = rng.integers(CLASS_COUNT, size=len(X))
    peers = {"NumPy": partial(apply_numpy_quantiles_per_class, X, y)}
    description = f"`quantile`, {format_shape(X.shape)}, {CLASS_COUNT} classes"
    compare_with_fastest(clock, description, partial(ob.prune, X, labels=y, per_class=True), peers)

    for shape in COLUMN_MAJOR_SHAPES:
        time_column_major(clock, rng.standard_normal(shape))


def time_large_tables(clock, max_rows):
    rng = np.random.default_rng(0)
    print_timing_heading("`prune` on simulated arrays, beside the faster peer")
    time_multivariate_rules(clock, rng.standard_normal((330, 64)))
    for row_count, column_count in TABLE_SHAPES:
        if row_count <= max_rows:
            X = rng.standard_normal((row_count, column_count))
            time_univariate_rules(clock, X)
            if column_count == 64:
                time_multivariate_rules(clock, X)
    for shape in EPOCH_SHAPES:
        epochs = rng.standard_normal(shape)
        peers = {"`numpy.ptp` alone": partial(np.ptp, epochs, axis=2)}
        description = f"`amplitude`, {format_shape(shape)}"
        compare_with_fastest(clock, description, partial(ob.prune, epochs, "amplitude"), peers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    parser.add_argument("--cpu", action="store_true", help="CPU time of all threads, not wall time")
    parser.add_argument("--max-rows", type=int, default=TABLE_SHAPES[-1][0])
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu else time.perf_counter
    parts = arguments.parts or PARTS
    if "large" in parts:
        time_large_tables(clock, arguments.max_rows)
    if "small" in parts:
        time_small_tables(clock)
    if "compare" in parts:
        time_compare(clock)


if __name__ == "__main__":
    main()
