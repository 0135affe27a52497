"""Cost at 1×, 10× and 100× rows, a table larger than the memory used, and Dask.

Needs about 2.5 times `--gib` of free space in the temporary directory. Memory is measured on Linux.
"""

import argparse
import subprocess
import sys
import time
from functools import partial

import dask.array as da
import numpy as np
import polars as pl
from distributed import Client, LocalCluster, wait

import outlierbox as ob
from benchmarks.support.servers import make_temporary_directory
from benchmarks.support.tables import (
    format_duration,
    format_shape,
    print_heading,
    print_row,
    print_timing_heading,
    print_timing_row,
)
from benchmarks.support.timing import (
    measure_best_time,
    measure_peak_bytes,
    track_peak_anonymous_bytes,
)

COLUMN_COUNT = 64
BLOCK_ROWS = 1 << 17
MIB = 1 << 20
RULES = ["quantile", "zscore", "modzscore", "auto"]


def measure_growth(base_row_count):
    title = f"`prune` in memory, {COLUMN_COUNT} columns of float64"
    print_heading(title, "Rule", "Rows", "Time", "Per row", "Extra memory")
    X = np.random.default_rng(0).standard_normal((100 * base_row_count, COLUMN_COUNT))
    for rule in RULES:
        for row_count in base_row_count, 10 * base_row_count, 100 * base_row_count:
            prune = partial(ob.prune, X[:row_count], rule)
            seconds, _ = measure_best_time(prune)
            print_row(
                rule,
                f"{row_count:,}",
                format_duration(seconds),
                f"{seconds / row_count * 1e9:.0f} ns",
                f"{measure_peak_bytes(prune) / MIB:,.1f} MiB",
            )


def iter_blocks(X):
    return (X[start : start + BLOCK_ROWS] for start in range(0, len(X), BLOCK_ROWS))


def measure_command(*arguments):
    """Return the wall time and the peak anonymous memory of an `outlierbox` command."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "outlierbox", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    with track_peak_anonymous_bytes(process.pid) as peak_bytes:
        assert process.wait() == 0
    return time.perf_counter() - start, peak_bytes[0]


def assert_exact_output(X, bounds, read_kept_rows):
    """Check by counting that each limit has its rank, and that the output is the rows within."""
    limits = np.array([bounds.low, bounds.high])[:, None]
    less_counts = 0
    less_or_equal_counts = 0
    kept_count = 0
    for block in iter_blocks(X):
        less_counts += (block < limits).sum(axis=1)
        less_or_equal_counts += (block <= limits).sum(axis=1)
        expected = block[((limits[0] <= block) & (block <= limits[1])).all(axis=1)]
        assert np.array_equal(read_kept_rows(kept_count, kept_count + len(expected)), expected)
        kept_count += len(expected)
    ranks = np.array([[int(0.01 * len(X))], [int(0.99 * len(X)) - 1]])
    assert ((less_counts <= ranks) & (ranks < less_or_equal_counts)).all()
    assert not len(read_kept_rows(kept_count, kept_count + 1))


def measure_out_of_core(directory, gib):
    title = "`outlierbox prune` from file to file, default rule"
    print_heading(title, "Input", "Values", "Rows", "Time", "Peak anonymous memory")
    shape = int(gib * 2**30 / 8 / COLUMN_COUNT), COLUMN_COUNT
    X = np.lib.format.open_memmap(directory / "table.npy", "w+", np.float64, shape)
    (directory / "table.parquet").mkdir()
    rng = np.random.default_rng(0)
    for index, block in enumerate(iter_blocks(X)):
        rng.standard_normal(out=block)
        pl.from_numpy(np.asarray(block)).write_parquet(directory / f"table.parquet/{index}.parquet")
    X.flush()
    readers = {
        "npy": lambda path, start, stop: np.load(path, mmap_mode="r")[start:stop],
        "parquet": lambda path, start, stop: pl.scan_parquet(path)[start:stop].collect().to_numpy(),
    }
    bounds_path = directory / "bounds.json"
    for suffix, read_rows in readers.items():
        output_path = directory / f"kept.{suffix}"
        seconds, peak_bytes = measure_command(
            "prune", directory / f"table.{suffix}", "-o", output_path, "--save-bounds", bounds_path
        )
        assert_exact_output(X, ob.Bounds.load(bounds_path), partial(read_rows, output_path))
        output_path.unlink()
        memory = f"{peak_bytes / MIB:,.0f} MiB"
        print_row(f".{suffix}", f"{gib:g} GiB", f"{len(X):,}", format_duration(seconds), memory)


def prune_with_dask(X):
    low, high = da.quantile(X.rechunk({0: -1, 1: "auto"}), [0.01, 0.99], axis=0)
    return ((low <= X) & (high >= X)).all(axis=1).compute()


def measure_dask(base_row_count):
    print_timing_heading("`prune` on a Dask array, two worker processes")
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster):
        for row_count in 10 * base_row_count, 100 * base_row_count:
            shape = row_count, COLUMN_COUNT
            X = da.random.default_rng(0).standard_normal(shape, chunks=(BLOCK_ROWS, COLUMN_COUNT))
            X = X.persist()
            wait(X)
            seconds, verdict = measure_best_time(partial(ob.prune, X, "quantile:linear"), 3)
            peer_seconds, expected = measure_best_time(partial(prune_with_dask, X), 3)
            assert (verdict.keep == expected).all(), "dask.array keeps other rows"
            peer_name = "rechunk, quantile, compare"
            print_timing_row(format_shape(shape), seconds, peer_name, peer_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40_000, help="rows at 1×")
    parser.add_argument("--gib", type=float, default=8, help="size of the large table")
    arguments = parser.parse_args()
    measure_growth(arguments.rows)
    with make_temporary_directory() as directory:
        measure_out_of_core(directory, arguments.gib)
    measure_dask(arguments.rows)


if __name__ == "__main__":
    main()
