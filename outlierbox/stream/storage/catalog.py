"""Lists and edits the stored batches and quarantine files of a box, which need not be running."""

import shutil
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from ..._utils.errors import InputError
from ..._utils.types import BoolArray
from ..protocol.identifiers import get_session_name
from ..protocol.messages import Vectors
from .closed_batch import ClosedBatch
from .directories import get_quarantine_directory
from .journal import delete_segment_files
from .quarantine import NPZ_READ_ERRORS, QuarantineKind
from .records import BatchState
from .recovery import BACKUP_PREFIX, list_log_paths
from .replay import replay_segment

OPEN_STATE = "open"
DAMAGED_STATE = "damaged"
STATE_BY_QUARANTINE_KIND: dict[str, str] = {
    QuarantineKind.CALIBRATION: "set aside",
    QuarantineKind.REJECTED: "refused",
    QuarantineKind.UNSENT: "unsent",
}


@dataclass(frozen=True)
class CatalogEntry:
    """One row of `outlierbox batches`: a batch, or a quarantine file, which has no `number`.

    `received` and `kept` are vector counts. `kept` is None unless the entry is a closed batch.
    """

    number: int | None
    session: str | None
    closed: datetime | None
    state: str
    received: int
    kept: int | None
    path: Path

    @property
    def is_in_use(self) -> bool:
        return self.state in (OPEN_STATE, BatchState.OFFERED)

    def to_dict(self) -> dict[str, object]:
        """Return the entry with the keys of `outlierbox batches --json`."""
        return {
            "number": self.number,
            "session": self.session,
            "closed": self.closed,
            "state": self.state,
            "received": self.received,
            "kept": self.kept,
            "path": self.path,
        }


class UnknownBatchError(InputError):
    """No closed batch has the requested number."""

    def __init__(self, number: int) -> None:
        super().__init__(f"there is no closed batch {number}; `outlierbox batches` lists them")


def list_entries(directory: Path) -> list[CatalogEntry]:
    """List the batches of the journal in `directory`, then its quarantine files; oldest first."""
    entries = [
        _make_batch_entry(batch) if isinstance(batch, ClosedBatch) else batch
        for batch in _iter_batches(directory)
    ]
    # The segment of a repruned batch is newer than that of the batch that was open meanwhile.
    entries.sort(key=lambda entry: entry.number or 0)
    for path in sorted(directory.glob(f"{BACKUP_PREFIX}*")):
        entries.append(
            CatalogEntry(None, None, _get_modified_at(path), DAMAGED_STATE, 0, None, path)
        )
    return entries + list(iter_quarantine_entries(directory))[::-1]


def iter_quarantine_entries(directory: Path) -> Iterator[CatalogEntry]:
    """Yield the quarantine files of the journal in `directory`, newest first."""
    paths = get_quarantine_directory().glob("*.npz")
    # A file is named KIND-DATE-TIME-RANDOM.npz.
    for path in sorted(paths, key=lambda path: path.name.partition("-")[2], reverse=True):
        entry = _read_quarantine_entry(path, directory)
        if entry:
            yield entry


def read_batch(directory: Path, number: int) -> tuple[Iterator[Vectors], BoolArray]:
    """Return all vectors that batch `number` received, in chunks, and its keep mask."""
    batch = find_closed_batch(directory, number)
    return batch.iter_received_chunks(), batch.get_keep_mask()


def resend_batch(directory: Path, number: int) -> str:
    """Mark batch `number` to be offered at the next start, and return a message for the user.

    The caller must hold the journal's lock.
    """
    batch = find_closed_batch(directory, number)
    batch.delivery_record.state = BatchState.RESENT
    batch.delivery_record.confirmed_by = []
    batch.save_delivery_record()
    return f"batch {number} will be on offer when the box starts"


def delete_entry(entry: CatalogEntry) -> None:
    """Delete the files of `entry`, which must not be in use."""
    if entry.state == DAMAGED_STATE:
        shutil.rmtree(entry.path)
    elif entry.number is None:
        entry.path.unlink(missing_ok=True)
    elif entry.is_in_use:
        raise InputError(f"batch {entry.number} is {entry.state}, and cannot be deleted")
    elif not delete_segment_files(entry.path):
        raise OSError(f"cannot delete all files of {entry.path}; another program has them open")


def _iter_batches(directory: Path) -> Iterator[ClosedBatch | CatalogEntry]:
    """Yield the closed batches, and an entry for the open batch unless it is empty."""
    for log_path in filter(Path.exists, list_log_paths(directory)):
        try:
            batch = ClosedBatch.from_state_file(log_path) or _replay_batch(log_path)
        except FileNotFoundError:  # a running box has just deleted the segment
            continue
        if batch:
            yield batch


def _replay_batch(log_path: Path) -> ClosedBatch | CatalogEntry | None:
    replayed = replay_segment(log_path)
    if not (replayed and replayed.metadata):
        return None
    metadata = replayed.metadata
    if replayed.verdict:
        return ClosedBatch.from_segment(replayed.segment, replayed.verdict, metadata.session_id)
    row_count = replayed.segment.buffer.row_count
    if not row_count:
        return None
    session = get_session_name(metadata.session_id) or None
    return CatalogEntry(metadata.batch_number, session, None, OPEN_STATE, row_count, None, log_path)


def find_closed_batch(directory: Path, number: int) -> ClosedBatch:
    """Return batch `number` of the journal in `directory`, or raise UnknownBatchError."""
    batches = {
        batch.number: batch for batch in _iter_batches(directory) if isinstance(batch, ClosedBatch)
    }
    if number not in batches:
        raise UnknownBatchError(number)
    return batches[number]


def _make_batch_entry(batch: ClosedBatch) -> CatalogEntry:
    state = batch.state
    expires_at = batch.delivery_record.expires_at
    if state is BatchState.RESENT:
        state = BatchState.OFFERED
    elif state is BatchState.OFFERED and expires_at is not None and expires_at < time.time():
        state = BatchState.DELIVERED if batch.delivery_record.confirmed_by else BatchState.EXPIRED
    assert batch.path
    return CatalogEntry(
        number=batch.number,
        session=batch.completion.session,
        closed=datetime.fromisoformat(batch.completion.closed),
        state=state.value,
        received=batch.completion.received,
        kept=batch.completion.count,
        path=batch.path,
    )


def _read_quarantine_entry(path: Path, directory: Path) -> CatalogEntry | None:
    """Return None if the file at `path` is unreadable or belongs to another journal.

    A file that names no journal is listed for every journal.
    """
    state = STATE_BY_QUARANTINE_KIND.get(path.name.partition("-")[0])
    if not state:
        return None
    with (
        suppress(OSError, *NPZ_READ_ERRORS),
        np.load(path) as arrays,
        zipfile.ZipFile(path) as archive,
    ):
        owner_directory = Path(str(arrays.get("outlierbox_journal", directory)))
        if owner_directory.resolve() != directory.resolve():
            return None
        with archive.open("X.npy") as member:
            np.lib.format.read_magic(member)
            shape, _, _ = np.lib.format.read_array_header_1_0(member)
        session = str(arrays.get("outlierbox_session", "")) or None
        return CatalogEntry(None, session, _get_modified_at(path), state, shape[0], None, path)
    return None


def _get_modified_at(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime).astimezone()
