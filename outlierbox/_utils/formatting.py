"""Text formatting that all interfaces share. User-supplied names are escaped for terminals."""

import math
from collections.abc import Sequence
from typing import Any

_FORMULA_PREFIXES = tuple("=+-@\t\r")
MAX_PREVIEW_ROWS = 8
# The unit in which an SI unit is displayed, as in MNE, and the factor that converts to it.
DISPLAY_UNITS = {"V": ("µV", 1e6), "T": ("fT", 1e15), "T/m": ("fT/cm", 1e13)}


def escape_control_characters(value: object) -> str:
    """Return `str(value)` with non-printable characters as escape sequences, such as `\\x1b`."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


def escape_csv_formula(value: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would execute as a formula."""
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value


def format_list(items: Sequence[Any], max_items: int = 12) -> str:
    """Join the first `max_items` items with commas, and count the rest: "a, b and 3 more"."""
    suffix = f" and {len(items) - max_items:,} more" if len(items) > max_items else ""
    return ", ".join(map(escape_control_characters, items[:max_items])) + suffix


def format_column_name(name: str | int) -> str:
    """Return "C3" for a named column, and "column 3" for an index."""
    return f"column {name}" if isinstance(name, int) else escape_control_characters(name)


def format_range_violation(
    name: str | int, value: float, low: float, high: float, digits: int = 5
) -> str:
    """Describe a value outside `[low, high]`, such as "C3 = 91.2 is above 40.5" or "C3 is NaN"."""
    column = format_column_name(name)
    if not math.isfinite(value):
        return f"{column} is {'NaN' if math.isnan(value) else 'infinite'}"
    side, limit = ("below", low) if value < low else ("above", high)
    value_text = f"{value:.{digits}g}"
    limit_text = f"{limit:.{digits}g}"
    if value_text == limit_text:  # `digits` is too few to show the difference
        value_text = str(value)
        limit_text = str(limit)
    return f"{column} = {value_text} is {side} {limit_text}"


def format_quantity(value: float, unit: str, digits: int = 3) -> str:
    """Format `value`, which is in the SI `unit`, in its display unit: "253 µV"."""
    display_unit, factor = DISPLAY_UNITS.get(unit, (escape_control_characters(unit), 1))
    value *= factor
    text = f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"
    return f"{text} {display_unit}".rstrip()


def format_quantity_violation(
    name: str | int, value: float, low: float, high: float, unit: str
) -> str:
    """Describe a value in the SI `unit` outside `[low, high]`, such as "Fpz: 253 µV > 140 µV"."""
    if not (unit and math.isfinite(value)):
        return format_range_violation(name, value, low, high)
    sign, limit = ("<", low) if value < low else (">", high)
    for digits in range(3, 18):  # as few as show the difference
        value_text = format_quantity(value, unit, digits)
        limit_text = format_quantity(limit, unit, digits)
        if value_text != limit_text:
            break
    return f"{format_column_name(name)}: {value_text} {sign} {limit_text}"


def format_option(name: str) -> str:
    """Return the command-line option for a parameter: "--per-class" for `per_class`."""
    return "--" + name.replace("_", "-")


def format_count(count: int, noun: str) -> str:
    """Return "1 row" or "2,000 rows". `noun` must have a regular plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percent(fraction: float) -> str:
    """Format `fraction` with one decimal, without rounding it to 0 % or 100 %."""
    if 0 < fraction < 1:
        fraction = min(max(fraction, 0.001), 0.999)
    return f"{fraction:.1%}"


def format_kept_count(kept: int, received: int) -> str:
    """Return text such as "kept 1,900 of 2,000 (95.0%)"."""
    percentage = f" ({format_percent(kept / received)})" if received else ""
    return f"kept {kept:,} of {received:,}{percentage}"


def format_duration(seconds: float) -> str:
    """Return whole seconds below two minutes, and whole minutes from there on."""
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds // 60:.0f} min"


def format_clock_time(seconds: float) -> str:
    """Return elapsed time as M:SS, or as H:MM:SS from one hour on."""
    total_minutes, second = divmod(max(int(seconds), 0), 60)
    hour, minute = divmod(total_minutes, 60)
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def capitalize_first(text: str) -> str:
    """Uppercase the first character. Unlike `str.capitalize`, leave the others unchanged."""
    return text[:1].upper() + text[1:]


def format_preview(
    header: Sequence[str], first_rows: Sequence[Sequence[str]], row_count: int
) -> list[str]:
    """Return the lines of a table's `first_rows`, and one that counts its other rows."""
    lines = format_table([header, *first_rows], "<".ljust(len(header), ">"))
    hidden_count = row_count - len(first_rows)
    return [*lines, f"and {hidden_count:,} more"] if hidden_count else lines


def format_table(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """Return one padded line per row. `alignments` has a `<` or a `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{alignment}{width}" for alignment, width in zip(alignments, widths, strict=True)]
    return ["  ".join(map(format, row, specs, strict=True)).rstrip() for row in rows]
