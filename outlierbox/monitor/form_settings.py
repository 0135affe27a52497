"""The data from which actions.js fills the rule form."""

from typing import Any

from .._utils.formatting import format_column_name
from ..core import PruneOptions
from ..stream.engine.status import BoxStatus

MAX_EXEMPTABLE_COLUMNS = 1024


def get_batch_key(status: BoxStatus) -> str:
    """Return a key that changes when the open batch restarts, or gets its first vectors.

    `buffer_id` alone stays the same when the next session begins in an empty batch.
    """
    return f"{status.buffer_id}:{bool(status.buffered_count)}"


def encode_form_settings(options: PruneOptions, column_count: int) -> dict[str, Any]:
    """Return the "rule" and the "exempt" columns of `options`, and all "columns"."""
    names = options.names or range(column_count)
    return {
        "rule": str(options.rule),
        "exempt": list(options.exempt),
        "columns": [
            {"id": name, "name": format_column_name(name)}
            for name in names[:MAX_EXEMPTABLE_COLUMNS]
        ],
    }
