"""The table of image metrics, and its JSON and CSV files."""

import csv
import numbers
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from .._utils.errors import InputError
from .._utils.filesystem import write_atomically
from .._utils.formatting import escape_csv_formula
from .._utils.types import Array, FloatArray, PathLike
from .._utils.versioning import VersionedFile, decode_versioned_json
from ..core.labels import Label
from ..core.table import ColumnName, as_table, find_column_index
from .duplicates import decode_fingerprints, encode_fingerprints
from .io.targets import to_label
from .pixel_scale import UINT8_RANGE, UNIT_RANGE, PixelScale, ValueRange

FORMAT_NAME = "outlierbox-image-stats"
FORMAT_VERSION = 2
# The leading columns of the CSV file. They are never read as metrics.
METADATA_COLUMNS = ("index", "path", "label", "unreadable", "reasons", "copy_of")


@dataclass(frozen=True, repr=False, eq=False)
class BoxStats:
    """The metrics of the bounding boxes of one data set, with one row per box.

    Attributes
    ----------
    values : ndarray, shape (box_count, metric_count)
        The columns are those of `ImageStats.names`.
    corners : ndarray, shape (box_count, 4)
        (x0, y0, x1, y1) in pixels.
    keys : list of tuple
        `(image_index, box_index)` for each row.
    labels : list
        The class of each box, or None.
    broken : dict of int to str
        By row, the cause for each box that is empty, reversed, non-finite or outside its image.
    overshoot_count : int
        How many other boxes extend well beyond their image.
    """

    values: FloatArray
    corners: FloatArray
    keys: list[tuple[int, int]]
    labels: list[Label | None]
    broken: dict[int, str]
    overshoot_count: int = 0


