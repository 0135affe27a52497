"""The set-aside calibrations of a box, for its status."""

from itertools import islice
from pathlib import Path

from ..engine.status import SetAsideStatus
from ..storage.catalog import STATE_BY_QUARANTINE_KIND, iter_quarantine_entries
from ..storage.directories import get_quarantine_directory
from ..storage.quarantine import QuarantineKind

MAX_LISTED_FILES = 20


class SetAsideListing:
    """Lists the files of the box with `owner_directory`, and reads them only after a change."""

    def __init__(self, owner_directory: Path | None) -> None:
        self._owner_directory = owner_directory
        self._paths: set[Path] = set()
        self._files: list[SetAsideStatus] = []

    def list_files(self) -> list[SetAsideStatus]:
        """Return the newest `MAX_LISTED_FILES`, newest first."""
        paths = set(get_quarantine_directory().glob("[!.]*.npz"))
        if paths != self._paths and self._owner_directory:
            self._paths = paths
            files = (
                SetAsideStatus(
                    str(entry.path), entry.session, entry.received, entry.closed.isoformat()
                )
                for entry in iter_quarantine_entries(self._owner_directory)
                if entry.closed and entry.state != STATE_BY_QUARANTINE_KIND[QuarantineKind.REJECTED]
            )
            self._files = list(islice(files, MAX_LISTED_FILES))
        return self._files
