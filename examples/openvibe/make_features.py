"""Write the simulated feature files that the example scenarios read, beside this script.

`left.ov` and `right.ov` hold one class each, and `features.ov` both. Each ends with the trigger.
"""

from pathlib import Path

import numpy as np
import polars as pl

from outlierbox.formats import openvibe

TRAIN = 0x8201
VECTORS_PER_SECOND = 16


def write_feature_file(path, values):
    """Write one vector per row of `values`, and the trigger a second after the last."""
    end_times = np.arange(1, len(values) + 1) / VECTORS_PER_SECOND
    event = {"Event Id": TRAIN, "Event Date": end_times[-1] + 1, "Event Duration": 0}
    columns = {"Time": end_times - 1 / VECTORS_PER_SECOND, "End Time": end_times}
    columns |= {f"Feature {number}": column for number, column in enumerate(values.T, 1)}
    columns |= {name: [None] * (len(values) - 1) + [str(cell)] for name, cell in event.items()}
    openvibe.write_features(pl.DataFrame(columns), path)


def simulate_class(rng, mean):
    """Return 160 vectors around `mean`, of which every 40th is an artifact."""
    values = rng.normal(mean, size=(160, len(mean)))
    values[::40] += rng.uniform(20, 40, size=(4, len(mean)))
    return values


def write_example_files(directory):
    rng = np.random.default_rng(0)
    left, right = [1, -1], [-1, 1]
    write_feature_file(directory / "left.ov", simulate_class(rng, left))
    write_feature_file(directory / "right.ov", simulate_class(rng, right))
    both_classes = np.vstack([simulate_class(rng, left), simulate_class(rng, right)])
    write_feature_file(directory / "features.ov", both_classes)


if __name__ == "__main__":
    write_example_files(Path(__file__).parent)
