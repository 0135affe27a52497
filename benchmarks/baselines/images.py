"""Wrappers that reduce DataEval and CleanVision to the indices of the images that they flag.

Both packages are optional, so they are imported on use.
"""

import contextlib
import io

import numpy as np
from PIL import Image

# All of CleanVision's checks except those for duplicates and grey images, which are not defects.
CLEANVISION_DEFECT_CHECKS = (
    "dark",
    "light",
    "blurry",
    "low_information",
    "odd_size",
    "odd_aspect_ratio",
)
CLEANVISION_DUPLICATE_CHECKS = ("exact_duplicates", "near_duplicates")


class FileDataset:
    """A data set that decodes each file on access, as a user of DataEval would write it."""

    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with Image.open(self.paths[index]) as image:
            return np.atleast_3d(image).transpose(2, 0, 1)


def run_dataeval(images, method, process_count=1, find_duplicates=False):
    """Return the set of flagged indices. `find_duplicates` shares the same pass over `images`."""
    from dataeval.config import use_max_processes
    from dataeval.core import compute_stats
    from dataeval.flags import ImageStats
    from dataeval.quality import Duplicates, Outliers

    detector = Outliers(outlier_threshold=method)
    with use_max_processes(process_count):
        if not find_duplicates:
            return set(detector.evaluate(images).outliers)
        flags = detector.flags | ImageStats.HASH_DUPLICATES_BASIC
        stats = compute_stats(images, stats=flags, normalize_pixel_values=True)
        Duplicates().from_stats(stats)
        return set(detector.from_stats(stats).outliers)


def make_dataeval_detector(images):
    """Measure `images` once, and return a function from (rows, method) to the flagged rows."""
    from dataeval.quality import Outliers

    stats = Outliers().evaluate(images).calculation_results

    def find_flagged_rows(rows, method):
        subset_stats = stats | {
            "stats": {name: values[rows] for name, values in stats["stats"].items()},
            "source_index": stats["source_index"][: len(rows)],
            "image_count": len(rows),
        }
        return rows[list(Outliers(outlier_threshold=method).from_stats(subset_stats).outliers)]

    return find_flagged_rows


def run_cleanvision(paths, process_count=1, find_duplicates=False):
    """Return the set of indices in `paths` that a defect check flags."""
    from cleanvision import Imagelab

    checks = CLEANVISION_DEFECT_CHECKS
    if find_duplicates:
        checks += CLEANVISION_DUPLICATE_CHECKS
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        imagelab = Imagelab(filepaths=list(paths), verbose=False)
        imagelab.find_issues({check: {} for check in checks}, process_count, verbose=False)
    columns = [f"is_{check}_issue" for check in CLEANVISION_DEFECT_CHECKS]
    is_flagged = imagelab.issues[columns].any(axis=1)
    return {index for index, path in enumerate(paths) if is_flagged[path]}
