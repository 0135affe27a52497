"""The banner of the live page: its most important message, readable from a distance."""

from enum import StrEnum
from typing import NamedTuple

from .._utils.formatting import capitalize_first, format_column_name, format_duration, format_list
from ..signal_quality.alarms import (
    CHANNEL_CAUSES,
    CLASS_MISSING_CAUSE,
    CONTAMINATION_CAUSE,
    LEVEL_CAUSE,
    RAISE_THRESHOLD,
    Alarm,
    format_advice,
)
from ..signal_quality.stream_monitor import MIN_CONTAMINATED_FRACTION
from .batch_copy import ClassTotals
from .level_shift import MIN_DURATION_SECONDS
from .state import DashboardState

MAX_ALARM_LINES = 3
MIN_VECTORS_FOR_WARNING = 100  # a quantile rule discards a large fraction of fewer vectors
MIN_RECENT_VECTORS = 20
MAX_CLASSES_NAMED = 3


class BannerStatus(StrEnum):
    """Selects the banner's colour in page.css."""

    IDLE = "idle"
    OK = "ok"
    WARNING = "warning"
    ALARM = "alarm"
    STOPPED = "stopped"


class Banner(NamedTuple):
    """`lines` are shown in large type, and `detail`, what to do first, in small type.

    `exemptable_name` is the column that the banner's button exempts.
    """

    status: BannerStatus
    lines: list[str]
    detail: str = ""
    exemptable_name: str | None = None


def make_banner(state: DashboardState, class_totals: list[ClassTotals], now: float) -> Banner:
    """Return the banner for `state` at `now`, in seconds of `time.monotonic`."""
    if state.is_finished:
        detail = "This is its last state. The results are in the output of the program."
        return Banner(BannerStatus.IDLE, ["The run has finished"], detail)
    if state.connection_error:
        return Banner(BannerStatus.STOPPED, ["The box does not answer"], state.connection_error)
    if state.input_error:
        return Banner(BannerStatus.ALARM, ["The box takes no vectors"], state.input_error)
    notice_banner = None
    if state.notices:
        notice_banner = Banner(BannerStatus.WARNING, state.notices[:1], " ".join(state.notices[1:]))
    if not (state.preview or state.gate):
        return notice_banner or _make_idle_banner(state)

    lines = _format_alarms(state.alarms)
    advice = format_advice(state.alarms[0].cause, state.alarms[0].name) if lines else ""
    if state.is_stalled(now):
        lines.insert(0, f"No data for {format_duration(now - state.last_vector_time)}")
        advice = advice or "If the session is not over, check the amplifier and the producer."
    if lines:
        is_severe = any(alarm.cause != CLASS_MISSING_CAUSE for alarm in state.alarms)
        status = BannerStatus.ALARM if is_severe else BannerStatus.WARNING
        column_names = [alarm.name for alarm in state.alarms if is_column_alarm(alarm)]
        return Banner(
            status, lines, advice, column_names[0] if column_names and state.preview else None
        )
    if state.preview and state.preview.error:
        lines = ["This batch cannot be pruned yet"]
        return Banner(BannerStatus.WARNING, lines, state.preview.error)
    warning_banner = notice_banner or _check_counts(state, class_totals) or _check_exemptions(state)
    if not warning_banner and state.preview and not state.preview.bounds:
        return Banner(BannerStatus.IDLE, ["Checking the batch"])
    return warning_banner or Banner(BannerStatus.OK, ["No alarms"])


def is_column_alarm(alarm: Alarm) -> bool:
    """Return whether `alarm` is about one column, which the operator could exempt."""
    return alarm.name is not None and alarm.cause in (*CHANNEL_CAUSES, CONTAMINATION_CAUSE)


