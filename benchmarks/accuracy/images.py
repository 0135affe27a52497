"""The precision and recall of the default image method, compared with DataEval and CleanVision.

    python -m benchmarks.accuracy.images --blur DIR --sound DIR... --photos DIR

Each option produces one table, and any may be omitted. Run this in a separate environment that
also has `dataeval` (which needs torch) and `cleanvision`, or pass `--alone` to skip them.
"""

import argparse
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from benchmarks.baselines.images import FileDataset, make_dataeval_detector, run_cleanvision
from benchmarks.support.image_data import load_photos, make_defect_dataset, write_images
from benchmarks.support.tables import print_heading, print_row
from outlierbox.images import Outliers
from outlierbox.images.io.directories import find_image_files

# The side length in pixels and the file format of each generated data set.
GENERATED_DATASETS = [(32, ".png"), (64, ".png"), (224, ".jpg"), (480, ".jpg")]
GENERATED_DEFECT_FRACTIONS = (0.1, 1 / 3)
BLURRED_FRACTIONS = (0.02, 0.1, 0.2, 0.3)
DRAW_COUNT = 20


def make_detectors(directory, with_baselines):
    """Return the image count and, by tool, a function from image indices to the flagged ones."""
    stats = Outliers().compute_stats(directory)

    def run_outlierbox(rows):
        result = Outliers().from_stats({name: stats[name][rows] for name in stats.names})
        return rows[~result.keep]

    detectors = {"outlierbox": run_outlierbox}
    if with_baselines:
        run_dataeval = make_dataeval_detector(FileDataset(stats.paths))
        # CleanVision scores each image independently, except for its size, so it runs once.
        cleanvision_rows = list(run_cleanvision(stats.paths))
        detectors |= {
            "DataEval": lambda rows: run_dataeval(rows, "adaptive"),
            "DataEval `zscore`": lambda rows: run_dataeval(rows, "zscore"),
            "CleanVision": lambda rows: np.intersect1d(rows, cleanvision_rows),
        }
    return len(stats), detectors


def count_outcomes(flagged_rows, defect_rows):
    return Counter(
        true_positives=np.isin(flagged_rows, defect_rows).sum(),
        flagged=len(flagged_rows),
        defects=len(defect_rows),
    )


def format_f1(counts):
    return f"{2 * counts['true_positives'] / (counts['flagged'] + counts['defects']):.2f}"


def format_scores(counts):
    precision = counts["true_positives"] / max(counts["flagged"], 1)
    recall = counts["true_positives"] / max(counts["defects"], 1)
    return f"{precision:.2f} / {recall:.2f} / {format_f1(counts)}"


def benchmark_real_blur(directory, with_baselines):
    labels = np.array([file.label for file in find_image_files(directory)])
    sharp_rows = np.flatnonzero(labels == "sharp")
    blurred_rows = np.flatnonzero(labels == "blurred")
    _, detectors = make_detectors(directory, with_baselines)
    rng = np.random.default_rng(0)
    print_heading(
        f"Precision / recall / F1: {len(sharp_rows)} sharp photos, "
        f"{DRAW_COUNT} draws of {len(blurred_rows)} blurred",
        "Blurred",
        *detectors,
    )
    for fraction in BLURRED_FRACTIONS:
        defect_count = round(len(sharp_rows) * fraction / (1 - fraction))
        counts_by_tool = defaultdict(Counter)
        for _ in range(DRAW_COUNT):
            defect_rows = rng.choice(blurred_rows, defect_count, replace=False)
            rows = np.union1d(sharp_rows, defect_rows)
            for tool, run_detector in detectors.items():
                counts_by_tool[tool] += count_outcomes(run_detector(rows), defect_rows)
        print_row(f"{fraction:.0%}", *map(format_scores, counts_by_tool.values()))


def benchmark_false_positives(directories, with_baselines):
    for index, directory in enumerate(directories):
        image_count, detectors = make_detectors(directory, with_baselines)
        if index == 0:
            print_heading("The fraction flagged, excluding copies", "Set", "Images", *detectors)
        rates = [
            f"{len(run_detector(np.arange(image_count))) / image_count:.1%}"
            for run_detector in detectors.values()
        ]
        print_row(directory.name, f"{image_count:,}", *rates)


def benchmark_generated_defects(photo_directory, image_count, with_baselines):
    photos = load_photos(photo_directory)
    print_heading(
        f"Generated defects in sets of {image_count} crops of {len(photos)} photos",
        "Defects",
        "Tool",
        "Precision / recall / F1",
        *(f"F1, {side} px" for side, _ in GENERATED_DATASETS),
    )
    for fraction in GENERATED_DEFECT_FRACTIONS:
        counts_by_tool = defaultdict(list)
        for side, suffix in GENERATED_DATASETS:
            images, defects = make_defect_dataset(photos, image_count, side, 1 + side, fraction)
            with tempfile.TemporaryDirectory() as directory:
                write_images(directory, images, suffix)
                _, detectors = make_detectors(directory, with_baselines)
                for tool, run_detector in detectors.items():
                    flagged_rows = run_detector(np.arange(image_count))
                    counts_by_tool[tool].append(count_outcomes(flagged_rows, list(defects)))
        for tool, dataset_counts in counts_by_tool.items():
            total_scores = format_scores(sum(dataset_counts, Counter()))
            print_row(f"{fraction:.0%}", tool, total_scores, *map(format_f1, dataset_counts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blur", type=Path, help="photos in the subdirectories sharp and blurred")
    parser.add_argument("--sound", type=Path, nargs="+", help="data sets with no known defect")
    parser.add_argument("--photos", type=Path, help="clean photos, to crop and add defects to")
    parser.add_argument("--count", type=int, default=600, help="images in each generated set")
    parser.add_argument("--alone", action="store_true", help="skip DataEval and CleanVision")
    options = parser.parse_args()
    with_baselines = not options.alone
    warnings.simplefilter("ignore")
    if options.blur:
        benchmark_real_blur(options.blur, with_baselines)
    if options.sound:
        benchmark_false_positives(options.sound, with_baselines)
    if options.photos:
        benchmark_generated_defects(options.photos, options.count, with_baselines)


if __name__ == "__main__":
    main()
