"""Kill tests, races and fuzzing. The tests run them at a small size, and the benchmarks in full."""

import json
import random
import shutil
import subprocess
import sys
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import psutil

import outlierbox as ob
from outlierbox.stream.clients.connection import request_status
from outlierbox.stream.protocol.codec import decode_frame, encode_binary
from outlierbox.stream.protocol.messages import Reset, Vectors
from outlierbox.stream.storage.directories import get_state_directory
from tests.support.boxes import (
    FEATURES_IN,
    STIMULATIONS_IN,
    TIMEOUT_SECONDS,
    TRIGGER,
    RawZmqClient,
    make_features_message,
)
from tests.support.engine_driver import EngineDriver

DISTINCT_BATCH_COUNT = 7
MAX_UNCHECKED_BATCHES = 30
CONSUMER_SCRIPT = """
import os, sys, time, numpy as np, outlierbox as ob
with ob.Receiver(int(sys.argv[1])) as receiver:
    while True:
        batch = receiver.receive()
        name = f"{batch.number}-{os.getpid()}-{time.time_ns()}"
        np.savez(name, values=batch.values, index=batch.index, received=batch.received)
        os.rename(f"{name}.npz", f"{name}.received")
"""
FUZZ_TOKENS = [
    b"[" * 50,
    b'"',
    b"\\",
    b"-",
    b"9" * 30,
    b"e999",
    b"NaN",
    b"null",
    b"{}",
    b"\\ud800",
    b",",
]
FUZZ_INTEGERS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\1\0\0\0"]
SEED_FRAMES = {
    "json": [
        json.dumps(message).encode()
        for message in (
            make_features_message([1, 2], time=1.5, label="a", group=7),
            make_features_message([1, np.nan], more={"a": [1]}),
            TRIGGER | {"count": 5, "time": 2.0, "code": 33281},
        )
    ],
    "binary": [
        encode_binary(Vectors.from_array(np.ones((3, 2)), [1, 2, 3], ["a", None, "b"], [1, 2, 3])),
        encode_binary(Vectors.from_array(np.ones((2, 2), "f4"))),
        encode_binary(Reset()),
    ],
}


@cache
def make_batch_values(seed, row_count):
    return np.random.default_rng(seed).standard_normal((row_count, 16))


def run_kill_test(box, directory, kill_count, row_count, kill_consumer=False, seed=0):
    """Kill `box` repeatedly under load, compare each batch with `ob.prune`, and return counts."""
    rng = random.Random(seed)
    stop_producing = threading.Event()
    sent_numbers = []
    checked_numbers = set()
    counts = Counter(kills=kill_count, lost=0, repeated=0, wrong=0)

    def produce_batches():
        with ob.Sender(box.port, timeout=120) as sender:
            while not stop_producing.is_set():
                number = len(sent_numbers) + 1
                X = make_batch_values(number % DISTINCT_BATCH_COUNT, row_count)
                for block in np.array_split(X, 50):
                    sender.send(block)
                sender.trigger()
                sent_numbers.append(number)
                while number - len(checked_numbers) > MAX_UNCHECKED_BATCHES:
                    if stop_producing.wait(0.005):
                        break

    def start_consumer():
        command = [sys.executable, "-c", CONSUMER_SCRIPT, str(box.port)]
        return subprocess.Popen(command, cwd=directory)

    def list_received_files():
        return [(int(path.name.split("-")[0]), path) for path in directory.glob("*.received")]

    def count_received_batches():
        return len(checked_numbers | {number for number, _ in list_received_files()})

    def check_received_batches():
        for number, path in list_received_files():
            X = make_batch_values(number % DISTINCT_BATCH_COUNT, row_count)
            keep_mask = ob.prune(X).keep
            with np.load(path) as batch:
                counts["lost"] += max(row_count - int(batch["received"]), 0)
                counts["repeated"] += max(int(batch["received"]) - row_count, 0)
                values_match = np.array_equal(batch["values"], X[keep_mask])
                index_matches = np.array_equal(batch["index"], np.flatnonzero(keep_mask))
                counts["wrong"] += not (values_match and index_matches)
            counts["batches taken again"] += number in checked_numbers
            checked_numbers.add(number)
            path.unlink()

    consumer = start_consumer()
    producer = threading.Thread(target=produce_batches, daemon=True)
    producer.start()
    try:
        for _ in range(kill_count):
            time.sleep(rng.uniform(0, 0.3))
            if kill_consumer:
                consumer.kill()
                consumer.wait()
                consumer = start_consumer()
                time.sleep(rng.uniform(0.1, 0.4))
            box.kill()
            box.start()
            check_received_batches()
        stop_producing.set()
        producer.join()
        deadline = time.monotonic() + 30
        while count_received_batches() < len(sent_numbers) and time.monotonic() < deadline:
            time.sleep(0.02)
        check_received_batches()
    finally:
        consumer.kill()
        consumer.wait()
    counts["batches"] = len(sent_numbers)
    counts["lost"] += row_count * len(set(sent_numbers) - checked_numbers)
    return counts


def run_trigger_race(port, vector_count):
    """Send JSON vectors, then at once a bare trigger on the other socket; return the batch size."""
    frame = json.dumps(make_features_message(range(6))).encode()
    with RawZmqClient(port) as client:
        for _ in range(vector_count):
            client[FEATURES_IN].send(frame)
        client.send_trigger()
        completion, _ = client.receive_batch()
    return completion["received"]


