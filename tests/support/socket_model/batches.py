"""Sequences of recordings, faults and consumers on a box that collects batches."""

import re
import time
from collections import Counter, deque
from contextlib import nullcontext, suppress
from functools import partial

import outlierbox as ob
from outlierbox.stream import RefusedError, SetAsideError, StorageError
from tests.support.boxes import wait_until
from tests.support.socket_model.oracle import COLUMN_COUNT, ExpectedBatch
from tests.support.socket_model.peers import CAN_LIMIT_FILE_SIZE, TIMEOUT_SECONDS
from tests.support.socket_model.sequence import Sequence

# "inline" is on the feature socket, and the others are on the stimulation socket. The last bare or
# timed trigger of a burst waits for `--settle`, so these kinds are rarer.
TRIGGER_WEIGHTS = {
    "inline": 4,
    "inline count": 2,
    "count": 6,
    "early count": 3,
    "time": 1,
    "bare": 1,
}
# A restart takes as long as several whole sequences.
FAULT_WEIGHTS = {"reconnect": 3, "reset": 3, "kill": 1, "stop": 1, "full disk": CAN_LIMIT_FILE_SIZE}
# Patterns of the errors that steps provoke.
MALFORMED_ERROR = r"values\[0\]"
WIDTH_ERROR = r"has [\d,]+ values"
COUNT_ERROR = "count is"
OTHER_SESSION_ERROR = "trigger of another session"
# A consumer that reads one output only may get nothing from it.
PARTIAL_READ_TIMEOUT_MILLISECONDS = 100
MAX_SUSPENSION_SECONDS = 0.01
MAX_JOURNAL_FILE_BYTES = 64_000  # for the longest recording


