"""Bounding boxes from data set targets and annotation files."""

import json
from pathlib import Path

import numpy as np
import pytest

from outlierbox.cli.images import images
from outlierbox.images import Outliers, image_stats
from tests.support.commands import invoke_command
from tests.support.images import make_image, make_images, write_images

# The same box of a 40 × 32 image, in three formats.
CORNERS = [10, 8, 30, 24]
XYWH = [10, 8, 20, 16]
YOLO = [0.5, 0.5, 0.5, 0.5]


def make_coco_json(name):
    return json.dumps(
        {
            "images": [{"id": 9, "file_name": name}],
            "annotations": [{"image_id": 9, "bbox": XYWH, "category_id": 1, "area": 320}],
            "categories": [{"id": 1, "name": "cat"}],
        }
    )


def write_text_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


@pytest.mark.parametrize(
    ("item", "box_format"),
    [
        ((make_image(0), [{"bbox": XYWH, "category_id": 7}]), None),
        ((make_image(0), {"image_id": 1, "annotations": [{"bbox": XYWH, "category_id": 7}]}), None),
        ({"image": make_image(0), "objects": {"bbox": [XYWH], "category": [7]}}, None),
        ({"image": make_image(0), "objects": [{"bbox": XYWH, "label": 7}]}, None),
        ({"image": make_image(0), "objects": {"bbox": [CORNERS], "categories": [7]}}, "xyxy"),
        ({"image": make_image(0), "bbox": XYWH, "label": 7}, None),
        ((make_image(0), {"boxes": [YOLO], "labels": [7]}), "yolo"),
    ],
)
def test_boxes_are_read_from_targets(item, box_format):
    stats = image_stats([item, (make_image(1), [])], per_box=True, box_format=box_format)
    assert stats.boxes.corners.tolist() == [CORNERS]
    assert stats.boxes.labels == [7]
    assert stats.labels == [7, None]


@pytest.mark.parametrize(
    ("image_name", "annotation_name", "text"),
    [
        ("images/train/a.b.png", "labels/train/a.b.txt", "7 0.5 0.5 0.5 0.5\r\n\r\n"),
        ("train/images/a.png", "train/labels/a.txt", "\ufeff7 0.5 0.5 0.5 0.5 0.93"),
        ("a.png", "a.txt", "7.0 0.25 0.25 0.75 0.25 0.5 0.75"),
        ("a.png", "a.txt", "7 0.5 0.5 0.5 0.5 0.1 0.1 2 0.9 0.9 1"),
        ("val2017/a.png", "annotations/instances_val2017.json", make_coco_json("a.png")),
        ("train/a.png", "train/_annotations.coco.json", make_coco_json("a.png")),
        ("train/a.png", "train.json", make_coco_json("a.png")),
        ("data/a.png", "labels.json", make_coco_json("a.png")),
        ("images/x/a.png", "annotations.json", make_coco_json("x\\a.png")),
        (
            "train/a.png",
            "train/metadata.jsonl",
            json.dumps({"file_name": "a.png", "objects": {"bbox": [XYWH], "categories": [7]}}),
        ),
    ],
)
def test_boxes_are_read_from_nearby_files(tmp_path, image_name, annotation_name, text):
    (path,) = write_images(tmp_path, [make_image(0)], image_name)
    write_text_file(tmp_path / annotation_name, text)
    for source in (tmp_path, path.parent, [path]):
        boxes = image_stats(source, "width", per_box=True).boxes
        assert boxes.corners.tolist() == [CORNERS]
        assert boxes.labels == ["cat" if annotation_name.endswith(".json") else 7]


@pytest.mark.parametrize(
    "annotation_name", ["train/_annotations.coco.json", "annotations/train.json"]
)
def test_boxes_apply_only_to_their_split(tmp_path, annotation_name):
    for split in ("test", "train"):
        write_images(tmp_path / split, [make_image(0)], "a.png")
    write_text_file(tmp_path / annotation_name, make_coco_json("a.png"))
    assert image_stats(tmp_path, per_box=True).boxes.keys == [(1, 0)]


