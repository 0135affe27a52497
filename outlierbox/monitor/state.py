"""The state from which the live page is rendered."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core import Bounds, PruneOptions
from ..signal_quality.alarms import Alarm
from ..stream.engine.status import BatchStatus, BoxStatus
from .notices import ExemptionTracker
from .preview import Preview
from .trace import Trace

NO_DATA_TIMEOUT_SECONDS = 5.0


class GateView(NamedTuple):
    """A gate's current bounds, and its recent vectors. `amplitudes` has its limits in µV."""

    bounds: Bounds
    trace: Trace
    amplitudes: GateView | None = None


@dataclass
class DashboardState:
    """Everything that the live page shows.

    Attributes
    ----------
    title : str
    options : PruneOptions
        For the preview of the open batch.
    command : sequence of str
        The command line to which the page appends a `--rule`.
    subtitle : str
        Such as the box's address.
    preview, gate
        The open batch or the gate. Both are None until a vector arrives.
    is_gating, is_tracking_drift : bool
    alarms : list of Alarm
        The active ones.
    notes : list of str
    closed_batches : list of BatchStatus
        Newest first.
    reported_batch : BatchStatus or None
        The batch whose report is embedded in the page, until the next batch begins.
    box : BoxStatus or None
        The latest status of the box, if the page may act on it.
    notices : list of str
        Problems that keep the banner from being green, such as a calibration that was set aside.
    restored_paths : set of str
        The set-aside files that were restored from this page.
    exemptions : ExemptionTracker
    is_finished : bool
        Whether the run that serves the page has ended normally.
    input_error : str
        Why the box reads no input, or "".
    connection_error : str
        Why the box does not respond, or "".
    last_vector_time : float
        In seconds of `time.monotonic`.
    """

    title: str
    options: PruneOptions
    command: Sequence[str] = ()
    subtitle: str = ""
    preview: Preview | None = None
    gate: GateView | None = None
    is_gating: bool = False
    is_tracking_drift: bool = False
    alarms: list[Alarm] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    closed_batches: list[BatchStatus] = field(default_factory=list)
    reported_batch: BatchStatus | None = None
    box: BoxStatus | None = None
    notices: list[str] = field(default_factory=list)
    restored_paths: set[str] = field(default_factory=set)
    exemptions: ExemptionTracker = field(default_factory=ExemptionTracker)
    is_finished: bool = False
    input_error: str = ""
    connection_error: str = ""
    last_vector_time: float = 0.0

    def is_stalled(self, now: float) -> bool:
        """Return whether no vector has come for `NO_DATA_TIMEOUT_SECONDS` before `now`."""
        return now - self.last_vector_time > NO_DATA_TIMEOUT_SECONDS
