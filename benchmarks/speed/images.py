"""The run time of image outlier detection, compared with DataEval and CleanVision.

    python -m benchmarks.speed.images PHOTOS files
    python -m benchmarks.speed.images PHOTOS arrays

PHOTOS is a directory of photos to crop. Run this in a separate environment that also has
`dataeval` (which needs torch) and `cleanvision`. Each baseline is timed with one process and with
one per core, and its shorter time counts. outlierbox always searches for duplicates; on files, so
do the baselines, and DataEval is also timed without.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.baselines.images import FileDataset, run_cleanvision, run_dataeval
from benchmarks.support.image_data import load_photos, make_random_crop, write_images
from benchmarks.support.tables import print_timing_heading, print_timing_row
from benchmarks.support.timing import measure_best_time
from outlierbox.images import Outliers


def time_outlierbox(method, images):
    """Return the best time in seconds, and the set of flagged indices."""

    def find_outliers_and_duplicates():
        result = Outliers(method).evaluate(images)
        return set(result.issues), result.copies  # `copies` is computed on access

    seconds, (flagged, _) = measure_best_time(find_outliers_and_duplicates, duration_seconds=3)
    return seconds, flagged


def time_baseline(run_baseline, find_duplicates):
    """Return the best time in seconds over the process counts, and the set of flagged indices."""
    timings = [
        measure_best_time(partial(run_baseline, process_count, find_duplicates), duration_seconds=2)
        for process_count in {1, os.cpu_count()}
    ]
    return min(timings, key=lambda timing: timing[0])


def compare_with_dataeval(description, images, dataeval_images, duplicate_modes=(False,)):
    seconds, flagged = time_outlierbox("adaptive", images)
    for find_duplicates in duplicate_modes:
        run_baseline = partial(run_dataeval, dataeval_images, "adaptive")
        baseline_seconds, baseline_flagged = time_baseline(run_baseline, find_duplicates)
        assert flagged == baseline_flagged, flagged ^ baseline_flagged
        baseline_name = "DataEval, with copies" if find_duplicates else "DataEval"
        print_timing_row(description, seconds, baseline_name, baseline_seconds)


def benchmark_arrays(make_crops):
    for image_count, side in [(5000, 32), (500, 256)]:
        arrays = np.array(make_crops(image_count, (side, side))).transpose(0, 3, 1, 2).copy()
        compare_with_dataeval(f"{len(arrays):,} arrays of {side} × {side}", arrays, arrays)


def benchmark_files(make_crops):
    with tempfile.TemporaryDirectory() as directory:
        write_images(directory, make_crops(300, (640, 480)), ".jpg")
        paths = sorted(map(str, Path(directory).iterdir()))
        description = f"{len(paths):,} JPEG files of 640 × 480"
        compare_with_dataeval(description, directory, FileDataset(paths), (False, True))
        # CleanVision uses other metrics for the same defects, so the flags are not compared.
        seconds, _ = time_outlierbox("default", directory)
        baseline_seconds, _ = time_baseline(partial(run_cleanvision, paths), find_duplicates=True)
        print_timing_row(
            f"{description}, default method", seconds, "CleanVision, with copies", baseline_seconds
        )


def main():
    workloads = {"files": benchmark_files, "arrays": benchmark_arrays}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("workload", choices=workloads)
    parser.add_argument("--scale", type=float, default=1, help="multiplies each image count")
    options = parser.parse_args()
    photos = load_photos(options.photos)
    rng = np.random.default_rng(0)

    def make_crops(image_count, size):
        scaled_count = round(image_count * options.scale)
        return [make_random_crop(photos, size, rng) for _ in range(scaled_count)]

    print_timing_heading("Images")
    workloads[options.workload](make_crops)


if __name__ == "__main__":
    main()
