"""The rule `auto`, which has no parameters.

`log_scale` selects each column's scale, `robust_fit` fits the limits of continuous columns,
`sparse` those of columns that mostly hold one value, and `rule` combines them and handles classes.

Here, `columns` is always a sample of shape (column_count, row_count) with NaN for non-finite
values. Constants marked as tuned were chosen on eegmmidb's subjects S001 to S024 and on simulated
tables. After changing one, run benchmarks/accuracy/eeg_artifacts.py and tables.py.
"""

from .rule import MIN_FIT_ROWS, Auto

__all__ = ["MIN_FIT_ROWS", "Auto"]
