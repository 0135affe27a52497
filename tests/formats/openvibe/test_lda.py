from xml.etree import ElementTree

import numpy as np
import pytest

from outlierbox.formats.openvibe import read_lda, write_lda
from tests.support.corruption import corrupt_bytes, fuzz_reader

WEIGHTS = np.array([[1 / 3, -2], [1e-12, 3]])
BIASES = np.array([0.25, -0.5])
LABELS = ["OVTK_StimulationId_Label_01", "OVTK_StimulationId_Label_02"]


def test_weights_are_written_exactly(tmp_path):
    path = tmp_path / "lda.cfg"
    write_lda(path, [769, 770], WEIGHTS, BIASES)
    assert "<Weights>0.3333333333333333 -2.0</Weights>" in path.read_text()
    _, weights, biases = read_lda(path)
    assert (weights == WEIGHTS).all()
    assert (biases == BIASES).all()


@pytest.mark.parametrize(
    ("classes", "stimulations"),
    [
        (["769", "ovtk_gdf_right"], ["OVTK_GDF_Left", "OVTK_GDF_Right"]),
        (np.array([99998, 99999]), ["99998", "99999"]),
        (["T1", "<T2>"], LABELS),
        ([-1, 1], LABELS),
        (["769", "OVTK_GDF_Left"], LABELS),
    ],
)
def test_classes_get_distinct_stimulations(tmp_path, classes, stimulations):
    assert write_lda(tmp_path / "lda.cfg", classes, WEIGHTS, BIASES) == stimulations
    assert read_lda(tmp_path / "lda.cfg")[0] == stimulations


@pytest.mark.parametrize("weights", [WEIGHTS[:1], WEIGHTS[0], WEIGHTS * np.nan])
def test_invalid_weights_are_rejected(tmp_path, weights):
    with pytest.raises(ValueError, match="weights"):
        write_lda(tmp_path / "lda.cfg", [1, 2], weights, BIASES)


def test_corrupt_file_never_crashes_reader(tmp_path):
    path = tmp_path / "lda.cfg"
    write_lda(path, [1, 2], WEIGHTS, BIASES)
    for classes, weights, biases in fuzz_reader(read_lda, path, corrupt_bytes(path.read_bytes())):
        assert len(classes) == len(weights) == len(biases)


@pytest.mark.parametrize(
    ("name", "first_weights", "biases"),
    [
        ("lda.cfg", [147.5835, 144.9614], [-364.15, -364.47]),
        ("lda-shrinkage.cfg", [145.1625, 142.5352], [-358.128, -358.435]),
    ],
)
def test_export_matches_openvibe_structure(shared, tmp_path, name, first_weights, biases):
    def list_elements(path):
        return [
            (element.tag, *map(element.get, ["class-id", "version", "FormatVersion"]))
            for element in ElementTree.parse(path).iter()
        ]

    reference_path = shared / "openvibe/files/generated" / name
    lda = read_lda(reference_path)
    assert lda[0] == ["OVTK_GDF_Left", "OVTK_GDF_Right"]
    assert (lda[1][:, 0].tolist(), lda[2].tolist()) == (first_weights, biases)
    write_lda(tmp_path / name, *lda)
    assert list_elements(tmp_path / name) == list_elements(reference_path)
