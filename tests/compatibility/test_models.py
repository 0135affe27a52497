"""Model files: version 1 as written by outlierbox 0.1.0, 2 by 0.2.0, and 3 by 0.3.0."""

import json
from pathlib import Path

import numpy as np
import pytest

from outlierbox.bci.model import Model

MODEL_DIRECTORY = Path(__file__).parent / "data" / "model"
VERSION_2_NAMES = ["version2_band_power.json", "version2_erp.json"]


def read_json(path):
    return json.loads(path.read_bytes())


def assert_contains(actual, expected, path="$"):
    """Allow added keys and another release number, but no lost or changed value."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            if key != "outlierbox":
                assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        for index, (item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            assert_contains(item, expected_item, f"{path}[{index}]")
    else:
        assert actual == expected, path


@pytest.mark.parametrize("name", ["version1.json", *VERSION_2_NAMES])
def test_classifier_and_signal_settings_load(name):
    stored = read_json(MODEL_DIRECTORY / name)

    model = Model.load(MODEL_DIRECTORY / name)

    lda, filters = model.classifier.lda, model.classifier.filters
    assert lda.classes.tolist() == stored["classes"]
    assert lda.weights.tolist() == stored["weights"]
    assert lda.biases.tolist() == stored["biases"]
    assert (None if filters is None else filters.tolist()) == stored["filters"]
    assert list(model.bounds.names) == stored["bounds"]["names"]
    assert model.signal.rate == stored["signal"]["rate"]
    for key, value in stored["signal"]["features"].items():
        expected = tuple(value) if key == "band" else value
        assert getattr(model.signal.features, key) == expected, key


@pytest.mark.parametrize("name", VERSION_2_NAMES)
def test_saving_a_loaded_model_keeps_every_stored_value(name, tmp_path):
    Model.load(MODEL_DIRECTORY / name).save(tmp_path / name)

    expected = read_json(MODEL_DIRECTORY / name)
    expected["version"] = 3
    for key in "bounds", "amplitude_bounds":
        if expected.get(key):
            del expected[key]["version"]  # the embedded bounds are upgraded
    assert_contains(read_json(tmp_path / name), expected)


def test_version_3_keys_and_values_are_unchanged(tmp_path):
    stored = read_json(MODEL_DIRECTORY / "version3_filter_bank.json")

    Model.load(MODEL_DIRECTORY / "version3_filter_bank.json").save(tmp_path / "model.json")

    written = read_json(tmp_path / "model.json")
    for document in stored, written:  # each part names the release that wrote it
        for part in document, document["bounds"], document["amplitude_bounds"]:
            del part["outlierbox"]
    assert written == stored


def test_version_3_model_repairs_its_input():
    model = Model.load(MODEL_DIRECTORY / "version3_filter_bank.json")

    repaired = model.bounds.transform([[30.0, 2.0, 3.0, 2.0]])

    assert model.signal.features.bands == [(8, 13), (18, 25)]
    assert model.bounds.names[1] == "C3 18-25 Hz"
    np.testing.assert_allclose(repaired, [[5.3200027, 2.8466763, 3.6533567, 2.5553571]], rtol=1e-6)
