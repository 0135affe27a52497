"""Read the settings of the Outlier removal box from an OpenViBE scenario."""

import ast
import logging
import math
import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from ..._utils.errors import InputError, prefix_errors
from ..._utils.formatting import format_option
from ..._utils.types import PathLike
from ...stream.protocol.stimulations import format_stimulation, parse_stimulation
from ..decoding import decode_text
from .documents import read_small_file, read_xml

logger = logging.getLogger(__name__)

OUTLIER_REMOVAL_CLASS_ID = (0x09E41B92, 0x4291B612)
OVERRIDE_FILE_ATTRIBUTE_ID = (0x8D21FF41, 0xDF6AFE7E)
DISABLED_ATTRIBUTE_ID = (0x341D3912, 0x1478DE86)

# An innermost `${token}` or `$var{name}`.
VARIABLE_PATTERN = re.compile(r"\$(?:var)?\{[^${}]*\}", re.IGNORECASE)
ARITHMETIC_PATTERN = re.compile(r"[0-9.eE+\-*/^() \t]+")
# Limits on the work that one setting can cause. Lengths are in characters.
MAX_EXPANSION_COUNT = 100
MAX_VALUE_LENGTH = 4096
MAX_ARITHMETIC_LENGTH = 200
OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


class BoxSettings(NamedTuple):
    """The three settings of OpenViBE's Outlier removal box.

    Attributes
    ----------
    lower, upper : float
        Quantile levels from 0 to 1.
    trigger : str
        The stimulation's name, or its decimal code if it has no name.
    """

    lower: float
    upper: float
    trigger: str


def read_box_settings(path: PathLike) -> BoxSettings:
    """Read the settings of a scenario's Outlier removal box, without executing anything.

    Variables, configuration tokens, arithmetic and override files are resolved. Disabled boxes
    are ignored.

    Parameters
    ----------
    path : str or Path
        The scenario's `.xml` or `.mxs` file.

    Returns
    -------
    BoxSettings

    Raises
    ------
    ValueError
        If the file is damaged, has no enabled Outlier removal box or several with different
        settings, or a setting is invalid.
    """
    path = Path(path)
    with prefix_errors(path):
        scenario = read_xml(path, "OpenViBE-Scenario")
        boxes = list(filter(_is_enabled_outlier_box, scenario.iterfind("Boxes/Box")))
        if not boxes:
            raise InputError("the scenario has no Outlier removal box that is enabled")
        variables = _collect_variables(scenario, path)
        distinct_settings = list(
            dict.fromkeys(_parse_box_settings(box, variables, path.parent) for box in boxes)
        )
        if len(distinct_settings) > 1:
            examples = "; ".join(" ".join(map(str, entry)) for entry in distinct_settings[:2])
            options = " ".join(map(format_option, BoxSettings._fields))
            raise InputError(
                f"the Outlier removal boxes differ ({examples}); "
                f"start one `outlierbox serve {options}` for each"
            )
    if len(boxes) > 1:
        logger.warning(
            "%s has %d Outlier removal boxes, and one is served. If each took one class, "
            "send labels and use `outlierbox serve %s`.",
            path,
            len(boxes),
            format_option("per_class"),
        )
    return distinct_settings[0]


def _is_enabled_outlier_box(box: Element) -> bool:
    if _parse_identifier(box.findtext("AlgorithmClassIdentifier")) != OUTLIER_REMOVAL_CLASS_ID:
        return False
    return _get_box_attribute(box, DISABLED_ATTRIBUTE_ID) is None


def _parse_identifier(text: str | None) -> tuple[int, ...]:
    """Parse an identifier such as `(0x09e41b92, 0x4291b612)`."""
    return tuple(int(half, 16) for half in re.findall(r"0x[0-9a-f]+", (text or "").lower()))


def _get_box_attribute(box: Element, attribute_id: tuple[int, int]) -> str | None:
    for attribute in box.iterfind("Attributes/Attribute"):
        if _parse_identifier(attribute.findtext("Identifier")) == attribute_id:
            return attribute.findtext("Value", "")
    return None


