"""Image statistics, image bounds and `outlierbox images` outputs of earlier releases.

Release 0.2.0 wrote `version_2/` and `outputs/` from the generated images in `dataset/`.
"""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

pytest.importorskip("PIL")

from outlierbox.cli.images import images
from outlierbox.images import ImageStats, Outliers, image_stats

DATA_DIRECTORY = Path(__file__).parent / "data/images"
# The wording of these messages may change; their number and their keys may not.
MESSAGE_KEYS = ("warnings", "out_of_range")


@pytest.fixture(autouse=True)
def use_relative_paths(monkeypatch):
    monkeypatch.chdir(DATA_DIRECTORY)


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def normalize_separators(text):
    return text.replace("\\", "/")


def run_command(*arguments):
    result = CliRunner().invoke(images, ["dataset", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def assert_contains(actual, expected):
    """Compare JSON values. Objects may gain keys, unless they are keyed by image path."""
    if isinstance(expected, dict):
        actual = {normalize_separators(key): value for key, value in actual.items()}
        if any(key.startswith("dataset/") for key in [*actual, *expected]):
            assert list(actual) == list(expected)
        for key, expected_value in expected.items():
            assert_contains(actual[key], expected_value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-6, abs=1e-9)
    elif isinstance(expected, str):
        assert normalize_separators(actual) == expected
    else:
        assert type(actual) is type(expected)
        assert actual == expected


def mask_messages(output):
    for key in MESSAGE_KEYS:
        messages = output[key]
        output[key] = dict.fromkeys(messages) if isinstance(messages, dict) else len(messages)
    return output


def test_version_2_stats_load_every_field():
    stored = read_json("version_2/stats.json")

    stats = ImageStats.load("version_2/stats.json")

    assert stats.names == stored["names"]
    np.testing.assert_array_equal(stats.values, np.array(stored["values"], float))
    assert stats.paths == stored["paths"]
    assert stats.labels == [7, 2.5, True, None, *[3] * 6, 4, *["dog"] * 4]
    assert stats.labels[2] is True
    assert stats.unreadable == {2: "the file is empty"}
    assert stats.out_of_range == {3: stored["out_of_range"]["3"]}
    assert stats.splits == ["test"] * 4 + ["train"] * 11
    assert stats.fingerprints.astype("<u8").tobytes().hex() == "".join(stored["fingerprints"])
    assert stats.scale.declared_range == (-1, 4095)
    assert stats.scale.float_range == (0, 255)
    assert stats.scale.integer_range == (0, 65535)
    np.testing.assert_array_equal(stats.boxes.values, np.array(stored["boxes"]["values"], float))
    assert stats.boxes.corners.tolist() == stored["boxes"]["corners"]
    assert stats.boxes.keys == [*((index, 0) for index in range(4, 11)), (10, 1)]
    assert stats.boxes.labels == [3] * 6 + [4] * 2
    assert stats.boxes.broken == {6: "it has no area"}
    assert stats.boxes.overshoot_count == 1


def test_version_2_stats_are_saved_unchanged(tmp_path):
    ImageStats.load("version_2/stats.json").save(tmp_path / "stats.json")

    assert read_json(tmp_path / "stats.json") == read_json("version_2/stats.json")


def test_new_stats_match_version_2_stats():
    stored = ImageStats.load("version_2/stats.json")

    stats = image_stats("dataset", stored.names, per_box=True)

    np.testing.assert_allclose(stats.values, stored.values, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(stats.boxes.values, stored.boxes.values, rtol=1e-6, atol=1e-9)
    np.testing.assert_array_equal(stats.fingerprints, stored.fingerprints)


def test_version_2_bounds_flag_the_same_items():
    detector = Outliers(bounds="version_2/bounds.json", box_bounds="version_2/box_bounds.json")
    default_detector = Outliers(bounds="version_2/default_bounds.json")

    assert detector.evaluate("dataset").outliers == {
        3: ["width"],
        9: ["mean"],
        12: ["blur"],
        14: ["blur"],
        (9, 0): ["mean"],
    }
    assert default_detector.evaluate("dataset").reasons() == {
        3: ["odd size"],
        9: ["too dark"],
        14: ["blurred"],
    }


def test_new_bounds_match_version_2_bounds(tmp_path):
    result = Outliers(
        "zscore",
        (1.5, None),
        metrics=["mean", "width"],
        per_metric={"blur": ("iqr", 2)},
        limits={"mean": (0.3, 0.9)},
        per_class=True,
        per_box=True,
    ).evaluate("dataset")
    bounds_by_file_name = {
        "bounds.json": result.bounds,
        "box_bounds.json": result.box_bounds,
        "default_bounds.json": Outliers().evaluate("dataset").bounds,
    }

    for file_name, bounds in bounds_by_file_name.items():
        bounds.save(tmp_path / file_name)
        expected = read_json(Path("version_2", file_name))
        del expected["outlierbox"], expected["version"]  # those of the release that wrote it
        assert_contains(read_json(tmp_path / file_name), expected)


def test_version_1_stats_are_evaluated():
    result = Outliers(per_box=True).from_stats("version_1/stats.json")

    assert result.reasons() == {5: ["too dark"], 6: ["blurred"]}
    assert result.unreadable == {7: "the file is empty"}
    assert result.copies == []
    assert result.stats.boxes.keys == [(0, 0)]
    assert result.stats.boxes.labels == ["a"]
    assert "lack shadows, softness, grain" in result.warnings[0]


def test_version_1_stats_are_pooled_with_new_stats():
    result = Outliers().from_stats(image_stats("dataset"), "version_1/stats.json")

    assert (1, 5) in result.issues


def test_version_1_bounds_flag_defects():
    clean_paths = sorted(Path("dataset/train/cat").glob("0[0-4].png"))
    paths = [*clean_paths, "dataset/train/cat/05.png", "dataset/train/dog/04.png"]

    assert list(Outliers(bounds="version_1/bounds.json").evaluate(paths).issues) == [5, 6]


@pytest.mark.parametrize(
    ("file_name", "options"),
    [
        ("default.json", ""),
        ("per_box.json", "--per-box --per-class --method zscore --threshold 2 --metrics mean,blur"),
        ("saved_bounds.json", "--bounds version_2/bounds.json"),
    ],
)
def test_json_output_keeps_keys_and_values(file_name, options):
    output = json.loads(run_command("--json", *options.split()))

    assert_contains(mask_messages(output), mask_messages(read_json(Path("outputs", file_name))))


def test_csv_output_keeps_columns_and_values(tmp_path):
    def parse_cells(row):
        return {
            name: float(cell) if cell and name in metric_names else cell
            for name, cell in row.items()
        }

    expected_rows = read_csv_rows("outputs/metrics.csv")
    metric_names = list(expected_rows[0])[6:]

    run_command("--csv", tmp_path / "metrics.csv")

    rows = read_csv_rows(tmp_path / "metrics.csv")
    assert [name for name in rows[0] if name in expected_rows[0]] == list(expected_rows[0])
    assert_contains(list(map(parse_cells, rows)), list(map(parse_cells, expected_rows)))


def test_list_output_is_unchanged(tmp_path):
    run_command("--list", tmp_path / "flagged.txt")

    actual = normalize_separators((tmp_path / "flagged.txt").read_text("utf-8"))
    assert actual == Path("outputs/flagged.txt").read_text("utf-8")
