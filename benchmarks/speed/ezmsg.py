"""Vectors per second through the box, against an ezmsg graph that does the same job.

On both sides one process sends a batch and a trigger, and waits for the kept vectors, which a
second process buffers, prunes and returns as a block. The box also writes its journal.
"""

import argparse
import asyncio
import multiprocessing
import os
import time
from functools import partial
from pathlib import Path

import ezmsg.core as ez
import numpy as np

import outlierbox as ob
from benchmarks.support.servers import make_temporary_directory, prune_through_box, run_server
from benchmarks.support.tables import print_timing_heading, print_timing_row
from benchmarks.support.timing import measure_best_time

COLUMN_COUNT = 64
REPEAT_COUNT = 3
# Description, row count, and rows per message.
CASES = [("singly", 20_000, 1), ("in blocks of 100", 200_000, 100)]


def make_messages(row_count, block_size):
    X = np.random.default_rng(0).standard_normal((row_count, COLUMN_COUNT))
    return list(X) if block_size == 1 else np.split(X, row_count // block_size)


class DriverSettings(ez.Settings):
    row_count: int
    block_size: int
    result_path: Path


class Driver(ez.Unit):
    SETTINGS = DriverSettings
    VECTORS = ez.OutputStream(object)
    KEPT = ez.InputStream(np.ndarray)

    async def initialize(self):
        self.responses = asyncio.Queue()

    @ez.publisher(VECTORS)
    async def send_batches(self):
        messages = make_messages(self.SETTINGS.row_count, self.SETTINGS.block_size)
        durations = []
        for _ in range(REPEAT_COUNT):
            start = time.perf_counter()
            for message in messages:
                yield self.VECTORS, message
            yield self.VECTORS, "train"
            kept = await self.responses.get()
            durations.append(time.perf_counter() - start)
        np.savez(self.SETTINGS.result_path, seconds=min(durations), kept=kept)
        raise ez.NormalTermination

    @ez.subscriber(KEPT)
    async def receive_batch(self, kept):
        self.responses.put_nowait(kept.copy())


class Pruner(ez.Unit):
    VECTORS = ez.InputStream(object)
    KEPT = ez.OutputStream(np.ndarray)

    async def initialize(self):
        self.buffer = []

    @ez.subscriber(VECTORS)
    @ez.publisher(KEPT)
    async def handle_message(self, message):
        if isinstance(message, str):
            X = np.vstack(self.buffer)
            self.buffer = []
            yield self.KEPT, X[ob.prune(X).keep]
        else:
            self.buffer.append(message.copy())  # ezmsg reuses the message's memory


def measure_graph(row_count, block_size, result_path):
    driver = Driver(DriverSettings(row_count, block_size, result_path))
    pruner = Pruner()
    graph_server = ez.GraphServer()
    graph_server.start(("127.0.0.1", 0))
    try:
        ez.run(
            DRIVER=driver,
            PRUNER=pruner,
            connections=[(driver.VECTORS, pruner.VECTORS), (pruner.KEPT, driver.KEPT)],
            process_components=[driver, pruner],
            graph_address=graph_server.address,
        )
    finally:
        graph_server.stop()
    with np.load(result_path) as result:
        return float(result["seconds"]), result["kept"]


def measure_box(row_count, block_size):
    messages = make_messages(row_count, block_size)
    with (
        run_server() as server,
        ob.Sender(server.port) as sender,
        ob.Receiver(server.port) as receiver,
    ):
        run_batch = partial(prune_through_box, messages, sender, receiver)
        return measure_best_time(run_batch, duration_seconds=60, max_repeats=REPEAT_COUNT)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="factor on the number of vectors")
    scale = parser.parse_args().scale
    multiprocessing.set_start_method("spawn")
    ez.logger.setLevel("WARNING")
    os.environ["EZMSG_LOGLEVEL"] = "WARNING"
    print_timing_heading(f"The box against an ezmsg graph, {COLUMN_COUNT} features")
    with make_temporary_directory() as directory:
        for description, default_row_count, block_size in CASES:
            row_count = round(default_row_count * scale)
            seconds, kept = measure_box(row_count, block_size)
            peer_seconds, expected = measure_graph(row_count, block_size, directory / "result.npz")
            assert np.array_equal(kept, expected)
            print_timing_row(f"{row_count:,} vectors {description}", seconds, "ezmsg", peer_seconds)


if __name__ == "__main__":
    main()
