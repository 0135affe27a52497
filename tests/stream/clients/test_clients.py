import inspect
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import zmq

import outlierbox as ob
from outlierbox.stream.clients import connection
from outlierbox.stream.protocol import codec
from outlierbox.stream.protocol.errors import RefusedError
from tests.support.boxes import (
    FEATURES_IN,
    FEATURES_OUT,
    TIMEOUT_SECONDS,
    RawZmqClient,
    find_free_port,
    wait_until,
)
from tests.support.clients import X, find_npz_paths, receive_batch, send_batch
from tests.support.reference_data import load_golden_cases

KEEP_MASK = ob.prune(X).keep


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("one_per_call", [False, True])
def test_kept_vectors_and_metadata_round_trip_exactly(box_port, dtype, one_per_call):
    values, rows = np.asfortranarray(X, dtype), np.arange(len(X))
    metadata = {
        "labels": np.where(rows % 2, "left", "rêve"),
        "times": rows / 7,
        "groups": rows // 10,
    }
    with ob.Sender(box_port) as sender:
        for row in rows if one_per_call else [slice(None)]:
            sender.send(values[row], **{key: column[row] for key, column in metadata.items()})
        sender.trigger()
    batch = receive_batch(box_port)
    assert (batch.values.dtype, batch.values.tobytes()) == (dtype, values[KEEP_MASK].tobytes())
    assert (batch.index.tolist(), batch.received, batch.number) == (
        rows[KEEP_MASK].tolist(),
        2000,
        1,
    )
    for key, column in metadata.items():
        np.testing.assert_array_equal(getattr(batch, key), column[KEEP_MASK], strict=True)


def test_kept_rows_match_openvibe(shared):
    cases_by_limits = {}
    for values, lower, upper, keep in load_golden_cases(shared):
        cases_by_limits.setdefault((lower, upper), []).append((values, keep))
    for limits, cases in cases_by_limits.items():
        with ob.Box(port=0, rule=ob.Quantile(*limits)) as box, ob.Receiver(box.port) as receiver:
            for values, keep in cases:
                send_batch(box.port, values)
                np.testing.assert_array_equal(
                    receiver.receive(TIMEOUT_SECONDS).values.ravel(), values[keep].ravel()
                )


def test_large_batch_is_reassembled_from_chunks(box_port):
    values = np.random.default_rng(1).standard_normal((300_000, 16))
    send_batch(box_port, values, labels=np.arange(300_000) % 3)
    batch, keep = receive_batch(box_port), ob.prune(values).keep
    np.testing.assert_array_equal(batch.values, values[keep])
    np.testing.assert_array_equal(batch.labels, np.flatnonzero(keep) % 3)


def test_vectors_of_65536_values_are_accepted():
    values = np.random.default_rng(1).standard_normal((20, 1024 * 64))
    with ob.Box(port=0, rule="quantile:0,1") as box, RawZmqClient(box.port) as client:
        client.send_vectors(values[:1])
        wait_until(lambda: client.get_status()["buffered"])
        send_batch(box.port, values[1:])
        np.testing.assert_array_equal(receive_batch(box.port).values, values)


def test_send_copies_lists_data_frames_and_arrays():
    with ob.Box(port=0, rule="quantile:0,1") as box:
        with ob.Sender(box.port) as sender:
            sender.send([1, 2], labels=1.0)
            sender.send(pd.DataFrame({"a": [3], "b": [4]}), labels=pd.Series([True]))
            sender.send([])
            reused = np.empty(2)
            for reused[:] in 5, 6, 7:
                sender.send(reused)
            sender.trigger()
        batch = receive_batch(box.port)
    assert batch.values.tolist() == [[1, 2], [3, 4], [5, 5], [6, 6], [7, 7]]
    assert batch.labels.tolist() == [1, 1, None, None, None]


@pytest.mark.parametrize(
    ("values", "metadata", "expected_message"),
    [
        (X, {"labels": [1, 2]}, "one entry per row"),
        (X[0], {"labels": 0.5}, "integer or text"),
        (X[0], {"labels": "\ud800"}, "surrogate"),
        (X[:2], {"groups": 2**64}, "64 bits"),
        (X[None], {}, "2 dimensions"),
        ([["a"]], {}, "not numeric"),
        ([2**60 + 1], {}, "beyond 2"),
    ],
)
def test_invalid_send_argument_raises_immediately(box_port, values, metadata, expected_message):
    with ob.Sender(box_port) as sender, pytest.raises(ValueError, match=expected_message):
        sender.send(values, **metadata)


def test_burst_is_delivered_without_flush(box_port):
    with ob.Sender(box_port) as sender:
        for vector in X[:100]:
            sender.send(vector)
        wait_until(lambda: connection.request_status(port=box_port)["buffered"] == 100)


