import numpy as np
import pandas as pd
import polars as pl
import pytest

import outlierbox as ob
from outlierbox.formats.tables import ReadOptions, open_table
from outlierbox.formats.tables.pruning import prune_table


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {
        "time": np.arange(400) / 4,
        "C3": rng.normal(size=400),
        "C4": rng.normal(size=400),
        "label": np.where(np.arange(400) % 20, 1, 2),
        "trial": np.arange(400) // 4,
        "operator": "Ada",
    }
    columns["C4"][7] = 50
    return pd.DataFrame(columns, index=np.arange(400) + 1000)


@pytest.mark.parametrize("use_polars", [False, True])
def test_frame_gets_the_verdict_of_its_file(frame, tmp_path, use_polars):
    path = tmp_path / "table.csv"
    frame.to_csv(path, index=False)
    options = {"per_class": True, "whole_groups": True}
    expected = prune_table(open_table(path, ReadOptions()), "zscore", **options).verdict

    verdict = ob.prune(pl.read_csv(path) if use_polars else frame, "zscore", **options)

    assert list(verdict.bounds.names) == ["C3", "C4"]
    assert verdict.summary() == expected.summary()
    np.testing.assert_array_equal(verdict.keep, expected.keep)
    assert "passed through: time (clock); label (label)" in repr(verdict)


def test_dask_frame_gets_the_same_roles(frame):
    dd = pytest.importorskip("dask.dataframe", exc_type=ImportError)
    verdict = ob.prune(dd.from_pandas(frame, npartitions=2), "zscore")
    assert verdict.summary() == ob.prune(frame, "zscore").summary()


def test_bounds_select_their_columns_from_a_frame(frame):
    verdict = ob.prune(frame, "zscore+repair", exempt=["time", 1])
    assert verdict.bounds.evaluated_columns.tolist() == [1]
    np.testing.assert_array_equal(verdict.bounds.check(frame).keep, verdict.keep)
    transformed = verdict.bounds.transform(frame)
    np.testing.assert_array_equal(transformed[verdict.keep], verdict.get_values())


def test_names_make_every_column_a_feature(frame):
    numeric = frame[["time", "label"]]
    with pytest.raises(ValueError, match=r"pass names=X\.columns"):
        ob.prune(numeric)
    assert ob.prune(numeric, names=numeric.columns).bounds.names == ["time", "label"]


def test_empty_frame_and_boolean_labels(frame):
    assert ob.prune(frame[["C3", "C4"]][:0]).bounds.names == ["C3", "C4"]
    assert ob.prune(frame.assign(label=frame["label"] == 2)).labels.classes == [False, True]


def test_row_with_only_an_event_stays_in_the_keep_mask(frame):
    frame["marker"] = ""
    frame["C3"] = frame["C3"].astype("Float64")
    frame.loc[1003, ["C3", "C4", "marker"]] = [pd.NA, np.nan, "cue"]
    assert ob.prune(frame, "zscore:6").discarded.tolist() == [3, 7]


def test_verdict_tables_have_one_row_per_input_row(frame):
    verdict = ob.prune(frame, "zscore:6")
    table = verdict.to_pandas()
    assert table.index.equals(frame.index)
    assert table["label"].equals(frame["label"])
    assert table.loc[~table["keep"], "reason"].to_dict() == {1007: verdict.explain()[7]}
    assert verdict.to_polars().to_dict(as_series=False) == table.to_dict("list")


def test_faults_convert_to_a_frame(frame):
    faults = pd.DataFrame(ob.prune(frame, "zscore:6").faults())
    assert faults[["row", "column", "value"]].to_numpy().tolist() == [[7, 1, 50]]


@pytest.mark.parametrize("rule", ["quantile", "auto", "repair", "none"])
def test_reprs_are_short(rule):
    verdict = ob.prune(np.random.default_rng(0).standard_t(3, (300, 64)), rule)
    assert repr(verdict.bounds).endswith("and 56 more")
    assert max(len(repr(item)) for item in (verdict, verdict.bounds, verdict.faults())) < 700


@pytest.mark.parametrize("pass_labels", [False, True])
def test_compare_trains_only_on_features(frame, pass_labels):
    labels = frame["label"]
    expected = ob.compare(
        frame[["C3", "C4"]].to_numpy(), labels, groups=frame["trial"], rules="iqr"
    )

    comparison = ob.compare(frame, labels if pass_labels else None, rules="iqr")

    assert comparison.to_dict() == expected.to_dict()
    assert "label (label)" in repr(comparison)


@pytest.mark.parametrize("keys", [[8.0, 12.5], [0, 1], [("C3", "alpha"), ("C3", "beta")]])
def test_bounds_select_columns_whose_names_are_not_text(frame, keys):
    frame = frame[["C3", "C4", "label"]].set_axis(pd.Index([*keys, "label"], object), axis=1)
    verdict = ob.prune(frame, "zscore")
    np.testing.assert_array_equal(verdict.bounds.check(frame).keep, verdict.keep)


def test_missing_column_is_named(frame):
    with pytest.raises(ValueError, match="no column C4"):
        ob.prune(frame, "zscore").bounds.check(frame.drop(columns="C4"))
