"""A box that is blocked by long pruning, a slow consumer or a suspended process."""

import os
import signal
import threading
import time

import numpy as np
import pytest
import zmq

import outlierbox as ob
from outlierbox.stream.protocol import codec
from outlierbox.stream.protocol.messages import Vectors
from outlierbox.stream.server.event_loop import EventLoop
from tests.support.boxes import (
    FEATURES_IN,
    FEATURES_OUT,
    STIMULATIONS_IN,
    STIMULATIONS_OUT,
    TIMEOUT_SECONDS,
    RawZmqClient,
    make_features_message,
    wait_until,
)

X = np.column_stack([np.arange(100.0), np.arange(100.0)])


class SlowPruning:
    """Provides a `rule` that keeps passing checkpoints until `finish` is set."""

    def __init__(self):
        started = self.started = threading.Event()
        finish = self.finish = threading.Event()

        class SlowRule(ob.ZScore):
            def fit(self, examples):
                while len(examples.table) and not finish.wait(0.01):
                    started.set()
                    examples.table.map_blocks(len)
                return super().fit(examples)

        self.rule = SlowRule()

    def start_pruning(self, client):
        client.send_vectors(X)
        client.send_trigger(FEATURES_IN)
        assert self.started.wait(TIMEOUT_SECONDS)


@pytest.fixture
def pruning():
    pruning = SlowPruning()
    yield pruning
    pruning.finish.set()


def test_reset_does_not_overtake_earlier_vectors(pruning):
    with ob.Box(port=0, rule=pruning.rule) as box, RawZmqClient(box.port) as client:
        client.connect_sockets(STIMULATIONS_IN, STIMULATIONS_OUT)
        pruning.start_pruning(client)
        for vector in X[:40]:
            client.send_vectors([vector])
            client[FEATURES_IN].send_json(
                {"type": "stimulation", "name": "OVTK_StimulationId_Beep"}
            )
        client[STIMULATIONS_IN].send_json({"type": "reset"})
        time.sleep(0.2)
        pruning.finish.set()
        while (notification := client.receive_notification())["type"] != "reset":
            pass
    np.testing.assert_array_equal(np.load(notification["path"])["X"], X[:40])


def test_gate_drops_vectors_queued_during_pruning(pruning):
    with ob.Box(port=0, rule=pruning.rule, then_gate=True) as box, RawZmqClient(box.port) as client:
        client.connect_sockets(FEATURES_OUT, STIMULATIONS_OUT)
        pruning.start_pruning(client)
        client.send_vectors([[50, 50]])
        time.sleep(1.2)
        pruning.finish.set()
        gate = wait_until(
            lambda: (gate := client.get_status()["gate"]) and gate["received"] and gate
        )
    assert (gate["passed"], gate["dropped"]) == (0, 1)


def test_gate_output_expires_for_slow_consumer():
    bounds = ob.prune(np.arange(100.0)[:, None] + np.zeros(256)).bounds
    with ob.Box(port=0, gate=bounds, encoding="json") as box, RawZmqClient(box.port) as client:
        client.context.setsockopt(zmq.RCVHWM, 1)
        client.context.setsockopt(zmq.RCVBUF, 4096)
        wait_until(lambda: client.send_vectors([[50] * 256]) or client[FEATURES_OUT].poll(100))
        initial_count = client.get_status()["gate"]["expired"]
        block = np.full((2000, 256), np.float32(50.1))  # one message, 10 MB as JSON
        client[FEATURES_IN].send(codec.encode_binary(Vectors.from_array(block)))
        wait_until(lambda: client.get_status()["gate"]["expired"] > initial_count + 10)


def test_close_aborts_pruning_and_saves_vectors(pruning, state_directory):
    box = ob.Box(port=0, rule=pruning.rule)
    with RawZmqClient(box.port) as client:
        pruning.start_pruning(client)
    closing_thread = threading.Thread(target=box.close, daemon=True)
    closing_thread.start()
    closing_thread.join(TIMEOUT_SECONDS)
    assert not closing_thread.is_alive()
    (saved_path,) = state_directory.rglob("*.npz")
    np.testing.assert_array_equal(np.load(saved_path)["X"], X)


