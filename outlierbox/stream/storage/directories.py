"""The user's state directory, which holds the journals and the quarantine files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..._utils.errors import format_parameter
from ..._utils.filesystem import hold_lock, make_private_directory

MAX_DIRECTORY_NAME_LENGTH = 200  # characters; most file systems allow 255


def get_state_directory() -> Path:
    """Return `OUTLIERBOX_STATE` if it is set, or else the platform's user state directory."""
    configured_directory = os.environ.get("OUTLIERBOX_STATE")
    if configured_directory:
        return Path(configured_directory).absolute()
    from platformdirs import user_state_path

    return user_state_path("outlierbox", appauthor=False)


def get_journal_directory(address: str) -> Path:
    """Return the default journal directory of the box whose feature input is at `address`."""
    name = re.sub(r"[^\w.]+", "-", address)[-MAX_DIRECTORY_NAME_LENGTH:]
    return get_state_directory() / "journals" / name


def get_quarantine_directory() -> Path:
    return get_state_directory() / "set-aside"


@contextmanager
def lock_journal(directory: Path) -> Iterator[None]:
    """Create `directory` and lock it exclusively. Raise LockHeldError if a box is using it."""
    try:
        make_private_directory(directory)
    except OSError as error:
        message = f"cannot create the journal directory {directory}: {error.strerror}"
        raise OSError(message) from None
    in_use_message = (
        f"another box is using the journal {directory}; pass another {format_parameter('journal')}"
    )
    with hold_lock(directory / "lock", in_use_message):
        yield
