"""Controlling a running box: its rule, repruning, restoring, column names and repairs."""

import numpy as np
import pandas as pd
import pytest

import outlierbox as ob
from outlierbox.stream import RefusedError
from outlierbox.stream.clients.connection import (
    request_reset,
    request_restore,
    request_status,
    send_command,
)
from outlierbox.stream.protocol.messages import Reset, SetAside
from outlierbox.stream.storage.catalog import list_entries

X = np.random.default_rng(0).standard_normal((200, 3))
LABELS = np.resize(["left", "right"], len(X))
NAMES = ["C3", "Cz", "C4"]


@pytest.fixture
def box():
    with ob.Box(port=0) as running_box:
        yield running_box


def test_set_rule_applies_to_open_batch_which_remembers_it(box):
    expected = ob.prune(X, "zscore:2", names=NAMES, exempt=["Cz"], labels=LABELS)
    with ob.Sender(box.port) as sender, ob.Receiver(box.port) as receiver:
        sender.send(pd.DataFrame(X, columns=NAMES), labels=LABELS)
        sender.set_rule("zscore:2", exempt=["Cz"])
        summary = sender.trigger(wait=True)
        box.set_rule("iqr", exempt=[])
        batch = receiver.receive(10)

    assert (summary.number, summary.received, summary.kept) == (1, 200, expected.keep.sum())
    assert summary.classes == expected.summary().classes
    np.testing.assert_array_equal(batch.values, X[expected.keep])
    assert (batch.rule, batch.names) == ("zscore:2", NAMES)
    assert batch.bounds.to_json() == expected.bounds.to_json()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rule": "nonsense"}, "nonsense"),
        ({"rule": "iqr", "exempt": ["Fp1"]}, "Fp1"),
        ({"exempt": [3]}, "3"),
        ({"per_class": True}, "label"),
        ({"whole_groups": True}, "groups"),
    ],
)
def test_unsuitable_rule_is_refused_and_changes_nothing(box, change, cause):
    settings = request_status(port=box.port)["settings"]
    with ob.Sender(box.port) as sender:
        sender.send(X)
        sender.flush()
        with pytest.raises(ValueError, match=cause):
            box.set_rule(**change)

    assert request_status(port=box.port)["settings"] == settings


def test_command_for_earlier_batch_is_refused(box):
    buffer_id = request_status(port=box.port)["buffer_id"]
    with ob.Sender(box.port) as sender:
        sender.send(X)
        sender.trigger()
        sender.send(X)
    with pytest.raises(RefusedError, match="has changed"):
        send_command(Reset(buffer_id), SetAside, 10, {"port": box.port})

    assert request_status(port=box.port)["buffered"] == len(X)


def test_assigning_a_setting_raises(box):
    with pytest.raises(AttributeError, match="set_rule"):
        box.rule = "auto"


def test_waiting_trigger_raises_why_batch_cannot_be_pruned():
    with ob.Box(port=0, whole_groups=True) as box, ob.Sender(box.port) as sender:
        sender.send(X)
        with pytest.raises(RefusedError, match="cannot be pruned"):
            sender.trigger(wait=True)


def test_reprune_returns_new_batch_beside_open_one(box):
    with ob.Sender(box.port, session="S01") as sender, ob.Receiver(box.port) as receiver:
        sender.send(X)
        sender.trigger()
        sender.send(X[:50])
        sender.flush()
        receiver.receive(10)
        batch = receiver.reprune_batch(1, "zscore:2")
        summary = sender.trigger(wait=True)
        with pytest.raises(RefusedError, match="no closed batch 9"):
            receiver.reprune_batch(9, "auto")
        assert receiver.receive(10).number == 3

    np.testing.assert_array_equal(batch.values, X[ob.prune(X, "zscore:2").keep])
    assert (batch.number, batch.source_batch, batch.session) == (2, 1, "S01")
    assert (summary.number, summary.received) == (3, 50)
    assert [entry.number for entry in list_entries(box.journal)] == [1, 2, 3]


