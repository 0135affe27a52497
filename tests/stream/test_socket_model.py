from contextlib import closing

from tests.support.socket_model.runner import SequenceRunner

SEQUENCE_COUNT = 16


def test_seeded_sequences_satisfy_model_invariants():
    with closing(SequenceRunner()) as runner:
        for seed in range(SEQUENCE_COUNT):
            failure = runner.run_sequence(seed).failure
            assert failure is None, failure
