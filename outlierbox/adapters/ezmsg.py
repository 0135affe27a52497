"""The box as an ezmsg unit: the same state machine, with ezmsg streams in place of sockets."""

import math
from collections.abc import AsyncIterator
from dataclasses import field
from typing import Any

import numpy as np

from .._utils.errors import InputError
from .._utils.optional_dependencies import require_extra
from .._utils.types import Array
from ..stream import Batch
from ..stream.clients.batch import assemble_batch
from ..stream.clients.encoding import validate_vectors
from ..stream.engine.settings import Settings, SettingsKeywords
from ..stream.engine.state_machine import BoxStateMachine
from ..stream.protocol.clock import read_clock
from ..stream.protocol.identifiers import UNKNOWN_PRODUCER
from ..stream.protocol.messages import InputMessage, Malformed, Stimulation, Vectors
from ..stream.protocol.stimulations import parse_stimulation

with require_extra("ezmsg"):
    import ezmsg.core as ez
    from ezmsg.util.messages.axisarray import AxisArray

# The dimensions of an `AxisArray` that can index its vectors, in order of preference.
ROW_DIMENSIONS = ("win", "time")


class OutlierBoxSettings(ez.Settings):  # type: ignore[misc]
    """The settings of an `OutlierBox` unit.

    Attributes
    ----------
    box : dict
        Keywords of `outlierbox.Box`, such as `{"rule": "auto"}`. Those for sockets, the journal
        and the gate are not supported.
    """

    box: SettingsKeywords = field(default_factory=SettingsKeywords)


class OutlierBox(ez.Unit):  # type: ignore[misc]
    """Buffer vectors, and publish the kept ones at each trigger.

    There is no journal. At shutdown, an unfinished batch is saved to the `set-aside` directory.

    Attributes
    ----------
    INPUT : ez.InputStream
        Takes an `AxisArray`, an array of one vector or of rows, a dict with the arguments of
        `Sender.send`, or a stimulation's name or code. Vectors and stimulations share this
        stream, because ezmsg does not preserve order between two streams.
    KEPT : ez.OutputStream
        A `Batch` at each trigger.
    NOTICES : ez.OutputStream
        Completions and errors.
    """

    SETTINGS = OutlierBoxSettings
    INPUT = ez.InputStream(object)
    KEPT = ez.OutputStream(Batch)
    NOTICES = ez.OutputStream(object)

    async def initialize(self) -> None:
        """Create the state machine. Raise `ValueError` for an invalid or unsupported setting."""
        keywords: SettingsKeywords = {"history": 0}
        keywords.update(self.SETTINGS.box)
        settings = Settings(**keywords)
        if settings.gate is not None or settings.then_gate:
            raise InputError(
                "the ezmsg unit supports neither gate nor then_gate; "
                "call Bounds.check in your own unit"
            )
        self._machine = BoxStateMachine(settings, now=read_clock())
        self._machine.connect_producer(UNKNOWN_PRODUCER, read_clock())

    async def shutdown(self) -> None:
        """Save any buffered vectors to the `set-aside` directory."""
        self._machine.shut_down(read_clock(), permanent=True)

    @ez.subscriber(INPUT)  # type: ignore[untyped-decorator]
    @ez.publisher(KEPT)  # type: ignore[untyped-decorator]
    @ez.publisher(NOTICES)  # type: ignore[untyped-decorator]
    async def handle_message(self, message: Any) -> AsyncIterator[tuple[Any, Any]]:
        """Process `message`, and publish the resulting batches before their notifications."""
        machine = self._machine
        machine.handle_message(_convert_message(message), read_clock())
        machine.advance_time(read_clock())
        notifications = machine.notifications.pop_all()
        while batch := machine.delivery.get_next_batch():
            yield self.KEPT, assemble_batch(batch.completion, batch.iter_parts(), batch.details)
            machine.delivery.confirm_batch(batch.token)
        for notification in notifications:
            yield self.NOTICES, notification


def _convert_message(message: Any) -> InputMessage:
    """Convert what `INPUT` received to a protocol message; `Malformed` if it is invalid."""
    try:
        if isinstance(message, str | int | np.integer):
            return Stimulation(code=parse_stimulation(str(message)))
        arguments = dict(message) if isinstance(message, dict) else {"X": message}
        if isinstance(arguments.get("X"), AxisArray):
            arguments["X"], axis_times = _flatten_axis_array(arguments["X"])
            arguments.setdefault("times", axis_times)
        vectors = validate_vectors(**arguments)
        values = np.array(vectors.values, ndmin=2)  # copies, because ezmsg reuses the memory
        return Vectors.from_array(values, vectors.times, vectors.labels, vectors.groups)
    except (ValueError, TypeError) as error:
        return Malformed(str(error))


def _flatten_axis_array(array: AxisArray) -> tuple[Array, Array | None]:
    """Return one vector per step of the row dimension, and that axis's times if it has any.

    An `array` with none of `ROW_DIMENSIONS` is a single vector.
    """
    row_dimension = next((name for name in ROW_DIMENSIONS if name in array.dims), None)
    if row_dimension is None:
        return array.data.ravel(), None
    data = np.moveaxis(array.data, array.dims.index(row_dimension), 0)
    times = array.ax(row_dimension).values if row_dimension in array.axes else None
    return data.reshape(len(data), math.prod(data.shape[1:])), times
