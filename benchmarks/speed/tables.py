"""`outlierbox prune` of CSV and Parquet files against a Polars script, each as a whole process."""

import argparse
from functools import partial

import numpy as np
import polars as pl

from benchmarks.support.servers import make_temporary_directory
from benchmarks.support.tables import format_shape, print_timing_heading, print_timing_row
from benchmarks.support.timing import measure_best_time, run_python

# The format, the row count and the feature count.
CASES = [
    ("csv", 100_000, 64),
    ("csv", 1_000_000, 8),
    ("parquet", 500_000, 64),
    ("parquet", 2_000_000, 8),
]

POLARS_SCRIPT = """
import sys
import polars as pl
table_format, input_path, output_path = sys.argv[1:]
table = getattr(pl, f"read_{table_format}")(input_path)
features = pl.exclude("time", "label")
low, high = (features.quantile(level, "linear") for level in (0.01, 0.99))
kept = table.filter(pl.all_horizontal(features.is_between(low, high)))
getattr(kept, f"write_{table_format}")(output_path)
"""


def time_process(duration_seconds, *arguments):
    return measure_best_time(partial(run_python, *arguments), duration_seconds)[0]


def write_table(path, row_count, column_count):
    rng = np.random.default_rng(column_count)
    metadata = pl.DataFrame(
        {"time": np.arange(row_count) / 16, "label": rng.choice(["left", "right"], row_count)}
    )
    table = metadata.hstack(pl.from_numpy(rng.standard_normal((row_count, column_count))))
    getattr(table, f"write_{path.suffix[1:]}")(path)


def compare_with_polars(directory, table_format, shape, duration_seconds):
    table_path, output_path, expected_path = (
        directory / f"{stem}.{table_format}" for stem in ("table", "kept", "expected")
    )
    write_table(table_path, *shape)
    arguments = "prune", table_path, "--rule", "quantile:linear", "-o", output_path
    seconds = time_process(duration_seconds, "-m", "outlierbox", *arguments)
    peer_arguments = table_format, table_path, expected_path
    peer_seconds = time_process(duration_seconds, "-c", POLARS_SCRIPT, *peer_arguments)
    read_frame = getattr(pl, f"read_{table_format}")
    assert read_frame(output_path).equals(read_frame(expected_path)), "Polars keeps other rows"
    print_timing_row(f".{table_format}, {format_shape(shape)}", seconds, "Polars", peer_seconds)


def measure_startup(directory, duration_seconds):
    table_path = directory / "small.csv"
    write_table(table_path, 1000, 8)
    import_seconds = time_process(duration_seconds, "-c", "import numpy, polars")
    for rule in "quantile", "auto", "mahalanobis":
        arguments = "prune", table_path, "--rule", rule, "-o", directory / "kept.csv"
        seconds = time_process(duration_seconds, "-m", "outlierbox", *arguments)
        description = f".csv, 1,000×8, {rule}"
        print_timing_row(description, seconds, "importing NumPy and Polars", import_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies rows and durations")
    scale = parser.parse_args().scale
    print_timing_heading("`outlierbox prune`, file to file")
    with make_temporary_directory() as directory:
        measure_startup(directory, 2 * scale)
        for table_format, row_count, column_count in CASES:
            shape = int(row_count * scale), column_count
            compare_with_polars(directory, table_format, shape, 6 * scale)


if __name__ == "__main__":
    main()
