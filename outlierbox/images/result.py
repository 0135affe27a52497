"""`ImageResult`: views of the flags, re-evaluation with other settings, and output files."""

# Lets `inspect.signature` work, although some annotations are imported only for type checking.
from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .._utils.errors import InputError
from .._utils.filesystem import write_atomically
from .._utils.types import BoolArray, PathLike
from ..core import Bounds, RuleLike, Verdict
from ..core.labels import Label
from ..core.table import ColumnName
from .duplicates import CopyGroup, find_duplicate_rows, make_empty_fingerprints
from .flags import Flag, ItemKey
from .metric_table import ItemKind, make_image_key
from .stats import ImageStats, escape_surrogates
from .summary import format_summary

if TYPE_CHECKING:
    import polars as pl

    from .detector import Outliers

DEFAULT_REPORT_TITLE = "Outlying images"


@dataclass(frozen=True, repr=False, eq=False)
class ImageResult:
    """The result of `Outliers.evaluate` and `Outliers.from_stats`.

    An image's key is its index, or `(dataset_index, image_index)` if there are several data sets.
    A box's key appends the box index. `len(result)` counts the flagged images and boxes.

    Attributes
    ----------
    detector : Outliers
        The settings of the evaluation.
    dataset_stats : sequence of ImageStats
        The metrics of each data set.
    flags : sequence of Flag
        Every metric value outside its bounds. The other views are derived from it.
    verdicts : mapping of ItemKind to Verdict
        The verdict on the images, on the boxes, or on both.
    warnings : sequence of str
        Reasons to doubt the result.
    datasets, read_options
        The arguments of `Outliers.evaluate`, from which the report reads its thumbnails.
    """

    detector: Outliers
    dataset_stats: Sequence[ImageStats]
    flags: Sequence[Flag]
    verdicts: Mapping[ItemKind, Verdict]
    warnings: Sequence[str]
    datasets: Sequence[Any] = ()
    read_options: Mapping[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.issues) + len(self.box_issues)

    def __repr__(self) -> str:
        return format_summary(self)

    @cached_property
    def issues(self) -> dict[ItemKey, dict[ColumnName, float]]:
        """The values of the violated metrics, by key and metric, for the flagged images."""
        return _group_values_by_key([flag for flag in self.flags if flag.box is None])

    @cached_property
    def box_issues(self) -> dict[ItemKey, dict[ColumnName, float]]:
        """The values of the violated metrics, by key and metric, for the flagged boxes."""
        return _group_values_by_key([flag for flag in self.flags if flag.box is not None])

    @property
    def outliers(self) -> dict[ItemKey, list[ColumnName]]:
        """The violated metrics, by key, for the flagged images and boxes, as in DataEval."""
        return {key: list(values) for key, values in (self.issues | self.box_issues).items()}

    @cached_property
    def unreadable(self) -> dict[ItemKey, str]:
        """The cause, by key, for the images that could not be decoded."""
        return self._merge_causes([stats.unreadable for stats in self.dataset_stats])

    @cached_property
    def out_of_range(self) -> dict[ItemKey, str]:
        """The cause, by key, for the images whose values were clipped to black or white."""
        return self._merge_causes([stats.out_of_range for stats in self.dataset_stats])

    @cached_property
    def broken_boxes(self) -> dict[ItemKey, str]:
        """The cause, by key, for boxes that are empty, reversed, non-finite or off the image."""
        causes: dict[ItemKey, str] = {}
        for dataset_index, stats in enumerate(self.dataset_stats):
            if stats.boxes is not None and ItemKind.BOXES in self.verdicts:
                prefix = (dataset_index,) if self._has_several_datasets else ()
                for row, cause in stats.boxes.broken.items():
                    causes[*prefix, *stats.boxes.keys[row]] = cause
        return causes

    @cached_property
    def copies(self) -> list[CopyGroup]:
        """The groups of exact or near duplicates: those across splits first, then by size."""
        fingerprints = np.concatenate(
            [
                make_empty_fingerprints(len(stats))
                if stats.fingerprints is None
                else stats.fingerprints
                for stats in self.dataset_stats
            ]
        )
        image_keys = list(self.iterate_image_keys())
        groups = []
        for rows in find_duplicate_rows(fingerprints):
            keys = [image_keys[row] for row in rows]
            splits = sorted(set(filter(None, map(self._get_split, keys))))
            is_exact = len(set(fingerprints[rows, 0])) == 1
            groups.append(CopyGroup(keys, is_exact, splits if len(splits) > 1 else []))
        return sorted(groups, key=lambda group: (not group.across, -len(group.keys), group.keys))

    @property
    def keep(self) -> BoolArray:
        """One bool per image of all data sets: True if it is readable and not flagged."""
        rejected_keys = self.issues.keys() | self.unreadable.keys()
        return np.array([key not in rejected_keys for key in self.iterate_image_keys()], bool)

    @property
    def stats(self) -> ImageStats:
        """The metrics of the only data set. Raises `ValueError` if there are several."""
        if self._has_several_datasets:
            raise InputError(
                f"stats needs a single data set, got {len(self.dataset_stats)}; use dataset_stats"
            )
        return self.dataset_stats[0]

    @property
    def bounds(self) -> Bounds:
        """The bounds for images, to save and later pass as `Outliers(bounds=...)`."""
        if ItemKind.IMAGES not in self.verdicts:
            raise InputError("bounds requires per_image=True")
        return self.verdicts[ItemKind.IMAGES].bounds

    @property
    def box_bounds(self) -> Bounds:
        """The bounds for boxes, to save and later pass as `Outliers(box_bounds=...)`."""
        if ItemKind.BOXES not in self.verdicts:
            raise InputError("box_bounds requires per_box=True")
        return self.verdicts[ItemKind.BOXES].bounds

    @property
    def method(self) -> str:
        """The text of the rule that was applied, such as "default:3.5"."""
        return self._first_verdict.bounds.rule

    def iterate_image_keys(self) -> Iterator[ItemKey]:
        """Yield the key of every image, in the order of `keep`."""
        for dataset_index, stats in enumerate(self.dataset_stats):
            for image_index in range(len(stats)):
                yield make_image_key(len(self.dataset_stats), dataset_index, image_index)

    def list_rejected_keys(self) -> list[ItemKey]:
        """Return the keys of the images that are flagged, have a flagged box or are unreadable."""
        rejected_keys = {flag.image for flag in self.flags} | self.unreadable.keys()
        return [key for key in self.iterate_image_keys() if key in rejected_keys]

    def unpack_key(self, key: ItemKey) -> tuple[int, int, int | None]:
        """Return `key` as `(dataset_index, image_index, box_index)`; an image has no box index."""
        indices = key if isinstance(key, tuple) else (key,)
        if not self._has_several_datasets:
            indices = (0, *indices)
        dataset_index, image_index, *box_indices = indices
        return dataset_index, image_index, box_indices[0] if box_indices else None

    def get_path(self, key: ItemKey) -> str | None:
        """Return the file of the image or box `key`, or None for an image in memory."""
        dataset_index, image_index, _ = self.unpack_key(key)
        return self.dataset_stats[dataset_index].paths[image_index]

    def name(self, key: ItemKey) -> str:
        """Return the display name of an image or box.

        Parameters
        ----------
        key : int or tuple of int
            The key of an image or a box.

        Returns
        -------
        str
            The path, or "image 3" if there is none. A box has a suffix such as ", box 0".
        """
        dataset_index, image_index, box_index = self.unpack_key(key)
        dataset_suffix = f" of data set {dataset_index}" if self._has_several_datasets else ""
        name = escape_surrogates(self.get_path(key) or f"image {image_index}{dataset_suffix}")
        return name if box_index is None else f"{name}, box {box_index}"

    def reasons(self) -> dict[ItemKey, list[str]]:
        """Return the distinct reasons for each flagged image and box.

        Returns
        -------
        dict
            For example `{12: ["too dark", "blurred"]}`.
        """
        reasons_by_key: dict[ItemKey, list[str]] = {}
        for flag in self.flags:
            reasons = reasons_by_key.setdefault(flag.key, [])
            if flag.reason not in reasons:
                reasons.append(flag.reason)
        return reasons_by_key

    def explain(self) -> dict[ItemKey, str]:
        """Return a sentence for each flagged image and box.

        Returns
        -------
        dict
            For example `{12: "too dark: highlights = 14 is below 60"}`.
        """
        clauses_by_key: dict[ItemKey, list[str]] = {}
        for flag in self.flags:
            clauses_by_key.setdefault(flag.key, []).append(f"{flag.reason}: {flag.description}")
        return {key: "; ".join(clauses) for key, clauses in clauses_by_key.items()}

    def by_reason(self) -> dict[str, list[Flag]]:
        """Group the flags by reason.

        Returns
        -------
        dict of str to list of Flag
            The most frequent reason first. Each list has the most severe flag of each image or
            box, in descending order of severity.
        """
        groups: dict[str, dict[ItemKey, Flag]] = {}
        for flag in sorted(self.flags, key=lambda flag: flag.severity, reverse=True):
            groups.setdefault(flag.reason, {}).setdefault(flag.key, flag)
        sorted_reasons = sorted(groups, key=lambda reason: (-len(groups[reason]), reason))
        return {reason: list(groups[reason].values()) for reason in sorted_reasons}

    def aggregate_by_metric(self) -> dict[ColumnName, int]:
        """Count the images that each metric flagged, directly or through a box.

        Returns
        -------
        dict
            `{metric: image_count}`, in descending order of count.
        """
        unique_pairs = dict.fromkeys((flag.metric, flag.image) for flag in self.flags)
        return dict(Counter(metric for metric, _ in unique_pairs).most_common())

    def aggregate_by_item(self) -> dict[ItemKey, int]:
        """Count the flags of each flagged image and box.

        Returns
        -------
        dict
            `{key: flag_count}`, in descending order of count.
        """
        return dict(Counter(flag.key for flag in self.flags).most_common())

    def aggregate_by_class(self) -> dict[Label | None, dict[ColumnName, int]]:
        """Count the flags of each class by metric. A box counts under its own class.

        Returns
        -------
        dict
            `{label: {metric: flag_count}}`.
        """
        counts_by_label: dict[Label | None, Counter[ColumnName]] = {}
        for flag in self.flags:
            counts_by_label.setdefault(flag.label, Counter())[flag.metric] += 1
        return {label: dict(counts.most_common()) for label, counts in counts_by_label.items()}

    def with_threshold(
        self, threshold: Any = None, *, method: RuleLike | None = None
    ) -> ImageResult:
        """Evaluate the same metrics with another threshold, without reading any image.

        Parameters
        ----------
        threshold : float, tuple, str or mapping, optional
            A threshold as for `Outliers`, a method, `(method, threshold)`, or a mapping from
            metric to any of these. None selects the method's default threshold.
        method : str or Rule, optional
            Replaces the current method.

        Returns
        -------
        ImageResult
            A new result, with all other settings unchanged.
        """
        changes: dict[str, Any] = {"threshold": threshold}
        if isinstance(threshold, Mapping):
            changes = {"per_metric": {**self.detector.per_metric, **threshold}}
            if method:
                changes["threshold"] = None
        elif isinstance(threshold, str):
            method = threshold
            changes["threshold"] = None
        elif isinstance(threshold, tuple) and threshold and isinstance(threshold[0], str):
            method, *arguments = threshold  # DataEval's (method, threshold, limits)
            changes["threshold"] = None
            changes.update(zip(("threshold", "limits"), arguments, strict=False))
        return self._evaluate_again(
            method=method or self.detector.method,
            metrics=self._first_verdict.table.names,
            **changes,
        )

    def classwise(self, labels: Any = None) -> ImageResult:
        """Evaluate the same metrics with separate bounds for each class.

        Parameters
        ----------
        labels : sequence or object with `class_labels`, optional
            One class per image. By default, the images' own labels.

        Returns
        -------
        ImageResult

        Raises
        ------
        ValueError
            If no item has a class, or `labels` has the wrong length.
        """
        return self._evaluate_again(getattr(labels, "class_labels", labels), per_class=True)

    def itemwise(self) -> ImageResult:
        """Evaluate the same metrics with common bounds for all classes.

        Returns
        -------
        ImageResult
        """
        return self._evaluate_again(per_class=False)

    def data(self) -> pl.DataFrame:
        """Return the flags as a data frame with DataEval's column names.

        Returns
        -------
        polars.DataFrame
            One row per flag: `item_index`, `metric_name`, `metric_value`, `bound`, `side`,
            `reason` and `path`; also `dataset_index` for several data sets, and `target_index`
            if boxes were evaluated.
        """
        import polars as pl

        schema: dict[str, Any] = {
            **dict.fromkeys(["dataset_index", "item_index", "target_index"], pl.Int64),
            "metric_name": pl.String,
            **dict.fromkeys(["metric_value", "bound"], pl.Float64),
            **dict.fromkeys(["side", "reason", "path"], pl.String),
        }
        rows = []
        for flag in self.flags:
            path = self.get_path(flag.image)
            rows.append(
                (
                    *self.unpack_key(flag.key),
                    str(flag.metric),
                    flag.value,
                    flag.bound,
                    flag.side,
                    flag.reason,
                    path and escape_surrogates(path),
                )
            )
        frame = pl.DataFrame(rows, schema, orient="row")
        if not self._has_several_datasets:
            frame = frame.drop("dataset_index")
        if ItemKind.BOXES not in self.verdicts:
            frame = frame.drop("target_index")
        return frame

    def as_dict(self) -> dict[str, Any]:
        """Return the document that `outlierbox images --json` prints.

        Returns
        -------
        dict
            `method`, `received`, `kept`, `issues`, `reasons`, `copies`, `unreadable`,
            `out_of_range` and `warnings`; also `broken_boxes` if boxes were evaluated. Images and
            boxes are identified by their `name`.
        """

        def key_by_name(values: Mapping[ItemKey, Any]) -> dict[str, Any]:
            return {self.name(key): value for key, value in values.items()}

        keep = self.keep
        document = {
            "method": self.method,
            "received": len(keep),
            "kept": int(keep.sum()),
            "issues": key_by_name(self.issues | self.box_issues),
            "reasons": {
                reason: [self.name(flag.key) for flag in flags]
                for reason, flags in self.by_reason().items()
            },
            "copies": [
                {
                    "paths": [self.name(key) for key in group.keys],
                    "exact": group.exact,
                    "across": group.across,
                }
                for group in self.copies
            ],
            "unreadable": key_by_name(self.unreadable),
            "out_of_range": key_by_name(self.out_of_range),
            "warnings": list(self.warnings),
        }
        if ItemKind.BOXES in self.verdicts:
            document["broken_boxes"] = key_by_name(self.broken_boxes)
        return document

    def save_csv(self, path: PathLike) -> None:
        """Write one CSV row per image, with its reasons and metrics.

        Parameters
        ----------
        path : path
            The output file, which is replaced atomically.

        Raises
        ------
        ValueError
            If there are several data sets.
        """
        reasons = {key: texts for key, texts in self.reasons().items() if isinstance(key, int)}
        copy_of = {key: group.keys[0] for group in self.copies for key in group.keys[1:]}
        self.stats.save_csv(path, reasons, copy_of)

    def save_list(self, path: PathLike) -> None:
        """Write one line with the path of each image that is unreadable or has any flag.

        Parameters
        ----------
        path : path
            The output file, which is replaced atomically.

        Raises
        ------
        ValueError
            If such an image has no file, or its path contains a line break.
        """
        lines = []
        for key in self.list_rejected_keys():
            image_path = self.get_path(key)
            if not image_path:
                raise InputError(f"{self.name(key)} has no file to list; use the keep mask")
            if "\n" in image_path or "\r" in image_path:  # its parts would name other files
                raise InputError(
                    f"the path {image_path!r} cannot be written on one line; "
                    "rename the file, or use the JSON output"
                )
            lines.append(os.fsencode(image_path) + b"\n")
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(b"".join(lines))

    def save_report(self, path: PathLike, *, title: str = DEFAULT_REPORT_TITLE) -> None:
        """Write one self-contained HTML page with thumbnails grouped by reason.

        Parameters
        ----------
        path : path
            The output file, which is replaced atomically.
        title : str, default "Outlying images"
            The heading of the page.
        """
        from .report import render_report

        html = render_report(self, title)
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(html, encoding="utf-8")

    def _repr_html_(self) -> str:
        from ..report.rendering import wrap_in_iframe
        from .report import render_report

        return wrap_in_iframe(render_report(self, DEFAULT_REPORT_TITLE))

    @property
    def _has_several_datasets(self) -> bool:
        return len(self.dataset_stats) > 1

    @property
    def _first_verdict(self) -> Verdict:
        """The verdict on the images, or on the boxes if only those were evaluated."""
        return next(iter(self.verdicts.values()))

    def _evaluate_again(self, labels: Any = None, **detector_changes: Any) -> ImageResult:
        detector = replace(self.detector, **detector_changes)
        result = detector.from_stats(*self.dataset_stats, labels=labels)
        return replace(result, datasets=self.datasets, read_options=self.read_options)

    def _get_split(self, key: ItemKey) -> str | None:
        """Return the split of an image. With several data sets, each counts as one split."""
        dataset_index, image_index, _ = self.unpack_key(key)
        if self._has_several_datasets:
            return f"data set {dataset_index}"
        return self.stats.splits[image_index] if self.stats.splits else None

    def _merge_causes(self, causes_by_dataset: Sequence[Mapping[int, str]]) -> dict[ItemKey, str]:
        """Merge one `{image_index: cause}` per data set into one `{key: cause}`."""
        return {
            make_image_key(len(self.dataset_stats), dataset_index, image_index): cause
            for dataset_index, causes in enumerate(causes_by_dataset)
            for image_index, cause in causes.items()
        }


def _group_values_by_key(flags: Sequence[Flag]) -> dict[ItemKey, dict[ColumnName, float]]:
    values_by_key: dict[ItemKey, dict[ColumnName, float]] = {}
    for flag in flags:
        values_by_key.setdefault(flag.key, {})[flag.metric] = flag.value
    return values_by_key
