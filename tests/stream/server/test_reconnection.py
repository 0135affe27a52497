"""Producers and consumers that connect to and disconnect from a running box."""

import itertools

import pytest
import zmq

import outlierbox as ob
from outlierbox.stream.clients import connection
from outlierbox.stream.protocol import codec
from outlierbox.stream.protocol.identifiers import ClientRole, make_routing_id
from outlierbox.stream.protocol.messages import Vectors
from outlierbox.stream.server.raw_outputs import RawOutputs
from outlierbox.stream.server.receivers import ConnectedReceivers
from tests.support.boxes import (
    CONTROL,
    FEATURES_IN,
    TIMEOUT_SECONDS,
    RawZmqClient,
    wait_until,
)
from tests.support.clients import X, receive_batch, send_batch
from tests.support.engine_driver import copy_journal


def test_sender_does_not_join_crashed_raw_session(tmp_path):
    running = ob.Box(port=0, journal=tmp_path / "running", session_gap=0)  # as after a long outage
    with running as box, RawZmqClient(box.port) as client:
        client.send_vectors(X[:30])
        wait_until(lambda: client.get_status()["buffered"] == 30)
        copy_journal(box.journal, tmp_path / "crashed")
    with ob.Box(port=0, journal=tmp_path / "crashed") as box:
        with pytest.warns(UserWarning, match="30 vectors are set aside"):
            send_batch(box.port)
        assert receive_batch(box.port).received == len(X)


@pytest.mark.parametrize(("sender_id", "joined_count"), [(7, 30), (8, 0)])
@pytest.mark.filterwarnings("ignore:a new session began")
def test_connection_loss_ends_session_only_for_even_sender_id(sender_id, joined_count):
    with ob.Box(port=0, session_gap=600) as box:
        with RawZmqClient(box.port) as client:
            control = client.context.socket(zmq.DEALER)
            control.routing_id = make_routing_id(ClientRole.SENDER, sender_id)
            control.connect(f"tcp://127.0.0.1:{box.port + CONTROL}")
            control.send_json({"type": "ask", "id": 1})
            assert control.poll(1000 * TIMEOUT_SECONDS)
            frame = codec.encode_binary(Vectors.from_array(X[:30]))
            codec.write_sequence_header(frame, sender_id, 1, is_late=False)
            client[FEATURES_IN].send(frame)
            wait_until(lambda: client.get_status()["buffered"] == 30)
        with RawZmqClient(box.port) as second_client:
            for _ in range(3):  # each reply is a loop iteration that can detect the disconnect
                second_client.get_status()
        send_batch(box.port)
        assert receive_batch(box.port).received == joined_count + len(X)


def test_raw_consumer_race_does_not_stop_box(monkeypatch):
    consumer_states = itertools.cycle([False, True])
    monkeypatch.setattr(RawOutputs, "has_consumer", lambda _: next(consumer_states))
    with ob.Box(port=0) as box, ob.Receiver(box.port) as receiver:
        for number in 1, 2, 3:  # each request also confirms the previous batch
            send_batch(box.port)
            assert receiver.receive(TIMEOUT_SECONDS).number == number


def test_repeated_confirmation_does_not_confirm_resent_batch(monkeypatch):
    with ob.Box(port=0) as box, ob.Receiver(box.port) as receiver:
        send_batch(box.port)
        receiver.receive(TIMEOUT_SECONDS)
        with monkeypatch.context() as patch:  # so the confirmation is never acknowledged
            patch.setattr(ConnectedReceivers, "_build_reply", lambda *_: [])
            with pytest.raises(TimeoutError):
                receiver.receive(0.01)
            wait_until(lambda: not connection.request_status(port=box.port)["undelivered"])
            connection.request_resend(1, port=box.port)
        assert receiver.receive(TIMEOUT_SECONDS).number == 1
        receiver.close()
        assert not connection.request_status(port=box.port)["undelivered"]
