"""A model-based test of the engine and its storage: a random day of sessions, without sockets.

The value of each vector is a serial number, from which the model knows its session. Invariants:

- No batch mixes two sessions, and the vectors of a session are not split without cause.
- Every acknowledged vector is in a batch, in the history, or in a file that the box reported.
- No consumer gets an expired batch without naming its session, and none skips an offered batch.
- The rule of `set_rule` survives a crash, and a batch records the rule that pruned it.
"""

import copy
import json
import math
import re
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from outlierbox.stream.clients.retransmit_queue import RetransmitQueue
from outlierbox.stream.engine.settings import Settings
from outlierbox.stream.engine.state_machine import BoxStateMachine
from outlierbox.stream.protocol import codec
from outlierbox.stream.protocol.control import Acknowledgement, Reprune, SetRule
from outlierbox.stream.protocol.messages import Trigger, Vectors
from outlierbox.stream.storage.journal import Journal

# The documented defaults, in seconds.
SESSION_GAP = 10
OFFER_FOR = 300
STALE_AFTER = 3600
MAX_RAW_PRODUCER_OUTAGE = 300
CRASH_TIME_TOLERANCE = 6  # a restarted box knows the time of its crash only to one heartbeat

HISTORY_LENGTH = 2
KEEP_ALL_RULES = "quantile:0,1", "none"
SESSION_NAMES = "S01", "S02", "S03"
SETTINGS_BY_ACCUMULATE = {
    accumulate: Settings("quantile:0,1", history=HISTORY_LENGTH, accumulate=accumulate)
    for accumulate in (False, True)
}


@dataclass(eq=False)
class Producer:
    """A `Sender` if it has a `queue`, or else a raw socket. An unnamed `session` is an integer."""

    producer_id: int
    session: str | int
    queue: RetransmitQueue | None
    unacknowledged_serials: list[int] = field(default_factory=list)

    @property
    def session_name(self):
        return self.session if isinstance(self.session, str) else ""


@dataclass
class ExpectedBatch:
    serials: list[int]
    session: str | int
    offered_at: float
    rule: str
    is_delivered: bool = False


