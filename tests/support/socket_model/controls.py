"""Sequences that also control the running box, and read its batches through named consumers."""

from bisect import insort
from contextlib import suppress
from functools import partial
from operator import attrgetter

import outlierbox as ob
from tests.support.socket_model.batches import BatchSequence
from tests.support.socket_model.oracle import prune_silently
from tests.support.socket_model.peers import TIMEOUT_SECONDS

RULES = ["quantile:0.1,0.9", "zscore:2", "iqr", "auto", "none"]
# All sequences on a box use the same consumers, so a batch that one gets twice fails the next.
CONSUMER_NAMES = ["trainer", "logger"]
MAX_REPRUNED_AGE = 5  # in batches, well within the history


class NamedConsumer:
    """The batches that a consumer must still get, and its `Receiver` while it has one."""

    def __init__(self, name):
        self.name = name
        self.unread = []
        self.unconfirmed = None
        self.receiver = None

    def close_receiver(self, has_failed):
        with suppress(InterruptedError), self.receiver:
            if has_failed:
                raise InterruptedError
        if has_failed and self.unconfirmed:
            insort(self.unread, self.unconfirmed, key=attrgetter("number"))
        self.receiver = self.unconfirmed = None


class ControlSequence(BatchSequence):
    """The rule must survive a kill, and each consumer must get each batch once."""

    def __init__(self, box, seed):
        super().__init__(box, seed)
        self._named_consumers = [NamedConsumer(name) for name in CONSUMER_NAMES]

    def get_step_weights(self):
        return super().get_step_weights() | {
            self.record_with_rule_change: 5,
            self.record_with_restore: 3,
            self.reprune_batch: 5,
            self.read_as_named_consumer: 6,
            self.send_invalid_command: 1,
        }

    def record_with_rule_change(self):
        """Change the rule during a recording, and sometimes kill the box right after that."""
        recording, first_part, second_part = self.make_split_recording()
        self.rule = self.rng.choice(RULES)
        is_raw = self.rng.random() < 0.5
        self.steps.append(f"Sender: {first_part}, rule {self.rule} ({is_raw=}), {second_part}")
        with self.capture_warnings(), self.box.open_sender(recording.session) as sender:
            self.send_rows(sender, first_part)
            if is_raw:
                self.run_command(type="set_rule", rule=self.rule)
            else:
                sender.set_rule(self.rule)
            if self.rng.random() < 0.1:
                self.restart_box(is_clean=False)
            self.send_rows(sender, second_part)
            summary = sender.trigger(wait=True)
        self.expect_batch(recording)
        kept_count = prune_silently(recording.values, self.rule).keep.sum()
        expected = self.batches[-1].number, len(recording.values), kept_count
        assert (summary.number, summary.received, summary.kept) == expected, (
            f"got {summary}, expected {expected}"
        )

    def record_with_restore(self):
        """Reset a recording, and restore its file before or after the rest has come."""
        recording, first_part, second_part = self.make_split_recording()
        restores_first = self.rng.random() < 0.5
        self.steps.append(f"raw: {first_part}, reset, {second_part}; {restores_first=}")
        producer = self.open_raw_producer(is_binary=self.rng.random() < 0.3)
        self.send_rows(producer, first_part)
        self.wait_until_buffered(first_part)
        restore_file = partial(self.run_command, type="restore", path=self.reset_buffer(first_part))
        if restores_first:
            restore_file()
        self.send_rows(producer, second_part)
        if not restores_first:
            self.wait_until_buffered(second_part)
            restore_file()
        self.finish_raw_recording(producer, recording)

    def reprune_batch(self):
        if not self.batches:
            self.record_with_senders()
            self.wait_for_batches()
        source = self.rng.choice(self.batches[-MAX_REPRUNED_AGE:])
        rule = self.rng.choice(RULES)
        is_python = isinstance(self.consumer, ob.Receiver) and not self.undelivered
        self.steps.append(f"reprune batch {source.number} with {rule}, {is_python=}")
        self.expect_batch(source.recording, source.may_be_partial)
        self.batches[-1].rule = rule
        if is_python:
            reprune = partial(self.consumer.reprune_batch, source.number, rule)
            self.check_python_batch(reprune, self.undelivered.pop())
        else:
            completion = self.run_command(type="reprune", number=source.number, rule=rule)
            assert completion["completion"]["source_batch"] == source.number, completion

    def send_invalid_command(self):
        """The following steps show that it has changed nothing."""
        command = self.rng.choice(
            [
                {"type": "set_rule", "rule": "nonsense"},
                {"type": "set_rule", "rule": "none", "unknown_field": 1},
                {"type": "reprune", "number": 10**9, "rule": "none"},
                {"type": "restore", "path": "missing.npz"},
            ]
        )
        self.steps.append(f"send {command}")
        reply = self.box.send_request(**command)
        assert reply["type"] == "error", reply

    def run_command(self, **command):
        reply = self.box.send_request(**command)
        assert reply["type"] != "error", reply
        return reply

    def restart_box(self, is_clean):
        super().restart_box(is_clean)
        if is_clean:  # the command line's rule applies again
            self.rule = self.box.get_status()["settings"]["rule"]

    def expect_batch(self, recording, may_be_partial=False):
        super().expect_batch(recording, may_be_partial)
        for consumer in self._named_consumers:
            consumer.unread.append(self.batches[-1])

    def resend_batch(self, batch):
        """A resent batch is for every consumer, also for one that has confirmed it."""
        super().resend_batch(batch)
        for consumer in self._named_consumers:
            if batch not in [*consumer.unread, consumer.unconfirmed]:
                insort(consumer.unread, batch, key=attrgetter("number"))

    def read_as_named_consumer(self):
        """Read some batches, and then close, fail, or stall during the following steps."""
        consumer = self.rng.choice(self._named_consumers)
        count = self.rng.randint(0, len(consumer.unread))
        ending = self.choose_weighted({"closes": 2, "stalls": 2, "fails": 1})
        self.steps.append(f"consumer {consumer.name} reads {count} batches, and {ending}")
        self.read_named_batches(consumer, count)
        if ending != "stalls":
            consumer.close_receiver(has_failed=ending == "fails")

    def read_named_batches(self, consumer, count):
        consumer.receiver = consumer.receiver or self.open_receiver(consumer=consumer.name)
        for _ in range(count):
            consumer.unconfirmed = consumer.unread.pop(0)
            receive = partial(consumer.receiver.receive, TIMEOUT_SECONDS)
            self.check_python_batch(receive, consumer.unconfirmed)

    def audit_box(self):
        for consumer in self._named_consumers:
            self.steps.append(f"consumer {consumer.name} reads all remaining batches")
            self.read_named_batches(consumer, len(consumer.unread))
            consumer.close_receiver(has_failed=False)
        super().audit_box()
