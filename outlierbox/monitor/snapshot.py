"""Renders the content of the live page at one instant."""

from datetime import datetime
from pathlib import PurePath
from typing import Any

import numpy as np
import oslex

from .._utils.formatting import escape_control_characters, format_column_name
from ..core import Bounds
from ..core.table import find_column_index
from ..report.rendering import load_macros
from ..signal_quality.alarms import CONTAMINATION_CAUSE, Alarm
from .banner import is_column_alarm, make_banner
from .batch_copy import ClassTotals
from .client import get_prune_options
from .form_settings import encode_form_settings, get_batch_key
from .state import DashboardState
from .trace import Trace

# The input of page.js: "status", "title", "traces", "settings", and the HTML "fragments" by id.
type Snapshot = dict[str, Any]

FRAGMENTS_TEMPLATE = "monitor/fragments.html"
MAX_CHANNELS_SHOWN = 128
MAX_CLASSES_SHOWN = 12
MAX_FILES_SHOWN = 5


def render_snapshot(state: DashboardState, now: float) -> Snapshot:
    """Render `state` at `now`, in seconds of `time.monotonic`."""
    macros = load_macros(FRAGMENTS_TEMPLATE)
    preview = state.preview
    class_totals = preview.count_by_class() if preview and preview.bounds else []
    banner = make_banner(state, class_totals, now)
    rule_option = [] if state.box else ["--rule"]  # `set-rule` takes the rule as its argument
    alternatives = [
        (outcome, oslex.join([*state.command, *rule_option, str(outcome.rule)]))
        for outcome in (preview.list_alternatives() if preview else ())
    ]
    batches = [(batch, _format_local_time(batch.closed)) for batch in state.closed_batches]
    files = [
        (file, PurePath(file.path).name, _format_local_time(file.closed))
        for file in (state.box.set_aside_files[:MAX_FILES_SHOWN] if state.box else ())
    ]
    column_alarms = [alarm for alarm in state.alarms if is_column_alarm(alarm)]
    reported_batch = state.reported_batch
    has_report = reported_batch and reported_batch.received_count
    fragments = {
        "heading": macros.render_heading(state.title, state.subtitle),
        "banner": macros.render_banner(banner),
        "counts": _render_counts(state, class_totals, now),
        "notes": macros.render_notes([*state.notes, *_list_verdict_notes(state)]),
        "alternatives": macros.render_alternatives(alternatives) if alternatives else "",
        "batches": macros.render_batches(batches) if batches else "",
        "set-aside": macros.render_set_aside_files(files) if files else "",
        "report": macros.render_report(reported_batch) if has_report else "",
    }

    traces = []
    if state.gate:
        traces.append(_encode_traces(state.gate.bounds, state.gate.trace, column_alarms))
        amplitudes = state.gate.amplitudes
        if amplitudes:
            traces.append(_encode_traces(amplitudes.bounds, amplitudes.trace, [], " µV"))
    elif preview and preview.bounds:
        traces.append(_encode_traces(preview.bounds, preview.trace, column_alarms))
    return {
        "fragments": {element_id: str(html).strip() for element_id, html in fragments.items()},
        "status": banner.status,
        "title": f"{banner.lines[0]} · {state.title}",
        "isFinished": state.is_finished,
        "traces": traces,
        "settings": _encode_settings(state),
    }


def _list_verdict_notes(state: DashboardState) -> list[str]:
    """Return the preview's warnings. A column is mentioned only while it costs vectors."""
    preview = state.preview
    if not (preview and preview.summary and preview.bounds):
        return []
    summary = preview.summary
    alarm_names = {alarm.name for alarm in state.alarms}
    notes = []
    for column in summary.bad_columns:
        name = format_column_name(column.name)
        index = find_column_index(preview.bounds.names, column.name)
        if column.share and name not in alarm_names and preview.trace.has_recent_violation(index):
            notes.append(
                f"Check the contact of {name}: it is at fault in {column.share:.0%} of the "
                "discarded vectors. If it cannot be mended, exempt it."
            )
    return notes + summary.warnings[len(summary.bad_columns) :]  # those come first, one each


def _encode_settings(state: DashboardState) -> dict[str, Any] | None:
    """Return the data for actions.js, or None if the page cannot act on a box."""
    box = state.box
    if box is None:
        return None
    settings = encode_form_settings(get_prune_options(box.settings), box.column_count or 0)
    return settings | {"batchKey": get_batch_key(box), "session": box.session}


def _render_counts(state: DashboardState, class_totals: list[ClassTotals], now: float) -> str:
    macros = load_macros(FRAGMENTS_TEMPLATE)
    if state.gate:
        is_stalled = state.is_stalled(now) or state.is_finished
        return str(macros.render_gate_counts(state.gate, state.is_tracking_drift, is_stalled))
    preview = state.preview
    if not (preview and preview.bounds):
        return ""
    has_classes = any(totals.label is not None or totals.trial_count for totals in class_totals)
    classes = class_totals if has_classes else []
    smallest_classes = sorted(classes, key=lambda totals: totals.kept_count)[:MAX_CLASSES_SHOWN]
    fragment = macros.render_batch_counts(
        kept_count=sum(totals.kept_count for totals in class_totals),
        received_count=sum(totals.received_count for totals in class_totals),
        summary=preview.summary,
        is_exact=preview.is_exact,
        class_totals=[totals for totals in classes if totals in smallest_classes],
        omitted_class_count=len(classes) - len(smallest_classes),
    )
    return str(fragment)


def _encode_traces(
    bounds: Bounds, trace: Trace, alarms: list[Alarm], name_suffix: str = ""
) -> dict[str, Any]:
    """Return the data for traces.js. If there are too many channels, alarms take priority."""
    causes = {
        alarm.name: "was bad" if alarm.cause == CONTAMINATION_CAUSE else alarm.cause
        for alarm in reversed(alarms)
    }
    names = {
        column: format_column_name(bounds.names[column])
        for column in bounds.evaluated_columns.tolist()
        if column < trace.column_count
    }
    by_priority = sorted(names, key=lambda column: names[column] not in causes)
    columns = sorted(by_priority[:MAX_CHANNELS_SHOWN])
    violation_fractions = trace.compute_violation_fractions().round(2).tolist()
    channels = [
        {
            "name": names[column] + name_suffix,
            # "3" for "column 3"
            "shortName": escape_control_characters(bounds.names[column]) + name_suffix,
            "alarmCause": causes.get(names[column], ""),
            "violationFraction": violation_fractions[column],
        }
        for column in columns
    ]
    return {
        **trace.encode_columns(bounds, np.array(columns, np.intp)),
        "channels": channels,
        "omittedCount": len(bounds.evaluated_columns) - len(channels),
    }


def _format_local_time(iso_timestamp: str) -> str:
    local_time = datetime.fromisoformat(iso_timestamp).astimezone()
    is_today = local_time.date() == datetime.now().date()
    return f"{local_time:%H:%M:%S}" if is_today else f"{local_time:%Y-%m-%d %H:%M}"
