"""The text summary of an `ImageResult`, and the sections that it shares with the HTML report."""

from typing import TYPE_CHECKING

from .._utils.formatting import escape_control_characters, format_list
from .duplicates import CopyGroup
from .flags import ItemKey

if TYPE_CHECKING:
    from .result import ImageResult

# By heading, a description of each image or box.
type Sections = dict[str, dict[ItemKey, str]]

MAX_LINES_PER_SECTION = 10
MAX_NAMES_PER_COPY_GROUP = 3


def get_flag_sections(result: ImageResult) -> Sections:
    """Return one section per reason, in the order of `ImageResult.by_reason`."""
    return {
        reason: {flag.key: flag.description for flag in flags}
        for reason, flags in result.by_reason().items()
    }


def get_input_error_sections(result: ImageResult) -> Sections:
    """Return the non-empty sections for invalid input, which does not depend on any bound."""
    sections = {
        "unreadable": result.unreadable,
        "out of range": result.out_of_range,
        "broken box": result.broken_boxes,
    }
    return {heading: causes for heading, causes in sections.items() if causes}


def format_summary(result: ImageResult) -> str:
    """Return the text that `print(result)` and `outlierbox images` show."""
    counts = [
        f"{len(verdict.discarded):,} of {len(verdict.keep):,} {kind}"
        for kind, verdict in result.verdicts.items()
    ]
    lines = [f"flagged {' and '.join(counts)} with {result.method}"]
    sections = get_flag_sections(result) | get_input_error_sections(result)
    for heading, descriptions in sections.items():
        lines.append(f"{heading}: {len(descriptions):,}")
        lines += _truncate_and_indent(
            [f"{result.name(key)}  ({description})" for key, description in descriptions.items()]
        )
    if result.copies:
        redundant_count = sum(len(group.keys) - 1 for group in result.copies)
        cross_split_count = sum(bool(group.across) for group in result.copies)
        suffix = f", across splits: {cross_split_count:,}" if cross_split_count else ""
        lines.append(f"copies: {redundant_count:,} (sets: {len(result.copies):,}{suffix})")
        lines += _truncate_and_indent(
            [_format_copy_group(result, group) for group in result.copies]
        )
    return "\n".join(map(escape_control_characters, [*lines, *result.warnings]))


def _format_copy_group(result: ImageResult, group: CopyGroup) -> str:
    names = format_list([result.name(key) for key in group.keys], MAX_NAMES_PER_COPY_GROUP)
    suffix = f", across {' and '.join(group.across)}" if group.across else ""
    return f"{names}  ({'exact' if group.exact else 'near'}{suffix})"


def _truncate_and_indent(lines: list[str]) -> list[str]:
    shown_lines = lines[:MAX_LINES_PER_SECTION]
    if len(lines) > MAX_LINES_PER_SECTION:
        shown_lines.append(f"and {len(lines) - MAX_LINES_PER_SECTION:,} more")
    return [f"  {line}" for line in shown_lines]
