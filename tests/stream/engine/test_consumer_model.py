"""A model of consumers and gate readers under `then_gate`, through crashes of the box."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from outlierbox.stream.protocol.control import Reprune
from tests.support.engine_driver import EngineDriver

LEVELS = {"A": 0, "B": 100, "C": 200}  # no session's vectors pass another's bounds
CONSUMERS = {1: "trainer", 2: "logger"}  # by receiver ID
READERS = {3: "A", 4: "B", 5: ""}  # the session filter of each gate reader


class ConsumerModel:
    def __init__(self, directory):
        self.driver = EngineDriver(directory, "iqr", then_gate=True, history=1)
        self.calibrations = {}  # the batch number of each session's bounds
        self.batch_count = 0
        self.next_numbers = dict.fromkeys(CONSUMERS.values(), 1)
        self.attach_receivers()

    def attach_receivers(self):
        for receiver in CONSUMERS | READERS:
            self.driver.machine.delivery.attach_receiver(receiver, CONSUMERS.get(receiver, ""))

    def send_session(self, session):
        """Calibrate a new session. For a known one, send a vector at every session's level."""
        driver = self.driver
        if session not in self.calibrations:
            driver.send_values(*(LEVELS[session] + step for step in (-1, 0, 1)), session=session)
            driver.send_trigger(ordered=True)
            self.batch_count += 1
            self.calibrations[session] = self.batch_count
        driver.send_values(*LEVELS.values(), session=session)
        outputs = driver.machine.delivery.gate_outputs
        for reader, session_filter in READERS.items():
            values = []
            while outputs.peek_output(reader, session_filter):
                values += outputs.pop_output(reader).passed.to_array().ravel().tolist()
            assert values == ([LEVELS[session]] if session_filter in ("", session) else [])

    def start_calibration(self, session):
        self.driver.send_frame({"type": "calibrate", "session": session})
        self.calibrations.pop(session, None)

    def reprune_batch(self, session):
        number = self.calibrations.get(session)
        if self.driver.machine.delivery.find_by_number(number):
            request = Reprune(batch_number=number, rule="zscore:3")
            self.batch_count += 1
            assert (
                self.driver.machine.reprune_batch(request, self.driver.now).batch
                == self.batch_count
            )

    def consume_batch(self, consumer):
        delivery = self.driver.machine.delivery
        batch = next(delivery.iter_named_batches(consumer, "", self.driver.now), None)
        if self.next_numbers[consumer] > self.batch_count:
            assert batch is None
            return
        assert batch.number == self.next_numbers[consumer]
        delivery.confirm_batch(batch.token, consumer)
        self.next_numbers[consumer] += 1

    def consume_as_default(self, _):
        self.driver.pop_batches()

    def crash_box(self, _):
        self.driver.advance_time(0)
        self.driver.crash_and_restart(1)
        self.attach_receivers()


ACTIONS = st.one_of(
    st.tuples(
        st.sampled_from(["send_session", "start_calibration", "reprune_batch"]),
        st.sampled_from(list(LEVELS)),
    ),
    st.tuples(st.just("send_session"), st.sampled_from(list(LEVELS))),
    st.tuples(
        st.sampled_from(["consume_batch", "consume_as_default", "crash_box"]),
        st.sampled_from(list(CONSUMERS.values())),
    ),
)


@settings(max_examples=25)
@given(st.lists(ACTIONS, min_size=10, max_size=30))
def test_each_consumer_gets_each_batch_and_each_reader_its_session(actions):
    with tempfile.TemporaryDirectory() as directory:
        model = ConsumerModel(Path(directory))
        try:
            for name, argument in actions:
                getattr(model, name)(argument)
            for consumer in [*CONSUMERS.values()] * (model.batch_count + 1):
                model.consume_batch(consumer)
        finally:
            model.driver.machine.release_files()
