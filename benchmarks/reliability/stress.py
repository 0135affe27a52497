"""Kills, races and fuzzing at full size, on Linux. Name some parts to run only those."""

import argparse
import faulthandler
import logging
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np

import outlierbox as ob
from benchmarks.support.servers import make_temporary_directory, run_server
from benchmarks.support.tables import format_duration
from benchmarks.support.timing import track_peak_anonymous_bytes
from tests.support import stress
from tests.support.boxes import RawZmqClient, ServerProcess, find_free_port

MIB = 1 << 20
GIB = 1 << 30
BUSY_PROCESS_COUNT = 12
FUZZ_SHARD_COUNT = 10
LARGE_BLOCK_ROWS = 1 << 16


def kill_box(count=200, kill_consumer=False):
    with run_server() as server, make_temporary_directory() as directory:
        counts = stress.run_kill_test(server, directory, count, 100_000, kill_consumer)
    print("Kills of the box" + (" and the consumer" if kill_consumer else ""), dict(counts))


def kill_box_and_consumer(count=50):
    kill_box(count, kill_consumer=True)


@contextmanager
def run_busy_processes(count=BUSY_PROCESS_COUNT):
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def race_bare_trigger(count=20):
    with run_server() as server, run_busy_processes():
        received_counts = [stress.run_trigger_race(server.port, 50_000) for _ in range(count)]
    print(
        f"50,000 vectors and a bare trigger, {BUSY_PROCESS_COUNT} busy processes: "
        f"complete {received_counts.count(50_000)} times in {count}"
    )


def send_sessions_back_to_back(count=200):
    for busy_count in 0, BUSY_PROCESS_COUNT:
        for kind in stress.TRIGGER_KINDS:
            with run_server("--rule", "none") as server, run_busy_processes(busy_count):
                right_count = stress.run_back_to_back_sessions(server.port, count, kind, (3000, 64))
            print(
                f"{count} sessions of 3,000×64 back to back, {kind} trigger, "
                f"{busy_count} busy processes: {right_count} right batches"
            )


def start_box_last(count=20):
    complete_count = 0
    for _ in range(count):
        with RawZmqClient(find_free_port()) as client, make_temporary_directory() as directory:
            client.send_vectors(np.random.default_rng(0).random((500, 6)))
            client.send_trigger()
            server = ServerProcess(directory / "log", "--journal", directory, port=client.port)
            complete_count += client.receive_batch()[0]["received"] == 500
            server.kill()
    print(
        "500 vectors, the box last, the consumer after the completion: "
        f"complete {complete_count} times in {count}"
    )


def measure_resource_growth(count=1000):
    with run_server() as server:
        usage = stress.measure_resource_usage(server, count)
    for batch_count, (memory_bytes, descriptor_count, disk_bytes) in usage.items():
        print(
            f"After {batch_count:,} batches: {memory_bytes / MIB:.1f} MiB, "
            f"{descriptor_count} descriptors, {disk_bytes:,} bytes on disk"
        )


def prune_large_batch(count=128):
    def make_block(seed):
        return np.random.default_rng(seed).standard_normal((LARGE_BLOCK_ROWS, 64))

    with (
        run_server() as server,
        ob.Sender(server.port) as sender,
        ob.Receiver(server.port) as receiver,
        track_peak_anonymous_bytes(server.process.pid) as peak_bytes,
    ):
        for index in range(count):
            sender.send(make_block(index), labels=index % 2, times=np.arange(LARGE_BLOCK_ROWS))
        start = time.perf_counter()
        sender.trigger()
        batch = receiver.receive(600)
        seconds = time.perf_counter() - start
    X = np.concatenate([make_block(index) for index in range(count)])
    assert np.array_equal(batch.values, X[ob.prune(X).keep])
    print(
        f"{X.nbytes / GIB:g} GiB: {format_duration(seconds)} from the trigger; "
        f"the box's anonymous memory peaks at {peak_bytes[0] / MIB:.0f} MiB"
    )


def measure_shutdown(count=1_000_000):
    for row_count in 0, 20_000, count:
        with run_server() as server:
            with ob.Sender(server.port) as sender:
                sender.send(np.random.default_rng(0).standard_normal((row_count, 64)))
            start = time.perf_counter()
            assert server.stop() == 0
            duration = format_duration(time.perf_counter() - start)
            print(f"Shutdown with {row_count:,}×64 buffered: {duration}")


def run_fuzz_shard(input_kind, seed, count):
    """Fuzz `count` inputs, and fail above 2 GiB of memory or 5 ms per input."""
    logging.disable()
    resource.setrlimit(resource.RLIMIT_DATA, (2 * GIB, 2 * GIB))
    faulthandler.dump_traceback_later(60 + count * 0.005, exit=True)
    with make_temporary_directory() as directory, make_temporary_directory() as state_directory:
        os.environ["OUTLIERBOX_STATE"] = str(state_directory)
        if input_kind == "journal":
            stress.fuzz_journal(count, directory, seed)
        elif input_kind == "bounds":
            stress.fuzz_bounds(count, seed)
        else:
            stress.fuzz_messages(input_kind, count, directory, seed)


def fuzz_inputs(count=1_000_000):
    for input_kind in "json", "binary", "bounds", "journal":
        failure_count = 0
        for seed in range(FUZZ_SHARD_COUNT):
            arguments = [input_kind, seed, count // FUZZ_SHARD_COUNT]
            shard = multiprocessing.Process(target=run_fuzz_shard, args=arguments)
            shard.start()
            shard.join()
            failure_count += shard.exitcode != 0
        print(
            f"{count:,} mutated inputs, {input_kind}: "
            f"{failure_count} of {FUZZ_SHARD_COUNT} shards failed"
        )


PARTS = {
    "kills": kill_box,
    "consumer_kills": kill_box_and_consumer,
    "bare_trigger": race_bare_trigger,
    "back_to_back": send_sessions_back_to_back,
    "late_box": start_box_last,
    "endurance": measure_resource_growth,
    "large": prune_large_batch,
    "shutdown": measure_shutdown,
    "fuzz": fuzz_inputs,
}


def main():
    multiprocessing.set_start_method("spawn")
    sys.stdout.reconfigure(line_buffering=True)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--count", type=int, help="kills, runs, batches, blocks, rows or inputs")
    arguments = parser.parse_args()
    options = {"count": arguments.count} if arguments.count else {}
    for name in arguments.parts or PARTS:
        PARTS[name](**options)


if __name__ == "__main__":
    main()