@dataclass(frozen=True, repr=False, eq=False)
class ImageStats:
    """The metrics of one data set, with one row per image, as `image_stats` returns them.

    `stats[metric]` is one column, and `len(stats)` is the number of images.

    Attributes
    ----------
    names : list of str
        The metric of each column.
    values : ndarray, shape (image_count, metric_count)
        The row of an unreadable image is NaN.
    paths : list
        The file of each image, or None for an image in memory.
    labels : list
        The class of each image, or None.
    unreadable, out_of_range : dict of int to str
        By row, the cause for each image that was not decoded, or whose values were clipped.
    boxes : BoxStats or None
        None unless the images were measured with `per_box=True`.
    scale : PixelScale
        The values that were taken as black and white.
    fingerprints : ndarray of uint64, shape (image_count, 5), or None
        The hashes for duplicate detection.
    splits : list or None
        The split of each image, such as "train", from its directory names.
    """

    names: list[ColumnName]
    values: FloatArray
    paths: list[str | None]
    labels: list[Label | None]
    unreadable: dict[int, str] = field(default_factory=dict)
    out_of_range: dict[int, str] = field(default_factory=dict)
    boxes: BoxStats | None = None
    scale: PixelScale = field(default_factory=PixelScale)
    fingerprints: Array | None = None
    splits: list[str | None] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, metric: ColumnName) -> FloatArray:
        return self.values[:, find_column_index(self.names, metric)]

    def __repr__(self) -> str:
        unreadable = f", {len(self.unreadable):,} unreadable" if self.unreadable else ""
        return f"<ImageStats: {len(self):,} images, {len(self.names)} metrics{unreadable}>"

    @classmethod
    def from_table(cls, table: Any) -> ImageStats:
        """Convert a table with one row per image.

        Parameters
        ----------
        table : ImageStats, path, 2-D array, data frame or dict of columns
            A path names a file from `save`. Of named columns, the numeric ones become metrics,
            and `path`, `label` and `unreadable` become those attributes.

        Returns
        -------
        ImageStats

        Raises
        ------
        ValueError
            If `table` has no numeric column, or the file is invalid.
        """
        if isinstance(table, ImageStats):
            return table
        if isinstance(table, str | Path):
            return cls.load(table)
        metadata: dict[str, list[Any]] = {}
        names = list(table) if isinstance(table, Mapping) else getattr(table, "columns", None)
        if names is not None:
            metadata = {
                name: [to_label(value) for value in np.asarray(table[name], object).tolist()]
                for name in METADATA_COLUMNS
                if name in names
            }
            names = [
                name for name in names if name not in METADATA_COLUMNS and _is_numeric(table[name])
            ]
            if not names:
                raise InputError("the statistics hold no numeric column")
            table = np.array([np.asarray(table[name], float) for name in names]).T
        validated_table = as_table(table, names)
        causes = metadata.get("unreadable", [])
        return cls(
            names=list(validated_table.names),
            values=validated_table.to_array().astype(float),
            paths=metadata.get("path", [None] * len(validated_table)),
            labels=metadata.get("label", [None] * len(validated_table)),
            unreadable={row: cause for row, cause in enumerate(causes) if cause},
        )

    def save(self, path: PathLike) -> None:
        """Write the statistics as versioned JSON, with paths and hashes but no pixels.

        Parameters
        ----------
        path : path
            The output file, which is replaced atomically.
        """
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(msgspec.json.encode(_to_stored_stats(self)) + b"\n")

    @classmethod
    def load(cls, path: PathLike) -> ImageStats:
        """Read statistics that `save` wrote, in this or an earlier release.

        Parameters
        ----------
        path : path
            The JSON file.

        Returns
        -------
        ImageStats

        Raises
        ------
        ValueError
            If the file has another format or a later version, or is damaged.
        """
        try:
            data = Path(path).read_bytes()
            stored = decode_versioned_json(data, _StoredStats, FORMAT_NAME, FORMAT_VERSION)
            return _from_stored_stats(stored)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InputError(f"{path}: not saved image statistics: {error}") from None

    def save_csv(
        self,
        path: PathLike,
        reasons: Mapping[int, Sequence[str]] | None = None,
        copy_of: Mapping[Any, Any] | None = None,
    ) -> None:
        """Write one CSV row per image, for a spreadsheet.

        Parameters
        ----------
        path : path
            The output file, which is replaced atomically.
        reasons : mapping of int to list of str, optional
            The `reasons` column, by image index.
        copy_of : mapping of int to int, optional
            The `copy_of` column: for each duplicate, the index of the first image of its group.
        """
        reasons = reasons or {}
        copy_of = copy_of or {}
        with (
            write_atomically(path) as temporary_path,
            temporary_path.open("w", encoding="utf-8-sig", newline="") as file,
        ):
            writer = csv.writer(file)
            writer.writerow([*METADATA_COLUMNS, *map(_escape_cell, self.names)])
            for row, values in enumerate(self.values):
                text_cells = (
                    self.paths[row],
                    self.labels[row],
                    self.unreadable.get(row),
                    "; ".join(reasons.get(row, [])),
                )
                metric_cells = [value if value == value else None for value in values.tolist()]
                writer.writerow(
                    [row, *map(_escape_cell, text_cells), copy_of.get(row), *metric_cells]
                )


