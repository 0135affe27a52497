"""Verdicts are independent of memory layout and of the thread pool."""

import os
import subprocess
import sys

import numpy as np
import pytest

import outlierbox as ob

pytestmark = pytest.mark.filterwarnings("ignore::outlierbox.PruningWarning")


@pytest.mark.parametrize("rule", ["quantile", "iqr", "modzscore", "keep"])
@pytest.mark.parametrize("shape", [(203, 27), (1409, 31), (4421, 64)])
def test_verdict_is_independent_of_memory_layout(rule, shape):
    X = np.random.default_rng(0).standard_t(9, shape)
    X[-1, -1], X[-2, 0], X[3, 5] = 99, np.nan, -np.inf
    expected = ob.prune(np.asfortranarray(X), rule)
    low, high = expected.bounds.range()

    for array in X, X.repeat(2, axis=1)[:, ::2]:
        verdict = ob.prune(array, rule)
        np.testing.assert_array_equal(verdict.bounds.range(), (low, high))
        np.testing.assert_array_equal(verdict.keep, ((low <= X) & (high >= X)).all(axis=1))
        np.testing.assert_array_equal(verdict.scores, expected.scores)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (0, 2, 1), (1, 0, 2)])
def test_amplitudes_are_independent_of_axis_order(order):
    epochs = np.random.default_rng(0).integers(-30_000, 30_000, (301, 7, 130), np.int16)
    stored = epochs.transpose(order).copy().transpose(np.argsort(order))

    amplitudes = ob.prune(stored, "amplitude").table.to_array()

    np.testing.assert_array_equal(amplitudes, np.ptp(epochs.astype(float), axis=2))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_pruning_works_after_fork():
    program = (
        "import os, numpy, outlierbox; X = numpy.random.default_rng(0).random((9000, 64))\n"
        "keep = outlierbox.prune(X, 'iqr').keep\n"
        "if not os.fork(): os._exit(int((outlierbox.prune(X, 'iqr').keep != keep).any()))\n"
        "assert os.wait()[1] == 0"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
