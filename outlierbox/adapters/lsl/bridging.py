"""Prune an LSL stream of feature vectors through a box."""

import secrets
import time
from collections.abc import Sequence

import numpy as np

from ...bci.features import FeatureSettings
from ...recording import Event
from ...stream import Receiver, Sender
from ...stream.protocol.endpoints import DEFAULT_PORT
from ...stream.protocol.stimulations import TRAIN
from .inlet import GRACE_PERIOD_SECONDS, Chunk, Inlet
from .outlet import Outlet


def bridge(
    inlet: Inlet,
    outlet: Outlet,
    *,
    port: int = DEFAULT_PORT,
    trigger: str | int = TRAIN,
    labelling: FeatureSettings | None = None,
) -> None:
    """Send LSL vectors through a running box, batch after batch, until an input stream closes.

    Each call uses a session of its own, so it publishes no batch of another session.

    Parameters
    ----------
    inlet : Inlet
        The feature vectors and their markers.
    outlet : Outlet
        Publishes the kept vectors with their original timestamps, and then `trigger` as a marker.
    port : int
        The first port of the box, on this machine.
    trigger : str or int
        The marker that ends a batch.
    labelling : FeatureSettings, optional
        If it has `cues`, only the vectors within a trial are sent, each with its class as the
        label and its trial as the group.
    """
    session = f"lsl-{secrets.token_hex(6)}"
    with (
        Sender(port=port, session=session) as sender,
        Receiver(port=port, session=session) as receiver,
    ):
        while not inlet.ended:
            for chunk in inlet.iter_chunks(until=trigger):
                if labelling is not None and labelling.cues:
                    _send_trial_vectors(sender, chunk, labelling, inlet.events)
                else:
                    sender.send(chunk.values, times=chunk.times)
            if inlet.triggered:
                sender.trigger()
                batch = receiver.receive(timeout=None)
                timestamps = np.empty(0) if batch.times is None else batch.times
                outlet.publish_batch(batch.values, timestamps, trigger)
        time.sleep(GRACE_PERIOD_SECONDS)  # closing an outlet drops the samples it has not yet sent


def _send_trial_vectors(
    sender: Sender, chunk: Chunk, labelling: FeatureSettings, events: Sequence[Event]
) -> None:
    labels, trial_indices = labelling.label_windows(chunk.times, events)
    rows = np.flatnonzero(trial_indices >= 0)
    if len(rows):
        sender.send(
            chunk.values[rows],
            labels=[labels[row] for row in rows],
            times=chunk.times[rows],
            groups=trial_indices[rows],
        )