def escape_surrogates(text: str) -> str:
    """Return `text` in a form that UTF-8 can encode, even if it is an undecodable file name."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


# The file format. Each `name=` is a stored key and must never change. JSON stores NaN as null.
class _StoredScale(msgspec.Struct):
    declared_range: ValueRange | None = msgspec.field(default=None, name="declared")
    float_range: ValueRange = msgspec.field(default=UNIT_RANGE, name="floats")
    integer_range: ValueRange = msgspec.field(default=UINT8_RANGE, name="integers")


class _StoredBoxes(msgspec.Struct):
    values: list[list[float | None]] = msgspec.field(name="values")
    corners: list[list[float | None]] = msgspec.field(name="corners")
    keys: list[tuple[int, int]] = msgspec.field(name="keys")
    labels: list[bool | Label | None] = msgspec.field(name="labels")
    broken: dict[int, str] = msgspec.field(name="broken")
    overshoot_count: int = msgspec.field(default=0, name="outside")


class _StoredStats(VersionedFile):
    names: list[ColumnName] = msgspec.field(name="names")
    values: list[list[float | None]] = msgspec.field(name="values")
    paths: list[str | None] = msgspec.field(name="paths")
    labels: list[bool | Label | None] = msgspec.field(name="labels")
    unreadable: dict[int, str] = msgspec.field(name="unreadable")
    out_of_range: dict[int, str] = msgspec.field(name="out_of_range")
    scale: _StoredScale = msgspec.field(name="scale")
    boxes: _StoredBoxes | None = msgspec.field(default=None, name="boxes")
    fingerprints: list[str] | None = msgspec.field(default=None, name="fingerprints")
    splits: list[str | None] | None = msgspec.field(default=None, name="splits")


def _to_stored_stats(stats: ImageStats) -> _StoredStats:
    scale = stats.scale
    stored = _StoredStats(
        format=FORMAT_NAME,
        version=FORMAT_VERSION,
        names=stats.names,
        values=stats.values.tolist(),
        paths=[path and escape_surrogates(path) for path in stats.paths],
        labels=stats.labels,
        unreadable=stats.unreadable,
        out_of_range=stats.out_of_range,
        scale=_StoredScale(scale.declared_range, scale.float_range, scale.integer_range),
        splits=stats.splits,
    )
    if stats.fingerprints is not None:
        stored.fingerprints = encode_fingerprints(stats.fingerprints)
    if stats.boxes is not None:
        stored.boxes = _StoredBoxes(
            values=stats.boxes.values.tolist(),
            corners=stats.boxes.corners.tolist(),
            keys=stats.boxes.keys,
            labels=stats.boxes.labels,
            broken=stats.boxes.broken,
            overshoot_count=stats.boxes.overshoot_count,
        )
    return stored


def _from_stored_stats(stored: _StoredStats) -> ImageStats:
    """Convert `stored`, and raise `InputError` if its parts are inconsistent."""
    image_count = len(stored.paths)
    _require_length(image_count, stored.values, stored.labels, stored.fingerprints, stored.splits)
    referenced_indices = [*stored.unreadable, *stored.out_of_range]
    box_stats = None
    if stored.boxes is not None:
        boxes = stored.boxes
        _require_length(len(boxes.keys), boxes.values, boxes.corners, boxes.labels)
        referenced_indices += [image_index for image_index, _ in boxes.keys]
        box_stats = BoxStats(
            values=_to_matrix(boxes.values, len(stored.names)),
            corners=_to_matrix(boxes.corners, 4),
            keys=boxes.keys,
            labels=boxes.labels,
            broken=boxes.broken,
            overshoot_count=boxes.overshoot_count,
        )
    for image_index in referenced_indices:
        if not 0 <= image_index < image_count:
            raise InputError(f"image index {image_index} is out of range for {image_count} images")
    scale = stored.scale
    fingerprints = stored.fingerprints
    return ImageStats(
        names=stored.names,
        values=_to_matrix(stored.values, len(stored.names)),
        paths=stored.paths,
        labels=stored.labels,
        unreadable=stored.unreadable,
        out_of_range=stored.out_of_range,
        boxes=box_stats,
        scale=PixelScale(scale.declared_range, scale.float_range, scale.integer_range),
        fingerprints=None if fingerprints is None else decode_fingerprints(fingerprints),
        splits=stored.splits,
    )


def _require_length(expected_length: int, *lists: Sized | None) -> None:
    for items in lists:
        if items is not None and len(items) != expected_length:
            raise InputError(f"a list has {len(items)} entries, expected {expected_length}")


def _to_matrix(rows: list[list[float | None]], column_count: int) -> FloatArray:
    _require_length(column_count, *rows)
    return np.array(rows, float).reshape(len(rows), column_count)


def _is_numeric(column: Any) -> bool:
    values = np.asarray(column, object)
    return values.ndim == 1 and all(
        value is None or isinstance(value, numbers.Real) for value in values
    )


def _escape_cell(value: Label | None) -> Label | None:
    """Make text encodable as UTF-8, and keep a spreadsheet from running it as a formula."""
    if not isinstance(value, str):
        return value
    return escape_surrogates(str(escape_csv_formula(value)))
