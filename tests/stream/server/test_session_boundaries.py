"""Raw sockets: sessions without a pause, and consumers that leave or compete."""

import os
import socket
import sys
import time

import numpy as np
import pytest
import zmq

import outlierbox as ob
from tests.support import stress
from tests.support.boxes import (
    FEATURES_IN,
    FEATURES_OUT,
    STIMULATIONS_IN,
    STIMULATIONS_OUT,
    TIMEOUT_SECONDS,
    TRIGGER,
    RawZmqClient,
    find_free_port,
    make_features_message,
    wait_until,
)


@pytest.fixture
def box():
    with ob.Box(port=0, rule="none", settle=0.1) as running_box:
        yield running_box


def record_session(port, session, value):
    with ob.Sender(port, session=session) as sender:
        sender.send(np.full((3, 1), value))
        sender.trigger(wait=True)


@pytest.mark.parametrize("names_trigger", [True, False])
@pytest.mark.parametrize("kind", ["count", "time", "bare"])
def test_back_to_back_sessions_give_one_batch_each(box, kind, names_trigger):
    assert stress.run_back_to_back_sessions(box.port, 8, kind, (100, 2), names_trigger) == 8


def test_next_session_waits_for_last_vectors_on_other_connection(box):
    with RawZmqClient(box.port) as first, RawZmqClient(box.port) as second:
        first.send_vectors([[1]], session=["A"])
        wait_until(lambda: first.get_status()["buffered"])
        second.send_vectors([[2]], session=["B"])
        second.send_trigger(FEATURES_IN)
        first.send_vectors([[1]], session=["A"])
        first.send_trigger(session="A", count=2)
        completions = [first.receive_notification() for _ in range(2)]

    assert [(entry["session"], entry["received"]) for entry in completions] == [("A", 2), ("B", 1)]


def test_completion_is_repeated_after_its_reader_leaves_without_vectors(box):
    record_session(box.port, "A", 1)
    with RawZmqClient(box.port) as reader:
        assert reader.receive_notification()["session"] == "A"
    with RawZmqClient(box.port) as consumer:
        consumer.connect_sockets(FEATURES_OUT)
        record_session(box.port, "B", 2)
        assert consumer.receive_notification()["session"] == "A"


def test_batch_waits_until_one_raw_consumer_is_left(box):
    with RawZmqClient(box.port) as first:
        first.connect_sockets(FEATURES_OUT, STIMULATIONS_OUT)
        with RawZmqClient(box.port) as second:
            second.connect_sockets(FEATURES_OUT)
            assert "several consumers" in first.receive_notification()["message"]
            first.send_vectors([[1], [2]])
            first.send_trigger(FEATURES_IN)
            completion = first.receive_notification()
            assert first.get_status()["undelivered"] == 1
            disconnect_time = time.monotonic()
        values = [first[FEATURES_OUT].recv_json()["values"] for _ in range(completion["count"])]
        pause_seconds = time.monotonic() - disconnect_time

    assert values == [[1], [2]]
    assert pause_seconds > 0.2  # without it, ZeroMQ may send a frame to the closed connection


def test_failed_handshakes_do_not_pause_output(box):
    with RawZmqClient(box.port) as client:
        client.send_vectors([[1]])
        client.send_trigger(FEATURES_IN)

        def connect_and_poll():
            socket.create_connection(("127.0.0.1", box.port + FEATURES_OUT)).close()
            return client[FEATURES_OUT].poll(50)

        wait_until(connect_and_poll)
        assert client[FEATURES_OUT].recv_json()["values"] == [1]


@pytest.mark.parametrize("consumer", [None, "trainer"])
def test_new_receiver_skips_empty_batch_of_repeated_trigger(box, consumer):
    with ob.Sender(box.port) as sender, ob.Receiver(box.port, consumer=consumer) as receiver:
        sender.send([[1.0]])
        sender.trigger()
        sender.trigger(wait=True)
        receiver.receive(10)
    with ob.Receiver(box.port, consumer=consumer) as receiver, pytest.raises(TimeoutError):
        receiver.receive(0.2)


@pytest.mark.parametrize("offset", [FEATURES_IN, STIMULATIONS_IN])
def test_status_names_socket_type_that_peer_needs(box, offset):
    with RawZmqClient(box.port) as client:
        publisher = client.context.socket(zmq.PUB)
        publisher.connect(f"tcp://127.0.0.1:{box.port + offset}")
        assert "needs a PUSH socket" in wait_until(lambda: client.get_status()["last_error"])


@pytest.mark.skipif(os.name == "nt", reason="Windows has no ipc://")
def test_ipc_producer_that_exits_after_burst_loses_nothing(tmp_path_factory):
    address = f"ipc://{tmp_path_factory.mktemp('s')}/in"
    with ob.Box(port=0, rule="none", features_in=address, journal=False) as box:
        with zmq.Context() as context, context.socket(zmq.PUSH) as producer:
            producer.connect(address)
            for value in range(1000):
                producer.send_json(make_features_message([value] * 16))
            producer.send_json(TRIGGER)
        with ob.Receiver(box.port) as receiver:
            assert receiver.receive(10).received == 1000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a socket's unread bytes")
def test_ipc_batch_is_undelivered_while_consumer_queue_is_full(tmp_path_factory):
    address = f"ipc://{tmp_path_factory.mktemp('s')}/out"
    values = np.random.default_rng(0).random((20, 64))  # over 8 KiB; fits in the kernel's buffer
    with (
        ob.Box(port=0, rule="none", features_out=address) as box,
        RawZmqClient(box.port) as client,
    ):
        consumer = client.context.socket(zmq.PULL)
        consumer.rcvhwm = 1
        consumer.rcvtimeo = 1000 * TIMEOUT_SECONDS
        consumer.connect(address)
        client.send_vectors(values)
        client.send_trigger(FEATURES_IN)
        received = [consumer.recv_json()["values"]]
        time.sleep(0.2)  # for the box to write the whole batch
        assert client.get_status()["undelivered"] == 1
        received += [consumer.recv_json()["values"] for _ in values[1:]]
        wait_until(lambda: not client.get_status()["undelivered"])

    assert received == values.tolist()


@pytest.mark.parametrize("wrong_type", [zmq.PUB, zmq.PULL], ids=["PUB", "PULL"])
def test_connecting_input_reconnects_after_peer_of_wrong_type(wrong_type):
    address = f"tcp://127.0.0.1:{find_free_port()}"
    with ob.Box(port=0, features_in=f"connect+{address}") as box:
        with RawZmqClient(box.port) as client:
            wrong_peer = client.context.socket(wrong_type)
            wrong_peer.bind(address)
            assert "needs a PUSH socket" in wait_until(lambda: client.get_status()["last_error"])
            time.sleep(0.15)  # for ZeroMQ to abandon the connection
        with RawZmqClient(box.port) as client:
            producer = client.context.socket(zmq.PUSH)
            producer.sndtimeo = 1000 * TIMEOUT_SECONDS
            producer.bind(address)
            producer.send_json(make_features_message([1]))
            wait_until(lambda: client.get_status()["buffered"] == 1)
