import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import outlierbox as ob
from outlierbox.bci.features import FeatureSettings, compute_band_powers
from outlierbox.bci.model import ChannelBaseline, Classifier, Model, SignalSettings
from outlierbox.bci.training import Lda

NAMES = ["C3", "Cz", "C4"]
RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=(50, 3))
MODEL = Model(
    Classifier(
        Lda(np.array(["left", "right"]), RNG.normal(size=(2, 2)), RNG.normal(size=2)),
        RNG.normal(size=(2, 3)),
    ),
    ob.prune(VALUES, names=NAMES).bounds,
    SignalSettings(
        128.0, FeatureSettings(cues={"T1": "left", "T2": "right"}, channels=NAMES, csp=2)
    ),
    ob.prune(np.abs(VALUES), "amplitude", names=NAMES).bounds,
    ChannelBaseline(RNG.normal(size=3), np.cov(VALUES.T)),
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def model_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    MODEL.save(path)
    return path.read_bytes()


@pytest.fixture
def path(tmp_path, model_bytes):
    (tmp_path / "model.json").write_bytes(model_bytes)
    return tmp_path / "model.json"


def iter_entries(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from iter_entries(node[key])


def check_model_file(path):
    """Return whether the file loads. If so it must classify; if not, the error must name it."""
    try:
        model = Model.load(path)
    except ValueError as error:
        assert str(error).startswith(f"{path}: not a readable model file")
        return False
    values = np.ones((1, len(model.bounds.names)))
    assert model.bounds.check(values).keep.shape == (1,)
    with np.errstate(all="ignore"):
        inputs = compute_band_powers([values.T], "log", model.classifier.filters)
        assert model.classifier.lda.predict(inputs)[0] in model.classifier.lda.classes
    return True


def test_save_and_load_preserve_every_value(path):
    loaded = Model.load(path)
    assert loaded.signal == MODEL.signal
    assert loaded.bounds.to_json() == MODEL.bounds.to_json()
    np.testing.assert_array_equal(loaded.classifier.filters, MODEL.classifier.filters)
    assert loaded.amplitude_bounds.to_json() == MODEL.amplitude_bounds.to_json()
    np.testing.assert_equal(vars(loaded.channel_baseline), vars(MODEL.channel_baseline))
    assert json.loads(path.read_bytes())["outlierbox"] == ob.__version__
    for part in "classes", "weights", "biases":
        np.testing.assert_array_equal(
            getattr(loaded.classifier.lda, part), getattr(MODEL.classifier.lda, part)
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "version 4; upgrade"),
        ({"covariance": [[1]]}, "covariance must be 3 rows of 3"),
        ({"format": "outlierbox-bounds"}, "format is 'outlierbox-bounds'"),
        ({"filters": None}, "filters must be 2 rows of 3"),
        ({"weights": [[1, 2], [3]]}, "weights must be 2 rows of 2"),
        ({"biases": [0]}, "1 biases for 2 classes"),
        ({"classes": ["left", "left"]}, "distinct"),
    ],
)
def test_invalid_file_is_rejected_with_cause(path, change, message):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(ValueError, match=message):
        Model.load(path)


def test_mutated_entry_loads_or_is_rejected(path, model_bytes):
    loaded = []

    @settings(max_examples=200)
    @given(st.integers(0, 10_000), JSON_VALUES | st.floats(0.1, 2), st.booleans())
    def check_mutation(entry_index, value, delete):
        document = json.loads(model_bytes)
        entries = list(iter_entries(document))
        container, key = entries[entry_index % len(entries)]
        container[key] = value
        if delete:
            del container[key]
        path.write_text(json.dumps(document))
        loaded.append(check_model_file(path))

    check_mutation()

    assert 0.02 < np.mean(loaded) < 0.9


def test_corrupted_bytes_load_or_are_rejected(path, model_bytes):
    loaded = []

    @settings(max_examples=200)
    @given(st.integers(0, 4000), st.integers(0, 3) | st.integers(0, 2500), st.binary(max_size=3))
    def check_corruption(start, length, replacement):
        path.write_bytes(model_bytes[:start] + replacement + model_bytes[start + length :])
        loaded.append(check_model_file(path))

    check_corruption()

    assert 0.02 < np.mean(loaded) < 0.9
