"""Several consumers and gate readers on one box."""

import numpy as np
import pytest

import outlierbox as ob

X = np.random.default_rng(0).standard_normal((100, 2))


def record_batch(sender, values=X):
    sender.send(values)
    return sender.trigger(wait=True)


def test_each_consumer_gets_each_batch_once_beyond_history():
    with (
        ob.Box(port=0, history=1) as box,
        ob.Sender(box.port) as sender,
        ob.Receiver(box.port) as trainer,
        ob.Receiver(box.port, consumer="logger") as logger,
    ):
        with pytest.raises(TimeoutError):
            logger.receive(0.05)
        for number in 1, 2, 3, 4:
            record_batch(sender)
            assert trainer.receive(10).number == number
        assert [logger.receive(10).number for _ in range(4)] == [1, 2, 3, 4]
        logger.close()
        with ob.Receiver(box.port, consumer="logger") as again, pytest.raises(TimeoutError):
            again.receive(0.1)


def test_receiver_warns_of_newer_session():
    with ob.Box(port=0) as box:
        for session in "AB":
            with ob.Sender(box.port, session=session) as sender:
                record_batch(sender)
        with ob.Receiver(box.port) as receiver, pytest.warns(UserWarning, match="newer batch 2"):
            receiver.receive(10)


def test_gate_readers_get_only_their_session_by_its_own_bounds():
    with (
        ob.Box(port=0, rule="iqr", then_gate=True) as box,
        ob.Sender(box.port, session="S01") as first,
        ob.Sender(box.port, session="S02") as second,
        ob.Receiver(box.port, session="S01") as classifier,
        ob.Receiver(box.port) as logger,
    ):
        record_batch(first)
        record_batch(second, X + 100)
        second.send([100.0, 100.0])
        assert logger.passed(10).session == "S02"
        first.send([[100.0, 100.0], [0.0, 0.0]])
        for reader in classifier, logger:
            output = reader.passed(10)
            assert (output.session, output.values.tolist()) == ("S01", [[0, 0]])

        first.start_calibration()
        assert record_batch(first, X + 50).received == len(X)
        first.send([50.0, 50.0])
        assert classifier.passed(10).values.tolist() == [[50, 50]]


@pytest.mark.parametrize("is_reconnected", [False, True])
def test_reset_recalibrates_only_the_session_of_its_sender(is_reconnected):
    with (
        ob.Box(port=0, rule="iqr", then_gate=True) as box,
        ob.Sender(box.port, session="S01") as first,
        ob.Sender(box.port, session="S01") as reconnected,
        ob.Sender(box.port, session="S02") as second,
        ob.Receiver(box.port, session="S02") as classifier,
    ):
        record_batch(first)
        record_batch(second, X + 100)
        sender = reconnected if is_reconnected else first
        sender.reset()
        second.send([100.0, 100.0])
        assert classifier.passed(10).values.tolist() == [[100, 100]]
        assert record_batch(sender, X + 50).received == len(X)


def test_batch_converts_to_data_frames():
    with ob.Box(port=0, rule="quantile:0,0.7", names=["C3"]) as box:
        with ob.Sender(box.port) as sender:
            sender.send([[1.0], [9.0], [2.0]], labels=["left", "left", None])
            sender.trigger()
        with ob.Receiver(box.port) as receiver:
            batch = receiver.receive(10)

    assert batch.to_pandas()["C3"].to_dict() == {0: 1, 2: 2}
    assert batch.to_polars().rows() == [("left", 1), (None, 2)]
    assert repr(batch).splitlines()[1].split() == ["label", "C3"]
