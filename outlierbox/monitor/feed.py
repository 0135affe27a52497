"""A live page to which a program adds vectors itself."""

import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._utils.timestamps import StreamClock
from .._utils.types import Array
from ..core import Bounds, PruneOptions, RuleLike
from ..core.labels import Labels
from ..core.table import ColumnName
from ..signal_quality.alarms import Alarm
from ..signal_quality.channel_monitor import BadChannel
from ..signal_quality.stream_monitor import StreamMonitor, list_evaluated_columns
from .actions import BoxActions
from .banner import is_column_alarm
from .batch_copy import BatchCopy
from .preview import Preview
from .server import PageServer, ReportRenderer
from .snapshot import Snapshot, render_snapshot
from .state import DashboardState, GateView
from .trace import Trace


class Feed:
    """A context manager that serves the live page for vectors which pass through no box.

    Its methods may be called from any thread.

    Parameters
    ----------
    title : str
        The page's heading.
    names : sequence of str or int, optional
        One per column.
    rule, per_class, whole_groups, exempt
        As for `prune`. The page shows what they would keep of the vectors so far.
    command : sequence of str
        The command line to which the page appends each alternative `--rule`.
    port : int
        The page's port on 127.0.0.1. The default is 8750, or any free port if that is in use.
    render_report : callable, optional
        Maps a batch number to the HTML of its report, or to None.

    Attributes
    ----------
    url : str
        The page's address, within the `with` block.

    Raises
    ------
    OSError
        On entering the block, if an explicit `port` is in use.
    """

    url: str

    def __init__(
        self,
        title: str,
        *,
        names: Sequence[ColumnName] | None = None,
        rule: RuleLike = "auto",
        per_class: bool = False,
        whole_groups: bool = False,
        exempt: Sequence[ColumnName] = (),
        command: Sequence[str] = (),
        port: int = 0,
        render_report: ReportRenderer | None = None,
    ) -> None:
        options = PruneOptions(rule, names, per_class, whole_groups, exempt)
        self.state = DashboardState(title, options, command)
        self.lock = threading.RLock()  # guards `state`
        self.actions: BoxActions | None = None  # set before entering, to let the page act
        self.detects_alarms = True  # False if `state.alarms` come from a box
        self._stream_monitor: StreamMonitor | None = None
        self._given_alarms: list[Alarm] | None = None
        self._port = port
        self._render_report = render_report
        self._gate_clock = StreamClock()

    def __enter__(self) -> Self:
        self._server = PageServer(
            self._port, self._render_snapshot, self._render_report, self.actions
        )
        self.url = self._server.url
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        # A box outlives its monitor, whereas any other page ends with its run.
        if error_type is None and self.actions is None:
            self.state.is_finished = True
            self._server.wait_for_clients()
        self._server.stop_serving()

    def add(
        self,
        values: ArrayLike,
        times: ArrayLike | None = None,
        labels: Any = None,
        groups: Any = None,
    ) -> None:
        """Add vectors to the calibration that the page shows.

        Parameters
        ----------
        values : array-like, shape (row_count, column_count)
            A different `column_count` starts a new calibration.
        times : array-like, shape (row_count,), optional
            In seconds.
        labels : array-like, shape (row_count,), optional
            The class of each vector.
        groups : array-like, shape (row_count,), optional
            The trial of each vector.
        """
        values = np.asarray(values)
        if not len(values):
            return
        timestamps = None if times is None else np.asarray(times, np.float64)
        with self.lock:
            state = self.state
            if not state.preview or state.preview.batch.column_count != values.shape[1]:
                self.clear_vectors()
                state.preview = Preview(BatchCopy.for_vectors(values, timestamps), state.options)
            state.preview.add_vectors(values, timestamps, labels, groups)
            state.last_vector_time = time.monotonic()
            if self.detects_alarms and state.preview.batch.has_times:
                self._check_vectors(state.preview.batch, values, labels)

    def add_gated(
        self,
        values: ArrayLike,
        times: ArrayLike | None,
        keep: ArrayLike,
        bounds: Bounds,
        labels: Any = None,
        *,
        amplitudes: ArrayLike | None = None,
        amplitude_bounds: Bounds | None = None,
    ) -> None:
        """Add vectors that a gate has accepted or rejected.

        Parameters
        ----------
        values : array-like, shape (row_count, column_count)
        times : array-like, shape (row_count,)
            In seconds.
        keep : array-like of bool, shape (row_count,)
            The gate's decisions.
        bounds : Bounds
            The gate's current bounds.
        labels : array-like, shape (row_count,), optional
        amplitudes : array-like, shape (row_count, channel_count), optional
            In µV, if the gate has `amplitude_bounds` besides `bounds`.
        amplitude_bounds : Bounds, optional
        """
        values = np.asarray(values)
        if not len(values):
            return
        if labels is not None:
            labels = Labels.from_values(np.array(labels, object), len(values))
        with self.lock:
            state = self.state
            if state.gate and state.gate.bounds.names == bounds.names:
                trace = state.gate.trace
            else:
                self.clear_vectors()
                trace = Trace(values.shape[1], has_times=True)
            seconds = self._gate_clock.convert_timestamps(np.asarray(times, np.float64))
            keep = np.asarray(keep, bool)
            trace.add_vectors(values, seconds, keep, bounds, labels)
            amplitude_view = None
            if amplitudes is not None and amplitude_bounds:
                if state.gate and state.gate.amplitudes:
                    amplitude_trace = state.gate.amplitudes.trace
                else:
                    amplitude_trace = Trace(len(amplitude_bounds.names), has_times=True)
                amplitudes = np.asarray(amplitudes)
                amplitude_trace.add_vectors(amplitudes, seconds, keep, amplitude_bounds, None)
                amplitude_view = GateView(amplitude_bounds, amplitude_trace)
            state.gate = GateView(bounds, trace, amplitude_view)
            state.last_vector_time = time.monotonic()

    def set_alarms(
        self, bad_channels: Iterable[BadChannel] = (), rejection_alarm: Alarm | None = None
    ) -> None:
        """Show `bad_channels` and `rejection_alarm`, instead of the page's own channel alarms."""
        alarms = [channel.to_alarm() for channel in bad_channels]
        if rejection_alarm:
            alarms.append(rejection_alarm)
        with self.lock:
            self._given_alarms = alarms
            self._merge_alarms()

    def clear_vectors(self) -> None:
        """Remove all vectors from the page."""
        with self.lock:
            self.state.preview = None
            self.state.gate = None
            self._gate_clock = StreamClock()
            self._stream_monitor = None

    def _check_vectors(self, batch: BatchCopy, values: Array, labels: Any) -> None:
        """Update the alarms from `values`, which are the last rows of `batch`."""
        if self._stream_monitor is None:
            options = self.state.options
            columns = list_evaluated_columns(batch.column_count, options.names, options.exempt)
            self._stream_monitor = StreamMonitor(*columns)
        start = len(batch) - len(values)
        label_list = None if labels is None else list(labels)
        row_indices = np.arange(start, len(batch))
        self._stream_monitor.add_vectors(values, batch.get_times(start), row_indices, label_list)
        self._merge_alarms()

    def _merge_alarms(self) -> None:
        alarms = self._stream_monitor.active_alarms if self._stream_monitor else []
        if self._given_alarms is not None:
            alarms = self._given_alarms + [alarm for alarm in alarms if not is_column_alarm(alarm)]
        self.state.alarms = alarms

    def _render_snapshot(self) -> Snapshot:
        with self.lock:
            if self.state.preview:
                self.state.preview.refresh_results()
            return render_snapshot(self.state, time.monotonic())
