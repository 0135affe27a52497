import json

import numpy as np
import pandas as pd
import pytest

import outlierbox as ob

VERSION_1 = {
    "format": "outlierbox-bounds",
    "version": 1,
    "names": ["C3", "id", "C4"],
    "exempt": [1],
    "ignore_nan": False,
    "stages": [
        {
            "rule": "iqr:1.5",
            "shared": None,
            "classes": [
                {"label": "left", "limits": {"type": "ranges", "low": [0, 0], "high": [1, None]}},
                {"label": "right", "limits": {"type": "ranges", "low": [5, 0], "high": [6, 1]}},
            ],
        }
    ],
}


@pytest.fixture
def bounds():
    return ob.Bounds.from_json(json.dumps(VERSION_1).encode())


@pytest.mark.parametrize("rule", ["quantile:0,0.9", "quantile:0,1", "auto+mahalanobis"])
@pytest.mark.parametrize("per_class", [False, True])
def test_saved_bounds_reproduce_verdict(rule, per_class, tmp_path):
    X = np.random.default_rng(0).standard_t(3, (400, 3)).astype(np.float32)
    X[7, 0] = np.nan
    labels = np.arange(400) % 3
    verdict = ob.prune(X, rule, labels=labels, per_class=per_class, names="abc", exempt=["b"])
    verdict.bounds.save(tmp_path / "bounds.json")
    reloaded = ob.Bounds.load(tmp_path / "bounds.json").check(X, labels=labels)
    np.testing.assert_array_equal(reloaded.keep, verdict.keep)
    assert reloaded.explain() == verdict.explain()


def test_unlabelled_row_passes_if_any_class_accepts_it(bounds):
    X = [[0.5, 99, 7], [5.5, 99, 0.5], [5.5, 99, 7], [3, 99, 0.5]]
    assert bounds.check(X).keep.tolist() == [True, True, False, False]
    assert bounds.check(X, labels=["left"] * 4).keep.tolist() == [True, False, False, False]
    assert bounds.check(X, labels=["right", "rest", None, "right"]).explain() == {
        0: "C3 = 0.5 is below 5; C4 = 7 is above 1",
        2: "C3 = 5.5 is above 1",
        3: "C3 = 3 is below 5",
    }
    assert bounds.low.tolist() == [0, -np.inf, 0]
    assert bounds.range("right")[1].tolist() == [6, np.inf, 1]


def test_check_rejects_mismatched_columns(bounds):
    with pytest.raises(ValueError, match="column 0 is 'C4' in the data but 'C3' in the bounds"):
        bounds.check(pd.DataFrame({"C4": [1], "id": [1], "C3": [1]}))
    with pytest.raises(ValueError, match="3 columns, the data 2"):
        bounds.check([[1, 2]])


def test_mislabelled_cannot_be_saved(tmp_path):
    bounds = ob.prune(np.eye(4), "auto+mislabelled", labels=[0, 1, 0, 1]).bounds
    with pytest.raises(ValueError, match="cannot be saved"):
        bounds.save(tmp_path / "bounds.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"version": 4}, "upgrade outlierbox"),
        ({"format": "model"}, "format is 'model'"),
        ({"exempt": []}, "limits for 3 columns"),
        ({"stages": []}, "length >= 1"),
    ],
)
def test_invalid_file_raises_with_cause(overrides, cause, tmp_path):
    (tmp_path / "bounds.json").write_text(json.dumps(VERSION_1 | overrides))
    with pytest.raises(ValueError, match=f"bounds.json: .*{cause}"):
        ob.Bounds.load(tmp_path / "bounds.json")
