"""Helpers for tests that use `Sender` and `Receiver`."""

import re

import numpy as np

import outlierbox as ob
from tests.support.boxes import TIMEOUT_SECONDS

X = np.random.default_rng(0).standard_normal((2000, 6))


def send_batch(port, values=X, **metadata):
    """Send `values` and a trigger through a new `Sender`."""
    with ob.Sender(port) as sender:
        sender.send(values, **metadata)
        sender.trigger()


def receive_batch(port):
    """Receive and confirm one batch through a new `Receiver`."""
    with ob.Receiver(port) as receiver:
        return receiver.receive(TIMEOUT_SECONDS)


def find_npz_paths(message):
    """Return the absolute paths of the .npz files that `message` names."""
    return re.findall(r"(?:/|[A-Z]:\\)[^,;]*?\.npz", str(message))
