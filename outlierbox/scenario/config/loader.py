"""Parse and validate a scenario file, with errors that name the key."""

import re
import tomllib
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from ..._utils.errors import InputError, prefix_errors
from ..._utils.types import PathLike
from ...bci.features import BAND_POWER_KEYS, ERP_DEFAULTS, FeatureSettings
from ...formats.decoding import decode_text
from .schema import (
    SOURCE_TYPES,
    ClassifySettings,
    OutputSettings,
    PruneSettings,
    Scenario,
    TrainSettings,
)

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 20
TABLE_TYPES: dict[str, type[msgspec.Struct]] = {
    "features": FeatureSettings,
    "prune": PruneSettings,
    "train": TrainSettings,
    "classify": ClassifySettings,
    "output": OutputSettings,
}
TRAINING_TABLES = {"features", "prune", "train"}


def read_scenario(path: PathLike) -> Scenario:
    """Read and validate a scenario file, without opening its sources.

    Parameters
    ----------
    path : str or path-like
        A TOML file in UTF-8, UTF-16 or Windows-1252. Keys and enumerated values are
        case-insensitive.

    Returns
    -------
    Scenario

    Raises
    ------
    ValueError
        If the file is invalid. The message names the file and the key.
    OSError
        If the file cannot be read.
    """
    with Path(path).open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    with prefix_errors(path):
        if len(content) > MAX_FILE_BYTES:
            raise InputError("a scenario is a TOML text file of at most 1 MB")
        lines = map(_replace_no_break_spaces, decode_text(content).splitlines())
        try:
            return _parse_document(tomllib.loads("\n".join(lines)))
        except tomllib.TOMLDecodeError as error:
            hint = "; write a Windows path in 'single quotes'" if b"\\" in content else ""
            raise InputError(f"not valid TOML: {error}{hint}") from None
        except RecursionError:
            raise InputError("the lists or tables are nested too deeply") from None


def _replace_no_break_spaces(line: str) -> str:
    """Replace the no-break spaces of text pasted from a web page, up to the first quote."""
    return re.sub(r"^[^\"']*", lambda match: match[0].replace("\xa0", " "), line)


def _parse_document(raw_document: dict[str, Any]) -> Scenario:
    document = _normalize_keys(raw_document, table_name="")
    _reject_unknown_keys(document, ["version", "source", *TABLE_TYPES], prefix="")
    version = document.pop("version", FORMAT_VERSION)
    if str(version) != str(FORMAT_VERSION):
        raise InputError(
            f"version: this outlierbox reads version {FORMAT_VERSION}, got {version!r}"
        )
    training_tables = document.keys() & TRAINING_TABLES
    if "classify" in document and training_tables:
        raise InputError(
            f"{min(training_tables)}: the model in [classify] fixes these settings; "
            "remove the table"
        )

    source_table = _normalize_keys(document.pop("source", {}), "source")
    source_type = _parse_choice(source_table.pop("type", None), SOURCE_TYPES, "source.type")
    tables = {
        name: _parse_table(_normalize_keys(table, name), TABLE_TYPES[name], name)
        for name, table in document.items()
    }
    return Scenario(_parse_table(source_table, SOURCE_TYPES[source_type], "source"), **tables)


def _parse_table(table: dict[str, Any], struct_type: type[msgspec.Struct], table_name: str) -> Any:
    """Convert `table`, whose keys are normalized, to an instance of `struct_type`."""
    fields = {field.encode_name: field for field in msgspec.structs.fields(struct_type)}
    _reject_unknown_keys(table, fields, prefix=f"{table_name}.")
    for key, field in fields.items():
        if field.required and key not in table:
            raise InputError(f"{table_name}.{key}: this key is required")
        if key in table and get_origin(field.type) is Literal:
            table[key] = _parse_choice(table[key], get_args(field.type), f"{table_name}.{key}")
    if "band" in table and "bands" in table:
        raise InputError(f"{table_name}.bands: this key replaces band; remove one of them")
    if table.get("kind") == "erp":
        inapplicable_keys = table.keys() & BAND_POWER_KEYS
        if inapplicable_keys:
            raise InputError(
                f"{table_name}.{min(inapplicable_keys)}: this key is for band power, not for an ERP"
            )
        table = ERP_DEFAULTS | table
    try:
        return msgspec.convert(table, struct_type, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(_format_validation_error(error, table_name)) from None


def _format_validation_error(error: msgspec.ValidationError, table_name: str) -> str:
    """Rewrite msgspec's "Expected `x` - at `$.key`" as "table.key: expected x"."""
    cause, separator, key_path = str(error).partition(" - at `$")
    if not separator:  # raised by `__post_init__`, so it starts with the key
        return f"{table_name}.{cause}"
    cause = re.sub(r"`| \| null", "", cause.replace("Expected", "expected"))
    return f"{table_name}{key_path.rstrip('`')}: {cause}"


def _normalize_keys(table: Any, table_name: str) -> dict[str, Any]:
    """Return `table` with its keys in lower case, and hyphens as underscores."""
    if not isinstance(table, dict):
        raise InputError(f"{table_name}: expected a table, headed [{table_name}]")
    normalized: dict[str, Any] = {}
    for key, value in table.items():
        normalized_key = key.lower().replace("-", "_")
        if normalized_key in normalized:
            raise InputError(f"{table_name}.{normalized_key}: this key is given twice".lstrip("."))
        normalized[normalized_key] = value
    return normalized


def _reject_unknown_keys(keys: Iterable[str], valid_keys: Collection[str], prefix: str) -> None:
    for key in keys:
        if key not in valid_keys:
            similar = get_close_matches(key, list(valid_keys), 1)
            hint = (
                f"did you mean {similar[0]}?"
                if similar
                else f"the keys are {', '.join(valid_keys)}"
            )
            raise InputError(f"{prefix}{key}: there is no such key; {hint}")


def _parse_choice(value: Any, choices: Collection[str], key: str) -> str:
    """Return `value` in lower case if it is one of `choices`. None stands for a missing key."""
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    suffix = "" if value is None else f", not {value!r}"
    raise InputError(f"{key}: choose one of {', '.join(choices)}{suffix}")