def test_empty_batch_completes(box_port):
    send_batch(box_port, np.empty((0, 3)))
    assert (
        len(receive_batch(box_port).values),
        connection.request_status(port=box_port)["batches"],
    ) == (0, 1)


def test_low_kept_fraction_warns(box_port):
    send_batch(box_port, np.random.default_rng(0).random((500, 64)))
    with pytest.warns(ob.PruningWarning, match="keep:0.95.*auto"):
        receive_batch(box_port)


def test_clients_may_start_before_box():
    port = find_free_port()
    with ob.Sender(port) as sender, ob.Receiver(port) as receiver:
        sender.send(X)
        sender.trigger()
        with pytest.raises(TimeoutError, match="not running"):
            receiver.receive(0.05)
        with ob.Box(port):
            np.testing.assert_array_equal(receiver.receive(TIMEOUT_SECONDS).values, X[KEEP_MASK])
            with pytest.raises(TimeoutError, match="no batch came"):
                receiver.receive(0.05)
            receiver.close()


def test_sender_continues_after_rejection(box_port):
    with ob.Sender(box_port) as sender:
        sender.send(X)
        with pytest.raises(ob.BoxError, match=r"has 5 values.*saved in .*\.npz"):
            sender.send(X[0, :5])
            sender.flush()
        sender.trigger()
    assert receive_batch(box_port).received == 2000


def test_trigger_is_sent_despite_earlier_rejection():
    port = find_free_port()
    with ob.Sender(port) as sender:
        sender.send(X)
        sender.send(X[0, :5])
        with ob.Box(port):
            wait_until(lambda: connection.request_status(port=port)["refused"])
            with pytest.raises(RefusedError, match="has 5 values"):
                time.sleep(0.1)
                sender.trigger()
                sender.flush()
            assert receive_batch(port).received == 2000
            sender.close()


def test_invalid_label_rejects_only_its_row():
    with ob.Box(port=0, per_class=True) as box:
        with pytest.raises(RefusedError), ob.Sender(box.port) as sender:
            sender.send(X[:20], labels=[*[1] * 10, None, "one", *[1] * 8])
        send_batch(box.port, [])
        assert receive_batch(box.port).received == 18


def test_pruning_failure_is_raised_once_by_receiver():
    box = ob.Box(port=0, rule="mislabelled")
    with box, RawZmqClient(box.port) as client, ob.Receiver(box.port) as receiver:
        with pytest.raises(TimeoutError):  # a timed-out request must not consume the error
            receiver.receive(0.05)
        client.send_vectors(X[:10])
        client.send_trigger(FEATURES_IN)
        wait_until(lambda: client.get_status()["refused"])
        with pytest.raises(ob.BoxError, match="labels"):
            receiver.receive(TIMEOUT_SECONDS)
        with pytest.raises(TimeoutError):
            receiver.receive(0.05)


@pytest.mark.filterwarnings("ignore:a new session began")
def test_trigger_is_ignored_after_vectors_are_set_aside():
    with ob.Box(port=0, stale_after=0.05) as box:
        with pytest.raises(ob.BoxError, match=r"aside in .*\.npz"), ob.Sender(box.port) as sender:
            sender.send(X)
            sender.flush()
            time.sleep(0.1)
            sender.send(X[:10])
            sender.trigger()
        status = connection.request_status(port=box.port)
    assert (status["batches"], status["buffered"]) == (0, 10)


def test_reset_raises_only_in_other_senders(box_port):
    with ob.Sender(box_port) as resetting_sender, ob.Sender(box_port) as other:
        assert resetting_sender.reset() is None
        other.send(X[:5])
        other.flush()
        resetting_sender.send(X[5:])
        path = resetting_sender.reset()
        np.testing.assert_array_equal(np.load(path)["X"], X)
        with pytest.raises(ob.BoxError, match=path.name):
            other.flush()
        resetting_sender.send(X)
        resetting_sender.trigger()
    assert receive_batch(box_port).received == 2000


def test_concurrent_senders_share_one_batch(box_port):
    def send_rows(rows):
        with ob.Sender(box_port) as sender:
            for row in rows:
                sender.send(X[row], groups=row)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send_rows, np.array_split(np.arange(len(X)), 4)))
    send_batch(box_port, [])
    assert sorted(receive_batch(box_port).groups) == np.flatnonzero(KEEP_MASK).tolist()


def test_second_consumer_raises_without_data_loss(box_port):
    with ob.Receiver(box_port) as first:
        with ob.Receiver(box_port) as second:
            send_batch(box_port)
            with pytest.raises(ob.BoxError, match="another Receiver"):
                second.receive(TIMEOUT_SECONDS)
        with RawZmqClient(box_port) as client:
            assert not client[FEATURES_OUT].poll(100)
            with pytest.raises(ob.BoxError, match="a raw consumer"):
                first.receive(TIMEOUT_SECONDS)
        assert first.receive(TIMEOUT_SECONDS).received == 2000


