"""Bounds files of format version 1 (written by commit 1426fb2), 2 (release 0.2.0) and 3.

`expected.json` holds, for each file, what the code that wrote it made of the rows `X`.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import outlierbox as ob

DATA_DIRECTORY = Path(__file__).parent / "data/bounds"
EXPECTED = json.loads((DATA_DIRECTORY / "expected.json").read_text(encoding="utf-8"))
RESIDUAL_SUFFIX = ", its limit given the other columns"  # added after 0.2.0
VERSION_1_FILES = [name for name in EXPECTED if name.startswith("v1")]
VERSION_2_FILES = [name for name in EXPECTED if name.startswith("v2")]


def read_stored_and_rewritten(file_name):
    path = DATA_DIRECTORY / file_name
    return json.loads(path.read_bytes()), json.loads(ob.Bounds.load(path).to_json())


def assert_contains(actual, expected):
    """Assert that two JSON values are equal, except that `actual` may have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize("file_name", EXPECTED)
def test_loaded_bounds_give_the_recorded_verdict(file_name):
    expected = EXPECTED[file_name]
    bounds = ob.Bounds.load(DATA_DIRECTORY / file_name)
    X = np.array(expected["X"])

    verdict = bounds.check(X, labels=expected["labels"])

    assert verdict.keep.tolist() == expected["keep"]
    assert bounds.check(X).keep.tolist() == expected["keep_without_labels"]
    if file_name in VERSION_2_FILES:
        explanations = [text.replace(RESIDUAL_SUFFIX, "") for text in verdict.explain().values()]
        assert explanations == expected["explanations"]
        np.testing.assert_allclose(verdict.scores, np.array(expected["scores"], float), 1e-9)


@pytest.mark.parametrize("file_name", EXPECTED)
def test_loaded_bounds_have_the_recorded_ranges(file_name):
    bounds = ob.Bounds.load(DATA_DIRECTORY / file_name)
    for label, low, high in EXPECTED[file_name]["ranges"]:
        actual = [[str(limit) for limit in side.tolist()] for side in bounds.range(label)]
        assert actual == [low, high]


@pytest.mark.parametrize("file_name", VERSION_2_FILES)
def test_version_2_is_upgraded_without_loss(file_name):
    stored, rewritten = read_stored_and_rewritten(file_name)
    assert_contains(rewritten, stored | {"version": 3, "outlierbox": ob.__version__})


@pytest.mark.parametrize("file_name", VERSION_1_FILES)
def test_version_1_is_upgraded_without_loss(file_name):
    stored, rewritten = read_stored_and_rewritten(file_name)
    assert_contains(rewritten, stored | {"version": 3})


def test_version_3_keeps_its_keys_and_its_transform():
    stored, rewritten = read_stored_and_rewritten("v3-cv-repair.json")
    expected = json.loads((DATA_DIRECTORY / "v3-cv-repair-expected.json").read_bytes())
    bounds = ob.Bounds.load(DATA_DIRECTORY / "v3-cv-repair.json")

    assert rewritten == stored | {"outlierbox": ob.__version__}
    assert (bounds.rule, bounds.selected_rule, bounds.units) == ("cv", "repair", ["V"] * 4)
    np.testing.assert_allclose(bounds.transform(expected["X"]), expected["transformed"], 1e-9)