def _make_idle_banner(state: DashboardState) -> Banner:
    batch = state.reported_batch
    if batch:
        counts = f"kept {batch.kept_count:,} of {batch.received_count:,}"
        lines = [f"Batch {batch.number} is done: {counts}"]
        detail = "Its report is below." if batch.received_count else "It was empty."
        return Banner(BannerStatus.IDLE, lines, detail)
    detail = "The gate is ready." if state.is_gating else ""
    return Banner(BannerStatus.IDLE, ["Waiting for vectors"], detail)


def _format_alarms(alarms: list[Alarm]) -> list[str]:
    # A channel's alarm begins with its name, whose letter case must not change.
    lines = [
        alarm.message if is_column_alarm(alarm) else capitalize_first(alarm.message)
        for alarm in alarms
    ]
    if len(lines) <= MAX_ALARM_LINES:
        return lines
    shown_count = MAX_ALARM_LINES - 1
    return [*lines[:shown_count], f"and {len(lines) - shown_count} more alarms"]


def _check_exemptions(state: DashboardState) -> Banner | None:
    """Return a warning if columns are still exempt that were exempted for another subject."""
    names = state.exemptions.inherited_names
    if not names:
        return None
    advice = "Untick it under Exempt columns, or exempt it again."
    detail = f"That was chosen for {state.exemptions.origin}. {advice}"
    return Banner(BannerStatus.WARNING, [f"Still exempt: {format_list(names)}"], detail, names[0])


def _check_counts(state: DashboardState, class_totals: list[ClassTotals]) -> Banner | None:
    """Return a warning if most vectors are discarded, recently or in the whole batch."""
    advice = "Check the electrodes that have a percentage below. If they are good, "
    if state.gate:
        kept_count, received_count = state.gate.trace.count_recent_vectors()
        if received_count < MIN_RECENT_VECTORS or 2 * kept_count >= received_count:
            return None
        lines = ["Most vectors are rejected"]
        return Banner(BannerStatus.WARNING, lines, advice + "calibrate again.")
    preview = state.preview
    if not (preview and preview.summary) or len(preview.batch) < MIN_VECTORS_FOR_WARNING:
        return None
    recent_totals = preview.count_by_class(recent_only=True)
    warning = _format_losses(class_totals, 0.5, 1, "vectors") or _format_losses(
        recent_totals, RAISE_THRESHOLD, MIN_RECENT_VECTORS, "recent vectors"
    )
    if warning:
        return Banner(BannerStatus.WARNING, [warning], advice + "choose other limits.")
    batch = preview.batch
    is_long_enough = not batch.has_times or batch.find_recent_start(MIN_DURATION_SECONDS) > 0
    if is_long_enough and preview.shifted_fraction > MIN_CONTAMINATED_FRACTION:
        lines = [f"Most channels changed level in {preview.shifted_fraction:.0%} of the batch"]
        return Banner(BannerStatus.WARNING, lines, format_advice(LEVEL_CAUSE, None))
    # The box's alarms need times; without them, only the verdict can find a failed electrode.
    for column in preview.summary.bad_columns:
        if column.since is not None and not batch.has_times:
            name = format_column_name(column.name)
            lines = [f"{name} steps to another level near vector {column.since:,}"]
            return Banner(BannerStatus.WARNING, lines, format_advice(CONTAMINATION_CAUSE, name))
    return None


def _format_losses(
    class_totals: list[ClassTotals], max_discarded_fraction: float, min_count: int, noun: str
) -> str:
    """Describe discards above `max_discarded_fraction` among at least `min_count` vectors."""

    def is_excessive(kept_count: int, received_count: int) -> bool:
        max_discarded_count = max_discarded_fraction * received_count
        return received_count >= min_count and received_count - kept_count > max_discarded_count

    kept_count = sum(totals.kept_count for totals in class_totals)
    if is_excessive(kept_count, sum(totals.received_count for totals in class_totals)):
        return f"Most {noun} would be discarded"
    labels = [
        totals.label
        for totals in class_totals
        if totals.label is not None and is_excessive(totals.kept_count, totals.received_count)
    ]
    return f"Class {format_list(labels, MAX_CLASSES_NAMED)} is losing most {noun}" if labels else ""
