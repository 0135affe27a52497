"""Sequences of several subjects who calibrate and go online in turn, under `--then-gate`."""

from functools import partial

import numpy as np

from tests.support.boxes import wait_until
from tests.support.socket_model.oracle import ExpectedBatch, prune_silently
from tests.support.socket_model.peers import TIMEOUT_SECONDS
from tests.support.socket_model.sequence import Sequence

RULE = "zscore:2"  # which drops about one vector in eight
MEAN_SPACING = 10  # between two calibrations, so that the bounds of one drop all of another
ANY_SESSION = None


class GateSequence(Sequence):
    """Each session is gated by its own latest bounds, and each reader gets exactly its vectors."""

    BOX_ARGUMENTS = ("--then-gate", "--rule", RULE)

    def __init__(self, box, seed):
        super().__init__(box, seed)
        self._sessions = [self.make_name("S") for _ in range(self.rng.randint(2, 3))]
        self._calibrations = {}  # by session: the mean of its vectors, and its bounds
        self._readers = []  # pairs of a session filter and a `Receiver`

    def run_steps(self):
        self.connect_readers()
        for _ in range(self.rng.randint(4, 8)):
            session = self.rng.choice(self._sessions)
            if session not in self._calibrations or self.rng.random() < 0.1:
                self.calibrate_session(session)
            else:
                self.stream_online(session)
            if self.rng.random() < 0.025:
                self.restart_box(is_clean=False)
                self.connect_readers()
        for session in self._calibrations:  # a reader that has queued another's vectors fails here
            self.stream_online(session)
        self.delete_set_aside_files()

    def connect_readers(self):
        """Replace the readers. Live output is only for those that the box knows already."""
        for _, reader in self._readers:
            reader.close()
        filters = [*self._sessions, ANY_SESSION, self.rng.choice(self._sessions)]
        self._readers = [(session, self.open_receiver(session=session)) for session in filters]
        for _, reader in self._readers:
            wait_until(partial(has_reached_box, reader), TIMEOUT_SECONDS)

    def calibrate_session(self, session):
        mean = MEAN_SPACING * self.batch_count
        recording = self.oracle.make_recording(session, self.rng.randint(30, 100), mean=mean)
        trigger_kind = self.rng.choice(["Sender", "Sender", "inline", "count", "early count"])
        self.steps.append(f"calibrate with {recording}, {trigger_kind=}")
        expected = ExpectedBatch(self.box.get_status()["batch"], recording, RULE)
        if trigger_kind != "Sender":
            producer = self.open_raw_producer(is_binary=False)
            count = len(recording.values)
            send_trigger = partial(self.send_raw_trigger, producer, recording, trigger_kind, count)
            if trigger_kind == "early count":
                send_trigger()
            if session in self._calibrations:
                producer.send_message("features_in", type="calibrate", session=session)
            producer.send_vectors(recording.values, recording.times, session)
            if trigger_kind != "early count":
                send_trigger()
            producer.close(TIMEOUT_SECONDS)
        else:
            with self.box.open_sender(session) as sender:
                if session in self._calibrations:
                    sender.start_calibration()
                sender.send(recording.values, times=recording.times)
                sender.trigger()
        with self.box.open_receiver(session=self.rng.choice([session, ANY_SESSION])) as trainer:
            self.check_python_batch(partial(trainer.receive, TIMEOUT_SECONDS), expected)
        self._calibrations[session] = mean, prune_silently(recording.values, RULE).bounds
        self.batch_count += 1

    def stream_online(self, session):
        mean, bounds = self._calibrations[session]
        recording = self.oracle.make_recording(session, self.rng.randint(1, 20), mean=mean)
        is_raw = self.rng.random() < 0.5
        self.steps.append(f"online: {recording}, {is_raw=}")
        if is_raw:
            producer = self.open_raw_producer(is_binary=self.rng.random() < 0.5)
            producer.send_vectors(recording.values, recording.times, session)
            producer.close(TIMEOUT_SECONDS)
        else:
            with self.box.open_sender(session) as sender:
                sender.send(recording.values, times=recording.times)
        keep_mask = bounds.check(recording.values).keep
        for session_filter, reader in self.rng.sample(self._readers, len(self._readers)):
            if session_filter in (session, ANY_SESSION):
                check_gate_output(reader, recording, keep_mask)
        self.wait_for_status("the gate", lambda status: status["state"] == "gating")


def has_reached_box(reader):
    """Return whether the box has answered a new `reader`, which must get no earlier output."""
    try:
        live = reader.passed(0)
    except TimeoutError as error:
        return "no answer" not in str(error)
    raise AssertionError(f"a new reader got {live} of {live.session}")


def check_gate_output(reader, recording, keep_mask):
    """Assert that the next output of `reader` is the rows of `recording`, passed or dropped."""
    passed_rows = []
    dropped_times = []
    while len(passed_rows) + len(dropped_times) < len(keep_mask):
        live = reader.passed(TIMEOUT_SECONDS)
        assert live.session == recording.session, f"a reader got output of {live.session}"
        passed_rows += live.values.tolist()
        dropped_times += [drop.time for drop in live.dropped]
    assert passed_rows == recording.values[keep_mask].tolist(), (
        f"{len(passed_rows)} vectors passed, expected {keep_mask.sum()} by the session's bounds"
    )
    assert np.array_equal(dropped_times, recording.times[~keep_mask]), "other vectors were dropped"
