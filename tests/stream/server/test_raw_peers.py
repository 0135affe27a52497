"""The box over real sockets, with peers that use only pyzmq and JSON."""

import json
import threading
import time
from datetime import datetime

import numpy as np
import pytest
import zmq

import outlierbox as ob
from tests.support.boxes import (
    CONTROL,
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

X = np.random.default_rng(0).standard_normal((500, 6))
KEPT_INDICES = np.flatnonzero(ob.prune(X).keep).tolist()


def test_messages_match_documentation():
    with ob.Box(port=0, rule="quantile:0,0.7") as box, RawZmqClient(box.port) as client:
        client.send_vectors([[0.3, 1.2]], time=[12.5], label=["left"], group=[7])
        client.send_vectors([[0.1, 0.2, 0.3], [0.2, 1], [9, 9]])
        client.send_trigger(count=4)
        assert client.receive_notification()["message"].startswith(
            "vector has 3 values, but this batch has 2"
        )
        completion, kept = client.receive_batch()
    assert datetime.fromisoformat(completion.pop("closed")).tzinfo
    assert completion == TRIGGER | {
        "code": 33281,
        "batch": 1,
        "received": 3,
        "count": 2,
        "rule": "quantile:0,0.7",
    }
    assert kept == [
        make_features_message([0.3, 1.2], time=12.5, label="left", group=7, index=0, batch=1),
        make_features_message([0.2, 1], index=1, batch=1),
    ]


def test_producer_box_and_consumer_start_in_sequence():
    with RawZmqClient(find_free_port()) as client:
        client.send_vectors(X)
        client.send_trigger()
        with ob.Box(port=client.port):
            assert client.receive_notification()["received"] == 500
            kept = [client[FEATURES_OUT].recv_json() for _ in KEPT_INDICES]
    assert [vector["index"] for vector in kept] == KEPT_INDICES
    assert [vector["values"] for vector in kept] == X[KEPT_INDICES].tolist()


def test_bare_trigger_fires_during_live_stream():
    with ob.Box(port=0) as box, RawZmqClient(box.port) as client:
        client.send_trigger()
        start_time = time.monotonic()
        while not client[STIMULATIONS_OUT].poll(2):
            client.send_vectors(X[:1])
        assert 0.3 <= time.monotonic() - start_time < 4


def test_shared_output_preserves_order():
    port = find_free_port()
    shared_address = f"tcp://127.0.0.1:{port + FEATURES_OUT}"
    with ob.Box(port, stimulations_out=shared_address), RawZmqClient(port) as client:
        for _ in range(2):
            client.send_vectors(X)
            client.send_trigger(FEATURES_IN)
        message_types = [
            client[FEATURES_OUT].recv_json()["type"] for _ in range(2 * len(KEPT_INDICES) + 2)
        ]
    assert message_types == 2 * (["features"] * len(KEPT_INDICES) + ["stimulation"])


def test_box_connects_with_pub_sub_sockets():
    port, context = find_free_port(), zmq.Context()
    source, sink = context.socket(zmq.XPUB), context.socket(zmq.SUB)
    sink.subscribe(b"")
    sink.rcvtimeo = source.rcvtimeo = 30_000
    source.sndhwm = 0
    input_address = f"tcp://127.0.0.1:{port}"
    output_address = f"tcp://127.0.0.1:{port + FEATURES_OUT}"
    source.bind(input_address)
    sink.bind(output_address)
    endpoints = {
        "features_in": f"sub+connect+{input_address}",
        "features_out": f"pub+connect+{output_address}",
    }
    try:
        with ob.Box(port, rule="quantile:0,1", **endpoints):
            source.recv()
            for number in range(5000):
                source.send_json(make_features_message([number]))
            source.send_json(TRIGGER)
            assert [sink.recv_json()["index"] for _ in range(5000)] == list(range(5000))
    finally:
        context.destroy(linger=0)


def test_json_encoding_converts_binary_input():
    with ob.Box(port=0, encoding="json") as box, RawZmqClient(box.port) as client:
        with ob.Sender(box.port) as sender:
            sender.send(X.astype(np.float32))
            sender.trigger()
        assert [v["values"] for v in client.receive_batch()[1]] == X.astype(np.float32)[
            KEPT_INDICES
        ].tolist()
        wait_until(lambda: client.get_status()["undelivered"] == 0)
        assert [batch["state"] for batch in client.get_status()["finished"]] == ["delivered"]


def test_interrupted_batch_restarts_for_next_consumer():
    with ob.Box(port=0, rule="quantile:0,1", encoding="json") as box:
        with ob.Sender(box.port) as sender:
            sender.send(np.random.default_rng(0).random((50_000, 64)))
            sender.trigger()
        for _ in range(2):
            with RawZmqClient(box.port) as client:
                assert client.receive_notification()["count"] == 50_000
                assert client[FEATURES_OUT].recv_json()["index"] == 0
            time.sleep(0.2)


def test_reset_on_stimulation_input_includes_earlier_vectors():
    with ob.Box(port=0) as box, RawZmqClient(box.port) as client:
        client.send_vectors(X)
        wait_until(lambda: client.get_status()["buffered"])
        client[STIMULATIONS_IN].send_json({"type": "reset"})
        notification = client.receive_notification()
    assert (notification["type"], notification["count"]) == ("reset", 500)
    np.testing.assert_array_equal(np.load(notification["path"])["X"], X)


@pytest.mark.parametrize(
    ("offset", "frames", "expected_message"),
    [
        (FEATURES_IN, [b"topic", json.dumps(make_features_message([1])).encode()], "one frame"),
        (
            STIMULATIONS_IN,
            [json.dumps(make_features_message([1])).encode()],
            "on the stimulation input; saved in",
        ),
        (FEATURES_IN, [bytes(17 << 20)], "max_message"),
    ],
    ids=["multipart", "misplaced", "huge"],
)
def test_box_continues_after_invalid_message(offset, frames, expected_message):
    with ob.Box(port=0) as box, RawZmqClient(box.port) as client:
        client.send_vectors(X)
        client[offset].send_multipart(frames)
        assert expected_message in client.receive_notification()["message"]
        client[CONTROL].send(b"invalid")
        assert client[CONTROL].recv_json()["type"] == "error"
        client.send_trigger(FEATURES_IN)
        assert [vector["index"] for vector in client.receive_batch()[1]] == KEPT_INDICES


def test_close_releases_threads_ports_and_journal(state_directory):
    thread_count = threading.active_count()
    with ob.Box(port=0) as box:
        pass
    wait_until(lambda: threading.active_count() <= thread_count)
    assert list(state_directory.glob("journals/*")) == []
    ob.Box(box.port).close()


def test_timed_trigger_splits_vectors_by_time():
    with ob.Box(port=0, settle=20) as box, RawZmqClient(box.port) as client:
        client.send_trigger(time=399.5)
        client.send_vectors(X, time=range(500))
        completion, kept = client.receive_batch()
        wait_until(lambda: client.get_status()["buffered"] == 100)
    assert completion["received"] == 400
    assert [vector["time"] for vector in kept] == np.flatnonzero(ob.prune(X[:400]).keep).tolist()


def test_session_ends_on_disconnect_but_not_on_pause():
    with ob.Box(port=0, session_gap=0.05) as box, RawZmqClient(box.port) as second:
        second.connect_sockets(FEATURES_IN)
        with RawZmqClient(box.port) as first:
            for rows in 100, 200:
                first.send_vectors(X[:100])
                wait_until(lambda: second.get_status()["buffered"] == rows)  # noqa: B023
                time.sleep(0.1)
        for _ in range(3):  # each reply is a loop iteration that can detect the disconnect
            time.sleep(0.1)
            second.get_status()
        second.send_vectors(X)
        second.send_trigger(FEATURES_IN)
        assert second.receive_notification()["count"] == 200
        assert second.receive_notification()["received"] == 500


def test_unread_completion_is_withdrawn_on_disconnect():
    with ob.Box(port=0) as box, RawZmqClient(box.port) as producer:
        with RawZmqClient(box.port) as first:
            producer.send_vectors(X)
            producer.send_trigger(FEATURES_IN)
            assert [first[FEATURES_OUT].recv_json()["index"] for _ in KEPT_INDICES] == KEPT_INDICES
        time.sleep(0.2)
        producer.send_vectors(X)
        producer.send_trigger(FEATURES_IN)
        wait_until(lambda: producer.get_status()["batches"] == 2)
        completion, kept = producer.receive_batch()
    assert (completion["batch"], kept[0]["batch"]) == (2, 2)


def test_unmatched_subscriber_receives_no_batch():
    port = find_free_port()
    output_address = f"tcp://127.0.0.1:{port + FEATURES_OUT}"
    with ob.Box(port, features_out=f"pub+{output_address}"), RawZmqClient(port) as client:
        sink = client.context.socket(zmq.SUB)
        sink.subscribe(b"eeg")
        sink.connect(output_address)
        client.send_vectors(X)
        client.send_trigger(FEATURES_IN)
        client.receive_notification()
        assert not sink.poll(200)
        assert client.get_status()["undelivered"] == 1
        sink.subscribe(b'{"type":"features"')
        assert sink.poll(1000 * TIMEOUT_SECONDS)


def test_then_gate_defaults_to_auto_rule():
    for settings, rule in ({}, "auto"), ({"rule": "quantile"}, "quantile:0.01,0.99"):
        with ob.Box(port=0, then_gate=True, **settings) as box, RawZmqClient(box.port) as client:
            assert client.get_status()["settings"]["rule"] == rule


def test_resend_replaces_unread_completion(box_port):
    with RawZmqClient(box_port) as client:
        client.connect_sockets(FEATURES_OUT)
        client.send_vectors(np.ones((5, 2)))
        client.send_trigger(FEATURES_IN)
        wait_until(
            lambda: [batch["state"] for batch in client.get_status()["finished"]] == ["delivered"]
        )
        for request in {"type": "resend", "number": 1}, {"type": "reset"}:
            client[CONTROL].send_json(request)
            client[CONTROL].recv()

        assert [client.receive_notification()["type"] for _ in range(2)] == ["stimulation", "reset"]
