"""Record a calibration as one batch of feature vectors that another program sends over ZeroMQ."""

import logging
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from ..._utils.errors import InputError
from ...core import detect_outliers
from ...stream import Box, Receiver
from ..config import Scenario, ZeroMqSource
from ..live_page import LivePage
from .session_files import save_vector_session

logger = logging.getLogger(__name__)

# The box must not prune, because the report and the held-out folds need every vector.
KEEP_ALL_RULE = "quantile:0,1"
NEVER_EXPIRE_SECONDS = 1e9
# Without names, the width is unknown until vectors arrive, so a rule is checked against this one.
PLACEHOLDER_COLUMN_COUNT = 1 << 16


def record_zeromq_calibration(
    scenario: Scenario, output_directory: Path, live_page: LivePage
) -> Path:
    """Save the first non-empty batch that closes after this call, and return the file's path."""
    source = scenario.source
    assert isinstance(source, ZeroMqSource)
    start_time = datetime.now(UTC)
    _validate_rule_columns(scenario.rule, source.names)
    # A separate journal lets the run resume after a crash, without seeing the batches of `serve`.
    with (
        Box(
            source.port,
            journal=output_directory / ".journal",
            history=0,
            offer_for=NEVER_EXPIRE_SECONDS,
            rule=KEEP_ALL_RULE,
            trigger=source.trigger,
            names=source.names,
        ) as box,
        live_page.watch_box(box.port, scenario.prune_options),
        Receiver(port=box.port) as receiver,
    ):
        logger.info("Waiting on port %d for labelled vectors, then %s.", box.port, source.trigger)
        while True:
            batch = receiver.receive(timeout=None)
            if not len(batch.values):
                logger.warning("A trigger came without any vectors; still waiting.")
                continue
            path = save_vector_session(
                output_directory,
                source.names,
                batch.values,
                labels=batch.labels,
                trials=batch.groups,
                times=batch.times,
            )
            if not batch.closed or batch.closed >= start_time:
                return path
            logger.warning("Saved the batch that an earlier run left as %s; still waiting.", path)


def _validate_rule_columns(rule: str, names: list[str]) -> None:
    """Fail before the session if `rule` refers to a column that is not in `names`."""
    empty_table = np.empty((0, len(names) or PLACEHOLDER_COLUMN_COUNT))
    try:
        detect_outliers(empty_table, rule, names=names or None)
    except ValueError as error:
        cause = str(error)
        if not names:  # replace the list of placeholder columns
            cause = f"{cause.partition(';')[0]}; set source.names"
        raise InputError(f"prune.rule: {cause}") from None
