"""Forces journal files to the disk, so that they survive a power cut."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..._utils.filesystem import open_private

SYNC_INTERVAL_SECONDS = 0.5
# A burst is synced in steps of this size, so that the sync before its completion has little left.
EARLY_SYNC_BYTES = 4 << 20


def sync_files(paths: Sequence[Path]) -> None:
    """Force those of `paths` that exist to the disk, in order, and then their directory."""
    # Windows syncs only writable descriptors, and cannot open a directory.
    targets = [(path, os.O_RDWR) for path in paths]
    if os.name != "nt":
        targets.append((paths[0].parent, os.O_RDONLY))
    for path, flags in targets:
        with suppress(FileNotFoundError):
            # Binary mode: in text mode, Windows truncates a final byte 0x1A on opening.
            descriptor = open_private(path, flags)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if flags == os.O_RDWR:  # some file systems cannot sync a directory
                    raise OSError(error.errno, error.strerror, str(path)) from None
            finally:
                os.close(descriptor)


class BackgroundSyncer:
    """Syncs the open segment in a thread, which runs only while the segment changes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._log_path: Path | None = None
        self._thread: threading.Thread | None = None
        self._is_due = threading.Event()
        self._is_stopping = False
        self._step_count = 0

    def schedule_sync(self, log_path: Path, value_bytes: int) -> None:
        """Sync the segment with `log_path` and `value_bytes` within `SYNC_INTERVAL_SECONDS`."""
        with self._lock:
            self._log_path = log_path
            step_count = value_bytes // EARLY_SYNC_BYTES
            if step_count > self._step_count:
                self._is_due.set()
            self._step_count = step_count
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._run_thread, name="outlierbox sync", daemon=True
                )
                self._thread.start()

    def stop_thread(self) -> None:
        """End the thread without the scheduled sync."""
        thread = self._thread
        if thread:
            self._is_stopping = True
            self._is_due.set()
            thread.join()
            self._is_stopping = False

    def _run_thread(self) -> None:
        while True:
            self._is_due.wait(SYNC_INTERVAL_SECONDS)
            with self._lock:
                self._is_due.clear()
                log_path, self._log_path = self._log_path, None
                if self._is_stopping or log_path is None:
                    self._thread = None
                    return
            with suppress(OSError):  # the sync before the completion reports a lasting error
                sync_files([log_path.with_suffix(".values"), log_path])
