"""Sessions, offers and the history, on a simulated clock."""

import numpy as np
import pytest

from outlierbox.stream.protocol import codec
from outlierbox.stream.protocol.messages import Completion, SetAside, Trigger, Vectors
from outlierbox.stream.storage import catalog
from tests.support.boxes import make_features_message
from tests.support.engine_driver import EngineDriver, load_quarantine_files


@pytest.fixture
def driver(tmp_path):
    return EngineDriver(tmp_path)


def send_as_sender(driver, sender, *messages):
    driver.machine.connect_producer(sender, driver.now)
    for message in messages:
        message = (
            message if isinstance(message, Trigger) else Vectors.from_array(np.array([[message]]))
        )
        frame = codec.encode_binary(message)
        codec.write_sequence_header(
            frame, sender, driver.machine.get_sender_state(sender).sequence + 1, is_late=False
        )
        driver.send_frame(frame)


def send_batch(driver, *values, **fields):
    driver.send_values(*values, **fields)
    driver.send_trigger(ordered=True)


@pytest.mark.parametrize(("gap", "expected_values"), [(9, [1, 2, 3]), (11, [3])])
def test_unnamed_session_ends_after_gap(driver, state_directory, gap, expected_values):
    driver.send_values(1)
    driver.advance_time(3000)
    driver.send_values(2)
    driver.replace_producer(gap)
    send_batch(driver, 3)
    paths = [notification.path for notification in driver.pop_notifications(SetAside)]
    assert driver.pop_batch_values() == [expected_values]
    assert [np.load(path)["X"].tolist() for path in paths] == [[[1], [2]]] * (gap > 10)


@pytest.mark.parametrize("session", [None, "B"])
def test_counted_trigger_can_precede_its_session(driver, session):
    driver.send_values(1, 2, 3, session=session and "A")
    driver.replace_producer(0 if session else 300)
    driver.send_trigger(count=2, session=session)
    driver.send_values(4, 5, session=session)
    assert driver.pop_batch_values() == [[4, 5]]


def test_bare_trigger_stays_with_its_session(driver):
    driver.send_values(1, session="A")
    driver.send_trigger()
    send_batch(driver, 2, session="B")
    batches = [(batch.session, batch.values.tolist()) for batch in driver.pop_batches()]
    assert batches == [("A", [[1]]), ("B", [[2]])]


def test_only_equal_session_names_join(driver, state_directory):
    driver.send_values(1, session="A")
    driver.replace_producer(99_999)
    driver.crash_and_restart(outage_seconds=99_999)
    send_batch(driver, 2, session="A")
    driver.send_values(3, session="A")
    driver.send_values(4, session=7)
    send_batch(driver, 5)
    assert driver.pop_batch_values() == [[1, 2], [5]]
    files = {
        str(file["outlierbox_session"]): file["X"].tolist()
        for file in load_quarantine_files(state_directory)
    }
    assert files == {"A": [[3]], "7": [[4]]}


def test_trigger_of_other_session_is_rejected(driver):
    driver.send_values(1, session="A")
    driver.send_trigger(ordered=True, session="B")
    driver.send_trigger(session="B")
    driver.advance_time(1)
    assert (len(driver.pop_errors()), driver.pop_batch_values(), driver.buffered_count) == (
        2,
        [],
        1,
    )


@pytest.mark.parametrize(("failed", "expected_values"), [(False, [1, 2]), (True, [2])])
def test_failed_sender_ends_session_immediately(driver, failed, expected_values):
    send_as_sender(driver, 7, 1)
    driver.machine.disconnect_producer(7, driver.now, failed)
    send_as_sender(driver, 8, 2, Trigger())
    assert driver.pop_batch_values() == [expected_values]
    assert (".npz" in driver.machine.get_sender_state(8).warning) == failed


@pytest.mark.parametrize(("outage", "expected_values"), [(290, [1, 2]), (320, [2])])
def test_raw_producer_continues_after_short_outage(driver, outage, expected_values):
    driver.send_values(1)
    driver.advance_time(1000)
    driver.crash_and_restart(outage)
    driver.advance_time(1000)
    send_batch(driver, 2)
    assert driver.pop_batch_values() == [expected_values]


