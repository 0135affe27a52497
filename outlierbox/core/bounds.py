"""The fitted limits and transform of a chain of rules, and their application to new rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import and_, or_
from pathlib import Path
from typing import Any, Self

import numpy as np

from .._utils.errors import InputError, prefix_errors
from .._utils.filesystem import write_atomically
from .._utils.formatting import (
    MAX_PREVIEW_ROWS,
    escape_control_characters,
    format_count,
    format_list,
    format_preview,
    format_quantity,
)
from .._utils.types import Array, BoolArray, FloatArray, IndexArray, PathLike
from .epochs import EpochMeasure, is_mne_epochs, read_mne_channels
from .labels import Label, Labels
from .limits import UNBOUNDED, Limits, Ranges, Violations, cast_losslessly
from .repair_transform import RepairTransform
from .residuals import ResidualLimits
from .rule_selection import RuleSelection
from .serialization import decode_bounds, encode_bounds
from .stage import Stage
from .table import (
    ColumnName,
    Table,
    as_table,
    get_frame_index,
    is_named_frame,
    select_frame_columns,
)
from .verdict import Verdict

# The limits that apply to one class, one entry per stage that has any. A row must pass them all.
type LimitChain = list[Limits]

NOT_REUSABLE_MESSAGE = (
    "'mislabelled' judges labels, which new vectors lack, so it cannot be saved as bounds or "
    "used as a gate; leave it out of the rule"
)


@dataclass(frozen=True, repr=False)
class Bounds:
    """The limits that a rule has fitted, which can be saved and applied to new rows.

    Get them from `Verdict.bounds` or `Bounds.load`. A row must pass every stage. A row with no
    label, or with a label that was not seen in fitting, passes if any one class accepts it.

    Attributes
    ----------
    names : sequence of str or int
        The name of every column, including the exempt ones.
    stages : sequence of Stage
        One per rule of the chain.
    evaluated_columns : ndarray of int, shape (evaluated_count,)
        The ascending indices of the columns that are not exempt. Limits cover only these.
    ignore_nan : bool
        Whether NaN is accepted.
    epoch_measure : {"peak_to_peak", "peak"}
        The amplitude to which each channel of an epoch is reduced.
    quartiles : ndarray, shape (3, evaluated_count), or None
        The quartiles of the training rows before pruning, which drift tracking starts from.
        Only `auto`, `amplitude`, `repair` and `cv` record them.
    units : sequence of str, or None
        The SI unit of each column and of its limits, such as "V".
    """

    names: Sequence[ColumnName]
    stages: Sequence[Stage]
    evaluated_columns: IndexArray
    ignore_nan: bool = False
    epoch_measure: EpochMeasure = "peak_to_peak"
    quartiles: FloatArray | None = None
    units: Sequence[str] | None = None

    def __repr__(self) -> str:
        rule = escape_control_characters(self.rule)
        lines = [f"Bounds of {rule} on {format_count(len(self.names), 'column')}"]
        lines += [selection.format_line() for selection in self.selections]
        if self.classes:
            lines.append(f"the widest limits of the classes {format_list(self.classes)}")
        header = ["column", "low", "high"]
        limits = [side.astype(float) for side in self.range()]
        if self.repair_transform:
            header += ["clipped below", "clipped above"]
            clip_limits = UNBOUNDED.repeat(len(self.names), axis=1)
            transform = self.repair_transform
            clip_limits[:, self.evaluated_columns] = transform.low, transform.high
            limits += list(clip_limits)
        rows = []
        for column, name in enumerate(self.names[:MAX_PREVIEW_ROWS]):
            cells = [format_quantity(side[column], self.get_unit(column)) for side in limits]
            rows.append([escape_control_characters(name), *cells])
        return "\n  ".join(lines + format_preview(header, rows, len(self.names)))

    @property
    def rule(self) -> str:
        """The text form of the rule or chain."""
        return "+".join((stage.selection or stage).rule_text for stage in self.stages)

    @property
    def selected_rule(self) -> str:
        """`rule`, with each `cv` replaced by the candidate that it selected."""
        return "+".join(stage.rule_text for stage in self.stages)

    @property
    def selections(self) -> list[RuleSelection]:
        """The scores and the reason of each `cv` in the chain."""
        return [stage.selection for stage in self.stages if stage.selection]

    @cached_property
    def repair_transform(self) -> RepairTransform | None:
        """The transform of the last stage that has one. It covers `evaluated_columns`."""
        return next((stage.transform for stage in reversed(self.stages) if stage.transform), None)

    @property
    def repairs(self) -> bool:
        """Whether `transform` can change values."""
        return self.repair_transform is not None

    @property
    def per_class(self) -> bool:
        """Whether `per_class=True` was used. False if `auto` only gave a distant class limits."""
        return any(stage.class_limits and stage.shared_limits is None for stage in self.stages)

    @property
    def low(self) -> Array:
        """The lower limits, shape (column_count,). With limits per class, the lowest of them."""
        return self.range()[0]

    @property
    def high(self) -> Array:
        """The upper limits, shape (column_count,). With limits per class, the highest of them."""
        return self.range()[1]

    @cached_property
    def classes(self) -> list[Label]:
        """The classes that have limits of their own."""
        return list(dict.fromkeys(label for stage in self.stages for label in stage.class_limits))

    def get_unit(self, column: int) -> str:
        """Return the SI unit of the column with index `column`, or "" if it has none."""
        return self.units[column] if self.units else ""

    def is_residual_limit(self, column: int, limit: float) -> bool:
        """Return whether a violated `limit` is that of a residual test, rather than of a range."""
        return self._has_residual_test and limit not in self._range_limits[column]

    def range(self, label: Label | None = None) -> tuple[Array, Array]:
        """Return the range of each column that all stages accept for one class.

        Parameters
        ----------
        label : int, float or str, optional
            The class. By default, and for an unknown label, the range spans all classes.

        Returns
        -------
        low, high : ndarray, shape (column_count,)
            Inclusive limits, infinite for an open side or an exempt column.
        """
        unbounded = Ranges.make_unbounded(len(self.evaluated_columns))
        class_lows = []
        class_highs = []
        for chain in self._get_chains(label):
            stage_ranges = [unbounded, *(limits.ranges for limits in chain)]
            class_lows.append(np.max([ranges.low for ranges in stage_ranges], axis=0))
            class_highs.append(np.min([ranges.high for ranges in stage_ranges], axis=0))
        low = np.full(len(self.names), -np.inf, object)
        high = np.full(len(self.names), np.inf, object)
        low[self.evaluated_columns] = np.min(class_lows, axis=0)
        high[self.evaluated_columns] = np.max(class_highs, axis=0)
        return cast_losslessly(low), cast_losslessly(high)

    def check(
        self,
        X: Any,
        *,
        labels: Any = None,
        names: Iterable[ColumnName] | None = None,
        groups: Any = None,
        whole_groups: bool = False,
    ) -> Verdict:
        """Apply these limits to new rows, without fitting again.

        Parameters
        ----------
        X : array-like, data frame or mne.Epochs
            Features of shape (row_count, column_count), or epochs of shape
            (row_count, channel_count, sample_count). A frame or `Epochs` may have further columns
            or channels, which are ignored.
        labels : array-like, shape (row_count,), optional
            The class of each row, which selects its per-class limits. For `Epochs`, it defaults to
            the event names. A frame's label column is not used unless it is passed here.
        names : iterable of str or int, optional
            The column names of `X`. Defaults to a data frame's column names.
        groups : array-like, shape (row_count,), optional
            The trial or run of each row.
        whole_groups : bool, default False
            Discard every row of a group if any of its rows is discarded.

        Returns
        -------
        Verdict

        Raises
        ------
        ValueError
            If the column count or names of `X` differ from `self.names`, if the rule includes
            `mislabelled`, or if `X` holds epochs and the bounds repair.
        """
        self._require_reusable()
        if is_mne_epochs(X):
            X, event_names = read_mne_channels(X, self.names)
            labels = event_names if labels is None else labels
        table = self._read_table(X, names)
        row_count = len(table)
        encoded_labels = None if labels is None else Labels.from_values(labels, row_count)
        encoded_groups = None if groups is None else Labels.from_values(groups, row_count, "groups")
        keep_mask = self.compute_keep_mask(table, encoded_labels)
        verdict = Verdict(
            keep_mask,
            self,
            table,
            encoded_labels,
            groups=encoded_groups,
            epochs=X if table.is_epochs else None,
            index=get_frame_index(X),
        )
        return verdict.discard_whole_groups() if whole_groups else verdict

    def transform(self, X: Any, *, names: Iterable[ColumnName] | None = None) -> Array:
        """Return rows as the classifier must see them: repaired under `repair`, else unchanged.

        No row is discarded. Exempt columns, NaN and infinity stay as they are.

        Parameters
        ----------
        X, names
            As for `check`. `X` may also be one vector, as an ndarray. It is never modified.

        Returns
        -------
        ndarray, shape (row_count, column_count) or (column_count,)
            Of type float64 if the bounds repair. Epochs keep their shape.

        Raises
        ------
        ValueError
            If the columns of `X` differ from `self.names`, or if `X` holds epochs to repair.
        """
        is_vector = (
            type(X) is np.ndarray and X.shape == (len(self.names),) and X.dtype.kind in "iuf"
        )
        if is_vector and names is None:
            return np.asarray(self.transform_block(X[None])[0])
        if is_mne_epochs(X):
            X, _ = read_mne_channels(X, self.names)
        table = self._read_table(X, names)
        return np.asarray(X) if table.is_epochs else self.transform_table(table).to_array()

    def transform_table(self, table: Table) -> Table:
        """Return the lazy table of `transform_block` applied to `table`."""
        return table.add_transform(self.transform_block) if self.repairs else table

    def transform_block(self, block: Array) -> Array:
        """`transform` a 2-D array without validating it. Return `block` itself unless `repairs`."""
        if self.repair_transform is None:
            return block
        repaired = self.repair_transform.transform(self._drop_exempt_columns(block))
        if repaired.shape == block.shape:
            return repaired
        values = block.astype(np.float64)
        values[:, self.evaluated_columns] = repaired
        return values

    def repair_block(self, block: Array) -> tuple[Array, BoolArray]:
        """Return `transform_block(block)`, and True for each row that it changed."""
        values = self.transform_block(block)
        if values is block:
            return block, np.zeros(len(block), bool)
        return values, np.asarray(((values < block) | (values > block)).any(axis=1))

    def save(self, path: PathLike) -> None:
        """Write the bounds to a JSON file, atomically.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced.

        Raises
        ------
        ValueError
            If the rule includes `mislabelled`.
        OSError
            If `path` cannot be written.
        """
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(self.to_json())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read bounds from a file that `save` wrote.

        Parameters
        ----------
        path : str or path-like
            A bounds file of format version 1 to 3.

        Returns
        -------
        Bounds

        Raises
        ------
        ValueError
            If the file is not a valid bounds file, or has a newer format version.
        OSError
            If `path` cannot be read.
        """
        with prefix_errors(path):
            return cls.from_json(Path(path).read_bytes())

    def to_json(self) -> bytes:
        """Return the UTF-8 JSON that `save` writes."""
        self._require_reusable()
        return encode_bounds(self)

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        """Decode the JSON `text` of a bounds file, as `load` does."""
        return decode_bounds(text, cls)

    def drop_residual_tests(self) -> Self:
        """Return a copy without the residual tests of `auto`, which drift invalidates first."""

        def drop_residual_test(limits: Limits) -> Limits:
            return limits.ranges if isinstance(limits, ResidualLimits) else limits

        return replace(self, stages=[stage.map_limits(drop_residual_test) for stage in self.stages])

    def apply_affine_transform(self, scale: FloatArray, offset: FloatArray) -> Self:
        """Return bounds that accept `x * scale + offset` exactly when these accept `x`.

        `scale` is positive, and both have shape (evaluated_count,). Fixed stages stay unchanged.
        """
        stages = [stage.apply_affine_transform(scale, offset) for stage in self.stages]
        quartiles = None if self.quartiles is None else self.quartiles * scale + offset
        return replace(self, stages=stages, quartiles=quartiles)

    def check_block(self, block: Array, label: Label | None = None) -> BoolArray:
        """Return the keep-mask of rows that all have `label`, without validating the input.

        `block` must be an array of shape (row_count, column_count).
        """
        block = self._drop_exempt_columns(block)
        class_masks = []
        for chain in self._get_chains(label):
            stage_masks = [limits.check_block(block, self.ignore_nan) for limits in chain]
            class_masks.append(reduce(and_, stage_masks) if chain else np.ones(len(block), bool))
        return reduce(or_, class_masks)

    def compute_keep_mask(self, table: Table, labels: Labels | None) -> BoolArray:
        """Return True for each row of `table` that passes the limits of its class."""
        keep_mask = np.empty(len(table), bool)
        for label, rows in self._split_by_class(labels, len(table)):
            keep_mask[rows] = table.select_rows(rows).map_rows(
                partial(self.check_block, label=label)
            )
        return keep_mask

    def compute_scores(self, table: Table, labels: Labels | None) -> FloatArray:
        """Return an outlier score per row of `table`: 0 at the centre, 1 on the nearest limit."""
        scores = np.empty(len(table))
        for label, rows in self._split_by_class(labels, len(table)):
            scores[rows] = table.select_rows(rows).map_rows(partial(self._score_block, label))
        return scores

    def compute_margins(self, values: Array, column_scales: FloatArray) -> FloatArray:
        """Return each row's signed distance to its nearest limit, for the class that fits it best.

        `values` has shape (row_count, column_count). Distances to a range are in units of
        `column_scales`, shape (column_count,). A margin is negative outside the limits.
        """
        labels = self._find_fully_covered_labels() or self.classes
        with np.errstate(invalid="ignore", over="ignore"):
            margins = [
                self._compute_class_margins(values, column_scales, label) for label in labels
            ]
            return np.asarray(np.max(margins, axis=0))

    def find_violations(self, table: Table, labels: Labels | None) -> Violations:
        """Return the violations in `table`, all of whose rows must have been rejected."""
        parts = []
        for label, rows in self._split_by_class(labels, len(table)):
            find_in_block = partial(self._find_block_violations, label)
            start = 0
            for row_count, violations in table.select_rows(rows).map_blocks(find_in_block):
                parts.append(violations.remap_rows(rows[start : start + row_count]))
                start += row_count
        return Violations.concatenate(parts)

    def _iter_limits(self) -> Iterator[Limits]:
        for stage in self.stages:
            yield from filter(None, [stage.shared_limits, *stage.class_limits.values()])

    @cached_property
    def _has_residual_test(self) -> bool:
        return any(isinstance(limits, ResidualLimits) for limits in self._iter_limits())

    @cached_property
    def _range_limits(self) -> dict[int, list[float]]:
        """Each evaluated column's lower and upper limits, of every stage and class."""
        all_ranges = [limits.ranges for limits in self._iter_limits()]
        sides = np.array([side for ranges in all_ranges for side in (ranges.low, ranges.high)])
        return dict(zip(self.evaluated_columns.tolist(), sides.T.tolist(), strict=True))

    def _require_reusable(self) -> None:
        if not all(stage.is_reusable for stage in self.stages):
            raise InputError(NOT_REUSABLE_MESSAGE)

    def _read_table(self, X: Any, names: Iterable[ColumnName] | None) -> Table:
        if names is None and (is_named_frame(X) or not isinstance(self.names, range)):
            X = select_frame_columns(X, self.names)
        table = as_table(X, names, self.epoch_measure)
        if table.is_epochs and self.repairs:
            raise InputError("these bounds repair a table of shape (rows, features), not epochs")
        return self._match_columns(table)

    def _match_columns(self, table: Table) -> Table:
        """Check that the columns of `table` match `self.names`, and name them if unnamed."""
        column_count = len(self.names)
        if len(table) == table.column_count == 0:
            return as_table(np.empty((0, column_count)), self.names)
        if table.column_count != column_count:
            raise InputError(
                f"the bounds have {column_count} columns, the data {table.column_count}"
            )
        if isinstance(self.names, range):
            return table
        if not isinstance(table.names, range):
            for index, (expected, actual) in enumerate(zip(self.names, table.names, strict=True)):
                if actual != expected:
                    raise InputError(
                        f"column {index} is {actual!r} in the data but {expected!r} in the bounds, "
                        f"which expect {format_list(self.names)}"
                    )
        return replace(table, names=self.names)

    def _split_by_class(
        self, labels: Labels | None, row_count: int
    ) -> Iterator[tuple[Label | None, IndexArray]]:
        if labels and self.classes:
            return labels.split_by_class()
        return iter([(None, np.arange(row_count))])

    def _find_fully_covered_labels(self) -> list[Label | None]:
        """Return the labels, None included, for which no stage lacks limits."""
        return [
            label
            for label in (None, *self.classes)
            if all(stage.has_limits_for(label) for stage in self.stages)
        ]

    def _get_chains(self, label: Label | None) -> list[LimitChain]:
        """Return the chains of which a row with `label` must pass at least one."""
        return self._chains_by_label.get(label) or self._chains_by_label[None]

    @cached_property
    def _chains_by_label(self) -> dict[Label | None, list[LimitChain]]:
        chains: dict[Label | None, LimitChain] = {}
        for label in (None, *self.classes):
            stage_limits = [stage.get_limits(label) for stage in self.stages]
            chains[label] = [limits for limits in stage_limits if limits is not None]
        covered_labels = self._find_fully_covered_labels()
        # A class that one stage emptied has no limits in later stages, but still uses its own.
        fitted_labels = [label for label in self.classes if self.stages[0].has_limits_for(label)]
        chains_by_label = {label: [chains[label]] for label in (*covered_labels, *fitted_labels)}
        # Classes may share their limits, and an unlabelled row is checked against each only once.
        distinct_chains = {
            tuple(map(id, chains[label])): chains[label] for label in covered_labels or self.classes
        }
        return chains_by_label | {None: list(distinct_chains.values())}

    def _drop_exempt_columns(self, block: Array) -> Array:
        if len(self.evaluated_columns) == block.shape[1]:
            return block
        return block[:, self.evaluated_columns]

    def _score_block(self, label: Label | None, block: Array) -> FloatArray:
        block = self._drop_exempt_columns(block)
        class_scores = []
        for chain in self._get_chains(label):
            stage_scores = (limits.compute_scores(block, self.ignore_nan) for limits in chain)
            class_scores.append(reduce(np.maximum, stage_scores, np.zeros(len(block))))
        return reduce(np.minimum, class_scores)

    def _compute_class_margins(
        self, values: Array, column_scales: FloatArray, label: Label | None
    ) -> FloatArray:
        low, high = (side.astype(float) for side in self.range(label))
        margins: FloatArray = (np.minimum(values - low, high - values) / column_scales).min(axis=1)
        block = self._drop_exempt_columns(values)
        for stage in self.stages:
            limits = stage.get_limits(label)
            if limits is not None:
                margins = np.minimum(margins, limits.compute_margins(block))
        return margins

    def _find_block_violations(self, label: Label | None, block: Array) -> tuple[int, Violations]:
        """Return the row count, and each row's violations of the chain where it has the fewest."""
        block = self._drop_exempt_columns(block)
        candidates = [
            self._find_chain_violations(chain, block) for chain in self._get_chains(label)
        ]
        violations = candidates[0]
        if len(candidates) > 1:
            counts = [np.bincount(candidate.row, minlength=len(block)) for candidate in candidates]
            best_chains = np.argmin(counts, axis=0)
            violations = Violations.concatenate(
                [
                    candidate[best_chains[candidate.row] == index]
                    for index, candidate in enumerate(candidates)
                ]
            )
        is_feature = violations.is_feature
        violations.column[is_feature] = self.evaluated_columns[violations.column[is_feature]]
        return len(block), violations

    def _find_chain_violations(self, chain: LimitChain, block: Array) -> Violations:
        """Return each row's violations of the first stage that rejects it."""
        parts: list[Violations] = []
        has_passed = np.ones(len(block), bool)
        for limits in chain:
            violations = limits.find_violations(block, self.ignore_nan)
            parts.append(violations[has_passed[violations.row]] if parts else violations)
            has_passed[violations.row] = False
        return Violations.concatenate(parts)
