"""`outlierbox status`: print the state of a running box."""

from collections.abc import Mapping
from typing import Any, Unpack

import click

from .._utils.formatting import escape_control_characters
from ..core.summary import MAX_CLASSES_SHOWN
from ..monitor.status import fetch_status_with_preview
from ..stream.clients.connection import ConnectionOptions
from ..stream.engine.notifications import format_with_advice
from ..stream.engine.status import BoxStatus
from .box_options import client_options
from .options import json_option, print_json

TITLE_WIDTH = 17  # characters


@click.command()
@client_options
@click.option(
    "--timeout",
    default=3.0,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the box.",
)
@json_option
def status(timeout: float, as_json: bool, **connection_options: Unpack[ConnectionOptions]) -> None:
    """Show the state and the counters of a running box."""
    document = fetch_status_with_preview(timeout, **connection_options)
    if as_json:
        print_json(document)
        return
    for title, lines in _format_sections(document).items():
        for index, line in enumerate(filter(None, lines)):
            prefix = title if index == 0 else ""
            click.echo(f"{prefix:<{TITLE_WIDTH}}{escape_control_characters(line)}")


def _format_sections(document: dict[str, Any]) -> dict[str, list[str | None]]:
    """Return the lines of each section of the status `document`, by title. None is omitted."""
    box = BoxStatus.from_dict(document)
    buffered = f"{box.buffered_count:,} vectors"
    if box.column_count:
        buffered += f" of {box.column_count:,} values"
    kept_fraction = box.last_kept_fraction
    preview = document["would_keep"]
    settings = {
        name: value for name, value in document["settings"].items() if value and "max_" not in name
    }
    return {
        "ALARM": [
            format_with_advice(alarm.message, alarm.cause, alarm.name) for alarm in box.alarms
        ],
        "state": [box.state],
        "session": [box.session],
        "buffered": [buffered],
        "parts": [f"{part.count:,} vectors after a gap of {part.gap:g} s" for part in box.parts],
        "would keep": [*_format_preview(preview)] if preview else [document["no_preview"]],
        "batches done": [
            f"{box.closed_batch_count:,} ({box.undelivered_count:,} not yet delivered)"
        ],
        "consumers": [", ".join(box.consumers)],
        "last kept share": [None if kept_fraction is None else f"{kept_fraction:.1%}"],
        "gate": [_format_key_values(document["gate"] or {})],
        "refused messages": [f"{box.rejected_count:,}"],
        "last error": [box.last_error],
        "settings": [_format_key_values(settings)],
        "journal": [box.journal_directory or "none"],
    }


def _format_preview(preview: dict[str, Any]) -> list[str]:
    """Return the lines for the `would_keep` object: the total, the classes and the warnings."""
    lines = [f"{preview['kept']:,} of {preview['received']:,} vectors"]
    for counts in preview["classes"][:MAX_CLASSES_SHOWN]:
        name = "no label" if counts["label"] is None else f"class {counts['label']}"
        line = f"{name}: {counts['kept']:,} of {counts['received']:,} vectors"
        if counts["trials"]:
            line += f", {counts['trials_kept']:,} of {counts['trials']:,} trials"
        lines.append(line)
    omitted_count = len(preview["classes"]) - MAX_CLASSES_SHOWN
    if omitted_count > 0:
        lines.append(f"{omitted_count:,} more classes, which --json lists")
    return [*lines, *preview["warnings"]]


def _format_key_values(values: Mapping[str, Any]) -> str:
    """Return text such as "rule auto, per-class, names C3,C4"."""
    items = []
    for key, value in values.items():
        name = key.replace("_", "-")
        text = ",".join(map(str, value)) if isinstance(value, list) else value
        items.append(name if value is True else f"{name} {text}")
    return ", ".join(items)
