"""Read EEG recordings. A format's library is imported only when such a file is read."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from ..._utils.errors import InputError, prefix_errors
from ..._utils.types import PathLike
from ...recording import Recording
from .assembly import RawRecording, assemble_recording
from .bids import apply_sidecars

__all__ = ["is_recording", "read_recording"]

XDF_SUFFIXES = (".xdf", ".xdf.gz", ".xdfz")
TEXT_SUFFIXES = (".csv", ".txt", ".tsv")
RECORDING_ONLY_SUFFIXES = (
    ".edf",
    ".bdf",
    ".gdf",
    ".vhdr",
    ".set",
    ".fif",
    ".fif.gz",
    *XDF_SUFFIXES,
)
SUPPORTED_SUFFIXES = (*RECORDING_ONLY_SUFFIXES, ".ov", *TEXT_SUFFIXES)
OPENVIBE_HEADER_PATTERN = re.compile(r"^\W*time(:\d| \(s\).*sampling rate)", re.MULTILINE)
DETECTION_BYTES = 1 << 16


def is_recording(path: PathLike) -> bool:
    """Return whether the suffix of `path` belongs to a format that holds only recordings.

    Parameters
    ----------
    path : str or Path
        The file is not opened.

    Returns
    -------
    bool
        False for text and `.ov` files, which may hold either a recording or a table.
    """
    return Path(path).name.lower().endswith(RECORDING_ONLY_SUFFIXES)


def read_recording(
    path: PathLike,
    *,
    stream: str | None = None,
    events: PathLike | None = None,
    rate: float | None = None,
    label: str | None = None,
    header: int | None = None,
    channels: Sequence[str] = (),
) -> Recording:
    """Read the EEG channels of a file, with its events, discontinuities and bad spans.

    Parameters
    ----------
    path : str or Path
        EDF, BDF, GDF, BrainVision (`.vhdr`), EEGLAB, FIF, XDF, OpenViBE's signal CSV or `.ov`,
        or a headset's text file. The suffix, in any letter case, selects the format. For a name
        that ends in `_eeg`, BIDS's `_events.tsv` and `_channels.tsv` are read too.
    stream : str, optional
        If the file holds several signals, the name (XDF) or index (`.ov`) of the one to read.
    events : str or Path, optional
        OpenViBE's stimulation CSV, for a signal CSV. The default is `NAME-stimulations.csv` in
        the directory of `path`, if that file exists.
    rate : float, optional
        Sampling rate in Hz, for a headset's text file that has no timestamps and declares no rate.
    label : str, optional
        The column of a headset's text file whose changes are events, whatever its name.
    header : int, optional
        The header line of a headset's text file, as for `read_table`.
    channels : sequence of str, optional
        Channels to return as EEG even if their names or types imply another sensor.

    Returns
    -------
    Recording
        The signal is in µV.

    Raises
    ------
    ValueError
        If the file is truncated or damaged, holds no continuous EEG, or has a format to which
        one of the options does not apply.
    OSError
        If the file cannot be opened.
    ImportError
        If the format needs the `eeg` extra and it is not installed.
    """
    path = Path(path)
    # Open the file here, so that a missing file is an OSError whichever library would read it.
    with path.open("rb") as file:
        first_bytes = file.read(DETECTION_BYTES)
    with prefix_errors(path):
        suffix = _get_suffix(path)
        is_text = suffix in TEXT_SUFFIXES
        is_headset_text = is_text and not _has_openvibe_header(first_bytes)
        if stream is not None and suffix not in (*XDF_SUFFIXES, ".ov"):
            raise InputError(f"stream applies only to XDF and .ov files, got {stream!r}")
        if events is not None and (is_headset_text or not is_text):
            raise InputError(f"events applies only to OpenViBE's signal CSV, got {events}")
        for parameter, value in {"rate": rate, "label": label, "header": header}.items():
            if value is not None and not is_headset_text:
                raise InputError(f"{parameter} applies only to a headset's text file, got {value}")
        if rate is not None and not 0 < rate < math.inf:
            raise InputError(f"rate must be finite and greater than 0 Hz, got {rate}")
        if is_headset_text:
            from ..tables import ReadOptions
            from .headset import read_headset

            raw = read_headset(path, rate, ReadOptions(label=label, header=header))
        else:
            raw = _read_by_suffix(path, suffix, stream, events)
        return assemble_recording(apply_sidecars(raw, path), channels)


def _get_suffix(path: Path) -> str:
    """Return the entry of `SUPPORTED_SUFFIXES` that `path` ends in."""
    for suffix in SUPPORTED_SUFFIXES:
        if path.name.lower().endswith(suffix):
            return suffix
    raise InputError(f"a recording's file name ends in one of {', '.join(SUPPORTED_SUFFIXES)}")


def _has_openvibe_header(first_bytes: bytes) -> bool:
    # The header's keywords are ASCII, so removing NUL bytes is enough to match UTF-16 too.
    normalized = first_bytes.replace(b"\0", b"").replace(b"\r", b"\n").lower()
    return OPENVIBE_HEADER_PATTERN.search(normalized.decode("ascii", "ignore")) is not None


def _read_by_suffix(
    path: Path, suffix: str, stream: str | None, events: PathLike | None
) -> RawRecording:
    match suffix:
        case ".edf" | ".bdf":
            from .edf import read_edf

            return read_edf(path)
        case ".gdf":
            from .gdf import read_gdf

            return read_gdf(path)
        case ".vhdr":
            from .brainvision import read_brainvision

            return read_brainvision(path)
        case ".set":
            from .eeglab import read_eeglab

            return read_eeglab(path)
        case ".fif" | ".fif.gz":
            from .fif import read_fif

            return read_fif(path)
        case _ if suffix in XDF_SUFFIXES:
            from .xdf import read_xdf

            return read_xdf(path, stream)
        case _:
            from .openvibe import read_openvibe

            return read_openvibe(path, stream, events)
