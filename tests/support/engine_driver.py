"""Drives a `BoxStateMachine` with encoded frames and a simulated clock."""

import json
import shutil

import numpy as np

from outlierbox.stream.clients.batch import assemble_batch
from outlierbox.stream.engine.settings import Settings
from outlierbox.stream.engine.state_machine import BoxStateMachine
from outlierbox.stream.protocol import codec
from outlierbox.stream.protocol.identifiers import UNKNOWN_PRODUCER
from outlierbox.stream.protocol.messages import Error
from outlierbox.stream.storage.journal import Journal
from tests.support.boxes import TRIGGER, make_features_message

KEEP_ALL_RULE = "quantile:0,1"


class EngineDriver:
    """A state machine with one connected raw-socket producer.

    Its journal is in `directory`, or else in memory. The wall clock is `now + clock_offset`.
    """

    def __init__(self, directory=None, rule=KEEP_ALL_RULE, **settings):
        self.directory = directory
        self.settings = Settings(rule, **settings)
        self.now = 1000.0
        self.clock_offset = 1.7e9
        self.producer = -1
        self._start_machine()

    @property
    def buffered_count(self):
        return self.machine.get_status().buffered_count

    def crash_and_restart(self, outage_seconds=0):
        self.machine.release_files()
        self.now += outage_seconds
        self._start_machine()

    def replace_producer(self, gap_seconds):
        """Disconnect the producer, and connect another one `gap_seconds` later."""
        self.machine.disconnect_producer(self.producer, self.now)
        self.advance_time(0)
        self.advance_time(gap_seconds)
        self.producer -= 1
        self.machine.connect_producer(self.producer, self.now)

    def send_frame(self, frame, ordered=True):
        """Send bytes, or a dict as JSON, on the feature socket if `ordered`."""
        if isinstance(frame, dict):
            frame = json.dumps(frame).encode()
        ((message, sender_id, sequence),) = codec.decode_frames([frame], self.settings)
        producer = sender_id or (self.producer if ordered else UNKNOWN_PRODUCER)
        self.machine.handle_message(message, self.now, producer, sequence, ordered)
        self.machine.advance_time(self.now)

    def send_values(self, *values, **fields):
        """Send a one-column JSON vector for each of `values`."""
        for value in values:
            self.send_frame(make_features_message([value], **fields))

    def send_trigger(self, ordered=False, **fields):
        self.send_frame(TRIGGER | fields, ordered)

    def advance_time(self, seconds, has_backlog=False):
        self.now += seconds
        self.machine.advance_time(self.now, has_backlog)

    def pop_batches(self, session=""):
        """Receive and confirm all available batches."""
        delivery = self.machine.delivery
        batches = []
        while batch := delivery.get_next_batch(session):
            batches.append(assemble_batch(batch.completion, batch.iter_parts(), batch.details))
            delivery.confirm_batch(batch.token)
        return batches

    def pop_batch_values(self, session=""):
        """Like `pop_batches`, but return each batch as a flat list of values."""
        return [batch.values.ravel().tolist() for batch in self.pop_batches(session)]

    def pop_notifications(self, notification_type=object):
        """Empty the notification queue, and return its entries of `notification_type`."""
        notifications = self.machine.notifications.pop_all()
        return [entry for entry in notifications if isinstance(entry, notification_type)]

    def pop_errors(self):
        return [error.message for error in self.pop_notifications(Error)]

    def _start_machine(self):
        self.machine = BoxStateMachine(
            self.settings, Journal(self.directory), self.now, lambda: self.now + self.clock_offset
        )
        self.machine.connect_producer(self.producer, self.now)


def load_quarantine_files(state_directory, kind="calibration"):
    """Return the arrays of each quarantine file of `kind`, in the order of their names."""
    paths = sorted(state_directory.glob(f"set-aside/{kind}-*.npz"))
    return [dict(np.load(path)) for path in paths]


def copy_journal(source, destination):
    """Copy all but the lock file. The default `copy2` needs CopyFile2, which Wine 8 lacks."""
    ignore = shutil.ignore_patterns("lock")
    return shutil.copytree(source, destination, ignore=ignore, copy_function=shutil.copyfile)