def test_sub_input_gap_is_reported_and_retransmitted():
    port, context = find_free_port(), zmq.Context()
    sender_address, box_address = (
        f"tcp://127.0.0.1:{number}" for number in (find_free_port(), port)
    )
    proxy_input, proxy_output = context.socket(zmq.SUB), context.socket(zmq.XPUB)
    proxy_input.subscribe(b"")
    proxy_input.bind(sender_address)
    proxy_output.connect(box_address)
    with ob.Box(port, features_in=f"sub+{box_address}"), RawZmqClient(port) as client:
        proxy_output.recv()
        with ob.Sender(port, features_in=f"sub+{sender_address}") as sender:
            for block in np.split(X, 4):
                sender.send(block)
                time.sleep(0.001)
            sender.trigger()
            was_dropped = False
            while not client.get_status()["batches"]:
                while proxy_input.poll(20):
                    frame = proxy_input.recv()
                    if codec.read_sequence_header(frame)[1] == 2 and not was_dropped:
                        was_dropped = True
                    else:
                        proxy_output.send(frame)
        assert "gap in a Sender's sequence" in client.receive_notification()["message"]
        np.testing.assert_array_equal(receive_batch(port).values, X[KEEP_MASK])
    context.destroy(linger=0)


def test_backpressure_ends_when_batch_is_received():
    with ob.Box(port=0, max_undelivered=1) as box, ob.Sender(box.port, timeout=0.4) as sender:
        for _ in range(3):
            sender.send(X)
            sender.trigger()
        with pytest.raises(ob.BoxError, match="max_undelivered"):
            sender.flush()
        assert connection.request_status(port=box.port)["state"] == "paused"
        with ob.Receiver(box.port) as receiver:
            assert [receiver.receive(TIMEOUT_SECONDS).received for _ in range(3)] == [2000] * 3


def test_late_confirmation_does_not_truncate_raw_delivery(start_server):
    box = start_server("--rule", "quantile:0,1", "--encoding", "json")
    send_batch(box.port, np.random.default_rng(0).random((20_000, 64)))
    with RawZmqClient(box.port) as client:
        with ob.Receiver(box.port) as receiver:
            receiver.receive(TIMEOUT_SECONDS)
            box.kill()
            box.start()
            assert client[FEATURES_OUT].poll(1000 * TIMEOUT_SECONDS)
        assert len(client.receive_batch()[1]) == 20_000


def test_receiver_filters_by_session(box_port):
    before = datetime.now().astimezone() - timedelta(seconds=1)
    for session, rows in ("S01", 100), ("S02", 200):
        with ob.Sender(box_port, session=session) as sender:
            sender.send(X[:rows])
        with ob.Sender(box_port, session=session) as sender:
            sender.send(X[0])
            sender.trigger()
    with ob.Receiver(box_port, session="S02") as receiver:
        batch = receiver.receive(TIMEOUT_SECONDS)
    assert (batch.session, batch.received, receive_batch(box_port).session) == ("S02", 201, "S01")
    assert before <= batch.closed <= datetime.now().astimezone()
    assert f"session S02, closed {batch.closed:%Y-%m-%d %H:%M}" in str(batch)


def test_sender_warns_about_failed_predecessors_file(box_port):
    with pytest.raises(KeyboardInterrupt), ob.Sender(box_port) as sender:
        sender.send(X[:300])
        sender.flush()
        raise KeyboardInterrupt
    with pytest.warns(UserWarning, match=r"\.npz") as caught_warnings:
        send_batch(box_port, X[300:800])
    assert caught_warnings[0].filename == inspect.getfile(send_batch)
    (path,) = find_npz_paths(caught_warnings[0].message)
    assert (len(np.load(path)["X"]), receive_batch(box_port).received) == (300, 500)


def test_receiver_warns_about_expired_batch():
    with ob.Box(port=0, offer_for=0.01) as box:
        send_batch(box.port)
        time.sleep(0.1)
        with ob.Sender(box.port, session="S02") as sender, ob.Receiver(box.port) as receiver:
            sender.send(X[:100])
            sender.trigger()
            with pytest.warns(UserWarning, match="batch"):
                assert receiver.receive(TIMEOUT_SECONDS).number == 2


@pytest.mark.parametrize("client", [ob.Sender, ob.Receiver])
@pytest.mark.parametrize("session", ["", " ", "S\x1b[2J"])
def test_invalid_session_name_raises(client, session):
    with pytest.raises(ValueError, match="such as 'S01'"):
        client(find_free_port(), session=session)