def test_sender_continues_after_any_outage(driver):
    send_as_sender(driver, 7, 1, Trigger(), 2)
    driver.crash_and_restart(outage_seconds=99_999)
    assert driver.pop_batch_values() == []
    send_as_sender(driver, 7, 3, Trigger())
    assert driver.pop_batch_values() == [[1], [2, 3]]


def test_ended_session_stays_ended_after_crash(driver):
    driver.send_values(1)
    driver.replace_producer(60)
    driver.crash_and_restart()
    send_batch(driver, 2)
    assert driver.pop_batch_values() == [[2]]


def test_interleaved_sessions_are_throttled(driver, state_directory):
    for number in range(100):
        driver.send_values(number, session="AB"[number % 2])
    driver.advance_time(1)  # an error that names a file waits until that is written
    assert "two sessions are sending at once" in driver.pop_errors()[0]
    driver.send_frame({"type": "reset"})
    files = load_quarantine_files(state_directory) + load_quarantine_files(
        state_directory, "refused"
    )
    assert len(files) < 20
    assert sorted(value for file in files for value in file["X"].ravel()) == list(range(100))


@pytest.mark.parametrize("crash", [False, True])
def test_expired_batch_is_available_only_by_name(driver, crash):
    send_batch(driver, 1, session="A")
    driver.advance_time(3000)
    driver.replace_producer(290)
    driver.clock_offset -= 7200
    driver.advance_time(0)
    if crash:
        driver.crash_and_restart()
    assert driver.machine.delivery.get_next_batch()
    driver.advance_time(11)
    send_batch(driver, 2)
    completions = [completion.batch for completion in driver.pop_notifications(Completion)]
    assert (completions, driver.pop_batch_values(), driver.pop_batch_values("A")) == (
        [2],
        [[2]],
        [[1]],
    )


def test_new_vectors_expire_empty_batch(driver):
    driver.send_trigger(ordered=True)
    send_batch(driver, 1)
    assert driver.pop_batch_values() == [[1]]


def test_history_evicts_only_delivered_batches(tmp_path):
    driver = EngineDriver(tmp_path, history=2)
    send_batch(driver, 1)
    driver.replace_producer(301)
    for number in 2, 3, 4:
        send_batch(driver, number)
        driver.pop_batches()
        driver.clock_offset -= 100
        driver.crash_and_restart()
    entries = [(entry.number, entry.state) for entry in catalog.list_entries(tmp_path)]
    assert entries == [(1, "untaken"), (3, "delivered"), (4, "delivered")]
    assert len(list(tmp_path.glob("*.values"))) == 3
    driver.machine.delivery.resend_batch(3, driver.now)
    driver.machine.delivery.resend_batch(1, driver.now)
    assert driver.pop_batch_values() == [[1], [3]]


def test_expired_batches_cause_no_backpressure(state_directory):
    driver = EngineDriver(max_undelivered=1)
    send_batch(driver, 1)
    driver.replace_producer(301)
    send_batch(driver, 2)
    assert (driver.pop_batch_values(), load_quarantine_files(state_directory)[0]["X"].tolist()) == (
        [[2]],
        [[1]],
    )


def test_mismatched_first_vector_fails_batch(driver, state_directory):
    driver.send_frame(make_features_message([9, 9]))
    send_batch(driver, 1, 2, 3)
    assert "3 vectors were refused for another width" in driver.pop_errors()[-1]
    assert (driver.pop_batch_values(), load_quarantine_files(state_directory)[0]["X"].tolist()) == (
        [],
        [[9, 9]],
    )
    send_batch(driver, 1, 2, 3)
    assert driver.pop_batch_values() == [[1, 2, 3]]


@pytest.mark.parametrize("settings", [{"width": 6}, {"per_class": True}])
def test_incompatible_settings_quarantine_recovered_batch(driver, state_directory, settings):
    driver.send_values(1)
    driver.machine.release_files()
    assert EngineDriver(driver.directory, **settings).buffered_count == 0
    assert load_quarantine_files(state_directory)[0]["X"].tolist() == [[1]]