def measure_resource_usage(box, batch_count):
    """Return (memory bytes, descriptors, disk bytes) after 1/4, 1/2 and all of the batches."""
    process = psutil.Process(box.process.pid)
    X = make_batch_values(0, 500)
    usage = {}
    with ob.Sender(box.port) as sender, ob.Receiver(box.port) as receiver:
        for number in range(1, batch_count + 1):
            sender.send(X, labels=np.arange(500) % 2, times=np.arange(500))
            sender.trigger()
            assert receiver.receive(30).number == number
            if number in (batch_count // 4, batch_count // 2, batch_count):
                journal_directory = Path(request_status(port=box.port)["journal"])
                disk_bytes = sum(path.stat().st_size for path in journal_directory.iterdir())
                descriptor_count = process.num_handles() if psutil.WINDOWS else process.num_fds()
                usage[number] = process.memory_info().rss, descriptor_count, disk_bytes
    return usage


def mutate_bytes(rng, original):
    """Return `original` after one to five random replacements, deletions or insertions."""
    data = bytearray(original)
    for _ in range(rng.choice([1, 1, 2, 5])):
        offset = rng.randrange(len(data) + 1)
        match rng.randrange(5):
            case 0:
                data[offset : offset + 1] = rng.randbytes(1)
            case 1:
                del data[offset : offset + rng.choice([1, 4, 1000])]
            case 2:
                data[offset:offset] = rng.choice(FUZZ_TOKENS)
            case 3:
                data[offset : offset + 4] = rng.choice(FUZZ_INTEGERS)
            case 4:
                data[offset:offset] = data[rng.randrange(len(data) + 1) :][:20]
    return bytes(data)


def fuzz_messages(kind, count, directory, seed=0):
    """Send `count` mutated frames, and check that a valid vector sent before them is intact."""
    rng = random.Random(seed)
    driver = EngineDriver(directory)
    for _ in range(max(count // 1000, 1)):
        driver.send_frame(make_features_message([-7, 7]))
        for _ in range(min(count, 1000)):
            frame = mutate_bytes(rng, rng.choice(SEED_FRAMES[kind]))
            if not isinstance(decode_frame(frame, driver.settings), Reset):
                driver.send_frame(frame)
        driver.send_trigger(ordered=True)
        kept_arrays = [batch.values for batch in driver.pop_batches() if len(batch.values)]
        assert any(values[0].tolist() == [-7, 7] for values in kept_arrays)
        driver.machine.reset_batch(driver.now)
        driver.pop_batches()
        shutil.rmtree(get_state_directory() / "set-aside", ignore_errors=True)
    driver.machine.release_files()


def fuzz_journal(count, directory, seed=0):
    """Recover from `count` mutated journals, and check that only sent vectors are recovered."""
    rng = random.Random(seed)
    driver = EngineDriver(directory)
    driver.send_values(1, 2, label="a", time=1)
    driver.send_trigger(count=1)
    driver.send_values(3)
    driver.machine.release_files()
    originals = {path: path.read_bytes() for path in sorted(directory.iterdir())}
    for _ in range(count):
        mutated_path = rng.choice(list(originals))
        for path, content in originals.items():
            path.write_bytes(mutate_bytes(rng, content) if path == mutated_path else content)
        try:
            driver.crash_and_restart()
        except ValueError as error:
            assert "version" in str(error)
        else:
            driver.advance_time(0)
            _, vectors = driver.machine.peek_rows(driver.machine.get_status().batch_number, 0)
            buffered_values = vectors.to_array().ravel().tolist() if vectors else []
            assert buffered_values == [2, 3][: len(buffered_values)]
            assert driver.pop_batch_values() in ([[1]], [])
            driver.machine.release_files()
        for used_directory in directory, get_state_directory():
            shutil.rmtree(used_directory)
            used_directory.mkdir()


def fuzz_bounds(count, seed=0):
    """Return how many mutated bounds files load and work. The others must raise ValueError."""
    rng = random.Random(seed)
    X = make_batch_values(0, 60)[:, :2]
    options = {"labels": np.arange(60) % 2, "per_class": True, "names": ["a", "b"]}
    originals = [ob.prune(X, rule, **options).bounds.to_json() for rule in ("iqr", "mahalanobis")]
    accepted_count = 0
    for _ in range(count):
        with suppress(ValueError):
            bounds = ob.Bounds.from_json(mutate_bytes(rng, rng.choice(originals)))
            bounds.check(X[:3] * 9).explain()
            accepted_count += 1
    return accepted_count


TRIGGER_KINDS = "count", "time", "bare", "ordered"


def run_back_to_back_sessions(port, session_count, trigger_kind, shape, names_trigger=True):
    """Send named sessions on raw sockets without a pause. Return how many batches were right.

    The box must have the rule `none`. Each value of a session is that session's index.
    """
    row_count, column_count = shape

    def send_sessions():
        with RawZmqClient(port) as client:
            for index in range(session_count):
                session = f"S{index}"
                vector = make_features_message([index] * column_count, session=session)
                prefix = json.dumps(vector).encode()[:-1]
                for row in range(row_count):
                    client[FEATURES_IN].send(b'%s, "time": %d}' % (prefix, row))
                fields = {"count": {"count": row_count}, "time": {"time": row_count}}
                client.send_trigger(
                    FEATURES_IN if trigger_kind == "ordered" else STIMULATIONS_IN,
                    session=session if names_trigger else None,
                    **fields.get(trigger_kind, {}),
                )
            is_received.wait()

    is_received = threading.Event()
    right_count = 0
    with ob.Receiver(port) as receiver, ThreadPoolExecutor(1) as pool, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*the newer batch")
        sending = pool.submit(send_sessions)
        try:
            with suppress(TimeoutError):
                for index in range(session_count):
                    batch = receiver.receive(TIMEOUT_SECONDS)
                    is_whole = np.array_equal(batch.values, np.full(shape, index))
                    right_count += is_whole and batch.session == f"S{index}"
        finally:
            is_received.set()
        sending.result()
    return right_count
