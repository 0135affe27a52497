"""`cv` on a simulated table beside ten LDA fits, and `repair` of one online vector."""

import argparse
import time
from functools import partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import outlierbox as ob
from benchmarks.support.tables import format_duration, print_timing_heading, print_timing_row
from benchmarks.support.timing import measure_best_time

ROW_COUNT = 1200
COLUMN_COUNT = 500
SOURCE_COUNT = 20
VECTOR_LENGTH = 64
LDA_FIT_COUNT = 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="CPU time of all threads, not wall time")
    clock = time.process_time if parser.parse_args().cpu else time.perf_counter
    rng = np.random.default_rng(0)
    labels = np.arange(ROW_COUNT) % 2
    noise = rng.standard_normal((ROW_COUNT, COLUMN_COUNT)) + 0.1 * labels[:, None]
    sources = rng.standard_t(3, (ROW_COUNT, SOURCE_COUNT))
    correlated = noise + sources @ rng.standard_normal((SOURCE_COUNT, COLUMN_COUNT))

    print_timing_heading(f"`cv` on {ROW_COUNT:,}×{COLUMN_COUNT} simulated values")
    lda = LinearDiscriminantAnalysis("lsqr", "auto")
    for description, X in ("independent columns", noise), ("correlated columns", correlated):
        seconds, _ = measure_best_time(partial(ob.prune, X, "cv", labels=labels), 2, clock=clock)
        lda_seconds, _ = measure_best_time(partial(lda.fit, X, labels), clock=clock)
        peer_name = f"{LDA_FIT_COUNT} shrinkage LDA fits"
        print_timing_row(description, seconds, peer_name, LDA_FIT_COUNT * lda_seconds)

    X = correlated[:, :VECTOR_LENGTH]
    transform = ob.prune(X, "repair", labels=labels).bounds.transform
    seconds, _ = measure_best_time(lambda: [transform(vector) for vector in X], clock=clock)
    print(
        f"\n`bounds.transform`, one vector of {VECTOR_LENGTH}: {format_duration(seconds / len(X))}"
    )


if __name__ == "__main__":
    main()
