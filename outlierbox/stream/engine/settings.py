"""The settings of the engine, validated once at startup."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict

import numpy as np

from ..._utils.errors import InputError, InvalidParameterError, format_parameter
from ..._utils.filesystem import check_writable
from ..._utils.types import PathLike
from ...core import Bounds, PruneOptions, RuleLike, as_rule, detect_outliers
from ...core.bounds import NOT_REUSABLE_MESSAGE
from ...core.table import ColumnName
from ...signal_quality.drift import NO_DRIFT_REFERENCE_MESSAGE
from ..protocol.control import RuleChange, SetRule
from ..protocol.limits import GIB, MessageLimits
from ..protocol.stimulations import TRAIN, parse_stimulation
from .status import SettingsStatus

ENCODINGS = ("auto", "json", "binary")

_POSITIVE_SETTINGS = (
    "width",
    "stale_after",
    "offer_for",
    "max_message",
    "max_width",
    "max_label",
    "max_nesting",
    "max_buffer",
    "max_undelivered",
)
_NON_NEGATIVE_SETTINGS = ("settle", "session_gap", "history")
_BATCH_ONLY_SETTINGS = ("then_gate", "accumulate", "save_bounds", "whole_groups")


@dataclass(frozen=True)
class Settings(MessageLimits):
    """How a box processes vectors. Each field is a keyword of `Box` and an option of `serve`.

    Parameters
    ----------
    rule : str or Rule
        The outlier rule. The default is "quantile", or "auto" with `then_gate`.
    per_class : bool
        Estimate limits within each class, and reject vectors without a label.
    whole_groups : bool
        Discard a whole group if any of its vectors is discarded.
    exempt : sequence of str or int
        Columns that the rule ignores, by name or by index.
    names : sequence of str
        The column names. They also fix the width.
    width : int, optional
        Values per vector. By default, the first vector of each batch determines it.
    trigger : str or int
        The OpenViBE name or the code of the stimulation that closes a batch.
    accumulate : bool
        Keep the buffer after a trigger, until the session ends.
    settle : float
        Seconds for which a trigger without a count waits for vectors that it may have overtaken.
    stale_after : float
        Seconds without a vector after which an unnamed session ends.
    session_gap : float
        Seconds without a connected producer after which an unnamed session ends.
    offer_for : float
        Seconds for which a batch stays on offer after its producers have disconnected.
    history : int
        The number of delivered batches to keep.
    encoding : {"auto", "json", "binary"}
        The encoding of kept vectors. "auto" is binary if the whole batch arrived as binary.
    save_bounds, discarded : path, optional
        Files for the bounds and for the discard log. `{batch}` expands to the batch number.
    gate : Bounds or path, optional
        Pass or drop each vector by these bounds, instead of collecting batches.
    then_gate : bool
        Estimate bounds from the first batch, and then gate.
    follow : bool
        Adjust the limits of the gate to slow drift.
    max_buffer : int
        The maximum size of the open batch, in bytes.
    max_undelivered : int
        The size of all offered batches, in bytes, at which the box applies backpressure.
    max_message, max_width, max_label, max_nesting : int
        See `MessageLimits`.

    Raises
    ------
    InputError
        If a value is out of range, or two settings conflict.
    """

    rule: RuleLike = ""
    per_class: bool = False
    whole_groups: bool = False
    exempt: Sequence[ColumnName] = ()
    names: Sequence[str] = ()
    width: int | None = None
    trigger: str | int = TRAIN
    accumulate: bool = False
    settle: float = 0.3
    stale_after: float = 3600.0
    session_gap: float = 10.0
    offer_for: float = 300.0
    history: int = 20
    encoding: str = "auto"
    save_bounds: PathLike | None = None
    discarded: PathLike | None = None
    gate: Bounds | PathLike | None = None
    then_gate: bool = False
    follow: bool = False
    max_buffer: int = 64 * GIB
    max_undelivered: int = 64 * GIB

    def __post_init__(self) -> None:
        if self.rule == "":  # as a gate, the quantile rule would drop most later vectors
            object.__setattr__(self, "rule", "auto" if self.then_gate else "quantile")
        parse_stimulation(self.trigger)
        self._validate_ranges()
        self._validate_rule()
        self._validate_gate()
        for path in self.save_bounds, self.discarded:
            if path:
                check_writable(path)

    @property
    def fixed_width(self) -> int | None:
        """The column count that `width` or `names` requires, if any."""
        return self.width or len(self.names) or None

    def to_prune_options(self) -> PruneOptions:
        return PruneOptions(self.rule, self.names, self.per_class, self.whole_groups, self.exempt)

    def to_rule_request(self) -> SetRule:
        """Return the request that would set the pruning settings to these."""
        status = self.to_status()
        return SetRule(
            rule=status.rule,
            exempt=[name if isinstance(name, str) else int(name) for name in status.exempt],
            per_class=status.per_class,
            whole_groups=status.whole_groups,
        )

    def replace_unchecked(self, **changes: Any) -> Self:
        """Like `dataclasses.replace`, but without validation, which depends on the batch."""
        settings = copy.copy(self)
        vars(settings).update(changes)
        return settings

    def to_status(self) -> SettingsStatus:
        """Return the settings as a status reply contains them."""
        gate = self.gate.rule if isinstance(self.gate, Bounds) else self.gate
        return SettingsStatus(
            max_message=self.max_message,
            max_width=self.max_width,
            max_label=self.max_label,
            max_nesting=self.max_nesting,
            rule=str(as_rule(self.rule)),
            per_class=bool(self.per_class),
            whole_groups=bool(self.whole_groups),
            exempt=[self.exempt] if isinstance(self.exempt, str) else list(self.exempt),
            names=[str(name) for name in self.names],
            width=self.width,
            trigger=self.trigger,
            accumulate=bool(self.accumulate),
            settle=self.settle,
            stale_after=self.stale_after,
            session_gap=self.session_gap,
            offer_for=self.offer_for,
            history=self.history,
            encoding=self.encoding,
            save_bounds=_format_optional(self.save_bounds),
            discarded=_format_optional(self.discarded),
            gate=_format_optional(gate),
            then_gate=bool(self.then_gate),
            follow=bool(self.follow),
            max_buffer=self.max_buffer,
            max_undelivered=self.max_undelivered,
        )

    def _validate_ranges(self) -> None:
        for name in _POSITIVE_SETTINGS:
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise InvalidParameterError(name, f"must be greater than 0, got {value}")
        for name in _NON_NEGATIVE_SETTINGS:
            value = getattr(self, name)
            if not 0 <= value < math.inf:
                raise InvalidParameterError(name, f"must be finite and at least 0, got {value}")
        if self.offer_for == math.inf:
            raise InvalidParameterError("offer_for", "must be a finite number of seconds, got inf")
        if self.encoding not in ENCODINGS:
            problem = f"must be one of {', '.join(ENCODINGS)}, got {self.encoding!r}"
            raise InvalidParameterError("encoding", problem)

    def _validate_rule(self) -> None:
        rule = as_rule(self.rule)
        if (self.save_bounds or self.then_gate) and not rule.is_reusable:
            raise InputError(NOT_REUSABLE_MESSAGE)
        width = self.fixed_width
        if width and width > self.max_width:
            limit = format_parameter("max_width", self.max_width)
            raise InvalidParameterError("width", f"must not exceed {limit}, got {width}")
        if width and rule.is_reusable:
            # A dry run reports an unknown column name now, rather than after the recording.
            detect_outliers(
                np.empty((0, width)), rule, names=self.names or None, exempt=self.exempt
            )
        elif not self.names:
            rule_columns = [
                column for step in rule.get_steps() for column in getattr(step, "columns", ())
            ]
            _require_column_indices(format_parameter("exempt"), self.exempt)
            _require_column_indices("the rule's column", rule_columns)

    def _validate_gate(self) -> None:
        gate = format_parameter("gate")
        then_gate = format_parameter("then_gate")
        if self.gate is not None:
            for name in _BATCH_ONLY_SETTINGS:
                if getattr(self, name):
                    raise InvalidParameterError(name, f"does not apply, as {gate} makes no batches")
            if as_rule(self.rule) != as_rule("quantile") or self.exempt or self.names:
                parameters = ", ".join(map(format_parameter, ("rule", "exempt", "names")))
                problem = f"takes its rule and features from the bounds; omit {parameters}"
                raise InvalidParameterError("gate", problem)
        elif self.follow:
            if not self.then_gate:
                problem = f"moves the limits of a gate; add {gate} or {then_gate}"
                raise InvalidParameterError("follow", problem)
            if not any(step.supports_drift_tracking for step in as_rule(self.rule).get_steps()):
                raise InputError(NO_DRIFT_REFERENCE_MESSAGE)
        if self.then_gate and self.accumulate:
            problem = f"does not apply, as {then_gate} makes only one batch"
            raise InvalidParameterError("accumulate", problem)


class SettingsKeywords(TypedDict, total=False):
    """The fields of `Settings`, for annotating `**keywords` and dictionaries of settings."""

    max_message: int
    max_width: int
    max_label: int
    max_nesting: int
    rule: RuleLike
    per_class: bool
    whole_groups: bool
    exempt: Sequence[ColumnName]
    names: Sequence[str]
    width: int | None
    trigger: str | int
    accumulate: bool
    settle: float
    stale_after: float
    session_gap: float
    offer_for: float
    history: int
    encoding: str
    save_bounds: PathLike | None
    discarded: PathLike | None
    gate: Bounds | PathLike | None
    then_gate: bool
    follow: bool
    max_buffer: int
    max_undelivered: int


def get_changed_settings(change: RuleChange) -> dict[str, Any]:
    """Return the settings that `change` sets, by their name in `Settings`."""
    values = {name: getattr(change, name) for name in RuleChange.__struct_fields__}
    return {name: value for name, value in values.items() if value is not None}


def _require_column_indices(source: str, columns: Sequence[ColumnName]) -> None:
    """Raise InputError if `columns`, which come from `source`, include a name."""
    for column in columns:
        if not str(column).isdecimal():
            raise InputError(
                f"{source} {column} needs {format_parameter('names')}; or give its index from 0"
            )


def _format_optional(value: object) -> str | None:
    return None if value is None else str(value)
