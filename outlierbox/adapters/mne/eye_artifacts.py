"""Distinguish an eye artifact from a failing frontal electrode.

The result decides causes and warnings, but never whether an epoch is dropped.
"""

import math
import re
from typing import Any

import numpy as np

from ..._utils.types import BoolArray
from ...core import Verdict
from .picking import find_channel_indices, get_data

# The electrodes of the 10-10 system that are nearest to the eyes.
FRONTAL_NAME_PATTERN = re.compile(r"\b(fp[z\d]|af[z\d]|f[789]|f10)", re.IGNORECASE)
# An eye artifact appears on a second such channel, with at least this absolute correlation,
MIN_CORRELATION = 0.8
# and this fraction of the amplitude. An average reference spreads a smaller copy of any artifact.
MIN_AMPLITUDE_RATIO = 0.3
# Unlike a frontal muscle burst it is slow: its autocorrelation at this lag exceeds this value.
LAG_SECONDS = 0.025
MIN_AUTOCORRELATION = 0.4


def find_eye_artifacts(epochs: Any, verdict: Verdict) -> BoolArray:
    """Return True for each excessive amplitude that is an eye artifact, shaped as the table."""
    is_eye_artifact = np.zeros((len(verdict.keep), verdict.table.column_count), bool)
    ocular_indices = [
        index
        for index, channel_type in enumerate(epochs.get_channel_types())
        if channel_type == "eog" or FRONTAL_NAME_PATTERN.search(epochs.ch_names[index])
    ]
    channel_indices = np.array(find_channel_indices(epochs, list(map(str, verdict.table.names))))
    violations = verdict.faults()
    violations = violations[violations.is_feature & (violations.value > violations.high)]
    violations = violations[np.isin(channel_indices[violations.column], ocular_indices)]
    data = get_data(epochs)
    lag = math.ceil(LAG_SECONDS * epochs.info["sfreq"])
    for row in np.unique(violations.row):
        signals = data[row, ocular_indices]
        with np.errstate(all="ignore"):
            signals -= signals.mean(axis=1, keepdims=True)
            norms = np.linalg.norm(signals, axis=1)
            is_shared = abs(signals @ signals.T) > MIN_CORRELATION * np.outer(norms, norms)
            is_shared &= norms > MIN_AMPLITUDE_RATIO * norms[:, None]
            is_slow = (
                np.vecdot(signals[:, lag:], signals[:, :-lag]) > MIN_AUTOCORRELATION * norms**2
            )
        np.fill_diagonal(is_shared, False)
        columns = violations.column[violations.row == row]
        shared_indices = np.compress(is_slow & is_shared.any(axis=1), ocular_indices)
        is_eye_artifact[row, columns] = np.isin(channel_indices[columns], shared_indices)
    return is_eye_artifact
