"""Adds the vectors of set-aside files to the open batch."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ..._utils.errors import InputError
from ..protocol.identifiers import NO_SESSION, is_raw_producer
from . import validation
from .open_batch import OpenBatch
from .rule_settings import RuleSettings
from .sessions import MAX_RAW_PRODUCER_OUTAGE_SECONDS

MAX_RESTORED_NAMES = 20


class FileRestorer:
    """Restores files on request, and for a raw-socket session that a restart has interrupted."""

    def __init__(
        self, batch: OpenBatch, rules: RuleSettings, wall_clock: Callable[[], float]
    ) -> None:
        self._batch = batch
        self._rules = rules
        self._wall_clock = wall_clock

    def restore_file(self, path: str) -> int:
        """Add the vectors of the file at `path` to the open batch, and return their number."""
        batch = self._batch
        metadata = batch.metadata
        previous_count = batch.buffer.row_count
        if path in metadata.restored_files:
            raise InputError(f"{path} is in the open batch already")
        files = validation.read_resumed_files([path], self._rules.settings, batch.buffer)
        if (
            previous_count
            and batch.session_name
            and files.session_name not in ("", batch.session_name)
        ):
            raise InputError(
                f"{path} is of session {files.session_name}, but the open batch is of session "
                f"{batch.session_name}; trigger or reset that batch first"
            )
        # The senders' vectors are in the batch again, so their triggers are valid.
        sender_states = dict(metadata.sender_states)
        for sender_id, state in metadata.sender_states.items():
            if state.quarantine_path and Path(state.quarantine_path).resolve() == Path(path):
                sender_states[sender_id] = replace(
                    state, quarantine_path="", has_buffered_vectors=True
                )
                batch.unacknowledged_senders.add(sender_id)
        names = [*metadata.box.restored_names, Path(path).name][-MAX_RESTORED_NAMES:]
        self.add_files(
            files,
            restored_files=[*metadata.restored_files, path],
            sender_states=sender_states,
            box=replace(metadata.box, restored_names=names),
        )
        return batch.buffer.row_count - previous_count

    def continue_interrupted_session(self, session_name: str, producer_id: int) -> None:
        """A raw socket cannot know that its vectors were set aside, so restore them or warn."""
        batch = self._batch
        entry = batch.metadata.box.set_aside_entries[session_name]
        if is_raw_producer(producer_id) and Path(entry.path).exists():
            vectors = f"{entry.row_count:,} earlier vectors of this session"
            warning = f"{vectors} are not in the batch, but set aside in {entry.path}."
            outage = math.inf if entry.stopped_at is None else self._wall_clock() - entry.stopped_at
            is_recent = 0 <= outage <= MAX_RAW_PRODUCER_OUTAGE_SECONDS
            if not session_name:  # it may be another subject
                warning = (
                    f"The box restarted {outage:.0f} s before this batch, and set "
                    f"{entry.row_count:,} vectors aside in {entry.path}. They may be its beginning."
                )
            elif is_recent:
                with suppress(InputError):  # the box has restarted with other settings
                    self.restore_file(entry.path)
                    batch.metadata.is_unclaimed = False
                    warning = f"The batch begins with {vectors}, from before the box restarted."
            if session_name or is_recent:
                batch.metadata.warnings.append(warning)
        batch.metadata.box.set_aside_entries.pop(session_name, None)
        batch.log_metadata()

    def add_files(self, files: validation.ResumedFiles, **changes: Any) -> None:
        """Put `files` at the start of the open batch, and apply `changes` to its metadata."""
        batch = self._batch
        if not batch.buffer.row_count:
            changes |= {"session_id": files.session_name or NO_SESSION, "is_unclaimed": True}
        if files.session_name:
            changes["restored_session"] = files.session_name
        if not self._rules.startup_settings.names:
            changes["names"] = files.names
        batch.prepend_vectors(files.chunks, **changes)
        batch.metadata.box.set_aside_entries.pop(files.session_name, None)
