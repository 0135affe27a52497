"""The status of a box with a one-off preview of its open batch, for `outlierbox status`."""

from contextlib import closing
from typing import Any, Unpack

from ..core import Verdict
from ..stream.clients.connection import ConnectionOptions
from .batch_copy import BatchCopy
from .client import MonitorClient, get_prune_options

MAX_PREVIEW_VALUES = 1 << 25  # a larger batch would delay the command


def fetch_status_with_preview(
    timeout: float, **connection_options: Unpack[ConnectionOptions]
) -> dict[str, Any]:
    """Return the JSON document of `outlierbox status`, waiting `timeout` seconds for each reply.

    It is the box's status with two more keys, each of which may be None: "would_keep" has the
    counts that a trigger would give now, and "no_preview" says why they are not available.
    """
    with closing(MonitorClient(connection_options, timeout)) as client:
        status = client.fetch_status()
        document = status.to_dict() | {"would_keep": None, "no_preview": None}
        if status.gate or not status.buffered_count:
            return document
        if status.buffered_count * (status.column_count or 0) > MAX_PREVIEW_VALUES:
            return document | {"no_preview": "the batch is too large for a quick preview"}
        batch = client.fetch_batch(status.batch_number, status.buffered_count)
    if batch is None:
        return document
    try:
        verdict = batch.prepare_pruning(get_prune_options(status.settings))()
    except ValueError as error:
        return document | {"no_preview": str(error)}
    return document | {"would_keep": _summarize_preview(batch, verdict)}


def _summarize_preview(batch: BatchCopy, verdict: Verdict) -> dict[str, Any]:
    summary = verdict.summary()
    class_totals = batch.count_by_class(verdict.keep) if verdict.labels or verdict.groups else []
    return {
        "received": summary.received,
        "kept": summary.kept,
        "warnings": summary.warnings,
        "classes": [totals.to_dict() for totals in class_totals],
    }
