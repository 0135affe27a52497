"""Integer encoding of each row's class or group."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._utils.errors import InputError
from .._utils.types import Array, IndexArray

Label = int | float | str  # not a `type` statement, which `isinstance` would reject
NO_LABEL = -1


@dataclass(frozen=True)
class Labels:
    """Encoded labels: row i belongs to the class `classes[codes[i]]`.

    Attributes
    ----------
    classes : list of int, float or str
        The distinct labels.
    codes : ndarray of int, shape (row_count,)
        Indices into `classes`, or `NO_LABEL` for an unlabelled row.
    """

    classes: list[Label]
    codes: Array

    @classmethod
    def from_values(cls, values: Any, row_count: int, parameter: str = "labels") -> Self:
        """Encode one value per row. None, NaN and pandas' NA become `NO_LABEL`.

        Classes are sorted, numbers before strings. `parameter` names `values` in errors.
        """
        if isinstance(values, cls):
            return values
        values = np.asarray(values)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if values.shape != (row_count,):
            raise InputError(
                f"{parameter} need one entry per row: got {values.shape} for {row_count} rows"
            )
        distinct_values, inverse = _factorize_values(values)
        # NaN is the only label that differs from itself.
        valid_labels = {label for label in distinct_values if label is not None and label == label}
        classes = sorted(valid_labels, key=lambda label: (isinstance(label, str), label))
        code_by_label: dict[Label | None, int] = {label: code for code, label in enumerate(classes)}
        distinct_codes = [code_by_label.get(value, NO_LABEL) for value in distinct_values]
        code_dtype = np.min_scalar_type(-len(classes) - 1)
        return cls(classes, np.array(distinct_codes, code_dtype)[inverse])

    def select_rows(self, row_indices: IndexArray) -> Labels:
        """Return the labels of the given rows, with `classes` unchanged."""
        return Labels(self.classes, self.codes[row_indices])

    def split_by_class(self) -> Iterator[tuple[Label | None, IndexArray]]:
        """Yield each non-empty class with its ascending row indices; None for unlabelled rows."""
        order = self.codes.argsort(kind="stable")
        edges = self.codes[order].searchsorted(np.arange(NO_LABEL, len(self.classes) + 1))
        for label, start, stop in zip([None, *self.classes], edges[:-1], edges[1:], strict=True):
            if stop > start:
                yield label, order[start:stop]

    def to_float_codes(self) -> Array:
        """Return `codes` as floats, with NaN in place of `NO_LABEL`."""
        return np.where(self.codes == NO_LABEL, np.nan, self.codes)

    def count_per_class(self) -> IndexArray:
        """Return the row count of each entry of `classes`."""
        return np.bincount(self.codes[self.codes != NO_LABEL], minlength=len(self.classes))

    def require_complete(self, purpose: str) -> None:
        """Raise an `InputError` that names `purpose` if any row is unlabelled."""
        unlabelled_rows = np.flatnonzero(self.codes == NO_LABEL)
        if len(unlabelled_rows):
            raise InputError(
                f"{purpose} needs a label on every row, but row {unlabelled_rows[0]} has none"
            )


def _factorize_values(values: Array) -> tuple[list[Label | None], IndexArray]:
    """Return the distinct `values`, and each row's index into them."""
    if values.dtype.kind in "biuf":
        distinct_values = np.unique(values)
        return distinct_values.tolist(), distinct_values.searchsorted(values)
    # Hashing strings is several times faster than sorting them.
    cells = values.tolist()
    index_by_value = {value: index for index, value in enumerate(dict.fromkeys(cells))}
    inverse = np.fromiter(map(index_by_value.__getitem__, cells), np.intp, len(cells))
    return [_to_builtin_label(value) for value in index_by_value], inverse


def _to_builtin_label(value: Any) -> Label | None:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, Label):
        return value
    text = value.decode() if isinstance(value, bytes) else str(value)
    return None if text == "<NA>" else text
