"""What all kinds of sequence share: the step log, waiting for the box, and the final audit."""

import random
import warnings
from contextlib import ExitStack, closing, contextmanager

from tests.support.boxes import TRIGGER, wait_until
from tests.support.socket_model.oracle import Oracle, ReceivedBatch
from tests.support.socket_model.peers import TIMEOUT_SECONDS, RawConsumer, RawProducer


class Sequence:
    """Seeded steps on a box that is idle before and after them.

    Attributes
    ----------
    steps : list of str
        What has been done so far, for the report of a failure.
    batch_count : int
        The number of batches that the sequence has closed.
    """

    BOX_ARGUMENTS = ()

    def __init__(self, box, seed):
        self.box = box
        self.rng = random.Random(seed)
        self.oracle = Oracle(seed)
        self.steps = []
        self.batch_count = 0
        self.exit_stack = ExitStack()
        self._seed = seed
        self._name_count = 0

    def run_steps(self):
        """Run the sequence, and raise AssertionError at the first violated invariant."""
        raise NotImplementedError

    def choose_weighted(self, weights):
        """Return a random key of `weights`."""
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def make_name(self, prefix):
        """Return a name that no other sequence uses."""
        self._name_count += 1
        return f"{prefix}{self._seed}-{self._name_count}"

    def wait_for_status(self, description, predicate):
        """Return the first status that satisfies `predicate`. An unexpected refusal fails."""
        status = {}

        def poll_status():
            status.update(self.box.get_status())
            return status["refused"] > self.box.expected_refusal_count or predicate(status)

        try:
            wait_until(poll_status, TIMEOUT_SECONDS)
        except AssertionError:
            keys = ["state", "session", "buffered", "batches", "undelivered", "refused"]
            summary = {key: status[key] for key in [*keys, "last_error"]}
            raise AssertionError(f"timeout waiting for {description}: {summary}") from None
        assert status["refused"] <= self.box.expected_refusal_count, (
            f"unexpected refusal while waiting for {description}: {status['last_error']}"
        )
        return status

    def restart_box(self, is_clean):
        self.steps.append("stop and start the box" if is_clean else "kill and start the box")
        self.box.restart(is_clean)

    def open_raw_producer(self, is_binary, is_immediate=False):
        producer = RawProducer(self.box, self.rng, is_binary, is_immediate)
        return self.exit_stack.enter_context(closing(producer))

    def open_raw_consumer(self, roles=("features_out", "stimulations_out")):
        roles = self.rng.sample(roles, len(roles))
        consumer = RawConsumer(self.box, roles, self.handle_notification)
        return self.exit_stack.enter_context(closing(consumer))

    def open_sender(self, session):
        return self.exit_stack.enter_context(self.box.open_sender(session))

    def open_receiver(self, **options):
        return self.exit_stack.enter_context(self.box.open_receiver(**options))

    def send_raw_trigger(self, producer, recording, kind, count, is_named=True):
        producer.send_message(
            "features_in" if "inline" in kind else "stimulations_in",
            **self.rng.choice([TRIGGER, {"type": "trigger"}]),
            count=count if "count" in kind else None,
            time=recording.times[-1] if kind == "time" else None,
            session=recording.session if is_named else None,
        )

    def handle_notification(self, notification):
        self.oracle.check_named_files(notification.get("message", ""))

    @contextmanager
    def capture_warnings(self):
        """Yield a list that gets the text of each warning, and check the files that they name."""
        messages = []
        with warnings.catch_warnings(record=True, action="always") as records:
            yield messages
        messages += [str(record.message) for record in records]
        for message in messages:
            self.oracle.check_named_files(message)

    def check_python_batch(self, fetch_batch, expected):
        """Check the `ob.Batch` that the call `fetch_batch()` returns."""
        with self.capture_warnings() as messages:
            batch = fetch_batch()
        indices, rows = batch.index.tolist(), batch.values.tolist()
        actual = ReceivedBatch(batch.number, batch.session, batch.received, indices, rows, messages)
        self.oracle.check_batch(actual, expected)

    def check_raw_batch(self, consumer, expected):
        """Read a completion and `count` vectors, as docs/protocol.md tells a consumer to."""
        completion = consumer.read_completion()
        batch_numbers, indices, rows = consumer.read_vectors(completion["count"])
        self.oracle.check_named_files(completion.get("warning") or "")
        assert batch_numbers <= {completion["batch"]}, (
            f"vectors of batches {batch_numbers} under the completion of {completion['batch']}"
        )
        actual = ReceivedBatch(
            completion["batch"],
            completion.get("session"),
            completion["received"],
            indices,
            rows,
            [completion.get("warning") or ""],
        )
        self.oracle.check_batch(actual, expected)

    def drain_notifications(self, consumer):
        """Read all notifications, up to that of a reset. None of them may be a completion."""
        while self.box.send_request(type="reset")["path"]:
            pass
        while True:
            message = consumer.read_notification()
            assert "batch" not in message, f"a completion without a trigger: {message}"
            if message["type"] == "reset" and message.get("requested") and not message["path"]:
                return

    def delete_set_aside_files(self):
        for path in self.list_set_aside_files():
            path.unlink()

    def list_set_aside_files(self):
        return list(self.box.state_directory.glob("set-aside/*.npz"))
