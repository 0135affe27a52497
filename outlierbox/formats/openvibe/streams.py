"""The contents of OpenViBE's files, independent of their encoding as CSV or `.ov`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..._utils.types import FloatArray

TIME_COLUMN = "Time"
END_TIME_COLUMN = "End Time"
EVENT_COLUMNS = ("Event Id", "Event Date", "Event Duration")


class StimulationEvent(NamedTuple):
    """A stimulation in a file.

    Attributes
    ----------
    code : int
        OpenViBE's stimulation code, such as 769 for `OVTK_GDF_Left`.
    date, duration : float
        In seconds.
    """

    code: int
    date: float
    duration: float


@dataclass(frozen=True, eq=False)
class SignalFile:
    """A signal with the stimulations of the same file.

    Attributes
    ----------
    values : ndarray, shape (channel_count, sample_count)
    rate : float
        Sampling rate in Hz.
    labels : list of str
        One per channel. They may be empty or repeated.
    times : ndarray, shape (sample_count,)
        In seconds, on the clock of `stimulations`.
    stimulations : list of StimulationEvent
    """

    values: FloatArray
    rate: float
    labels: list[str]
    times: FloatArray
    stimulations: list[StimulationEvent]


def make_unique_names(
    labels: Iterable[str], default_prefix: str, reserved_names: Iterable[str] = ()
) -> list[str]:
    """Return a unique name for each of `labels`, which OpenViBE allows to be empty or repeated.

    An empty label becomes `default_prefix` and its position from 1, such as `Feature 3`. A label
    that is repeated or in `reserved_names` gets a suffix, such as `C3_2`.
    """
    names = []
    use_counts = Counter(reserved_names)
    for position, label in enumerate(labels, 1):
        base_name = label or f"{default_prefix} {position}"
        name = base_name
        while name in use_counts:
            use_counts[base_name] += 1
            name = f"{base_name}_{use_counts[base_name]}"
        use_counts[name] = 1
        names.append(name)
    return names