def test_settle_timer_restarts_after_blocked_read():
    box = ob.Box(port=0, rule="quantile:0,1", max_undelivered=1, settle=1.0)
    with box, RawZmqClient(box.port) as client:
        client.send_vectors([[1]])
        client.send_trigger(FEATURES_IN)
        wait_until(lambda: client.get_status()["undelivered"])
        client.send_vectors([[2]])
        client.send_trigger(STIMULATIONS_IN)
        wait_until(
            lambda: client.get_status()["state"] != "buffering" and client.get_status()["buffered"]
        )
        client.send_trigger(FEATURES_IN)  # closes its batch first, which exceeds max_undelivered
        wait_until(lambda: client.get_status()["state"] == "paused")
        time.sleep(1.0)
        assert [client.receive_batch()[0]["received"] for _ in range(2)] == [1, 1]
        client.send_vectors([[3]])
        assert client.receive_batch()[1] == [make_features_message([3], index=0, batch=3)]


def test_box_stays_responsive_without_checkpoints(state_directory):
    finish = threading.Event()

    class BlockingRule(ob.ZScore):
        def fit(self, examples):
            finish.wait(TIMEOUT_SECONDS * 3)
            return super().fit(examples)

    try:
        with ob.Box(port=0, rule=BlockingRule()) as box, RawZmqClient(box.port) as client:
            client.send_vectors(X)
            client.send_trigger(FEATURES_IN)
            wait_until(lambda: client.get_status()["state"] == "pruning")
        assert len(list(state_directory.rglob("*.npz"))) == 1
    finally:
        finish.set()


def test_pruning_applies_backpressure_to_producer(pruning):
    frame = codec.encode_binary(Vectors.from_array(np.zeros((1 << 16, 2))))
    with ob.Box(port=0, rule=pruning.rule) as box, RawZmqClient(box.port) as client:
        client.context.setsockopt(zmq.SNDHWM, 1)
        client.context.setsockopt(zmq.SNDBUF, 1 << 16)
        pruning.start_pruning(client)
        sent_count = 0
        while sent_count < 100 and client[FEATURES_IN].poll(300, zmq.POLLOUT):
            client[FEATURES_IN].send(frame, copy=False)
            sent_count += 1
    assert sent_count < 70  # of 1 MiB each, including the kernel's buffers


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_gate_drops_vectors_queued_during_suspension(start_server, tmp_path):
    ob.prune(X).bounds.save(tmp_path / "bounds.json")
    box = start_server("--gate", "bounds.json")
    with RawZmqClient(box.port) as client:
        client.send_vectors([[50, 50]])
        wait_until(lambda: client.get_status()["gate"]["received"])
        initial_count = client.get_status()["gate"]["dropped"]
        box.process.send_signal(signal.SIGSTOP)
        os.waitpid(box.process.pid, os.WUNTRACED)
        client.send_vectors([[50, 50]] * 5)
        time.sleep(1.1)
        box.process.send_signal(signal.SIGCONT)
        wait_until(lambda: client.get_status()["gate"]["received"] == 6)
        assert client.get_status()["gate"]["dropped"] == initial_count + 5


def test_wall_clock_jump_does_not_affect_batch(monkeypatch):
    original_time = time.time
    with ob.Box(port=0) as box, RawZmqClient(box.port) as client:
        client.send_vectors(X)
        wait_until(lambda: client.get_status()["buffered"] == 100)
        monkeypatch.setattr(time, "time", lambda: original_time() + 7200)
        client.send_vectors(X)
        client.send_trigger()
        wait_until(lambda: client.get_status()["state"] != "buffering")
        monkeypatch.setattr(time, "time", original_time)
        assert client.receive_notification()["received"] == 200


def test_reused_descriptor_does_not_disconnect_new_client(monkeypatch):
    original_wait = EventLoop._wait_for_events

    def wait_with_delay(*arguments):
        """Delay the box's wakeups, so that a disconnect and the next connect arrive together."""
        ready = original_wait(*arguments)
        time.sleep(0.02)
        return ready

    monkeypatch.setattr(EventLoop, "_wait_for_events", wait_with_delay)
    with ob.Box(port=0) as box:
        for number in range(1, 5):
            with ob.Sender(box.port) as sender:
                sender.send(X)
                sender.trigger()
            with ob.Receiver(box.port) as receiver:
                assert receiver.receive(TIMEOUT_SECONDS).number == number
