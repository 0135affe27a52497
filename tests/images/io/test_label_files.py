import numpy as np
import pytest
from PIL import Image

from outlierbox.images import image_stats

VOC = """<annotation><object><name>cat</name>
<part><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>
<bndbox><ymin>20</ymin><xmin>10</xmin><xmax>50.5</xmax><ymax>60</ymax></bndbox>
</object></annotation>"""


def read_corners(root, label_name, text):
    """Return the pixel corners of the boxes that `text` gives to an image of 100 × 100."""
    (root / "images").mkdir()
    Image.new("L", (100, 100)).save(root / "images" / "a.png")
    (root / label_name).parent.mkdir(exist_ok=True)
    (root / label_name).write_text(text)
    return image_stats(root / "images", per_box=True).boxes.corners.round(6).tolist()


@pytest.mark.parametrize(
    "numbers",
    [
        "0.7 0.7 0.2 0.2 0.9",  # score
        "0.7 0.7 0.2 0.2 0.9 1",  # score, track
        "0.7 0.7 0.2 0.2 0.62 0.66 0 0 0.71 0.79",  # 2-D key points
        "0.7 0.7 0.2 0.2 0.62 0.66 2 0.71 0.79 1",  # key points with visibility
        "0.7 0.7 0.2 0.2 0.62 0.66 0.9",  # a key point with confidence
        "0.8 0.8 0.6 0.8 0.6 0.6 0.8 0.6",  # polygon
        "0.8 0.8 0.6 0.8 0.6 0.6 0.8 0.6 0.35",  # polygon, score
        "0.8 0.8 0.6 0.8 0.6 0.6 0.8 0.6 0.35 12",  # polygon, score, track
    ],
)
def test_yolo_line_gives_its_box(tmp_path, numbers):
    assert read_corners(tmp_path, "labels/a.txt", f"0 {numbers}") == [[60, 60, 80, 80]]


def test_first_track_id_is_no_vertex_of_a_polygon(tmp_path):
    lines = "\n".join(f"0 .6 .6 .8 .6 .8 .8 .6 .8 .93 {track_id}" for track_id in (1, 2))

    assert read_corners(tmp_path, "labels/a.txt", lines) == [[60, 60, 80, 80]] * 2


@pytest.mark.parametrize(
    ("yaml_text", "expected"),
    [("kpt_shape: [2, 2]", [20, 20, 80, 80]), ("names: [cat]", [40, 40, 60, 60])],
)
def test_dataset_yaml_decides_an_ambiguous_line(tmp_path, yaml_text, expected):
    (tmp_path / "data.yaml").write_text(yaml_text)

    assert read_corners(tmp_path, "labels/a.txt", "0 .5 .5 .6 .6 .4 .6 .4 .4") == [expected]


@pytest.mark.parametrize("label_name", ["images/a.xml", "Annotations/a.xml"])
def test_voc_file_gives_object_boxes(tmp_path, label_name):
    assert read_corners(tmp_path, label_name, VOC) == [[10, 20, 50.5, 60]]


def test_incomplete_voc_box_is_rejected(tmp_path):
    with pytest.raises(ValueError, match=r"a\.xml cannot be read as Pascal VOC .*no ymin"):
        read_corners(tmp_path, "images/a.xml", VOC.replace("<ymin>20</ymin>", ""))


@pytest.mark.parametrize(("ink", "background"), [(0, 255), (255, 0)])
def test_transparent_drawing_is_measured_on_a_background(ink, background):
    is_ink = np.random.default_rng(0).random((32, 32)) < 0.2
    transparent = np.dstack([np.full((32, 32, 3), ink), 255 * is_ink]).astype(np.uint8)
    opaque = np.dstack([np.where(is_ink, ink, background)] * 3).astype(np.uint8)

    stats = image_stats([transparent, opaque])

    for metric in "mean", "std", "entropy":
        assert stats[metric][0] == pytest.approx(stats[metric][1])
