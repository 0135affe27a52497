"""A check of the whole batch, for vectors that came too fast for the box's alarms."""

import numpy as np

from ..core import Verdict
from ..core.statistics import compute_column_quantiles
from ..signal_quality.baseline import Baseline
from ..signal_quality.channel_states import NOISY_THRESHOLD
from ..signal_quality.stream_monitor import MAX_MONITORED_COLUMNS

SAMPLE_ROW_COUNT = 300
BASELINE_ROW_COUNT = 30  # the first of the sampled rows, so a tenth of the batch
# That tenth must outlast a filter's start-up transient, as the box's baseline does.
MIN_DURATION_SECONDS = 70.0


def compute_shifted_fraction(verdict: Verdict) -> float:
    """Return the fraction of the rows in which most columns are far from their initial level.

    It is 0 for fewer than `SAMPLE_ROW_COUNT` rows.
    """
    row_count = len(verdict.keep)
    columns = verdict.bounds.evaluated_columns
    if row_count < SAMPLE_ROW_COUNT or not 0 < len(columns) <= MAX_MONITORED_COLUMNS:
        return 0.0
    rows = np.linspace(0, row_count - 1, SAMPLE_ROW_COUNT).astype(np.intp)
    sample = np.asarray(verdict.table.to_array(rows)[:, columns], np.float64)
    quartiles = compute_column_quantiles(sample[:BASELINE_ROW_COUNT])
    baseline = Baseline.from_quartiles(quartiles, BASELINE_ROW_COUNT)
    return float(np.mean(np.abs(baseline.compute_level_changes(sample)) > NOISY_THRESHOLD))
