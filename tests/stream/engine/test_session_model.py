import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from tests.support.session_model import SessionModel


@given(st.randoms(use_true_random=False), st.integers(1, 40))
def test_random_sessions_satisfy_model_invariants(rng, step_count):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        SessionModel(rng, Path(directory)).run_steps(step_count)