def test_repeated_resume_keeps_next_session(driver, state_directory):
    path = state_directory / "A.npz"
    np.savez(path, X=[[1.0]])
    driver.machine.resume_files([path], driver.now)
    send_batch(driver, 2)
    assert driver.pop_batch_values() == [[1, 2]]
    driver.replace_producer(60)
    driver.send_values(3)
    driver.crash_and_restart()
    driver.machine.resume_files([path], driver.now)
    send_batch(driver, 4)
    assert driver.pop_batch_values() == [[3, 4]]


def test_notification_distinguishes_reset_from_preemption(driver):
    driver.send_values(1, session="A")
    driver.send_values(2, session="B")
    driver.send_frame({"type": "reset"})
    notifications = [(entry.session, entry.requested) for entry in driver.pop_notifications()]
    assert notifications == [("A", False), ("B", True)]


def test_resumed_session_joins_no_other(driver):
    driver.send_values(1, session="A")
    driver.machine.resume_files([driver.machine.reset_batch(driver.now).path], driver.now)
    send_batch(driver, 2, session="B")
    assert driver.pop_batch_values() == [[2]]


def test_trigger_while_gating_quarantines_vectors(state_directory):
    driver = EngineDriver(then_gate=True)
    send_batch(driver, 1, 2)
    driver.replace_producer(60)
    send_batch(driver, 3, 4)
    assert "reset it to calibrate again" in driver.pop_errors()[0]
    assert load_quarantine_files(state_directory)[0]["X"].tolist() == [[3], [4]]


def test_new_session_name_recalibrates_gate():
    driver = EngineDriver(then_gate=True)
    send_batch(driver, 1, 2, session="A")
    send_batch(driver, 3, 4, session="B")
    assert driver.pop_batch_values() == [[1, 2], [3, 4]]


def test_failed_sender_ends_recovered_session(driver):
    driver.send_values(1)
    driver.crash_and_restart()
    driver.machine.disconnect_producer(driver.producer, driver.now)
    send_as_sender(driver, 7, 2.0)
    driver.machine.disconnect_producer(7, driver.now, failed=True)
    driver.producer -= 1
    driver.machine.connect_producer(driver.producer, driver.now)
    send_batch(driver, 3)
    assert driver.pop_batch_values() == [[3]]


@pytest.mark.parametrize("first", [7, 8])
def test_unread_vectors_of_killed_sender_stay_out_of_next_session(driver, state_directory, first):
    driver.machine.connect_producer(7, driver.now)
    driver.machine.disconnect_producer(7, driver.now, failed=True)
    driver.advance_time(1)
    driver.machine.connect_producer(8, driver.now)
    for sender in [first, 15 - first] * 2:  # ZeroMQ reads from each in turn
        sequence = driver.machine.get_sender_state(sender).sequence + 1
        driver.machine.handle_message(
            Vectors.from_array(np.array([[sender]])), driver.now, sender, sequence
        )
    send_as_sender(driver, 8, Trigger())
    assert driver.pop_batch_values() == [[8, 8]]
    files = load_quarantine_files(state_directory) + load_quarantine_files(
        state_directory, "refused"
    )
    assert [value for file in files for value in file["X"].ravel()] == [7, 7]


def test_oversized_batch_does_not_evict_history(driver, monkeypatch):
    monkeypatch.setattr("outlierbox.stream.storage.history.MAX_HISTORY_BYTES", 20)
    send_batch(driver, 1)
    send_batch(driver, 2, 3, 4)
    driver.pop_batches()
    assert [entry.number for entry in catalog.list_entries(driver.directory)] == [1]


def test_failed_quarantine_write_is_retried(driver, state_directory):
    (state_directory / "set-aside").touch()
    driver.send_values(1)
    driver.send_frame(make_features_message([2, 2]))
    (state_directory / "set-aside").unlink()
    driver.advance_time(10)
    assert load_quarantine_files(state_directory, "refused")[0]["X"].tolist() == [[2, 2]]
