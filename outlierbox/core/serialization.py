"""The bounds file: versioned JSON, in which null stands for infinity and NaN.

The `name` of each field and the `tag` of each struct are the stored keys, and must not change.
"""

import math
from typing import TYPE_CHECKING, Annotated

import msgspec
import numpy as np
from msgspec import Struct, field

from .._utils.arrays import decode_float_array
from .._utils.errors import InputError
from .._utils.types import Array
from .._utils.versioning import VERSION, VersionedFile, decode_versioned_json
from .epochs import EpochMeasure
from .labels import Label
from .limits import Ellipsoid, Limits, Ranges, cast_losslessly
from .repair_transform import RepairTransform, StoredRepairTransform
from .residuals import ResidualLimits, Standardizer
from .rule_selection import RuleSelection
from .rules import Rule, as_rule
from .stage import Stage
from .table import ColumnName, validate_column_names, validate_units

if TYPE_CHECKING:
    from .bounds import Bounds

FORMAT_NAME = "outlierbox-bounds"
FORMAT_VERSION = 3

type _PositiveFloat = Annotated[float, msgspec.Meta(gt=0)]


class _StoredRanges(Struct, tag="ranges", forbid_unknown_fields=True):
    low: list[int | float | None] = field(name="low")
    high: list[int | float | None] = field(name="high")
    centre: list[float | None] | None = field(default=None, name="centre")


class _StoredEllipsoid(Struct, tag="ellipsoid", forbid_unknown_fields=True):
    centre: list[float] = field(name="centre")
    whitening: list[list[float]] = field(name="whitening")
    radius: float | None = field(name="radius")


class _StoredResiduals(Struct, tag="residuals", forbid_unknown_fields=True):
    ranges: _StoredRanges = field(name="ranges")
    log_origin: list[float | None] = field(name="origin")
    centre: list[float] = field(name="centre")
    std: list[_PositiveFloat] = field(name="spread")
    weights: list[list[float]] = field(name="weights")
    tolerance: list[float | None] = field(name="tolerance")
    min_tested_z_score: _PositiveFloat = field(name="free")


_StoredLimits = _StoredRanges | _StoredEllipsoid | _StoredResiduals


class _StoredClassLimits(Struct, forbid_unknown_fields=True):
    label: bool | Label = field(name="label")
    limits: _StoredLimits = field(name="limits")


class _StoredStage(Struct, forbid_unknown_fields=True):
    rule_text: str = field(name="rule")
    shared_limits: _StoredLimits | None = field(name="shared")
    class_limits: list[_StoredClassLimits] = field(name="classes")
    is_fixed: bool = field(default=False, name="fixed")
    transform: StoredRepairTransform | None = field(default=None, name="transform")
    selection: RuleSelection | None = field(default=None, name="selection")


class _BoundsFile(VersionedFile, forbid_unknown_fields=True):
    names: list[ColumnName] = field(name="names")
    exempt_columns: list[int] = field(name="exempt")
    ignore_nan: bool = field(name="ignore_nan")
    stages: Annotated[list[_StoredStage], msgspec.Meta(min_length=1)] = field(name="stages")
    epoch_measure: EpochMeasure = field(default="peak_to_peak", name="epoch_measure")
    quartiles: list[list[float | None]] | None = field(default=None, name="quartiles")
    units: list[str] | None = field(default=None, name="units")
    writer_release: str = field(default="", name="outlierbox")


def encode_bounds(bounds: Bounds) -> bytes:
    """Return `bounds` as indented JSON in the current format version."""
    all_columns = np.arange(len(bounds.names))
    file = _BoundsFile(
        format=FORMAT_NAME,
        version=FORMAT_VERSION,
        names=list(bounds.names),
        exempt_columns=np.setdiff1d(all_columns, bounds.evaluated_columns).tolist(),
        ignore_nan=bounds.ignore_nan,
        stages=[_encode_stage(stage) for stage in bounds.stages],
        epoch_measure=bounds.epoch_measure,
        quartiles=None if bounds.quartiles is None else bounds.quartiles.tolist(),
        units=None if bounds.units is None else list(bounds.units),
        writer_release=VERSION,
    )
    return msgspec.json.format(msgspec.json.encode(file)) + b"\n"


def decode_bounds[B: Bounds](text: bytes, bounds_type: type[B]) -> B:
    """Decode and validate the JSON `text`. Raise `InputError` if it is not a bounds file."""
    try:
        file = decode_versioned_json(text, _BoundsFile, FORMAT_NAME, FORMAT_VERSION)
        all_columns = set(range(len(file.names)))
        unknown_columns = set(file.exempt_columns) - all_columns
        if unknown_columns:
            raise InputError(f"the exempt column {min(unknown_columns)} does not exist")
        evaluated_columns = np.array(sorted(all_columns - set(file.exempt_columns)), np.intp)
        column_count = len(evaluated_columns)
        quartiles = None
        if file.quartiles is not None:
            quartiles = decode_float_array(file.quartiles, "quartiles", 3, column_count)
        return bounds_type(
            names=validate_column_names(file.names, len(file.names)),
            stages=[_decode_stage(stage, column_count) for stage in file.stages],
            evaluated_columns=evaluated_columns,
            ignore_nan=file.ignore_nan,
            epoch_measure=file.epoch_measure,
            quartiles=quartiles,
            units=validate_units(file.units, len(file.names)),
        )
    except (msgspec.DecodeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"not a readable bounds file: {error}") from None


