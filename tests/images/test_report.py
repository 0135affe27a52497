"""The HTML report, in a browser."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from outlierbox.images import Outliers
from tests.support.images import make_images

CORRUPT_NAMES = ["corrupt0.png", "corrupt1.png", "corrupt2.png"]
GET_DECODED_WIDTH = "img => img.decode().then(() => img.width)"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """Evaluate 20 images, of which one is black and two are identical, and 3 corrupt files."""
    directory = tmp_path_factory.mktemp("photos")
    rng = np.random.default_rng(0)
    for index in range(19):
        blocks = rng.integers(0, 256 if index else 3, (15, 20, 3), np.uint8)
        Image.fromarray(blocks.repeat(20, 0).repeat(20, 1)).save(directory / f"{index} #µ.png")
    shutil.copy(directory / "5 #µ.png", directory / "copy.png")
    for index in range(3):
        (directory / f"corrupt{index}.png").write_bytes(b"no image")
    return Outliers().evaluate(directory)


@pytest.fixture
def page(browser, result, tmp_path):
    result.save_report(tmp_path / "page.html")
    with browser.new_page(offline=True) as tab:
        tab.goto((tmp_path / "page.html").as_uri())
        yield tab


def test_report_shows_counts_and_copies(page):
    assert page.inner_text("section p") == "1 of 20 images flagged, and 3 more unreadable"
    assert page.inner_text("#copies h3") == "2 exact copies"
    assert page.locator("#copies img").count() == 2


def download_list(page):
    with page.expect_download() as download:
        page.click("text=Download the list")
    return download.value.path().read_text("utf-8").splitlines()


def test_downloaded_list_equals_saved_list(page, result, tmp_path):
    result.save_list(tmp_path / "list.txt")

    assert download_list(page) == (tmp_path / "list.txt").read_text("utf-8").splitlines()


def test_kept_image_leaves_the_list(page):
    page.click("figure button")
    page.check("dialog .keep input")
    page.click("text=Close")

    assert [Path(path).name for path in download_list(page)] == CORRUPT_NAMES


def test_list_can_include_surplus_copies(page):
    page.check("#include-copies")

    names = [Path(path).name for path in download_list(page)]
    assert names == ["0 #µ.png", "copy.png", *CORRUPT_NAMES]


def test_enlarged_image_fits_and_advances(page):
    page.set_viewport_size({"width": 360, "height": 640})
    page.click("#not-flagged figure button")
    first_caption = page.inner_text("dialog span")

    page.keyboard.press("ArrowRight")

    assert page.inner_text("dialog span") != first_caption
    assert 256 <= page.locator("dialog img").evaluate(GET_DECODED_WIDTH) <= 360


def test_long_section_shows_borderline_images(tmp_path):
    images = make_images(200) + [np.full((24, 24, 3), 0, np.uint8)] * 80
    result = Outliers().evaluate(images)
    result.save_report(tmp_path / "page.html")

    assert "Closest to the limit" in (tmp_path / "page.html").read_text("utf-8")


def test_image_opens_at_full_size(page):
    page.click("figure button")

    page.wait_for_selector("dialog img")
    assert page.locator("dialog img").evaluate(GET_DECODED_WIDTH) == 400


def test_notebook_labels_reduced_preview(browser, result):
    with browser.new_page(offline=True) as tab:
        tab.set_content(result._repr_html_())
        frame = tab.locator("iframe").content_frame

        frame.locator("figure button").first.click()

        frame.get_by_text("reduced").wait_for()
        frame.get_by_text("Close").click()
        assert not frame.locator("dialog").is_visible()
