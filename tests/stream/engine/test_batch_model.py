"""Compares one session with a list-based model, under counts, duplicates, garbage and crashes."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import outlierbox as ob
from outlierbox.stream.protocol import codec
from outlierbox.stream.protocol.messages import Vectors
from tests.support.engine_driver import EngineDriver

RULE = "quantile:0.2,0.9"
REJECTED = None  # stands for a rejected vector, which a trigger's count includes
SENDER_ID = 7
VALUE_LISTS = st.lists(st.integers(-50, 50), min_size=1, max_size=6)


def drop_rejected(values):
    return [value for value in values if value is not REJECTED]


class BatchModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.driver = EngineDriver(self.directory, RULE, history=0)
        self.sent_values = []  # since the last batch
        self.pending_counts = []
        self.expected_batches = []  # the number and values of each non-empty one
        self.closed_batch_count = 0
        self.sender_frames = []

    def teardown(self):
        self.driver.machine.release_files()
        shutil.rmtree(self.directory)

    def close_model_batch(self, sent_count):
        self.closed_batch_count += 1
        values = drop_rejected(self.sent_values[:sent_count])
        if values:
            self.expected_batches.append((self.closed_batch_count, values))
        self.sent_values = self.sent_values[sent_count:]

    def update_model(self, new_values=()):
        self.sent_values += new_values
        while self.pending_counts and self.pending_counts[0] <= len(self.sent_values):
            self.close_model_batch(self.pending_counts.pop(0))

    @rule(values=VALUE_LISTS)
    def send_json(self, values):
        self.driver.send_values(*values, label="a")
        self.update_model(values)

    @rule(values=VALUE_LISTS, dtype=st.sampled_from(["f4", "f8"]))
    def send_binary(self, values, dtype):
        frame = codec.encode_binary(Vectors.from_array(np.array(values, dtype)[:, None]))
        codec.write_sequence_header(frame, SENDER_ID, len(self.sender_frames) + 1, is_late=False)
        self.sender_frames.append(frame)
        self.driver.send_frame(frame)
        self.update_model(values)

    @precondition(lambda self: self.sender_frames)
    @rule(data=st.data())
    def send_duplicate(self, data):
        self.driver.send_frame(data.draw(st.sampled_from(self.sender_frames)))

    @rule()
    def send_malformed_then_valid_vector(self):
        self.driver.send_frame({"type": "features", "values": "none"})
        self.update_model([REJECTED])
        self.send_json([0])

    @rule(frame=st.binary(max_size=8))
    def send_garbage(self, frame):
        self.driver.send_frame(frame)

    @rule()
    def send_ordered_trigger(self):
        self.driver.send_trigger(ordered=True)
        self.close_model_batch(len(self.sent_values))
        self.update_model()

    @rule(count=st.integers(0, 9))
    def send_counted_trigger(self, count):
        self.driver.send_trigger(count=count)
        self.pending_counts.append(count)
        self.update_model()

    @rule()
    def reset_batch(self):
        path = self.driver.machine.reset_batch(self.driver.now).path
        self.driver.advance_time(0)
        quarantined_values = np.load(path)["X"].ravel().tolist() if path else []
        assert quarantined_values == drop_rejected(self.sent_values)
        self.sent_values = []
        self.pending_counts = []

    @rule()
    def crash_box(self):
        self.driver.crash_and_restart()

    @rule()
    def receive_batches(self):
        batches = [batch for batch in self.driver.pop_batches() if batch.received]
        for batch, (number, values) in zip(batches, self.expected_batches, strict=True):
            keep_mask = ob.prune(np.reshape(values, (-1, 1)), RULE).keep
            assert (batch.number, batch.received) == (number, len(values))
            assert batch.index.tolist() == np.flatnonzero(keep_mask).tolist()
            assert batch.values.ravel().tolist() == np.array(values)[keep_mask].tolist()
        self.expected_batches = []

    @invariant()
    def check_no_vector_is_lost(self):
        assert self.driver.buffered_count == len(drop_rejected(self.sent_values))
        offered_batches = self.driver.machine.delivery.list_offered_batches()
        offered_numbers = [batch.number for batch in offered_batches if batch.completion.received]
        assert offered_numbers == [number for number, _ in self.expected_batches]
        assert len(list(self.directory.glob("*.log"))) == len(offered_batches) + 1


TestBatchModel = BatchModel.TestCase
