"""`Outliers`: select the metrics and the rule, and evaluate data sets with them."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

from .._utils.errors import InputError, InvalidParameterError, format_parameter
from .._utils.formatting import format_list
from .._utils.types import PathLike
from ..core import Bounds, PruningWarning, RuleLike
from ..core.bounds import NOT_REUSABLE_MESSAGE
from ..core.rules import Auto, Chain, Mahalanobis, Rule
from ..core.table import ColumnName
from .defects import DEFAULT_METRICS, DefectRule
from .diagnostics import (
    check_box_annotations,
    check_flag_concentration,
    check_sample_size,
    check_zero_iqr,
)
from .flags import Flag
from .io.targets import parse_label
from .methods import ConstantRule, apply_metric_overrides, build_rule
from .metric_table import ItemKind, MetricTable
from .metrics.names import DATAEVAL_METRICS, METRICS, expand_metric_names
from .pipeline import image_stats
from .result import ImageResult
from .stats import ImageStats

# Columns, tuned: a table without image metrics that is at least this wide holds embeddings.
MIN_EMBEDDING_COLUMN_COUNT = 64
# Warnings are attributed to the first caller outside this package.
_PACKAGE_PREFIX = f"{Path(__file__).parent}{os.sep}"


@dataclass(frozen=True)
class Outliers:
    """Flags images and bounding boxes whose metrics are extreme.

    Parameters
    ----------
    method : str or Rule, default "default"
        "default" flags only visible defects. Otherwise "zscore", "modzscore", "iqr", "adaptive",
        "constant", or any rule of `outlierbox.prune`.
    threshold : float or (lower, upper), optional
        Overrides the method's threshold; None in a pair leaves that side open. For "constant",
        the bounds, in the metric's unit.
    metrics : str or iterable of str, optional
        Names from `METRICS` or `GROUPS`. By default, the default method uses the metrics of its
        defect checks, and any other method the group "dataeval".
    per_metric : mapping, optional
        For individual metrics, a threshold, a method, or `(method, threshold)`.
    limits : (lowest, highest) or mapping of metric to such a pair, optional
        The interval to which estimated bounds are clipped. An open side stays open.
    per_class : bool, default False
        Estimate bounds within each class.
    per_box : bool, default False
        Evaluate bounding boxes, with bounds of their own.
    per_image : bool, default True
        Evaluate whole images.
    bounds, box_bounds : Bounds or path, optional
        Saved bounds for images and for boxes, to apply instead of a method.

    Raises
    ------
    ValueError
        If a parameter is invalid, or if saved bounds would override the other parameters.

    Examples
    --------
    >>> Outliers().from_stats({"width": [64] * 99 + [4000]}).reasons()
    {99: ['odd size']}
    """

    method: RuleLike = "default"
    threshold: Any = None
    _: KW_ONLY
    metrics: str | Iterable[ColumnName] | None = None
    per_metric: Mapping[ColumnName, Any] = field(default_factory=dict)
    limits: Any = None
    per_class: bool = False
    per_box: bool = False
    per_image: bool = True
    bounds: Bounds | PathLike | None = None
    box_bounds: Bounds | PathLike | None = None

    def __post_init__(self) -> None:
        if self.metrics is not None:  # an iterator could be consumed only once
            metrics = [self.metrics] if isinstance(self.metrics, str) else list(self.metrics)
            object.__setattr__(self, "metrics", metrics)
        object.__setattr__(self, "bounds", _load_bounds(self.bounds))
        object.__setattr__(self, "box_bounds", _load_bounds(self.box_bounds))

        bounds_by_kind = self._get_bounds_by_kind()
        if not bounds_by_kind:
            raise InputError("nothing to evaluate: per_image and per_box are both False")
        overrides = self.threshold, self.metrics, self.limits, self.per_metric or None
        has_method_settings = (
            self.method != "default"
            or self.per_class
            or any(override is not None for override in overrides)
        )
        if has_method_settings and all(bounds_by_kind.values()):
            raise InputError(
                "saved bounds fix the method, metrics and thresholds; "
                f"pass {format_parameter('bounds')} without those settings"
            )
        self._build_rule(METRICS)  # reject invalid settings before any image is read

    def evaluate(self, *datasets: Any, labels: Any = None, **read_options: Any) -> ImageResult:
        """Measure and evaluate one data set, or several with pooled bounds.

        Parameters
        ----------
        *datasets
            Anything that `image_stats` accepts, or `ImageStats`, which is not measured again.
        labels : sequence, optional
            One class per image of all data sets, to use instead of their own labels.
        **read_options
            Keyword arguments of `image_stats`, except `metrics` and `per_box`.

        Returns
        -------
        ImageResult

        Raises
        ------
        ValueError
            If a data set is invalid, `labels` has the wrong length, or `per_class` is set and no
            item has a class.

        Warns
        -----
        PruningWarning
            For each message in `ImageResult.warnings`.
        """
        dataset_stats = [
            dataset
            if isinstance(dataset, ImageStats)
            else self.compute_stats(dataset, **read_options)
            for dataset in datasets
        ]
        result = self.from_stats(*dataset_stats, labels=labels)
        return replace(result, datasets=datasets, read_options=read_options)

    def from_stats(self, *tables: Any, labels: Any = None) -> ImageResult:
        """Evaluate stored statistics or embeddings, without reading any image.

        Parameters
        ----------
        *tables : ImageStats, path, 2-D array, data frame or dict of columns
            One table per data set, with one row per image. Text columns are skipped.
        labels : sequence, optional
            One class per row of all tables, to use instead of their own labels.

        Returns
        -------
        ImageResult

        Raises
        ------
        ValueError
            If a table is invalid or lacks a requested metric, `labels` has the wrong length, or
            `per_class` is set and no item has a class.

        Warns
        -----
        PruningWarning
            For each message in `ImageResult.warnings`.
        """
        dataset_stats = [ImageStats.from_table(table) for table in tables]
        if labels is not None:
            dataset_stats = _replace_labels(dataset_stats, labels)
        result = self._evaluate_stats(dataset_stats)
        for message in result.warnings:
            warnings.warn(message, PruningWarning, skip_file_prefixes=(_PACKAGE_PREFIX,))
        return result

    def compute_stats(self, images: Any, **read_options: Any) -> ImageStats:
        """Call `image_stats` for only the metrics that this detector evaluates.

        Parameters
        ----------
        images
            Anything that `image_stats` accepts.
        **read_options
            Keyword arguments of `image_stats`, except `metrics` and `per_box`.

        Returns
        -------
        ImageStats
        """
        per_box = ItemKind.BOXES in self._get_bounds_by_kind()
        return image_stats(images, self.get_required_metrics(), per_box=per_box, **read_options)

    def get_required_metrics(self) -> list[str]:
        """Return the names of the metrics that this detector evaluates."""
        return [
            str(name)
            for saved_bounds in self._get_bounds_by_kind().values()
            for name in self._select_metrics(saved_bounds, METRICS)
        ]

    def require_reusable_bounds(self) -> None:
        """Raise `ValueError` if the method yields bounds that cannot be saved."""
        if not self._build_rule(METRICS).is_reusable:
            raise InputError(NOT_REUSABLE_MESSAGE)

    def _evaluate_stats(self, dataset_stats: Sequence[ImageStats]) -> ImageResult:
        if not dataset_stats:
            raise InputError("expected at least one data set, got none")
        common_names = [
            name
            for name in dataset_stats[0].names
            if all(name in stats.names for stats in dataset_stats[1:])
        ]
        bounds_by_kind = self._get_bounds_by_kind()
        tables = [
            MetricTable.from_stats(dataset_stats, self._select_metrics(bounds, common_names), kind)
            for kind, bounds in bounds_by_kind.items()
        ]
        if self.per_class and {label for table in tables for label in table.labels} == {None}:
            raise InvalidParameterError(
                "per_class",
                "needs classes, but the images have none; "
                "put each class in a subdirectory, or pass labels in Python",
            )

        verdicts = {}
        flags: list[Flag] = []
        messages: list[str] = []
        for table in tables:
            saved_bounds = bounds_by_kind[table.kind]
            if saved_bounds is not None:
                verdict = table.apply_bounds(saved_bounds)
            else:
                rule = self._build_rule(table.metric_names)
                verdict = table.apply_rule(rule, self.per_class)
                messages += self._check_default_metrics(table.metric_names)
                if not isinstance(rule, ConstantRule):
                    messages += check_sample_size(table, rule, self.per_class, verdict)
                messages += check_zero_iqr(table, rule, verdict)
            messages += check_flag_concentration(table, verdict, self.per_class)
            flags += table.iterate_flags(verdict)
            verdicts[table.kind] = verdict
        if ItemKind.BOXES in verdicts:
            messages += check_box_annotations(dataset_stats)
        return ImageResult(self, dataset_stats, flags, verdicts, list(dict.fromkeys(messages)))

    def _get_bounds_by_kind(self) -> dict[ItemKind, Any]:
        """Return an entry for each kind that is evaluated: its saved `Bounds`, or None."""
        bounds_by_kind = {}
        if self.per_image:
            bounds_by_kind[ItemKind.IMAGES] = self.bounds
        if self.per_box or self.box_bounds:
            bounds_by_kind[ItemKind.BOXES] = self.box_bounds
        return bounds_by_kind

    def _uses_default_method(self) -> bool:
        return isinstance(build_rule(self.method, self.threshold), DefectRule)

    def _select_metrics(
        self, saved_bounds: Bounds | None, available_names: Sequence[ColumnName]
    ) -> list[ColumnName]:
        """Return the columns to evaluate, and raise if any is not in `available_names`."""
        if saved_bounds is not None:
            names = list(saved_bounds.names)
        else:
            names = self._select_base_metrics(available_names)
            limited_names = self.limits if isinstance(self.limits, Mapping) else ()
            for name in [*self.per_metric, *limited_names]:
                expanded_names = _expand_name(name, available_names)
                if expanded_names != [name]:
                    raise InputError(
                        f"{format_parameter('per_metric')} and limits take single metrics, "
                        f"such as {expanded_names[0]!r}; got {name!r}"
                    )
                names.append(name)
        missing_names = [name for name in names if name not in available_names]
        if missing_names:
            raise InputError(
                f"the statistics lack {format_list(missing_names)}; "
                f"they hold {format_list(available_names)}"
            )
        return list(dict.fromkeys(names))

    def _select_base_metrics(self, available_names: Sequence[ColumnName]) -> list[ColumnName]:
        """Return the expanded `metrics`, or else the method's defaults and all custom columns."""
        if self.metrics is None:
            default_names = DEFAULT_METRICS if self._uses_default_method() else DATAEVAL_METRICS
            names = [
                name for name in available_names if name in default_names or name not in METRICS
            ]
            return names or list(available_names)
        if not self.metrics:
            raise InvalidParameterError("metrics", "must name at least one metric")
        return [name for metric in self.metrics for name in _expand_name(metric, available_names)]

    def _build_rule(self, metric_names: Sequence[ColumnName]) -> Rule | Chain:
        rule = build_rule(self.method, self.threshold)
        limits = {} if self.limits is None else self.limits
        if rule == DefectRule() and set(metric_names).isdisjoint(METRICS):
            # With one fence per column, the flagged fraction would grow with the column count.
            is_wide = len(metric_names) >= MIN_EMBEDDING_COLUMN_COUNT
            rule = Mahalanobis() if is_wide and not (self.per_metric or limits) else Auto()
        if not isinstance(limits, Mapping):
            limits = dict.fromkeys(metric_names, limits)
        return apply_metric_overrides(rule, self.per_metric, limits)

    def _check_default_metrics(self, metric_names: Sequence[ColumnName]) -> Iterator[str]:
        """Warn if image statistics lack metrics that the default method would evaluate."""
        missing_names = [name for name in DEFAULT_METRICS if name not in metric_names]
        has_image_metrics = not set(metric_names).isdisjoint(METRICS)
        expects_defaults = self.metrics is None and self._uses_default_method()
        if missing_names and has_image_metrics and expects_defaults:
            yield (
                f"The statistics lack {format_list(missing_names)}; "
                "measure again to check for those."
            )


def _load_bounds(bounds: Bounds | PathLike | None) -> Bounds | None:
    """Return `bounds`, read from their file if necessary, set to accept NaN metrics."""
    if bounds is None:
        return None
    if not isinstance(bounds, Bounds):
        bounds = Bounds.load(bounds)
    return replace(bounds, ignore_nan=True)


def _expand_name(name: ColumnName, available_names: Sequence[ColumnName]) -> Sequence[ColumnName]:
    """Expand a metric or group name. An available column takes precedence over a group."""
    return [name] if name in available_names else expand_metric_names(str(name))


def _replace_labels(dataset_stats: Sequence[ImageStats], labels: Any) -> list[ImageStats]:
    """Distribute `labels`, one per image of all data sets, over `dataset_stats`."""
    parsed_labels = [parse_label(label) for label in labels]
    image_count = sum(map(len, dataset_stats))
    if len(parsed_labels) != image_count:
        raise InputError(f"got {len(parsed_labels):,} labels for {image_count:,} images")
    relabelled_stats = []
    start = 0
    for stats in dataset_stats:
        relabelled_stats.append(replace(stats, labels=parsed_labels[start : start + len(stats)]))
        start += len(stats)
    return relabelled_stats