def _collect_variables(scenario: Element, scenario_path: Path) -> dict[str, str]:
    """Return the value of each `${token}` and `$var{name}`, keyed by that text in lower case."""
    directory = scenario_path.resolve().parent
    variables = {
        "${player_scenariodirectory}": str(directory),
        "${__volatile_scenariodir}": str(directory),
    }
    # A later file overrides an earlier one.
    for file_name in ("openvibe-workspace.conf", "scenario.conf", f"{scenario_path.stem}.conf"):
        config_path = directory / file_name
        if config_path.is_file():
            for line in decode_text(read_small_file(config_path)).splitlines():
                token, _, value = line.partition("#")[0].partition("=")
                variables[f"${{{token.strip().lower()}}}"] = value.strip()
    for setting in scenario.iterfind("Settings/Setting"):
        name = setting.findtext("Name", "").lower()
        variables[f"$var{{{name}}}"] = setting.findtext("Value", "")
    return variables


def _expand_variables(text: str, variables: Mapping[str, str]) -> str:
    expanded = text
    for _ in range(MAX_EXPANSION_COUNT):
        if len(expanded) > MAX_VALUE_LENGTH:
            break
        reference = VARIABLE_PATTERN.search(expanded)
        if reference is None:
            return expanded.strip()
        value = variables.get(reference[0].lower())
        if value is None:
            raise InputError(
                f"{reference[0]} is defined neither in the scenario's settings nor in a "
                "scenario.conf in its directory; define it there, or write its value in the box"
            )
        expanded = expanded[: reference.start()] + value + expanded[reference.end() :]
    raise InputError(f"the setting {text[:60]!r} refers to itself or is too long")


def _parse_box_settings(
    box: Element, variables: Mapping[str, str], scenario_directory: Path
) -> BoxSettings:
    override_attribute = _get_box_attribute(box, OVERRIDE_FILE_ATTRIBUTE_ID) or ""
    override_name = _expand_variables(override_attribute, variables)
    if override_name:
        values = _read_override_values(scenario_directory / override_name.replace("\\", "/"))
    else:
        values = [setting.findtext("Value", "") for setting in box.iterfind("Settings/Setting")]
    if len(values) != 3:
        raise InputError(
            f"{override_name or 'the box'} has {len(values)} settings, expected 3 "
            "(lower quantile, upper quantile, start trigger)"
        )
    lower_text, upper_text, trigger = (_expand_variables(value, variables) for value in values)
    lower = _parse_quantile(lower_text, "lower")
    upper = _parse_quantile(upper_text, "upper")
    if not 0 <= lower <= upper <= 1:
        raise InputError(
            f"the quantiles need 0 <= lower <= upper <= 1, got {lower_text} and {upper_text}"
        )
    return BoxSettings(lower, upper, format_stimulation(parse_stimulation(trigger)))


def _read_override_values(path: Path) -> list[str]:
    with prefix_errors(f"the box's override file {path}"):
        if not path.is_file():
            raise InputError("the file is missing; create it, or disable the override")
        root = read_xml(path, "OpenViBE-SettingsOverride")
        return [entry.text or "" for entry in root.iterfind("SettingValue")]


def _parse_quantile(text: str, side: str) -> float:
    """Evaluate the number or arithmetic in `text`. `side` is "lower" or "upper", for the error."""
    if len(text) <= MAX_ARITHMETIC_LENGTH and ARITHMETIC_PATTERN.fullmatch(text):
        with suppress(SyntaxError, ValueError, ArithmeticError):
            return _evaluate_arithmetic(ast.parse(text.replace("^", "**"), mode="eval").body)
    raise InputError(
        f"the {side} quantile {text[:60]!r} is not a number; "
        "write it with a decimal point (0.05) or as arithmetic (5/100)"
    )


def _evaluate_arithmetic(expression: ast.expr) -> float:
    match expression:
        case ast.Constant(int() | float() as value):
            return float(value)
        case ast.UnaryOp(operation, operand) if type(operation) in OPERATORS:
            return OPERATORS[type(operation)](_evaluate_arithmetic(operand))
        case ast.BinOp(left, operation, right) if type(operation) in OPERATORS:
            apply_operation = OPERATORS[type(operation)]
            return apply_operation(_evaluate_arithmetic(left), _evaluate_arithmetic(right))
    raise ValueError(f"unsupported expression {type(expression).__name__}")
