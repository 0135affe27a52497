"""Normalization of label and group columns."""

import logging
import unicodedata
from collections import Counter

import numpy as np

from ..._utils.formatting import format_list
from ..._utils.types import Array

# Tuned: up to this many distinct non-integers are accepted as classes, however few the rows.
MAX_FRACTIONAL_CLASSES = 20
SAMPLE_SIZE = 10_000
MIN_MERGED_LENGTH = 3  # characters; `A` and `a` may be two classes

logger = logging.getLogger(__name__)


def is_continuous(labels: Array, include_integers: bool = False) -> bool:
    """Return whether `labels` differ on most rows, and have non-integers or `include_integers`."""
    if labels.dtype.kind not in "iuf":
        return False
    sample = labels[:: len(labels) // SAMPLE_SIZE + 1]
    sample = sample[np.isfinite(sample)]
    if not include_integers and not (sample % 1).any():
        return False
    return len(np.unique(sample)) > max(MAX_FRACTIONAL_CLASSES, len(sample) / 2)


def cast_to_integers(values: Array) -> Array:
    """Cast float `values` to int64 if that is lossless. MATLAB and sheets store 1 as 1.0."""
    if values.dtype.kind != "f":
        return values
    is_lossless = (np.abs(values) < np.float64(2**53)).all() and (values % 1 == 0).all()
    return values.astype(np.int64) if is_lossless else values


def merge_label_spellings(labels: Array) -> Array:
    """Replace variants such as `Left` and `left.` by the most frequent spelling, and log them."""
    if not labels.dtype.hasobject:
        return labels
    keys = [_make_spelling_key(label) for label in set(labels.tolist()) if label]
    if len(set(keys)) == len(keys):
        return labels
    spelling_by_key: dict[str, str] = {}
    replacements = {}
    for label, _ in Counter(filter(None, labels.tolist())).most_common():
        key = _make_spelling_key(label)
        if len(key) >= MIN_MERGED_LENGTH and spelling_by_key.setdefault(key, label) != label:
            replacements[label] = spelling_by_key[key]
    if not replacements:
        return labels
    descriptions = [f"{variant!r} as {spelling!r}" for variant, spelling in replacements.items()]
    logger.warning("merged label spellings: reading %s", format_list(descriptions))
    return np.array([replacements.get(label, label) for label in labels.tolist()], object)


def _make_spelling_key(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().strip(" \t\0").removesuffix(".")
