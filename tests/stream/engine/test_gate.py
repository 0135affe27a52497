import time

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.stream.clients import connection
from tests.support.boxes import (
    FEATURES_OUT,
    STIMULATIONS_OUT,
    TIMEOUT_SECONDS,
    RawZmqClient,
    find_free_port,
    make_features_message,
    wait_until,
)

X = np.column_stack([np.arange(100.0), np.arange(100.0)])
BOUNDS = ob.prune(X, names=["C3", "Fp1"]).bounds


def test_gate_passes_or_drops_each_vector(start_server, tmp_path, state_directory):
    BOUNDS.save(tmp_path / "bounds.json")
    with RawZmqClient(start_server("--gate", "bounds.json").port) as client:
        client[FEATURES_OUT], client[STIMULATIONS_OUT]  # connect both outputs
        client.send_vectors([[5, 500], [5, 5], [5]], time=[1, 2, 3])
        assert client[FEATURES_OUT].recv_json() == make_features_message([5, 5], time=2, index=1)
        assert client.receive_notification() == {
            "type": "stimulation",
            "name": "OVTK_StimulationId_Artifact",
            "code": 0x8302,
            "index": 0,
            "reason": "Fp1 = 500 is above 98",
            "time": 1,
        }
        assert "bounds have 2" in client.receive_notification()["message"]
    assert list(state_directory.iterdir()) == []


def test_receiver_gets_passed_vectors_with_drop_reasons():
    labels = np.arange(100) // 50
    bounds = ob.prune(X, labels=labels, per_class=True).bounds
    box = ob.Box(port=0, gate=bounds)
    with box, ob.Sender(box.port) as sender, ob.Receiver(box.port) as receiver:
        sender.send(X[[10, 10, 70, 70]], labels=[0, 1, None, 1], times=[0, 1, 2, 3])
        batch = receiver.passed(TIMEOUT_SECONDS)
        with pytest.raises(TimeoutError):
            receiver.passed(0.05)
        with pytest.raises(ob.BoxError, match="passed"):
            receiver.receive(TIMEOUT_SECONDS)
    assert (batch.index.tolist(), batch.times.tolist(), batch.received) == ([0, 2, 3], [0, 2, 3], 4)
    assert [(drop.index, drop.label) for drop in batch.dropped] == [(1, 1)]
    assert "10 is below 50" in batch.dropped[0].reason


def test_unconsumed_output_expires():
    with ob.Box(port=0, gate=BOUNDS) as box, RawZmqClient(box.port) as client:
        client.send_vectors([[5, 500], [5, 5]])
        wait_until(lambda: client.get_status()["gate"]["expired"] == 1)
        assert not client[STIMULATIONS_OUT].poll(50)
        client.send_vectors([[6, 6]])
        assert client[FEATURES_OUT].recv_json()["values"] == [6, 6]


def test_vector_delayed_in_sender_is_dropped():
    port = find_free_port()
    with ob.Sender(port) as sender, ob.Receiver(port) as receiver:
        sender.send([5, 5])
        time.sleep(1.05)
        with ob.Box(port, gate=BOUNDS):
            batch = receiver.passed(TIMEOUT_SECONDS)
            sender.flush()
    assert len(batch.values) == 0
    assert "more than a second" in batch.dropped[0].reason


def test_then_gate_recalibrates_after_reset():
    box = ob.Box(port=0, rule="quantile", then_gate=True)
    with box, ob.Sender(box.port) as sender, ob.Receiver(box.port) as receiver:
        for shift, passed in (0, 50), (1000, 1050):
            sender.send(X + shift)
            sender.trigger()
            sender.send([[50, 50], [1050, 1050]])
            assert len(receiver.receive(TIMEOUT_SECONDS).values) == 98
            assert receiver.passed(TIMEOUT_SECONDS).values.tolist() == [[passed, passed]]
            assert connection.request_status(port=box.port)["state"] == "gating"
            stored_bytes = sum(path.stat().st_size for path in box.journal.glob("*.values"))
            assert stored_bytes <= (X.nbytes + 32) * (1 + bool(shift))
            sender.reset()


def test_shared_output_preserves_order():
    port = find_free_port()
    shared_address = f"tcp://127.0.0.1:{port + 2}"
    settings = {"rule": "quantile", "then_gate": True, "stimulations_out": shared_address}
    with ob.Box(port, **settings), RawZmqClient(port) as client:
        client[FEATURES_OUT]  # connect the output
        client.send_vectors([*X, [500, 5], [5, 5]])
        client.send_trigger(count=100)
        *kept, completion, drop, passed = (client[FEATURES_OUT].recv_json() for _ in range(101))
        client.send_vectors([[6, 6]])
        assert client[FEATURES_OUT].recv_json() == make_features_message([6, 6], index=2)
    assert (len(kept), completion["count"]) == (98, 98)
    assert [(message["type"], message["index"]) for message in (drop, passed)] == [
        ("stimulation", 0),
        ("features", 1),
    ]