class SessionModel:
    """Runs random actions, drawn from `rng`, on a box whose journal is in `directory`."""

    def __init__(self, rng, directory):
        self.rng = rng
        self.directory = directory
        self.settings = SETTINGS_BY_ACCUMULATE[rng.random() < 0.2]
        self.trace = []  # the actions so far, for the failure message
        self.now = 0.0
        self.clock_offset = 1.8e9
        self.identifiers = count(1)
        self.resume_paths = []

        self.producers = []
        self.sender_ids = []
        self.session = None
        self.last_vector_time = 0.0
        self.session_by_serial = []
        self.last_session_by_producer = {}
        self.last_connected_times = {}  # by session
        self.acknowledged_serials = set()
        self.reported_paths = set()
        self.buffered_serials = []
        self.accumulated_count = 0
        self.sent_count = 0  # since the last batch, including rejected vectors
        self.batches = {}  # by number
        self.history = []  # batch numbers
        self.rule = self.settings.rule
        self.start_machine()

    def run_steps(self, step_count):
        weights = {
            self.send_vectors: 6,
            self.send_trigger: 6,
            self.start_next_session: 5,
            self.consume_batch: 6,
            self.change_producers: 2,
            self.pause_session: 3,
            self.crash_box: 2,
            self.send_mismatched_vector: 1,
            self.send_trigger_from_other_session: 1,
            self.reset_batch: 1,
            self.restart_box: 1,
            self.resend_batch: 1,
            self.shift_wall_clock: 1,
            self.set_rule: 1,
            self.reprune_batch: 1,
            self.reset_and_restore_batch: 1,
        }
        actions = [action for action, weight in weights.items() for _ in range(weight)]
        try:
            self.start_next_session()
            for _ in range(step_count):
                action = self.rng.choice(actions)
                self.trace.append(action.__name__)
                action()
                status = self.machine.get_status()
                assert status.buffered_count == len(self.buffered_serials)
                assert status.settings.rule == self.rule
            self.machine.release_files()
            self.check_stored_vectors()
        except Exception as error:
            error.add_note(f"accumulate={self.settings.accumulate}: {self.trace}")
            raise
        finally:
            self.machine.release_files()

    # Actions

    def send_vectors(self, commit=True):
        producer = self.rng.choice(self.current_producers)
        self.buffer_vectors(producer, self.rng.randint(1, 3))
        if commit:
            self.run_iteration()
        return producer

    def send_mismatched_vector(self):
        self.transmit_vectors(self.send_vectors(), row_count=1, column_count=2)
        self.run_iteration()
        self.advance_time(1)  # the rejected vectors of a raw socket are written once a second

    def send_trigger(self, starts_session=False):
        """With `starts_session`, the trigger overtakes the first vector of its session."""
        rng = self.rng
        session_name = self.current_producers[0].session_name
        kind = rng.choice(["counted", "bare", "timed"] + ([] if starts_session else ["ordered"]))
        self.trace.append(kind)
        if kind == "ordered":
            producer = rng.choice(self.current_producers)
            self.transmit_message(producer, Trigger(session=session_name or None))
            self.run_iteration()
            self.expect_closed_batch(len(self.buffered_serials))
            return

        overtaken_count = rng.randint(int(starts_session), 3)
        trigger = Trigger()
        if kind == "counted":
            trigger.count = self.sent_count + overtaken_count
        elif kind == "timed":  # the time of a vector is its serial number
            trigger.time = len(self.session_by_serial) + overtaken_count - 0.5
        if session_name and (starts_session or rng.random() < 0.5):
            trigger.session = session_name
        self.machine.handle_message(trigger, self.now, -next(self.identifiers), ordered=False)
        self.machine.advance_time(self.now, has_backlog=bool(overtaken_count))
        if not starts_session and rng.random() < 0.15:
            self.trace.append("crash_box")
            self.simulate_outage(rng.choice([0.01, 2]), has_backlog=True)
        for _ in range(overtaken_count):  # a loaded machine reads its backlog slowly
            self.now += rng.choice([0, 0.5, 2])
            self.buffer_vectors(rng.choice(self.current_producers), 1)
            self.machine.advance_time(self.now, has_backlog=True)
        row_count = len(self.buffered_serials)
        if kind != "bare" and rng.random() < 0.5:  # a live stream continues after its trigger
            self.buffer_vectors(rng.choice(self.current_producers), 2)
        self.run_iteration()
        self.advance_time(0.4)
        self.expect_closed_batch(row_count)

    def send_trigger_from_other_session(self):
        """A producer of an earlier session must not close the batch of this one."""
        producers = [producer for producer in self.producers if producer.session != self.session]
        if producers and self.buffered_serials:
            producer = self.rng.choice(producers)
            self.transmit_message(producer, Trigger(session=producer.session_name or None))
            self.run_iteration()

    def start_next_session(self):
        """End the current session in one of the possible ways, and send for the next one."""
        rng = self.rng
        old_producers = self.current_producers
        session_name = rng.choice([*SESSION_NAMES, None, None, None])
        ending = rng.choice(_list_session_endings(old_producers, session_name))
        self.trace.append(f"{session_name} after {ending}")
        if ending == "crash with box":
            has_raw_producer = any(not producer.queue for producer in self.producers)
            min_outage = MAX_RAW_PRODUCER_OUTAGE + 1 if has_raw_producer else SESSION_GAP
            self.simulate_outage(CRASH_TIME_TOLERANCE + min_outage, producers_survive=False)
        elif ending == "idle timeout":
            self.advance_time(STALE_AFTER + 1)
        elif ending != "stay connected":
            for producer in old_producers:
                self.disconnect_producer(producer, failed=ending == "killed")
        if ending in ("disconnect", "crash with box"):
            self.advance_time(rng.choice([SESSION_GAP + CRASH_TIME_TOLERANCE, 100, OFFER_FOR + 20]))

        is_new_session = not session_name or session_name != self.session
        if is_new_session:
            self.session = session_name or next(self.identifiers)
            self.clear_model_buffer()
        if ending == "idle timeout":
            for producer in old_producers:
                self.last_connected_times[producer.session] = self.now
                producer.session = self.session
        else:
            self.connect_producer()
        is_distinguishable = session_name or ending not in ("stay connected", "no gap")
        if is_new_session and is_distinguishable and rng.random() < 0.3:
            self.send_trigger(starts_session=True)
        else:
            self.send_vectors()
        for producer in self.current_producers:  # the box learns their session from a vector
            if self.last_session_by_producer.get(producer) != self.session:
                self.buffer_vectors(producer, 1)
        self.run_iteration()

    def change_producers(self):
        """Within a session, add a producer, remove one of several, or replace the only one."""
        rng = self.rng
        producers = self.current_producers
        if len(producers) > 1:
            self.disconnect_producer(rng.choice(producers), failed=rng.random() < 0.5)
            return
        if rng.random() < 0.5:
            is_named = bool(producers[0].session_name)
            self.disconnect_producer(producers[0], failed=is_named and rng.random() < 0.5)
            self.advance_time(rng.choice([0, 1000] if is_named else [0, SESSION_GAP - 1]))
        self.buffer_vectors(self.connect_producer(), 1)
        self.run_iteration()

    def pause_session(self):
        self.advance_time(self.draw_pause([1, SESSION_GAP + 1, 200, OFFER_FOR + 20, 1000]))

    def consume_batch(self):
        rng = self.rng
        delivery = self.machine.delivery
        session_name = rng.choice(["", "", *SESSION_NAMES[:2]])
        batch = delivery.get_next_batch(session_name)
        number = batch.number if batch else math.inf
        self.check_no_batch_skipped(number, session_name)
        if not batch:
            return
        expected = self.batches[number]
        assert not expected.is_delivered, f"batch {number} was delivered twice"
        assert session_name in ("", batch.completion.session)
        if not session_name:
            deadline = self.get_offer_deadline(expected) + CRASH_TIME_TOLERANCE
            assert self.now <= deadline, f"batch {number} had expired"
        assert _extract_serials(batch.iter_parts()) == expected.serials
        assert batch.details.rule == expected.rule

        is_raw_consumer = not session_name and rng.random() < 0.3
        crashes = rng.random() < 0.25
        self.trace.append(f"{session_name} takes {number}, {is_raw_consumer=}, {crashes=}")
        if is_raw_consumer:
            delivery.begin_sending(batch)
            if crashes:
                delivery.handle_consumer_disconnect(batch)
            else:
                delivery.finish_sending(batch)
        elif not crashes:
            delivery.confirm_batch(batch.token)
        if not crashes:
            expected.is_delivered = True
            if expected.serials:
                self.history = [*self.history, number][-HISTORY_LENGTH:]
        self.run_iteration()

    def resend_batch(self):
        stored_numbers = self.list_stored_batches()
        if not stored_numbers:
            return
        number = self.rng.choice(stored_numbers)
        if "already" not in self.machine.delivery.resend_batch(number, self.now):
            self.batches[number].offered_at = self.now
            self.batches[number].is_delivered = False
        self.history = [other for other in self.history if other != number]
        self.run_iteration()

    def reset_batch(self):
        notification = self.machine.reset_batch(self.now)
        assert notification.count == len(self.buffered_serials)
        self.clear_model_buffer()
        self.run_iteration()

    def reset_and_restore_batch(self):
        if self.buffered_serials:
            path = self.machine.reset_batch(self.now).path
            self.machine.restore_file(path, self.now)
            self.accumulated_count = 0
            self.sent_count = len(self.buffered_serials)
            self.send_from_all_producers()

    def set_rule(self):
        self.rule = self.rng.choice(KEEP_ALL_RULES)
        self.machine.set_rule(SetRule(rule=self.rule), self.now)
        self.run_iteration()

    def reprune_batch(self):
        stored_numbers = self.list_stored_batches()
        if not stored_numbers:
            return
        source_number = self.rng.choice(stored_numbers)
        source = self.batches[source_number]
        rule = self.rng.choice([None, *KEEP_ALL_RULES])
        completion = self.machine.reprune_batch(
            Reprune(batch_number=source_number, rule=rule), self.now
        )
        assert (completion.batch, completion.source_batch) == (len(self.batches) + 1, source_number)
        self.batches[completion.batch] = ExpectedBatch(
            source.serials, source.session, self.now, rule or source.rule
        )
        self.run_iteration()

    def crash_box(self):
        """Crash, possibly after the box has read a `Sender`'s messages but not committed them."""
        producers = self.current_producers
        if all(producer.queue for producer in producers) and self.rng.random() < 0.5:
            self.send_vectors(commit=False)
        outages = [0.5, 30, MAX_RAW_PRODUCER_OUTAGE - 10]
        if all(producer.queue or producer.session_name for producer in producers):
            outages.append(2000)
        self.simulate_outage(self.draw_pause(outages))
        self.send_vectors()

    def restart_box(self):
        """Shut down cleanly and start again, possibly resuming the quarantine file."""
        has_new_rows = len(self.buffered_serials) > self.accumulated_count
        has_sender_vectors = any(
            self.machine.get_sender_state(sender_id).has_buffered_vectors
            for sender_id in self.sender_ids
        )
        self.machine.shut_down(self.now, permanent=False)
        self.rule = self.settings.rule
        paths = self.collect_reported_paths()
        self.resume_paths = paths[-1:] if self.buffered_serials and self.rng.random() < 0.6 else []
        self.trace.append(f"resume={bool(self.resume_paths)}")
        # The box restores a named session of raw sockets by itself.
        is_restored = isinstance(self.session, str) and has_new_rows and not has_sender_vectors
        is_restored = is_restored and not self.current_producers[0].queue
        if not (self.resume_paths or is_restored):
            self.buffered_serials = []
        self.accumulated_count = 0
        self.sent_count = len(self.buffered_serials)
        self.simulate_outage(self.draw_pause([1, 30]))
        self.send_from_all_producers()

    def shift_wall_clock(self):
        self.clock_offset += self.rng.choice([-7200, -60, 60, 7200])
        self.advance_time(CRASH_TIME_TOLERANCE)

    # Simulated producers

    @property
    def current_producers(self):
        return [producer for producer in self.producers if producer.session == self.session]

    def send_from_all_producers(self):
        for producer in self.current_producers:
            self.buffer_vectors(producer, 1)
        self.run_iteration()

    def connect_producer(self):
        identifier = next(self.identifiers)
        if self.rng.random() < 0.6:
            self.sender_ids.append(identifier)
            producer = Producer(identifier, self.session, RetransmitQueue(identifier, self.now))
        else:
            producer = Producer(-identifier, self.session, None)
        self.producers.append(producer)
        self.trace.append("Sender" if producer.queue else "raw socket")
        self.machine.connect_producer(producer.producer_id, self.now)
        return producer

    def disconnect_producer(self, producer, failed):
        self.producers.remove(producer)
        self.last_connected_times[producer.session] = self.now
        is_failure_visible = failed and bool(producer.queue)
        self.machine.disconnect_producer(producer.producer_id, self.now, is_failure_visible)
        self.run_iteration()

    def buffer_vectors(self, producer, row_count):
        """Transmit valid vectors, and add them to the model's buffer."""
        self.buffered_serials += self.transmit_vectors(producer, row_count, column_count=1)

    def transmit_vectors(self, producer, row_count, column_count):
        """Transmit new vectors, and return their serial numbers."""
        first_serial = len(self.session_by_serial)
        serials = list(range(first_serial, first_serial + row_count))
        self.session_by_serial += [producer.session] * row_count
        self.sent_count += row_count
        self.last_vector_time = self.now
        self.last_session_by_producer[producer] = producer.session
        producer.unacknowledged_serials += serials
        if producer.queue:
            values = np.repeat(np.array(serials, float)[:, None], column_count, axis=1)
            vectors = Vectors.from_array(values, serials)
            vectors.session = producer.session_name
            self.transmit_message(producer, codec.encode_binary(vectors))
            return serials
        for serial in serials:
            message = {
                "type": "features",
                "values": [serial] * column_count,
                "time": serial,
                "session": producer.session_name or None,
            }
            frame = json.dumps(message).encode()
            self.transmit_message(producer, codec.decode_frame(frame, self.settings))
        return serials

    def transmit_message(self, producer, message):
        if producer.queue:
            producer.queue.enqueue(message, self.now)
            producer.queue.transmit(self.deliver_frame, self.now)
        else:
            self.machine.handle_message(message, self.now, producer.producer_id)

    def deliver_frame(self, frame):
        """Act as the socket of a `Sender`, which never blocks."""
        message = codec.decode_frame(bytes(frame), self.settings)
        self.machine.handle_message(message, self.now, *codec.read_sequence_header(frame))
        return True

    # Simulated server

    def start_machine(self):
        self.machine = BoxStateMachine(
            self.settings, Journal(self.directory), self.now, lambda: self.now + self.clock_offset
        )
        self.machine.resume_files(self.resume_paths, self.now)

    def run_iteration(self, has_backlog=False):
        """Run the event loop once: commit, acknowledge, and let each `Sender` retransmit."""
        self.machine.advance_time(self.now, has_backlog)
        for producer in self.producers:
            if producer.queue:
                self.drain_retransmit_queue(producer, has_backlog)
            self.acknowledged_serials.update(producer.unacknowledged_serials)
            producer.unacknowledged_serials.clear()
        self.collect_reported_paths()

    def drain_retransmit_queue(self, producer, has_backlog):
        queue = producer.queue
        for _ in range(3):
            sender_state = copy.copy(self.machine.get_sender_state(producer.producer_id))
            request = queue.make_ack_request(self.now)
            queue.handle_ack(Acknowledgement(request.id, sender_state), self.now)
            if not queue.unacknowledged_bytes:
                break
            queue.transmit(self.deliver_frame, self.now)
            self.machine.advance_time(self.now, has_backlog)
        assert not queue.unacknowledged_bytes, "a Sender's messages were not acknowledged"
        queue.pending_errors.clear()

    def collect_reported_paths(self):
        """Record and return the quarantine files that the queued notifications name."""
        paths = [
            path
            for notification in self.machine.notifications.pop_all()
            for path in re.findall(r" in (.+?\.npz)", getattr(notification, "message", ""))
        ]
        self.reported_paths.update(paths)
        return paths

    def simulate_outage(self, seconds, producers_survive=True, has_backlog=False):
        self.machine.release_files()
        self.last_connected_times |= {producer.session: self.now for producer in self.producers}
        # After a crash, the box could not distinguish an idle raw socket of an earlier session
        # from one of the current session.
        self.producers = [
            producer
            for producer in self.producers
            if producers_survive and (producer.queue or producer.session == self.session)
        ]
        self.now += seconds
        self.start_machine()
        for producer in self.producers:
            if not producer.queue:
                producer.producer_id = -next(self.identifiers)
            self.machine.connect_producer(producer.producer_id, self.now)
        self.run_iteration(has_backlog)

    def advance_time(self, seconds):
        self.now += seconds
        self.run_iteration()

    def draw_pause(self, durations):
        """Draw one of `durations`, capped so that an unnamed session does not time out."""
        max_duration = STALE_AFTER - 60 - (self.now - self.last_vector_time)
        return min(self.rng.choice(durations), max(max_duration, 0))

    # Expected state and invariants

    def clear_model_buffer(self):
        self.buffered_serials = []
        self.accumulated_count = 0
        self.sent_count = 0

    def expect_closed_batch(self, row_count):
        number = len(self.batches) + 1
        assert self.machine.get_status().closed_batch_count == number, "no batch was closed"
        serials = self.buffered_serials
        self.batches[number] = ExpectedBatch(serials[:row_count], self.session, self.now, self.rule)
        self.sent_count = len(serials) - row_count
        if self.settings.accumulate:
            self.accumulated_count = row_count
        else:
            self.buffered_serials = serials[row_count:]

    def get_offer_deadline(self, batch):
        if any(producer.session == batch.session for producer in self.producers):
            return math.inf
        return max(batch.offered_at, self.last_connected_times.get(batch.session, 0)) + OFFER_FOR

    def list_stored_batches(self):
        return [
            number
            for number, batch in self.batches.items()
            if batch.serials and (number in self.history or not batch.is_delivered)
        ]

    def check_no_batch_skipped(self, next_number, session_name):
        for number, batch in self.batches.items():
            if number < next_number and batch.serials and not batch.is_delivered:
                if session_name:
                    is_deliverable = batch.session == session_name
                else:
                    is_deliverable = self.now < batch.offered_at + OFFER_FOR - CRASH_TIME_TOLERANCE
                assert not is_deliverable, f"batch {number} was skipped"

    def check_stored_vectors(self):
        """Check the batches that a new box recovers, and the files that were reported."""
        self.start_machine()
        self.machine.shut_down(self.now, permanent=False)
        self.collect_reported_paths()
        tables = [np.load(path)["X"][:, 0].astype(int).tolist() for path in self.reported_paths]
        for number in self.list_stored_batches():
            serials = _extract_serials(self.machine.delivery.find_by_number(number).iter_parts())
            assert serials == self.batches[number].serials
            tables.append(serials)
        for serials in tables:
            sessions = {self.session_by_serial[serial] for serial in serials}
            assert len(sessions) == 1, "sessions were mixed"
        tables += [batch.serials for batch in self.batches.values() if batch.is_delivered]
        assert not self.acknowledged_serials.difference(*tables), "acknowledged vectors were lost"


def _list_session_endings(producers, next_session_name):
    """List the endings after which the box can recognize a new session; repeated for weight."""
    endings = ["disconnect", "disconnect", "crash with box"]
    if len(producers) == 1 and producers[0].queue and not producers[0].session_name:
        endings += ["killed", "killed"]
    if next_session_name or (producers and producers[0].session_name):
        endings += ["stay connected", "no gap"]
    elif producers:
        endings += ["idle timeout"]
    return endings


def _extract_serials(chunks):
    return [int(value) for chunk in chunks for value in chunk.to_array().ravel()]
