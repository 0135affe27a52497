import pytest

pytest.importorskip("dask")

import os
from functools import partial

import dask.array as da
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import outlierbox as ob
from tests.support.tables import table_strategy

RULES = ["quantile", "quantile:0.25,0.75,linear", "modzscore", "iqr", "keep", "auto"]
X = np.random.default_rng(0).lognormal(size=(24_000, 8))


def assert_same_verdict(verdict, expected):
    assert np.array_equal(verdict.keep, expected.keep)
    np.testing.assert_allclose(verdict.bounds.high, expected.bounds.high, rtol=1e-12)


@settings(max_examples=25)
@given(table_strategy(), st.sampled_from(RULES), st.integers(1, 5), st.integers(1, 3))
def test_any_chunking_matches_in_memory_verdict(values, rule, row_chunk_count, column_chunk_count):
    chunks = len(values) // row_chunk_count + 1, values.shape[1] // column_chunk_count + 1

    assert_same_verdict(ob.prune(da.from_array(values, chunks), rule), ob.prune(values, rule))


def test_unknown_and_empty_chunks_are_supported():
    is_selected = np.arange(len(X)) % 12_000 > 7000
    array = da.from_array(X, (3000, 8))[da.from_array(is_selected, 3000)]

    assert_same_verdict(ob.prune(array), ob.prune(X[is_selected]))
    assert np.isnan(array.shape[0])


def test_masked_values_are_missing():
    masked = np.ma.masked_greater(X[:500], 9)

    assert_same_verdict(ob.prune(da.from_array(masked, 100, asarray=False)), ob.prune(masked))


def test_four_dimensions_are_rejected():
    with pytest.raises(ValueError, match=r"shape \(2, 3, 4, 5\)"):
        ob.prune(da.zeros((2, 3, 4, 5)))


@pytest.mark.parametrize("rule", [*RULES, "zscore", "adaptive"])
def test_cluster_matches_in_memory_verdict(dask_client, rule):
    options = {"labels": np.arange(len(X)) % 2, "per_class": rule == "iqr", "exempt": [3]}
    expected = ob.prune(X, rule, **options)

    with dask_client.as_current():
        verdict = ob.prune(da.from_array(X, (8000, 4)), rule, **options)

        assert_same_verdict(verdict, expected)
        assert verdict.reasons() == expected.reasons()


def test_killed_worker_does_not_change_verdict(dask_client, tmp_path):
    def exit_on_second_read(directory, block, block_id):
        if block_id[0] == 2:
            (directory / f"read {len(list(directory.iterdir()))}").write_text(
                str(os.getpid()), "ascii"
            )
            if len(list(directory.iterdir())) == 2:
                os._exit(1)
        return block

    array = da.from_array(X, (6000, 8))
    array = array.map_blocks(partial(exit_on_second_read, tmp_path), meta=X[:0])

    with dask_client.as_current():
        assert_same_verdict(ob.prune(array), ob.prune(X))

    killed_pid, replacement_pid = (
        (tmp_path / f"read {number}").read_text("ascii") for number in (1, 2)
    )
    assert killed_pid != replacement_pid


@pytest.mark.parametrize("rule", ["amplitude", "amplitude:peak=3.5"])
def test_epochs_match_in_memory_verdict(rule):
    epochs = np.random.default_rng(0).normal(size=(60, 4, 50))
    epochs[9, 1, 7] = 30
    verdict = ob.prune(da.from_array(epochs, (25, 2, 20)), rule)
    assert 9 in verdict.discarded
    assert verdict.explain() == ob.prune(epochs, rule).explain()