@pytest.mark.parametrize("annotations", ["boxes.json", "boxes"])
def test_ambiguous_annotations_are_rejected(tmp_path, annotations):
    for split in ("test", "train"):
        write_images(tmp_path / split, [make_image(0)], "a.png")
    write_text_file(tmp_path / "boxes.json", make_coco_json("a.png"))
    write_text_file(tmp_path / "boxes/a.txt", "7 0.5 0.5 0.5 0.5")
    with pytest.raises(ValueError, match=r"could also be those of .*test"):
        image_stats(tmp_path, per_box=True, annotations=tmp_path / annotations)


def test_json_without_boxes_is_skipped_unless_named(tmp_path):
    write_images(tmp_path / "images", [make_image(0)], "a.png")
    directory = tmp_path / "annotations"
    write_text_file(tmp_path / "images.json", "")
    write_text_file(directory / "about.json", '{"year": 2017}')
    write_text_file(directory / "captions.json", make_coco_json("a.png").replace("bbox", "caption"))
    write_text_file(directory / "objects.json", make_coco_json("a.png"))
    for annotations in (None, directory):
        assert image_stats(tmp_path, per_box=True, annotations=annotations).boxes.keys == [(0, 0)]
    with pytest.raises(ValueError, match=r"captions\.json holds no boxes"):
        image_stats(tmp_path, per_box=True, annotations=directory / "captions.json")


def test_command_evaluates_boxes(tmp_path):
    pixel_arrays = make_images(12)
    pixel_arrays[3][8:24, 10:30] //= 20
    paths = write_images(tmp_path / "set", pixel_arrays)
    for path in paths:
        write_text_file(tmp_path / "boxes" / f"{path.stem}.txt", "0 0.5 0.5 0.5 0.5")

    def run_json_command(*arguments):
        arguments = [*map(str, (tmp_path / "set", *arguments)), "--json"]
        return json.loads(invoke_command(images, *arguments).stdout)

    assert "No boxes were found" in run_json_command("--per-box")["warnings"][0]
    output = run_json_command("--annotations", tmp_path / "boxes", "--list", tmp_path / "list")
    assert output["reasons"]["too dark"] == [f"{paths[3]}, box 0"]
    assert Path((tmp_path / "list").read_text("utf-8").splitlines()[0]) == paths[3]


@pytest.mark.parametrize(
    ("annotation_name", "text", "message"),
    [
        ("00.txt", "0 0.5 0.5 0.5 0.5\ncat 1 2", "00.txt, line 2: YOLO labels"),
        ("annotations.json", '{"images": 3}', "annotations.json cannot be read"),
        ("metadata.jsonl", "{", "metadata.jsonl cannot be read"),
    ],
)
def test_error_names_damaged_annotation_file(tmp_path, annotation_name, text, message):
    write_images(tmp_path, [make_image(0)])
    write_text_file(tmp_path / annotation_name, text)
    with pytest.raises(ValueError, match=message):
        image_stats(tmp_path, per_box=True)


def test_rounding_overshoot_is_not_missing():
    boxes = [[-0.0003, 0, 40.0003, 32.2], [-10, 0, 10, 32]]
    stats = image_stats([(make_image(0), {"boxes": boxes})], "missing", per_box=True)
    np.testing.assert_allclose(stats.boxes.values[:, 0], [0, 0.5])


def test_wrong_box_format_warns():
    dataset = [
        {"image": pixels, "objects": {"bbox": [[20, 16, 38, 30]]}} for pixels in make_images(5)
    ]
    (warning,) = Outliers(per_box=True).evaluate(dataset).warnings
    assert "5 of 5 boxes" in warning
    assert not Outliers(per_box=True).evaluate(dataset, box_format="xyxy").warnings


def test_malformed_boxes_fail_only_with_per_box():
    dataset = [{"image": make_image(0), "objects": {"bbox": [[*XYWH, 45]]}, "label": "ship"}]
    assert image_stats(dataset).labels == ["ship"]
    with pytest.raises(ValueError, match="image 0: boxes are rows of four"):
        image_stats(dataset, per_box=True)
