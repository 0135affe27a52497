"""Atomic writes, owner-only permissions and file locks, on POSIX and Windows."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .types import PathLike

_CANNOT_REPLACE_MESSAGE = (
    "the file is read-only, or open in another program such as Excel; close it or choose another"
)


class LockHeldError(OSError):
    """Another process holds the lock, for example a running box on its journal."""


def check_writable(path: PathLike) -> None:
    """Raise `OSError` if `path` cannot be written. Call this before a long computation."""
    target = Path(path)
    if target.is_dir():
        message = "the path is a directory; give a file name"
        raise IsADirectoryError(errno.EISDIR, message, str(target))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "the parent directory does not exist", str(target))
    if target.is_file():
        with _translate_permission_error(target, _CANNOT_REPLACE_MESSAGE):
            target.open("ab").close()
            if os.name == "nt":  # Windows cannot replace a file that any process has open
                target.replace(target)


def is_same_file(first: PathLike, second: PathLike) -> bool:
    """Return whether both paths refer to the same existing file or directory."""
    try:
        first_stat = Path(first).stat()
        second_stat = Path(second).stat()
    except OSError:
        return False
    # Some network and cloud drives report inode 0 for every file.
    if first_stat.st_ino and second_stat.st_ino:
        return os.path.samestat(first_stat, second_stat)
    return Path(first).resolve() == Path(second).resolve()


@contextmanager
def write_atomically(path: PathLike, *, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and rename it to `path` on success.

    With `private`, only the owner can read the file.
    """
    check_writable(path)
    target = Path(path).resolve()
    if target.exists() and not target.is_file():  # renaming would destroy a pipe or a device
        yield Path(path)
        return
    temporary_path = target.with_name(f".{os.urandom(4).hex()}.{target.name}")
    with _exit_on_sigterm():
        try:
            with _translate_permission_error(path, "the parent directory is read-only"):
                default_mode = target.stat().st_mode if target.exists() else 0o666
                temporary_path.touch(0o600 if private else default_mode)
            yield temporary_path
            with _translate_permission_error(path, _CANNOT_REPLACE_MESSAGE):
                temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def open_private(path: str | Path, flags: int) -> int:
    """Open `path`, creating it with mode 0o600. Pass this to `open` as `opener`."""
    return os.open(path, flags | getattr(os, "O_BINARY", 0), 0o600)


def make_private_directory(directory: Path) -> Path:
    """Create `directory` and its missing parents with mode 0o700, and return it."""
    if not directory.is_dir():
        for path in *reversed(directory.parents), directory:
            if not path.is_dir():
                path.mkdir(0o700, exist_ok=True)
    return directory


@contextmanager
def hold_lock(lock_path: Path, error_message: str) -> Iterator[None]:
    """Hold an interprocess lock, or raise `LockHeldError(error_message)` without waiting."""
    from filelock import FileLock, Timeout

    try:
        acquired_lock = FileLock(lock_path, mode=0o600, thread_local=False).acquire(blocking=False)
    except Timeout:
        raise LockHeldError(error_message) from None
    with acquired_lock:
        yield


@contextmanager
def _translate_permission_error(path: PathLike, message: str) -> Iterator[None]:
    """Make a `PermissionError` name `path` rather than a temporary file."""
    try:
        yield
    except PermissionError:
        raise PermissionError(errno.EACCES, message, str(path)) from None


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into `SystemExit` so that `finally` clauses run, unless it has a handler."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
