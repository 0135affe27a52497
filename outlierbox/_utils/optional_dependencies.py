"""The error for an optional dependency that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtraError(ImportError):
    """A feature needs one of outlierbox's extras."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Name the missing `extra` if an import fails: `with require_extra("eeg"): import mne`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this feature needs the '{extra}' extra ({error.name} is not installed): "
            f'run pip install ".[{extra}]" in the outlierbox checkout'
        ) from error