class BatchSequence(Sequence):
    """Every step leaves the buffer empty, and the box with a known list of undelivered batches."""

    def __init__(self, box, seed):
        super().__init__(box, seed)
        status = box.get_status()
        self.rule = status["settings"]["rule"]
        self.batches = []
        self.undelivered = deque()
        self.consumer = None
        self._first_number = status["batch"]
        self._expected_errors = []
        self._received_errors = []
        # Notifications are lost with a consumer that has prefetched them, and with the box.
        self._may_have_lost_errors = False

    def get_step_weights(self):
        return {
            self.record_raw_burst: 8,
            self.record_with_senders: 3,
            self.record_raw_with_fault: 2,
            self.record_sender_with_fault: 1.5,
            self.record_with_foreign_trigger: 1,
            self.consume_batches: 2,
            self.connect_consumer: 2,
            self.restart_between_recordings: 0.2,
            self.record_unnamed_with_restart: 0.15,
            self.record_with_excessive_count: 0.01,  # which takes 5 s
        }

    def run_steps(self):
        for _ in range(self.rng.randint(2, 4)):
            self.choose_weighted(self.get_step_weights())()
            self.wait_for_batches()
            if self.consumer:
                self.read_batches(len(self.undelivered))
        self.consume_batches()
        self.audit_box()

    # Producers

    def record_raw_burst(self):
        """Send several sessions back to back through one connection."""
        rng = self.rng
        trigger_kind = self.choose_weighted(TRIGGER_WEIGHTS)
        has_named_triggers = rng.random() < 0.7
        # Without names, nothing says which of several bare triggers a vector precedes.
        has_named_vectors = has_named_triggers or trigger_kind == "bare" or rng.random() < 0.5
        is_binary, is_suspended = rng.random() < 0.3, rng.random() < 0.3
        self.steps.append(
            f"raw burst: {trigger_kind=}, {has_named_triggers=}, {is_binary=}, {is_suspended=}"
        )
        producer = self.open_raw_producer(is_binary, is_immediate=is_suspended)
        session_count = rng.choice([1, 1, 2, 3, 5])
        with self.box.suspend_process() if is_suspended else nullcontext():
            for index in range(session_count):
                recording = self.make_recording(has_named_vectors)
                if has_named_triggers and index < session_count - 1 and rng.random() < 0.1:
                    self.steps.append(f"  {recording}, and no trigger")
                    producer.send_vectors(recording.values, recording.times, recording.session)
                else:
                    self.send_raw_recording(producer, recording, trigger_kind, has_named_triggers)
            if is_suspended:
                time.sleep(rng.uniform(0, MAX_SUSPENSION_SECONDS))
        if rng.random() < 0.5:
            self.steps.append("  the producer exits at once")
            producer.close(TIMEOUT_SECONDS)
        self.wait_for_batches()
        producer.close()

    def send_raw_recording(self, producer, recording, trigger_kind, has_named_trigger):
        """Send `recording` and its trigger, sometimes with an invalid vector among the others."""
        row_count = len(recording.values)
        invalid_kind = self.choose_weighted({None: 6, "malformed": 1, "width": 1})
        # A first vector of another width would set the width of the batch.
        min_index = int(invalid_kind == "width")
        invalid_index = self.rng.choice([min_index, self.rng.randint(1, row_count - 1)])
        suffix = f", and one invalid ({invalid_kind}) at {invalid_index}" if invalid_kind else ""
        self.steps.append(f"  {recording}{suffix}")
        send_trigger = partial(
            self.send_raw_trigger,
            producer,
            recording,
            trigger_kind,
            row_count + bool(invalid_kind),
            has_named_trigger,
        )
        if trigger_kind == "early count":
            send_trigger()
        self.send_rows(producer, recording.slice_rows(0, invalid_index))
        if invalid_kind:
            self.send_invalid_vector(producer, recording.session, invalid_kind)
        self.send_rows(producer, recording.slice_rows(invalid_index))
        if trigger_kind != "early count":
            send_trigger()
        self.expect_batch(recording, may_be_partial=trigger_kind in ("bare", "time"))

    def send_rows(self, producer, recording):
        if isinstance(producer, ob.Sender):
            producer.send(recording.values, times=recording.times)
        else:
            producer.send_vectors(recording.values, recording.times, recording.session)

    def send_invalid_vector(self, producer, session, kind):
        if kind == "malformed":
            values = ["text"] * COLUMN_COUNT
        else:
            values = self.oracle.make_recording(session, 1, COLUMN_COUNT + 1).values[0].tolist()
        producer.send_message("features_in", type="features", values=values, session=session)
        self.expect_error(MALFORMED_ERROR if kind == "malformed" else WIDTH_ERROR)

    def record_with_senders(self):
        """Send several sessions, each through a `Sender` of its own."""
        for _ in range(self.rng.choice([1, 2, 3])):
            recording = self.make_recording(is_named=self.rng.random() < 0.7)
            has_invalid_vector = self.rng.random() < 0.15
            self.steps.append(f"Sender: {recording}, {has_invalid_vector=}")
            with self.capture_warnings(), self.box.open_sender(recording.session) as sender:
                self.send_rows(sender, recording)
                if has_invalid_vector:
                    invalid = self.oracle.make_recording(recording.session, 1, COLUMN_COUNT + 1)
                    self.expect_error(WIDTH_ERROR)
                    error = self.flush_sender(sender, invalid)
                    assert isinstance(error, RefusedError), f"got {error!r}, expected a refusal"
                sender.trigger()
            self.expect_batch(recording)

    def flush_sender(self, sender, recording=None):
        """Send `recording` if there is one, and flush. Return the error that the box reports."""
        try:
            if recording:
                self.send_rows(sender, recording)
            sender.flush()
        except (RefusedError, SetAsideError, StorageError) as error:
            self.oracle.check_named_files(str(error))
            return error
        return None

    def record_with_foreign_trigger(self):
        """Send a trigger of another session into a recording: it must get an error."""
        recording = self.make_recording()
        self.steps.append(f"raw: {recording}, a trigger of another session, and its own")
        producer = self.open_raw_producer(is_binary=False)
        self.send_rows(producer, recording)
        producer.send_message("features_in", type="trigger", session=self.make_name("other"))
        self.expect_error(OTHER_SESSION_ERROR)
        self.finish_raw_recording(producer, recording)

    def record_with_excessive_count(self):
        """Send a trigger whose count is never reached: it must get an error, and cost no vector."""
        recording = self.make_recording()
        self.steps.append(f"raw: {recording}, a trigger with a higher count, and an inline one")
        producer = self.open_raw_producer(is_binary=False)
        self.send_rows(producer, recording)
        self.send_raw_trigger(producer, recording, "count", len(recording.values) + 1)
        self.expect_error(COUNT_ERROR)
        self.wait_for_batches()
        self.finish_raw_recording(producer, recording)

    def finish_raw_recording(self, producer, recording):
        self.send_raw_trigger(producer, recording, "inline", None)
        self.expect_batch(recording)
        self.wait_for_batches()
        producer.close()

    # Faults

    def record_raw_with_fault(self):
        """Interrupt a named raw recording. The batch must be whole, unless it was reset."""
        recording, first_part, second_part = self.make_split_recording()
        fault = self.choose_weighted(FAULT_WEIGHTS)
        trigger_kind = self.rng.choice(["inline", "count"])
        is_binary = self.rng.random() < 0.3
        self.steps.append(f"raw: {first_part}, {fault}, {second_part}; {trigger_kind=}")
        producer = self.open_raw_producer(is_binary)
        self.send_rows(producer, first_part)
        self.wait_until_buffered(first_part)
        producer.close()
        if fault == "reset":
            self.reset_buffer(first_part)
            recording = second_part
        elif fault in ("kill", "stop"):
            self.restart_box(is_clean=fault == "stop")
        producer = self.open_raw_producer(is_binary)
        with self.fill_disk(recording) if fault == "full disk" else nullcontext():
            self.send_rows(producer, second_part)
            self.send_raw_trigger(producer, recording, trigger_kind, len(recording.values))
            if fault == "full disk":
                self.wait_for_status("a pause", lambda status: status["state"] == "paused")
        self.expect_batch(recording)
        self.wait_for_batches()
        producer.close()

    def record_unnamed_with_restart(self):
        """After a kill the batch must be whole. After a stop it must warn of its first part."""
        recording, first_part, second_part = self.make_split_recording(is_named=False)
        is_clean = self.rng.random() < 0.5
        self.steps.append(f"raw: {first_part}, a restart, {second_part}")
        producer = self.open_raw_producer(is_binary=False)
        self.send_rows(producer, first_part)
        self.wait_until_buffered(first_part)
        self.restart_box(is_clean)
        producer.close()
        producer = self.open_raw_producer(is_binary=False)
        self.send_rows(producer, second_part)
        self.finish_raw_recording(producer, second_part if is_clean else recording)
        self.batches[-1].must_warn = is_clean

    def record_sender_with_fault(self):
        """Interrupt a `Sender`. The batch must be whole, unless an error names the other part."""
        recording, first_part, second_part = self.make_split_recording(self.rng.random() < 0.7)
        fault = self.choose_weighted(FAULT_WEIGHTS | {"reconnect": 0})
        self.steps.append(f"Sender: {first_part}, {fault}, {second_part}")
        with self.capture_warnings(), self.box.open_sender(recording.session) as sender:
            self.send_rows(sender, first_part)
            if fault == "kill":  # with vectors in flight, and perhaps the trigger
                self.send_rows(sender, second_part)
                sender.trigger()
                self.restart_box(is_clean=False)
            elif fault == "full disk":
                sender.flush()
                self.send_to_full_disk(sender, recording, second_part)
            else:
                sender.flush()
                if fault == "stop":
                    self.restart_box(is_clean=True)
                else:
                    self.reset_buffer(first_part)
                error = self.flush_sender(sender, second_part)
                if error or fault == "reset":
                    assert isinstance(error, SetAsideError), f"got {error!r} after the {fault}"
                    recording = second_part
                sender.trigger()
        self.expect_batch(recording)

    def send_to_full_disk(self, sender, recording, second_part):
        """Send vectors of another width while the disk is full, and then the rest."""
        invalid = self.oracle.make_recording(recording.session, 5, MAX_JOURNAL_FILE_BYTES // 32)
        self.expect_error(WIDTH_ERROR)
        # With the larger limit, only the file of the refused vectors cannot be written.
        with self.box.limit_file_size(self.rng.choice([0, MAX_JOURNAL_FILE_BYTES])):
            errors = [self.flush_sender(sender, invalid)]
        assert errors[0], "the Sender reported no error"

        def has_flushed():
            errors.append(self.flush_sender(sender))
            return errors[-1] is None

        wait_until(has_flushed, TIMEOUT_SECONDS)
        assert re.search(WIDTH_ERROR, str(errors)), f"the Sender reported no refusal: {errors}"
        self.send_rows(sender, second_part)
        sender.trigger()

    def fill_disk(self, recording):
        """Return a context in which the journal cannot take all of `recording`."""
        max_bytes = self.rng.choice([0, self.rng.randrange(min(recording.values.nbytes, 1000))])
        return self.box.limit_file_size(max_bytes)

    def reset_buffer(self, buffered):
        reply = self.box.send_request(type="reset")
        assert reply["count"] == len(buffered.values), f"{reply}, expected {buffered}"
        self.oracle.check_named_files(reply["message"])
        return reply["path"]

    def restart_between_recordings(self):
        self.restart_box(is_clean=self.rng.random() < 0.5)

    def restart_box(self, is_clean):
        self._may_have_lost_errors = True
        super().restart_box(is_clean)

    # Consumers

    def connect_consumer(self):
        """Connect a consumer that stays for the following steps."""
        self.consume_batches()
        is_raw = self.rng.random() < 0.7
        self.steps.append(f"connect a {'raw consumer' if is_raw else 'Receiver'} that stays")
        self.consumer = self.open_raw_consumer() if is_raw else self.open_receiver()

    def consume_batches(self):
        """Take all undelivered batches through new consumers, some of which leave half-way."""
        self.close_consumer()
        while self.undelivered:
            kind = self.choose_weighted({"raw": 3, "Receiver": 3, "partial": 2})
            if kind == "partial":
                self.read_partial_batch()
                continue
            # A raw consumer gets a second waiting batch only after 1.5 s.
            count = self.rng.randint(1, len(self.undelivered))
            if kind == "raw":
                count = len(self.undelivered) if self.rng.random() < 0.005 else 1
            self.steps.append(f"a new consumer ({kind}) reads {count} batches")
            self.consumer = self.open_raw_consumer() if kind == "raw" else self.open_receiver()
            self.read_batches(count)
            self.close_consumer()

    def read_batches(self, count):
        batches = [self.undelivered.popleft() for _ in range(count)]
        if isinstance(self.consumer, ob.Receiver):
            for expected in batches:
                self.check_python_batch(partial(self.consumer.receive, TIMEOUT_SECONDS), expected)
            return
        for expected in batches:
            self.check_raw_batch(self.consumer, expected)
        self.wait_for_undelivered_count()

    def read_partial_batch(self):
        """Start reading the next batch, and leave. It must remain available, whole."""
        expected = self.undelivered[0]
        roles = self.rng.choice(
            [["stimulations_out"], ["features_out"], ["features_out", "stimulations_out"], []]
        )
        self.steps.append(f"a consumer ({' and '.join(roles) or 'Receiver'}) leaves half-way")
        if not roles:
            with suppress(InterruptedError), self.box.open_receiver() as receiver:
                self.check_python_batch(partial(receiver.receive, TIMEOUT_SECONDS), expected)
                raise InterruptedError
            return
        self._may_have_lost_errors = True
        consumer = self.open_raw_consumer(roles)
        for socket in consumer.sockets.values():
            socket.poll(PARTIAL_READ_TIMEOUT_MILLISECONDS)
        consumer.close()
        self.box.get_status()  # so that the next status follows the disconnection
        status = self.wait_for_status(
            "the end of sending",
            lambda status: all(batch["state"] != "sending" for batch in status["finished"]),
        )
        if "features_out" in roles and status["undelivered"] < len(self.undelivered):
            self.steps.append("  ZeroMQ had taken the whole batch: resend")
            self.resend_batch(expected)

    def resend_batch(self, batch):
        reply = self.box.send_request(type="resend", number=batch.number)
        assert reply["type"] == "resent", reply

    def close_consumer(self):
        if self.consumer is None:
            return
        if not isinstance(self.consumer, ob.Receiver):
            if self.undelivered:
                self._may_have_lost_errors = True
            else:
                self.drain_notifications(self.consumer)
        self.consumer.close()
        self.consumer = None
        self.wait_for_undelivered_count()

    # Expectations

    def make_recording(self, is_named=True):
        # The box reads up to 512 messages from one socket before it turns to the other.
        max_row_count = self.choose_weighted({60: 12, 300: 2, 1500: 1})
        row_count = self.rng.randint(max_row_count // 4, max_row_count)
        return self.oracle.make_recording(self.make_name("S") if is_named else None, row_count)

    def make_split_recording(self, is_named=True):
        recording = self.make_recording(is_named)
        split_index = self.rng.randint(1, len(recording.values) - 5)
        return recording, recording.slice_rows(0, split_index), recording.slice_rows(split_index)

    def expect_batch(self, recording, may_be_partial=False):
        number = self._first_number + self.batch_count
        self.batches.append(ExpectedBatch(number, recording, self.rule, may_be_partial))
        self.undelivered.append(self.batches[-1])
        self.batch_count += 1

    def expect_error(self, pattern):
        self._expected_errors.append(pattern)
        self.box.expected_refusal_count += 1

    def handle_notification(self, notification):
        super().handle_notification(notification)
        if notification["type"] == "error":
            self._received_errors.append(notification["message"])

    def wait_until_buffered(self, recording):
        row_count = len(recording.values)
        self.wait_for_status(str(recording), lambda status: status["buffered"] == row_count)

    def wait_for_batches(self):
        """Assert that each trigger so far has closed one batch, or else has been refused."""
        next_number = self._first_number + self.batch_count
        status = self.wait_for_status(
            f"batch {next_number - 1} and {self.box.expected_refusal_count} refusals",
            lambda status: (
                status["batch"] >= next_number
                and status["refused"] == self.box.expected_refusal_count
            ),
        )
        assert status["batch"] == next_number, f"more batches than triggers: {status['finished']}"
        received_counts = {batch["number"]: batch["received"] for batch in status["finished"]}
        for expected in self.undelivered:
            assert received_counts.get(expected.number), (
                f"batch {expected.number} is empty or missing, expected {expected.recording}"
            )

    def wait_for_undelivered_count(self):
        count = len(self.undelivered)
        self.wait_for_status(
            f"{count} undelivered batches", lambda status: status["undelivered"] == count
        )

    def audit_box(self):
        """Assert that no completion is left, each error came once, and no vector is lost."""
        self.steps.append("audit")
        self.consumer = self.open_raw_consumer()
        self.close_consumer()
        self.wait_for_batches()
        patterns = [COUNT_ERROR, OTHER_SESSION_ERROR, WIDTH_ERROR, MALFORMED_ERROR]
        received_counts = Counter(
            next((pattern for pattern in patterns if re.search(pattern, message)), None)
            for message in self._received_errors
        )
        del received_counts[None]  # of a full disk, for example
        expected_counts = Counter(self._expected_errors)
        assert received_counts == expected_counts or (
            self._may_have_lost_errors and received_counts < expected_counts
        ), f"got the errors {self._received_errors}, expected {self._expected_errors}"
        self.oracle.check_no_vector_is_lost(self.list_set_aside_files())
        self.delete_set_aside_files()
