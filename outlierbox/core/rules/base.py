"""The base classes of rules, and the types that they take and return."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self, override

import numpy as np

from ..._utils.errors import InputError
from ..._utils.types import BoolArray, FloatArray, IndexArray
from ..epochs import EpochMeasure
from ..labels import NO_LABEL, Label, Labels
from ..limits import Limits, Ranges, Violations
from ..stage import Stage
from ..statistics import find_binary_columns
from ..table import ColumnName, Table, as_table, find_column_index

type LowerUpper = tuple[float, float]

# The size of `TrainingRows.sample_finite_rows`, which bounds the time and memory of a fit.
MAX_SAMPLE_ROWS = 20_000
MAX_SAMPLE_VALUES = 1 << 23
MIN_SAMPLE_ROWS_PER_CLASS = 100


@dataclass(frozen=True)
class TrainingRows:
    """The rows on which a rule is fitted.

    Attributes
    ----------
    table : Table
        The columns that are not exempt.
    all_names : sequence of str or int
        The names of all columns, including the exempt ones.
    labels, groups : Labels or None
        The class and group of each row.
    ignore_nan : bool
        Whether NaN is accepted.
    exclude_binary_columns : bool
        Whether `zero_binary_scales` takes effect.
    """

    table: Table
    all_names: Sequence[ColumnName]
    labels: Labels | None
    groups: Labels | None
    ignore_nan: bool
    exclude_binary_columns: bool = True

    def select_rows(self, row_indices: IndexArray) -> TrainingRows:
        """Return the subset `row_indices`, which must be ascending and distinct."""
        return replace(
            self,
            table=self.table.select_rows(row_indices),
            labels=self.labels.select_rows(row_indices) if self.labels else None,
            groups=self.groups.select_rows(row_indices) if self.groups else None,
        )

    def sample_finite_rows(self) -> TrainingRows:
        """Load the finite rows into memory, or a seeded sample in which no rare class is missed."""
        table = self.table
        is_finite = table.map_rows(
            partial(Ranges.make_unbounded(table.column_count).check_block, ignore_nan=False)
        )
        rows = np.flatnonzero(is_finite)
        sample_size = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES // max(table.column_count, 1))
        if len(rows) > sample_size:
            rng = np.random.default_rng(0)
            probabilities = np.full(len(rows), sample_size / len(rows))
            if self.labels:
                class_indices = self.labels.codes[rows].astype(np.intp) - NO_LABEL
                class_sizes = np.bincount(class_indices)
                min_class_rows = min(MIN_SAMPLE_ROWS_PER_CLASS, sample_size / len(class_sizes))
                probabilities = np.fmax(probabilities, min_class_rows / class_sizes[class_indices])
            rows = rows[rng.random(len(rows)) < probabilities]
        sample = self.select_rows(rows)
        return replace(sample, table=as_table(sample.table.to_array(), table.names))

    def compute_keep_mask(self, limits: Limits) -> BoolArray:
        """Return True for each row that `limits` accept."""
        return self.table.map_rows(partial(limits.check_block, ignore_nan=self.ignore_nan))

    def zero_binary_scales(self, centre: FloatArray, scale: FloatArray) -> FloatArray:
        """Set `scale` to 0 in place for each column of only 0 and 1, so that it gets no limits.

        The minority of a binary column is a category, not an outlier.
        """
        if self.exclude_binary_columns:
            scale[..., find_binary_columns(self.table, centre)] = 0
        return scale

    def resolve_column_settings(
        self, default: LowerUpper, overrides: Mapping[ColumnName, LowerUpper]
    ) -> FloatArray:
        """Return the lower and upper setting of each column of `table`, shape (2, column_count).

        The keys of `overrides` are names or indices in `all_names`. Exempt ones are ignored.
        """
        settings = np.empty((2, self.table.column_count))
        settings[0], settings[1] = default
        for key, column_setting in overrides.items():
            name = self.all_names[find_column_index(self.all_names, key)]
            if name in self.table.names:
                settings[:, self.table.names.index(name)] = column_setting
        return settings


@dataclass(frozen=True)
class StageResult:
    """A fitted stage, and its decision on the training rows.

    `label_violations` are the rows with a disputed label, and `suggested_labels` has one entry for
    each of them.
    """

    stage: Stage
    keep_mask: BoolArray
    label_violations: Violations | None = None
    suggested_labels: Sequence[Label] = ()


@dataclass(frozen=True)
class Alternatives:
    """Stricter and more lenient variants of a rule, along one numeric setting.

    Attributes
    ----------
    current_setting : float
        The setting of the rule itself.
    rules : list of (float, Rule)
        Each variant with its setting. One may equal the rule itself.
    larger_is_stricter : bool
        Whether a larger setting discards more rows.
    """

    current_setting: float
    rules: list[tuple[float, Rule]]
    larger_is_stricter: bool = False


class Rule(ABC):
    """A method of deciding which rows to keep.

    `str(rule)` is its text form, and `first + second` is a `Chain`. To add a rule, subclass
    `LimitRule`.

    Attributes
    ----------
    name : str
        The first word of the text form.
    is_reusable : bool
        Whether the fitted stage can check new rows, and so can be saved or used as a gate.
    is_rank_based : bool
        Whether the rule discards a fixed fraction of each column, whatever its values.
    supports_drift_tracking : bool
        Whether the bounds record the quartiles by which a gate tracks drift.
    """

    name: ClassVar[str]
    is_reusable: ClassVar[bool] = True
    is_rank_based: ClassVar[bool] = False
    supports_drift_tracking: ClassVar[bool] = False

    def __add__(self, other: Rule | Chain) -> Chain:
        return Chain((self, *other.get_steps()))

    @property
    def is_fixed(self) -> bool:
        """Whether the user gave the limits, so that drift tracking must not move them."""
        return False

    @property
    def can_repair(self) -> bool:
        """Whether the fitted stage may change values, so that new rows need `Bounds.transform`."""
        return False

    @property
    def epoch_measure(self) -> EpochMeasure:
        """The amplitude to which each channel of an epoch is reduced."""
        return "peak_to_peak"

    @abstractmethod
    def fit_stage(self, examples: TrainingRows, per_class: bool) -> StageResult:
        """Fit the rule to `examples`, within each class if `per_class`, and apply it to them."""

    @classmethod
    def from_text(
        cls, arguments: Sequence[str], named_arguments: Mapping[ColumnName, Sequence[str]]
    ) -> Self:
        """Create the rule from the parts of its text form.

        Parameters
        ----------
        arguments : sequence of str
            The positional arguments, in lower case: `["2", "4"]` for `zscore:2,4,C3=1/5`.
        named_arguments : mapping
            The other arguments, split at slashes: `{"C3": ["1", "5"]}`.
        """
        if named_arguments:
            raise InputError(f"{cls.name} takes no settings per column")
        return cls(*map(parse_number, arguments))

    def get_steps(self) -> Sequence[Rule]:
        """Return the rules to apply in order, as `Chain.get_steps` does."""
        return [self]

    def get_alternatives(self, stage: Stage, kept_fraction: float) -> Alternatives | None:
        """Return the variants that reports compare with this rule.

        Parameters
        ----------
        stage : Stage
            This rule as fitted.
        kept_fraction : float
            The fraction of the rows that the verdict kept.

        Returns
        -------
        Alternatives or None
            None if the rule has no setting to vary, which is the default.
        """
        return None


class LimitRule(Rule):
    """A rule that fits limits to feature values.

    A subclass defines `name`, `__str__` and `fit`. It then also works per class and in chains.
    """

    @abstractmethod
    def fit(self, examples: TrainingRows) -> tuple[Limits, BoolArray | None]:
        """Fit limits to the training rows.

        Parameters
        ----------
        examples : TrainingRows
            The values are in `examples.table`, and may include NaN and infinity.

        Returns
        -------
        limits : Limits
            Usually `Ranges`, with one entry per column of `examples.table`.
        keep_mask : ndarray of bool, shape (row_count,), or None
            The rows that `limits` accept, if fitting has found them. This saves a pass.
        """

    @override
    def fit_stage(self, examples: TrainingRows, per_class: bool) -> StageResult:
        if not (per_class and examples.labels):
            limits, keep_mask = self.fit_and_check(examples)
            return StageResult(Stage(self, str(self), limits, is_fixed=self.is_fixed), keep_mask)
        keep_mask = np.zeros(len(examples.table), bool)
        class_limits = {}
        for label, rows in examples.labels.split_by_class():
            assert label is not None
            class_limits[label], keep_mask[rows] = self.fit_and_check(examples.select_rows(rows))
        stage = Stage(self, str(self), class_limits=class_limits, is_fixed=self.is_fixed)
        return StageResult(stage, keep_mask)

    def fit_and_check(self, examples: TrainingRows) -> tuple[Limits, BoolArray]:
        """Call `fit`, and compute the keep-mask if it returns none."""
        limits, keep_mask = self.fit(examples)
        if keep_mask is None:
            keep_mask = examples.compute_keep_mask(limits)
        return limits, keep_mask


@dataclass(frozen=True)
class Chain:
    """Rules that are fitted in order, each on the rows that the previous ones kept.

    Every rule sees the values as they were received. If several repair, the last one applies.

    Parameters
    ----------
    rules : tuple of Rule
    """

    rules: tuple[Rule, ...]

    def __add__(self, other: Rule | Chain) -> Chain:
        return Chain((*self.rules, *other.get_steps()))

    def __str__(self) -> str:
        return "+".join(map(str, self.rules))

    @property
    def is_reusable(self) -> bool:
        """Whether every rule can check new rows."""
        return all(rule.is_reusable for rule in self.rules)

    @property
    def can_repair(self) -> bool:
        """Whether any rule may change values."""
        return any(rule.can_repair for rule in self.rules)

    @property
    def epoch_measure(self) -> EpochMeasure:
        """The measure for the whole chain, which is "peak" if any rule needs that."""
        needs_peak = any(rule.epoch_measure == "peak" for rule in self.rules)
        return "peak" if needs_peak else "peak_to_peak"

    def get_steps(self) -> Sequence[Rule]:
        """Return the rules to apply in order."""
        return self.rules


def parse_number(text: str) -> float:
    """Return `float(text)`, or raise `InputError`."""
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{text!r} is not a number") from None


def format_number(value: float) -> str:
    """Format `value` for a rule's text form without loss. Infinity becomes "none"."""
    return "none" if value == np.inf else repr(float(value)).removesuffix(".0")
