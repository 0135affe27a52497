"""The cost of controlling a running box, and of further consumers and gate readers."""

import argparse
import multiprocessing
import statistics
import time
import warnings
from contextlib import ExitStack
from functools import partial

import numpy as np

import outlierbox as ob
from benchmarks.support.servers import make_temporary_directory, prune_through_box, run_server
from benchmarks.support.tables import format_duration, format_shape, print_heading, print_row
from outlierbox.stream.clients.connection import request_resend

SHAPE = 3000, 64
TIMEOUT_SECONDS = 60
# Each comparison alternates between its two conditions, so that both see the same machine.
ROUND_COUNT = 5
GATE_READER_COUNT = 4
# As in a live stream, every reader has finished with a vector before the next one is sent.
VECTOR_INTERVAL_SECONDS = 0.004


def measure_durations(function, repeat_count, pause_seconds=0):
    durations = []
    for _ in range(repeat_count):
        time.sleep(pause_seconds)
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return durations


def print_comparison(description, durations, reference_description, reference_seconds):
    seconds = statistics.median(durations)
    print_row(
        description,
        format_duration(seconds),
        reference_description,
        format_duration(reference_seconds),
        f"{seconds / reference_seconds:.2f}",
    )


def measure_repruning(X, rule, repeat_count):
    with (
        run_server("--rule", rule, "--history", 2 * repeat_count + 1) as server,
        ob.Sender(server.port) as sender,
        ob.Receiver(server.port) as receiver,
    ):
        expected = prune_through_box([X], sender, receiver)
        assert np.array_equal(receiver.reprune_batch(1, rule).values, expected)
        reprune_durations = measure_durations(
            partial(receiver.reprune_batch, 1, rule), repeat_count
        )
        delivery_durations = []
        for number in range(2, repeat_count + 2):  # delivered, unlike the last one
            request_resend(number, port=server.port)
            delivery_durations += measure_durations(partial(receiver.receive, TIMEOUT_SECONDS), 1)
    prune_seconds = statistics.median(measure_durations(partial(ob.prune, X, rule), repeat_count))
    delivery_seconds = statistics.median(delivery_durations)
    print_comparison(
        f"`reprune_batch` of {format_shape(X.shape)} with `{rule}`",
        reprune_durations,
        f"`ob.prune` ({format_duration(prune_seconds)}) plus delivery",
        prune_seconds + delivery_seconds,
    )


def measure_batch_durations(X, repeat_count, has_stalled_consumer):
    with (
        run_server() as server,
        ob.Sender(server.port) as sender,
        ob.Receiver(server.port, consumer="trainer") as receiver,
        ExitStack() as exit_stack,
    ):
        exchange_batch = partial(prune_through_box, [X], sender, receiver)
        exchange_batch()
        if has_stalled_consumer:  # it holds one batch unconfirmed, and requests no other
            stalled = exit_stack.enter_context(ob.Receiver(server.port, consumer="logger"))
            stalled.receive(TIMEOUT_SECONDS)
        return measure_durations(exchange_batch, repeat_count)


def read_gate(port, is_ready):
    with ob.Receiver(port) as receiver:
        is_ready.set()
        while True:
            receiver.passed()


def measure_gate_latencies(X, bounds_path, repeat_count, reader_count):
    vector = np.median(X, axis=0)
    with (
        run_server("--gate", bounds_path) as server,
        ob.Sender(server.port) as sender,
        ob.Receiver(server.port) as receiver,
        ExitStack() as exit_stack,
    ):

        def exchange_vector():
            sender.send(vector)
            receiver.passed(TIMEOUT_SECONDS)

        exchange_vector()
        for _ in range(reader_count - 1):
            is_ready = multiprocessing.Event()
            reader = multiprocessing.Process(target=read_gate, args=[server.port, is_ready])
            reader.start()
            exit_stack.callback(reader.kill)
            assert is_ready.wait(TIMEOUT_SECONDS)
        return measure_durations(exchange_vector, repeat_count, VECTOR_INTERVAL_SECONDS)


def compare_conditions(description, measure, reference_description, measure_reference):
    durations = []
    reference_durations = []
    for _ in range(ROUND_COUNT):
        durations += measure()
        reference_durations += measure_reference()
    reference_seconds = statistics.median(reference_durations)
    print_comparison(description, durations, reference_description, reference_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=40)
    repeat_count = parser.parse_args().repeats
    warnings.simplefilter("ignore", ob.PruningWarning)
    multiprocessing.set_start_method("spawn")
    X = np.random.default_rng(0).standard_normal(SHAPE)
    print_heading("Controlling a box", "Work", "Median", "Reference", "Its median", "Ratio")
    for rule in "quantile", "auto":
        measure_repruning(X, rule, repeat_count)
    measure_batches = partial(measure_batch_durations, X, repeat_count)
    compare_conditions(
        f"{format_shape(SHAPE)} through the box, beside a stalled consumer",
        partial(measure_batches, has_stalled_consumer=True),
        "without it",
        partial(measure_batches, has_stalled_consumer=False),
    )
    with make_temporary_directory() as directory:
        bounds_path = directory / "bounds.json"
        ob.prune(X).bounds.save(bounds_path)
        measure_gate = partial(measure_gate_latencies, X, bounds_path, 10 * repeat_count)
        compare_conditions(
            f"a vector through the gate to the first of {GATE_READER_COUNT} readers",
            partial(measure_gate, reader_count=GATE_READER_COUNT),
            "to a single reader",
            partial(measure_gate, reader_count=1),
        )


if __name__ == "__main__":
    main()
