"""Every feature through every interface, small and large, on simulated inputs of many kinds.

Each row is compared with the fastest peer, or with one read of the data where there is no peer.
Name some parts to run only those. Cases that other scripts in this directory time are omitted.
"""

import argparse
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
from PIL import Image

import outlierbox as ob
from benchmarks.baselines.array_rules import NUMPY_RULES, apply_polars_rule
from benchmarks.support.servers import make_temporary_directory, run_server
from benchmarks.support.tables import format_shape, print_timing_heading, print_timing_row
from benchmarks.support.timing import measure_best_time, run_python
from outlierbox.adapters.sklearn import OutlierBox
from outlierbox.core.rules import RULES
from outlierbox.images import Outliers

ROW_COUNTS = 3_000, 100_000
EPOCHS_SHAPE = 500, 64, 250
RNG = np.random.default_rng(7)
SCENARIO_DIRECTORY = Path(__file__).resolve().parents[2] / "scenarios"

run_outlierbox = partial(run_python, "-m", "outlierbox")


def simulate_powers(row_count, column_count=40):
    return RNG.lognormal(sigma=0.5, size=(row_count, column_count))


TABLE_FACTORIES = {
    "float32": lambda count: simulate_powers(count).astype(np.float32),
    "int32": lambda count: (simulate_powers(count) * 1e4).astype(np.int32),
    "strided": lambda count: simulate_powers(count, 80)[:, ::2],
    "many ties": lambda count: (simulate_powers(count) * 5).round(),
    "drifting": lambda count: simulate_powers(count) + np.linspace(0, 9, count)[:, None],
    "very wide": lambda count: simulate_powers(max(count // 100, 100), min(count, 4000)),
}


def time_call(function, *arguments, **options):
    return measure_best_time(partial(function, *arguments, **options), duration_seconds=0.15)[0]


def compare_with_read(functions, X):
    read_seconds = time_call(X.sum)
    for name, function in functions.items():
        function()  # the first call imports modules
        description = f"{name}, {format_shape(X.shape)}"
        print_timing_row(description, time_call(function), "one read", read_seconds)


def compare_with_copy(description, table_path, *options):
    output_path = table_path.with_stem("kept")
    seconds = time_call(run_outlierbox, "prune", table_path, "-o", output_path, *options)
    script = "import shutil, sys, numpy; shutil.copy(*sys.argv[1:])"
    copy_seconds = time_call(run_python, "-c", script, table_path, output_path)
    print_timing_row(description, seconds, "import NumPy, copy", copy_seconds)


def time_rules():
    print_timing_heading("Rules in Python")
    for table_kind, make_table in TABLE_FACTORIES.items():
        for X in map(make_table, ROW_COUNTS):
            for rule, numpy_rule in NUMPY_RULES.items():
                peer_seconds, peer_name = min(
                    (time_call(numpy_rule, X), "NumPy"),
                    (time_call(apply_polars_rule, rule, X), "Polars"),
                )
                description = f"`{rule}`, {table_kind}, {format_shape(X.shape)}"
                print_timing_row(description, time_call(ob.prune, X, rule), peer_name, peer_seconds)


def prune_per_class_with_numpy(X, y):
    keep = np.empty(len(X), bool)
    order = y.argsort(kind="stable")
    for row_indices in np.split(order, np.flatnonzero(np.diff(y[order])) + 1):
        keep[row_indices] = NUMPY_RULES["quantile"](X[row_indices])
    return keep


def time_features_at_size(row_count):
    X = simulate_powers(row_count)
    y = RNG.integers(2, size=row_count)
    shape = format_shape(X.shape)
    for class_count in 2, 100:
        labels = RNG.integers(class_count, size=row_count)
        seconds = time_call(ob.prune, X, labels=labels, per_class=True)
        peer_seconds = time_call(prune_per_class_with_numpy, X, labels)
        print_timing_row(f"{class_count} classes, {shape}", seconds, "NumPy", peer_seconds)

    verdict = ob.prune(X, "keep:0.95", labels=y)
    low, high = verdict.bounds.range()
    seconds = time_call(verdict.bounds.check, X)
    peer_seconds = time_call(lambda: ((low <= X) & (high >= X)).all(axis=1))
    print_timing_row(f"`Bounds.check`, {shape}", seconds, "NumPy", peer_seconds)

    trials = np.arange(row_count) // 20
    functions = {
        f"`{rule}`": partial(ob.prune, X, rule, labels=y)
        for rule in RULES
        if rule not in NUMPY_RULES
    }
    functions |= {
        "`auto`, then `scores`": lambda: ob.prune(X, "auto").scores,
        "`keep`, then `scores`": lambda: ob.prune(X, "keep").scores,
        "whole groups": partial(ob.prune, X, groups=trials, whole_groups=True),
        "text labels": partial(ob.prune, X, labels=np.array(["left", "right"])[y]),
        "`Bounds.check` of `auto`": partial(ob.prune(X, "auto").bounds.check, X),
        "a Polars frame": partial(ob.prune, pl.from_numpy(X)),
        "a pandas frame": partial(ob.prune, pd.DataFrame(X)),
        "`reasons` for 5 %": verdict.reasons,
        "`explain` for 5 %": verdict.explain,
        "report": lambda: ob.Report(verdict)._repr_html_(),
        "`compare` of `auto` and none": partial(ob.compare, X, y, rules="auto"),
        "scikit-learn `fit_resample`": partial(OutlierBox().fit_resample, X, y),
    }
    compare_with_read(functions, X)


def time_features():
    print_timing_heading("Other features in Python")
    for row_count in ROW_COUNTS:
        time_features_at_size(row_count)


def time_epochs():
    print_timing_heading("Epochs with the rule `amplitude`")
    X = RNG.standard_normal(EPOCHS_SHAPE)
    y = RNG.integers(2, size=len(X))
    prune = partial(ob.prune, rule="amplitude")
    functions = {
        "float32": partial(prune, X.astype(np.float32)),
        "int16": partial(prune, (100 * X).astype(np.int16)),
        "column-major, as from MATLAB": partial(prune, np.asfortranarray(X)),
        "cropped in time": partial(prune, X[:, :, 10:-10]),
        "a Dask array": partial(prune, da.from_array(X, chunks=(100, -1, -1))),
        "`Bounds.check`": partial(prune(X).bounds.check, X),
        "scikit-learn `fit_resample`": partial(OutlierBox("amplitude").fit_resample, X, y),
        "report": lambda: ob.Report(prune(X))._repr_html_(),
    }
    compare_with_read(functions, X)
    with make_temporary_directory() as directory:
        path = directory / "epochs.npy"
        np.save(path, X)
        compare_with_copy(f"the command, {format_shape(X.shape)}", path, "--rule", "amplitude")


def time_files():
    print_timing_heading("`outlierbox prune` from file to file, as a whole process")
    for row_count in ROW_COUNTS:
        with make_temporary_directory() as directory:
            X = simulate_powers(row_count)
            source_path = directory / "source.npy"
            for suffix in "npy", "npz", "mat", "xlsx", "parquet":
                values = X[:10_000] if suffix == "xlsx" else X
                np.save(source_path, values)
                table_path = directory / f"table.{suffix}"
                run_outlierbox("prune", source_path, "--rule", "quantile:0,1", "-o", table_path)
                compare_with_copy(f".{suffix}, {format_shape(values.shape)}", table_path)
            for option, value in (
                ("--scores", "score"),
                ("--discarded", directory / "discarded.parquet"),
                ("--report", directory / "report.html"),
            ):
                description = f".parquet, `{option}`, {format_shape(X.shape)}"
                compare_with_copy(description, directory / "table.parquet", option, value)


def time_commands():
    print_timing_heading("Other commands, as a whole process")
    imports = "import numpy, zmq"
    import_seconds, _ = measure_best_time(partial(run_python, "-c", imports), duration_seconds=2)

    def start_server():
        with run_server():
            pass

    with make_temporary_directory() as directory:
        run_command = partial(run_outlierbox, cwd=directory)
        functions = {
            "`--help`": partial(run_command, "--help"),
            "`serve`, until it listens": start_server,
            "`demo`": partial(run_command, "demo"),
        }
        for name in "simulated.toml", "online.toml":
            functions[f"`run {name}`"] = partial(run_command, "run", SCENARIO_DIRECTORY / name)
        for description, function in functions.items():
            print_timing_row(description, measure_best_time(function)[0], imports, import_seconds)


def exchange_batch(X, sender, receiver):
    indices = np.arange(len(X))
    sender.send(X, labels=indices // 20 % 2, times=indices / 16, groups=indices // 20)
    sender.trigger()
    receiver.receive(timeout=120)


def time_box():
    print_timing_heading("The box's options, from sending one array to receiving the batch")
    for options in "--rule keep", "--rule auto", "--rule auto --per-class":
        with (
            run_server(*options.split()) as server,
            ob.Sender(server.port) as sender,
            ob.Receiver(server.port) as receiver,
        ):
            for X in map(simulate_powers, ROW_COUNTS):
                compare_with_read({f"`{options}`": partial(exchange_batch, X, sender, receiver)}, X)


def decode_images(directory):
    for path in directory.iterdir():
        Image.open(path).load()


def time_images():
    print_timing_heading("Images of noise, default method")
    for image_count, side in (50, 96), (1000, 200):
        arrays = RNG.integers(256, size=(image_count, side, side, 3), dtype=np.uint8)
        float_arrays = arrays / np.float32(255)
        compare_with_read({"float32": partial(Outliers().evaluate, float_arrays)}, float_arrays)
        with make_temporary_directory() as directory:
            for index, array in enumerate(arrays):
                Image.fromarray(array).save(directory / f"{index}.jpg")
            print_timing_row(
                f"{image_count:,} of {side} × {side}, JPEG, the command",
                time_call(run_outlierbox, "images", directory),
                "decode once",
                time_call(decode_images, directory),
            )


PARTS = {
    "rules": time_rules,
    "features": time_features,
    "epochs": time_epochs,
    "files": time_files,
    "commands": time_commands,
    "box": time_box,
    "images": time_images,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    for name in parser.parse_args().parts or PARTS:
        PARTS[name]()


if __name__ == "__main__":
    main()
