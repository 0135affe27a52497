import csv
import json
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from outlierbox._utils.errors import InputError
from outlierbox.cli.images import images
from outlierbox.images import Outliers, image_stats
from tests.support.commands import invoke_command
from tests.support.images import make_defect_dataset, make_image, make_images, write_images

IMAGES, EXPECTED_REASONS = make_defect_dataset()


@pytest.fixture
def image_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "set", IMAGES)
    (tmp_path / "set/broken.jpg").write_bytes(b"nothing")
    return tmp_path / "set"


def run_command(*arguments):
    return invoke_command(images, *arguments).stdout


def get_flagged_indices(*arguments):
    return [int(path[-6:-4]) for path in json.loads(run_command(*arguments, "--json"))["issues"]]


def parse_html_tags(path):
    start_tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: start_tags.append((tag, dict(attributes)))
    parser.feed(path.read_text(encoding="utf-8"))
    return start_tags


def test_command_writes_outputs_without_changing_images(image_directory, run_cli):
    original_contents = {path: path.read_bytes() for path in image_directory.iterdir()}
    process = run_cli(
        "images", image_directory, "--json", "--csv", "metrics.csv", "--report", "page.html"
    )
    output = json.loads(process.stdout)
    assert list(output["issues"]) == [
        str(image_directory / f"{index}.png") for index in EXPECTED_REASONS
    ]
    assert output["issues"][str(image_directory / "35.png")]["width"] == 160
    assert list(output["unreadable"]) == [str(image_directory / "broken.jpg")]
    assert (output["received"], output["kept"]) == (38, 30)
    assert {path: path.read_bytes() for path in image_directory.iterdir()} == original_contents

    with (image_directory.parent / "metrics.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[32]["reasons"], rows[32]["width"], rows[37]["width"]) == ("blurred", "40.0", "")
    page = parse_html_tags(image_directory.parent / "page.html")
    sections = {attributes.get("id") for tag, attributes in page if tag == "section"}
    assert {reason.replace(" ", "-") for reason in EXPECTED_REASONS.values()} | {
        "unreadable"
    } <= sections
    flagged_count = sum(map(len, output["reasons"].values()))
    copy_count = 2
    unflagged_count = 12
    assert sum(tag == "img" for tag, _ in page) == flagged_count + copy_count + unflagged_count


def test_summary_lists_files_by_reason(image_directory):
    lines = run_command("set").splitlines()
    assert lines[0] == "flagged 7 of 37 images with default:3.5"
    assert "32.png  (blur " in lines[lines.index("blurred: 1") + 1]
    assert "unreadable: 1" in lines


def test_method_options_change_flags(image_directory):
    options = ["--method", "zscore", "--threshold", "3,none", "--metrics", "mean"]
    assert get_flagged_indices("set", *options) == [30]
    assert 32 not in get_flagged_indices("set", "--per-metric", "blur=constant:none,500")
    assert 32 not in get_flagged_indices("set", "--per-metric", "Blur=500")


def test_classes_come_from_subdirectories(image_directory):
    write_images(image_directory / "two/day", [*make_images(20), make_image(0) // 4])
    write_images(image_directory / "two/night", [pixels // 4 for pixels in make_images(20)])
    assert get_flagged_indices("set/two") == []
    assert get_flagged_indices("set/two", "--per-class") == [20]


def test_saved_bounds_and_stats_are_reusable(image_directory):
    run_command("set", "--save-bounds", "bounds.json", "--save-stats", "stats.json")
    write_images(image_directory.parent / "new", [make_image(50), make_image(50) // 9])
    assert get_flagged_indices("new", "--bounds", "bounds.json") == [1]
    assert get_flagged_indices("stats.json", "--method", "iqr") == get_flagged_indices(
        "set", "--method", "iqr"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--report", "set/00.png"], "no image is ever overwritten"),
        (["--csv", "a.csv", "--save-stats", "a.csv"], "given twice"),
        (["--csv", "absent/a.csv"], "directory does not exist"),
        (["--scheduler", "127.0.0.1:x"], "scheduler must be an address"),
        (["--scheduler", "127.0.0.1"], "scheduler must be an address"),
        (["--threshold", "high"], "not a number"),
        (["--method", "mislabelled", "--save-bounds", "b.json"], "cannot be saved"),
    ],
)
def test_invalid_options_are_rejected(image_directory, arguments, message):
    with pytest.raises((InputError, OSError), match=message):
        run_command("set", *arguments)


def test_error_names_command_line_option(image_directory, run_cli):
    process = run_cli("images", image_directory, "--value-range", "5,1", status=2)

    assert "--value-range must be" in process.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
def test_file_names_are_escaped_in_outputs(image_directory, monkeypatch):
    monkeypatch.chdir(image_directory)
    write_images(image_directory, [make_image(0) // 9], '=1+1"><script>\udcff.png')
    output = run_command(
        ".", "--json", "--csv", "../a.csv", "--report", "../a.html", "--save-stats", "../s"
    )
    assert '=1+1"><script>\\udcff.png' in json.loads(output)["issues"]
    assert "\"'=1+1" in (image_directory.parent / "a.csv").read_text(encoding="utf-8")
    page = (image_directory.parent / "a.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert '"><script>' not in page


def test_thumbnails_require_indexable_source(tmp_path):
    dataset = [(pixels / 255, {"boxes": [[0, 0, 20, 16]]}) for pixels in IMAGES]
    for source, has_thumbnails in [(dataset, True), (iter(dataset), False)]:
        Outliers(per_box=True).evaluate(source).save_report(tmp_path / "page.html")
        page = (tmp_path / "page.html").read_text(encoding="utf-8")
        assert "image 30, box 0" in page
        assert ("<img" in page) == has_thumbnails
        assert ("no preview" in page) != has_thumbnails


def test_summary_escapes_control_characters():
    stats = replace(image_stats(IMAGES), paths=["\x1b[2J.png"] * len(IMAGES))
    assert "\\x1b[2J.png" in repr(Outliers().from_stats(stats))


def test_list_excludes_copies(image_directory):
    write_images(image_directory, IMAGES[:1], "copy.png")
    output = json.loads(run_command("set", "--list", "flagged.txt", "--json", "--csv", "a.csv"))
    names = [*(f"{index}.png" for index in EXPECTED_REASONS), "broken.jpg"]
    assert Path("flagged.txt").read_text("utf-8").splitlines() == [
        str(Path("set", name)) for name in names
    ]
    pair = [str(Path("set", name)) for name in ("00.png", "copy.png")]
    assert output["copies"][0] == {"paths": pair, "exact": True, "across": []}
    rows = list(csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines()))
    assert (rows[0]["copy_of"], rows[-1]["copy_of"]) == ("", "0")


@pytest.mark.parametrize(("path", "message"), [("a\nb.png", "one line"), (None, "no file")])
def test_list_rejects_unusable_paths(tmp_path, path, message):
    stats = replace(image_stats(IMAGES), paths=[path] * len(IMAGES))
    with pytest.raises(ValueError, match=message):
        Outliers().from_stats(stats).save_list(tmp_path / "list.txt")
    assert not list(tmp_path.iterdir())