def _encode_stage(stage: Stage) -> _StoredStage:
    shared_limits = None if stage.shared_limits is None else _encode_limits(stage.shared_limits)
    class_limits = [
        _StoredClassLimits(label, _encode_limits(limits))
        for label, limits in stage.class_limits.items()
    ]
    transform = None if stage.transform is None else stage.transform.to_stored()
    return _StoredStage(
        stage.rule_text, shared_limits, class_limits, stage.is_fixed, transform, stage.selection
    )


def _encode_limits(limits: Limits) -> _StoredLimits:
    if isinstance(limits, Ellipsoid):
        return _StoredEllipsoid(limits.centre.tolist(), limits.whitening.tolist(), limits.radius)
    ranges = limits.ranges
    centre = None if ranges.centre is None else ranges.centre.tolist()
    stored_ranges = _StoredRanges(ranges.low.tolist(), ranges.high.tolist(), centre)
    if not isinstance(limits, ResidualLimits):
        return stored_ranges
    return _StoredResiduals(
        ranges=stored_ranges,
        log_origin=limits.standardizer.log_origin.tolist(),
        centre=limits.standardizer.centre.tolist(),
        std=limits.standardizer.std.tolist(),
        weights=limits.weights.tolist(),
        tolerance=limits.tolerance.tolist(),
        min_tested_z_score=limits.min_tested_z_score,
    )


def _decode_stage(stored: _StoredStage, column_count: int) -> Stage:
    shared_limits = None
    if stored.shared_limits is not None:
        shared_limits = _decode_limits(stored.shared_limits, column_count)
    class_limits = {
        entry.label: _decode_limits(entry.limits, column_count) for entry in stored.class_limits
    }
    transform = None
    if stored.transform is not None:
        transform = RepairTransform.from_stored(stored.transform, column_count)
    return Stage(
        _decode_rule(stored.rule_text),
        stored.rule_text,
        shared_limits,
        class_limits,
        is_fixed=stored.is_fixed,
        transform=transform,
        selection=stored.selection,
    )


def _decode_rule(rule_text: str) -> Rule | None:
    """Return the rule that `rule_text` names, or None. The stored limits apply without it."""
    try:
        rule = as_rule(rule_text)
    except InputError:
        return None
    return rule if isinstance(rule, Rule) else None


def _decode_limits(stored: _StoredLimits, column_count: int) -> Limits:
    match stored:
        case _StoredRanges():
            return _decode_ranges(stored, column_count)
        case _StoredResiduals():
            return _decode_residuals(stored, column_count)
        case _StoredEllipsoid():
            return _decode_ellipsoid(stored, column_count)


def _decode_ranges(stored: _StoredRanges, column_count: int) -> Ranges:
    low = _decode_side(stored.low, -math.inf)
    high = _decode_side(stored.high, math.inf)
    if not len(low) == len(high) == column_count:
        raise InputError(
            f"a stage has {len(low)} low and {len(high)} high limits for {column_count} columns"
        )
    inverted_columns = np.flatnonzero(low > high)
    if len(inverted_columns):
        column = inverted_columns[0]
        raise InputError(f"low limit {low[column]} is above high limit {high[column]}")
    centre = (
        None if stored.centre is None else decode_float_array(stored.centre, "centre", column_count)
    )
    return Ranges(low, high, centre)


def _decode_residuals(stored: _StoredResiduals, column_count: int) -> ResidualLimits:
    ranges = _decode_ranges(stored.ranges, column_count)
    standardizer = Standardizer(
        decode_float_array(stored.log_origin, "origin", column_count),
        decode_float_array(stored.centre, "centre", column_count),
        decode_float_array(stored.std, "spread", column_count),
    )
    weights = decode_float_array(stored.weights, "weights", column_count, column_count)
    tolerance = decode_float_array(stored.tolerance, "tolerance", column_count)
    tolerance = np.nan_to_num(tolerance, nan=math.inf)
    return ResidualLimits(ranges, standardizer, weights, tolerance, stored.min_tested_z_score)


def _decode_ellipsoid(stored: _StoredEllipsoid, column_count: int) -> Ellipsoid:
    centre = np.array(stored.centre)
    whitening = np.array(stored.whitening)
    if len(centre) != column_count or whitening.ndim != 2 or len(whitening) != column_count:
        raise InputError(f"an ellipsoid does not have {column_count} columns")
    return Ellipsoid(centre, whitening, math.inf if stored.radius is None else stored.radius)


def _decode_side(values: list[int | float | None], open_limit: float) -> Array:
    """Return the lower or upper limits, with `open_limit` for null."""
    limits = [open_limit if value is None else value for value in values]
    return cast_losslessly(np.array(limits, object))