def test_receiver_cannot_reprune_batch_of_other_session(box):
    with ob.Sender(box.port, session="S02") as sender:
        sender.send(X)
        sender.trigger(wait=True)
    with ob.Receiver(box.port, session="S01") as receiver:
        with pytest.raises(RefusedError, match="batch 1 is not of session S01"):
            receiver.reprune_batch(1, "iqr")
        assert request_status(port=box.port)["batches"] == 1


def test_rule_changes_between_batches_while_frame_column_is_exempt(box):
    frame = pd.DataFrame(X, columns=NAMES)
    with ob.Sender(box.port) as sender:
        sender.send(frame)
        sender.set_rule(exempt=["Cz"])
        sender.trigger(wait=True)
        sender.set_rule("zscore:2")
        sender.send(frame)
        summary = sender.trigger(wait=True)

    assert summary.kept == ob.prune(X, "zscore:2", exempt=[1]).keep.sum()


def test_restore_puts_file_before_open_batch_once(box, tmp_path):
    with ob.Sender(box.port, session="S01") as sender:
        sender.send(pd.DataFrame(X[:120], columns=NAMES))
        path = sender.reset()
    assert [file["path"] for file in request_status(port=box.port)["set_aside"]] == [str(path)]
    box.set_rule("none")
    with ob.Sender(box.port) as sender, ob.Receiver(box.port, session="S01") as receiver:
        sender.send(pd.DataFrame(X[120:], columns=NAMES))
        sender.flush()
        request_restore(path, port=box.port)
        with pytest.raises(RefusedError, match="already"):
            request_restore(path, port=box.port)
        np.savez(tmp_path / "other.npz", X=X)
        with pytest.raises(RefusedError, match="is not a file in"):
            request_restore(tmp_path / "other.npz", port=box.port)
        sender.trigger()
        np.testing.assert_array_equal(receiver.receive(10).values, X)


def test_sender_continues_after_its_vectors_are_restored(box):
    with ob.Sender(box.port) as sender:
        sender.send(X)
        sender.flush()
        request_restore(request_reset(port=box.port).path, port=box.port)
        assert request_status(port=box.port)["set_aside"] == []
        sender.send(X)
        assert sender.trigger(wait=True).received == 400


def test_frames_are_aligned_by_name_within_and_between_senders(box):
    frame = pd.DataFrame(X, columns=NAMES)
    box.set_rule("none")
    with ob.Sender(box.port, session="A") as first, ob.Sender(box.port, session="A") as second:
        first.send(frame[:80])
        first.send(frame[NAMES[::-1]][80:99])
        first.send(frame[NAMES[::-1]].iloc[99])
        with pytest.raises(ValueError, match="missing C4; unknown Pz"):
            first.send(frame.rename(columns={"C4": "Pz"}))
        first.flush()
        second.send(frame[["Cz", "C4", "C3"]][100:])
        second.trigger()
    with ob.Receiver(box.port) as receiver:
        np.testing.assert_array_equal(receiver.receive(10).values, X)


@pytest.mark.filterwarnings("ignore::outlierbox.PruningWarning")
@pytest.mark.parametrize("rule", ["repair", "cv", "cv:repair"])
def test_batch_and_gate_output_equal_prune_and_transform(rule):
    values = np.random.default_rng(1).standard_t(2, (300, 3)).astype(np.float32)
    values[:200][LABELS == "left"] += 1
    verdict = ob.prune(values[:200], rule, labels=LABELS)
    online = verdict.bounds.check(values[200:])
    with (
        ob.Box(port=0, rule=rule, then_gate=True) as box,
        ob.Sender(box.port) as sender,
        ob.Receiver(box.port) as receiver,
    ):
        sender.send(values[:200], labels=LABELS)
        sender.trigger()
        batch = receiver.receive(10)
        sender.send(values[200:])
        passed = receiver.passed(10)
        original = receiver.reprune_batch(1, "none")

    np.testing.assert_array_equal(batch.values, verdict.get_values())
    np.testing.assert_array_equal(batch.index[batch.repaired], verdict.repaired)
    assert batch.selected_rule == verdict.selected_rule
    np.testing.assert_array_equal(
        passed.values, verdict.bounds.transform(values[200:])[online.keep]
    )
    np.testing.assert_array_equal(original.values, values[:200])
