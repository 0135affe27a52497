"""A hand-written ZeroMQ node and its clients: standard-library JSON and `numpy.quantile`."""

import json

import numpy as np
import zmq


def bind_sockets(port):
    context = zmq.Context.instance()
    input_socket = context.socket(zmq.PULL)
    input_socket.bind(f"tcp://127.0.0.1:{port}")
    output_socket = context.socket(zmq.PUSH)
    output_socket.bind(f"tcp://127.0.0.1:{port + 2}")
    return input_socket, output_socket


def run_node(port):
    input_socket, output_socket = bind_sockets(port)
    buffer = []
    while True:
        message = json.loads(input_socket.recv())
        if message["type"] == "features":
            buffer.append(message)
            continue
        X = np.array([message["values"] for message in buffer])
        low, high = np.quantile(X, [0.01, 0.99], axis=0)
        for row in np.flatnonzero(((low <= X) & (high >= X)).all(axis=1)):
            output_socket.send(json.dumps(buffer[row]).encode())
        output_socket.send(json.dumps({"type": "stimulation"}).encode())
        buffer = []


def run_relay(port):
    """Forward each frame without decoding it: a lower bound for the latency of a gate."""
    input_socket, output_socket = bind_sockets(port)
    while True:
        output_socket.send(input_socket.recv())


def encode_batch(X, **metadata):
    """Yield a JSON frame per vector, with a field per array of `metadata`, and the trigger."""
    for row, vector in enumerate(X):
        fields = {name: column[row].item() for name, column in metadata.items()}
        yield json.dumps({"type": "features", "values": vector.tolist(), **fields}).encode()
    yield json.dumps({"type": "stimulation", "name": "OVTK_StimulationId_Train"}).encode()


def exchange_vectors(X, push_socket, pull_socket, **metadata):
    """Encode and send a batch, and return the decoded kept vectors."""
    for frame in encode_batch(X, **metadata):
        push_socket.send(frame)
    kept_vectors = []
    while (message := json.loads(pull_socket.recv()))["type"] == "features":
        kept_vectors.append(message["values"])
    return np.array(kept_vectors)


def exchange_frames(frames, push_socket, pull_socket):
    """Send encoded frames and return the kept frames, so that the node is the bottleneck."""
    for frame in frames:
        push_socket.send(frame)
    kept_frames = []
    while b"features" in (frame := pull_socket.recv())[:20]:
        kept_frames.append(frame)
    return kept_frames
