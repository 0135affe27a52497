"""The box, with its journal on, against a hand-written node; the gate against a bare relay."""

import argparse
import json
import multiprocessing
import statistics
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import psutil

import outlierbox as ob
from benchmarks.baselines import json_node
from benchmarks.support.servers import make_temporary_directory, prune_through_box, run_server
from benchmarks.support.tables import (
    format_duration,
    format_shape,
    print_timing_heading,
    print_timing_row,
)
from benchmarks.support.timing import measure_best_time
from tests.support.boxes import FEATURES_IN, FEATURES_OUT, RawZmqClient, find_free_port

COLUMN_COUNT = 64
PEER_NAME = "a node of `json` and `numpy.quantile`"


def get_feature_sockets(client):
    return client[FEATURES_IN], client[FEATURES_OUT]


@contextmanager
def run_baseline(serve):
    """Run `serve(port)` in a process, and yield a connected client."""
    port = find_free_port()
    process = multiprocessing.Process(target=serve, args=[port], daemon=True)
    process.start()
    with RawZmqClient(port) as client:
        json_node.exchange_vectors(np.zeros((1, 1)), *get_feature_sockets(client))  # warm-up
        yield client
    process.kill()


def measure_throughput(row_count):
    X = np.random.default_rng(0).standard_normal((row_count, COLUMN_COUNT))
    expected = X[ob.prune(X).keep]
    indices = np.arange(row_count)
    metadata = {"label": indices % 2, "time": indices / 16, "group": indices // 64}
    frames = list(json_node.encode_batch(X))

    def time_batch(exchange, *arguments, decode=np.asarray, **options):
        seconds, kept = measure_best_time(partial(exchange, *arguments, **options), 3)
        assert np.array_equal(decode(kept), expected)
        return seconds

    def decode_frames(kept_frames):
        return [json.loads(frame)["values"] for frame in kept_frames]

    def time_json_batches(client):
        sockets = get_feature_sockets(client)
        return (
            time_batch(json_node.exchange_vectors, X, *sockets),
            time_batch(json_node.exchange_frames, frames, *sockets, decode=decode_frames),
        )

    def exchange_with_metadata(sender, receiver):
        for vector, label, timestamp, group in zip(X, *metadata.values(), strict=True):
            sender.send(vector, labels=label, times=timestamp, groups=group)
        sender.trigger()
        return receiver.receive(timeout=120).values

    def print_result(description, seconds, peer_seconds):
        description = f"{format_shape(X.shape)}, {description}"
        print_timing_row(description, seconds, PEER_NAME, peer_seconds)

    with run_baseline(json_node.run_node) as client:
        peer_seconds, peer_encoded_seconds = time_json_batches(client)
        sockets = get_feature_sockets(client)
        peer_metadata_seconds = time_batch(json_node.exchange_vectors, X, *sockets, **metadata)
    with (
        run_server() as server,
        ob.Sender(server.port) as sender,
        ob.Receiver(server.port) as receiver,
    ):
        blocks = np.split(X, range(1024, row_count, 1024))
        for description, messages in ("one per `send`", X), ("blocks of 1,024", blocks):
            seconds = time_batch(prune_through_box, messages, sender, receiver)
            print_result(description, seconds, peer_seconds)
        seconds = time_batch(exchange_with_metadata, sender, receiver)
        print_result("one per `send` with label, time and group", seconds, peer_metadata_seconds)
    with run_server(single_output=True) as server, RawZmqClient(server.port) as client:
        seconds, encoded_seconds = time_json_batches(client)
    print_result("JSON clients", seconds, peer_seconds)
    print_result("JSON that was encoded beforehand", encoded_seconds, peer_encoded_seconds)


def measure_completion_latency():
    X = np.random.default_rng(0).standard_normal((2000, 6))
    latencies = []
    with (
        run_server() as server,
        ob.Sender(server.port) as sender,
        ob.Receiver(server.port) as receiver,
    ):
        for _ in range(200):
            sender.send(X)
            sender.flush()
            start = time.perf_counter()
            sender.trigger()
            receiver.receive(30)
            latencies.append(time.perf_counter() - start)
        process = psutil.Process(server.process.pid)
        time.sleep(0.2)
        start_cpu_seconds = sum(process.cpu_times()[:2])
        time.sleep(5)
        idle_cpu_fraction = (sum(process.cpu_times()[:2]) - start_cpu_seconds) / 5
    print(
        f"\nFrom the trigger to the whole batch at a `Receiver`, 2,000×6 takes "
        f"{format_duration(statistics.median(latencies))} at the median. "
        f"An idle box uses {idle_cpu_fraction:.1%} of a core."
    )


def measure_round_trip(send, receive):
    """Return the median of the seconds from `send()` until `receive()` returns."""
    latencies = []
    for _ in range(3000):
        start = time.perf_counter()
        send()
        receive()
        latencies.append(time.perf_counter() - start)
    return statistics.median(latencies)


def measure_gate_latency():
    X = np.random.default_rng(0).standard_normal((2000, COLUMN_COUNT))
    vector = np.median(X, axis=0)
    frame = json.dumps({"type": "features", "values": vector.tolist()}).encode()

    def measure_json_round_trip(client):
        push_socket, pull_socket = get_feature_sockets(client)
        return measure_round_trip(partial(push_socket.send, frame), pull_socket.recv)

    with run_baseline(json_node.run_relay) as client:
        relay_seconds = measure_json_round_trip(client)
    with make_temporary_directory() as directory:
        bounds_path = directory / "bounds.json"
        ob.prune(X).bounds.save(bounds_path)
        with run_server("--gate", bounds_path) as server:
            with RawZmqClient(server.port) as client:
                json_seconds = measure_json_round_trip(client)
            with ob.Sender(server.port) as sender, ob.Receiver(server.port) as receiver:
                python_seconds = measure_round_trip(
                    partial(sender.send, vector), partial(receiver.passed, 30)
                )
    print(
        f"A JSON vector of {COLUMN_COUNT} values crosses the gate in "
        f"{format_duration(json_seconds)} at the median, and a bare relay in "
        f"{format_duration(relay_seconds)}. From `Sender.send` to `Receiver.passed` takes "
        f"{format_duration(python_seconds)}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    row_count = parser.parse_args().rows
    multiprocessing.set_start_method("spawn")
    print_timing_heading("The box, from the first vector sent to the last one received")
    measure_throughput(row_count)
    measure_completion_latency()
    measure_gate_latency()


if __name__ == "__main__":
    main()
