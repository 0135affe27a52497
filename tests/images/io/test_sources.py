import os
import struct
import subprocess
import sys
import tracemalloc
import zlib
from dataclasses import dataclass
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from outlierbox.images import METRICS, Outliers, image_stats
from tests.support.images import make_image, make_images, write_images

PIXELS = make_image(0)


class Indexable:
    def __init__(self, count, make_item):
        self.count = count
        self.make_item = make_item

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make_item(index)


class Tensor:
    def __init__(self, values):
        self.values = np.asarray(values)

    def __array__(self, dtype=None, copy=None):
        return self.values


def assert_same_metrics(images, reference, excluded_metrics=(), **options):
    actual = image_stats(images, **options)
    expected = image_stats(reference)
    assert not actual.unreadable
    for name in set(actual.names) - set(excluded_metrics):
        np.testing.assert_allclose(actual[name], expected[name], 1e-5, 1e-6, err_msg=name)
    return actual


def encode_png(width, height, bits, rows):
    """Return an RGB PNG with any header, including those that Pillow cannot write."""
    header = struct.pack(">IIBBBBB", width, height, bits, 2, 0, 0, 0)
    chunks = (
        b"IHDR" + header,
        b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def test_all_source_types_give_equal_metrics(tmp_path):
    images = make_images(6)
    paths = write_images(tmp_path, images)
    channels_first = np.array(images).transpose(0, 3, 1, 2)
    for source in (
        tmp_path,
        str(tmp_path),
        paths,
        map(str, paths),
        pd.Series(paths, index=range(10, 16)),
        np.array(images),
        channels_first,
        [Tensor(pixels) for pixels in channels_first],
        [Image.open(path) for path in paths],
        [{"image": pixels, "label": 1} for pixels in images],
        Indexable(6, lambda index: (Tensor(channels_first[index]), Tensor(index), {})),
        ((pixels, "cat") for pixels in images),
    ):
        assert_same_metrics(source, images)
    assert_same_metrics(np.array(images)[..., 0], [pixels[..., 0] for pixels in images])


def test_single_image_is_a_dataset():
    for image in (PIXELS, PIXELS.transpose(2, 0, 1), Image.fromarray(PIXELS)):
        assert_same_metrics(image, [PIXELS])
    assert len(image_stats(PIXELS[..., 0])) == 1


def test_empty_dataset_gives_no_rows():
    assert image_stats([]).values.shape == (0, len(METRICS))
    assert Outliers().evaluate([]).issues == {}


def test_reused_buffer_is_copied():
    def iterate_frames(buffer):
        for pixels in make_images(5):
            buffer[:] = pixels
            yield buffer

    assert_same_metrics(iterate_frames(np.empty_like(PIXELS)), make_images(5))


def test_label_types_are_parsed():
    targets = [3, "cat", Tensor(2), np.array([0, 0.9, 0.1]), None]
    assert image_stats([(PIXELS, target) for target in targets]).labels == [3, "cat", 2, 1, None]


@pytest.mark.parametrize("shape", [(3, 8, 3), (4, 4, 4), (8, 9, 10)])
def test_ambiguous_channel_axis_names_parameter(shape):
    pixels = np.zeros(shape, np.uint8)
    with pytest.raises(ValueError, match=r"image 1: .* channel_axis"):
        image_stats([PIXELS, pixels])
    assert image_stats([pixels], channel_axis=0)["width"] == shape[2]
    assert image_stats([pixels], channel_axis=-1)["width"] == shape[1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([np.zeros((2, 3, 8, 8))], "2 or 3 dimensions"),
        ([object()], "not an image"),
        ([{"picture": PIXELS}], "key 'image'"),
        (7, "images must be .* got int"),
    ],
)
def test_non_image_input_is_rejected(source, message):
    with pytest.raises(ValueError, match=message):
        image_stats(source)


def test_alpha_is_counted_but_not_measured(tmp_path):
    for colour in (PIXELS, PIXELS[..., 0]):
        with_alpha = np.dstack([colour, np.full(PIXELS.shape[:2], 200, np.uint8)])
        stats = assert_same_metrics(
            [with_alpha, *write_images(tmp_path, [with_alpha])],
            [colour] * 2,
            excluded_metrics=["channels"],
        )
        assert stats["channels"].tolist() == [with_alpha.shape[2]] * 2
        assert image_stats([with_alpha], alpha=False)["mean"] == pytest.approx(
            with_alpha.mean() / 255
        )


@pytest.mark.parametrize(("mode", "name"), [("P", "a.gif"), ("P", "a.png"), ("CMYK", "a.tif")])
def test_palette_and_cmyk_are_measured_as_rgb(tmp_path, mode, name):
    image = Image.fromarray(PIXELS).convert(mode)
    image.save(tmp_path / name)
    assert_same_metrics([image, tmp_path / name], [np.asarray(image.convert("RGB"))] * 2)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", PIXELS[..., 0] > 128),
        ("a.png", PIXELS[..., 0].astype(np.uint16) * 200),
        ("a.tif", PIXELS[..., 0].astype(np.uint16) * 200),
        ("a.pgm", PIXELS[..., 0].astype(np.uint16)),
        ("a.tif", PIXELS[..., 0].astype(np.float32)),
        ("a.tif", PIXELS[..., 0].astype(np.float32) / 255),
    ],
)
def test_files_keep_bit_depth(tmp_path, name, pixels):
    assert_same_metrics(write_images(tmp_path, [pixels], name), [pixels])


def test_16_bit_colour_keeps_low_bytes(tmp_path):
    pixels = PIXELS.astype(np.uint16) * 13
    (tmp_path / "a.png").write_bytes(
        encode_png(40, 32, 16, [row.astype(">u2").tobytes() for row in pixels])
    )
    assert_same_metrics(tmp_path, [pixels])


def test_planar_16_bit_tiff_is_unreadable(tmp_path):
    """One pixel of 16-bit colour, with a plane per channel."""
    single_value_tags = {256: 1, 257: 1, 259: 1, 262: 2, 277: 3, 284: 2}
    offset_tags = {
        258: 8,
        273: 14,
        279: 20,
    }  # the file offsets of each plane's bits, offset and size
    tags = [
        struct.pack("<HHII", tag, 3, 3 if tag in offset_tags else 1, value)
        for tag, value in (single_value_tags | offset_tags).items()
    ]
    body = struct.pack("<I12HH", 32, 16, 16, 16, 26, 28, 30, 2, 2, 2, 900, 900, 900, len(tags))
    (tmp_path / "a.tif").write_bytes(b"II*\0" + body + b"".join(sorted(tags)) + bytes(4))
    assert "plane per colour" in image_stats(tmp_path).unreadable[0]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_exif_rotation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as image:
        assert_same_metrics([tmp_path / name, image], [np.rot90(PIXELS, -1)] * 2)


def test_directory_search_ignores_case_and_hidden_files(tmp_path):
    names = ["a.JPG", "b.jpeg", "cat/c.Png", "cat/deep/d.png", "dog/e.TIFF"]
    for name in [*names, ".hidden/f.png", "._a.JPG"]:
        write_images(tmp_path, [PIXELS], name)
    (tmp_path / "notes.txt").write_text("no image", encoding="utf-8")
    stats = image_stats(tmp_path)
    assert stats.paths == [str(tmp_path / name) for name in names]
    assert stats.labels == [None, None, "cat", "cat", "dog"]


@pytest.mark.skipif(os.name == "nt", reason="links need privileges")
def test_symlink_cycles_are_skipped(tmp_path):
    write_images(tmp_path, [PIXELS], "elsewhere/a.png")
    (tmp_path / "set").mkdir()
    (tmp_path / "set/cat").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "set")
    assert image_stats(tmp_path / "set").labels == ["cat"]


def test_missing_or_empty_directory_raises(tmp_path):
    with pytest.raises(ValueError, match="holds no image files"):
        image_stats(tmp_path)
    with pytest.raises(FileNotFoundError):
        image_stats(tmp_path / "absent")


def test_unreadable_files_keep_their_indices(tmp_path):
    paths = write_images(tmp_path, [*make_images(20), PIXELS // 10])
    paths[0].write_bytes(b"")
    paths[1].write_bytes(b"<html>404</html>")
    paths[2].write_bytes(paths[2].read_bytes()[:200])
    paths[3].write_bytes(encode_png(60_000, 60_000, 8, [b""]))
    paths[4].unlink()
    result = Outliers().evaluate(paths)
    causes = ["empty", "not an image", "truncated", "too large", "No such file|cannot find"]
    assert list(result.unreadable) == [0, 1, 2, 3, 4]
    for cause, expected in zip(result.unreadable.values(), causes, strict=True):
        assert any(phrase in cause for phrase in expected.split("|"))
    assert list(result.issues) == [20]
    assert result.keep.tolist() == [False] * 5 + [True] * 15 + [False]
    file_opening_dataset = Indexable(21, lambda index: Image.open(paths[index]))
    assert list(image_stats(file_opening_dataset).unreadable) == [0, 1, 2, 3, 4]


def test_memory_use_is_bounded():
    pixels = make_image(0, 600, 600)
    tracemalloc.start()
    image_stats((pixels for _ in range(300)), ["width"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * pixels.nbytes


def test_script_needs_no_main_guard(tmp_path):
    write_images(tmp_path, make_images(40))
    (tmp_path / "script.py").write_text(
        "import multiprocessing; multiprocessing.set_start_method('spawn')\n"
        "from outlierbox.images import Outliers\n"
        "print(len(Outliers().evaluate('.').stats))\n",
        encoding="utf-8",
    )
    process = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert process.stderr == b""
    assert process.stdout.split() == [b"40"]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_malformed_exif_is_tolerated(tmp_path, name):
    # A rotation, and a resolution that is text, which Pillow cannot write back.
    tags = struct.pack("<HHHIIHHI4sI", 2, 0x0112, 3, 1, 6, 0x011A, 2, 4, b"abc", 0)
    for exif, width in [(b"II*\0\x08\0\0\0" + tags, 32), (b"no TIFF header", 40)]:
        Image.fromarray(PIXELS).save(tmp_path / name, exif=b"Exif\0\0" + exif)
        with Image.open(tmp_path / name) as image:
            assert image_stats([tmp_path / name, image])["width"].tolist() == [width] * 2


@pytest.mark.parametrize(
    ("directories", "labels"),
    [
        (["train/cat", "train/dog"], ["cat", "dog"]),
        (["Test/cat", "Train/dog/deep", "valid/cat"], ["cat", "dog", "cat"]),
        (["pets/seg_test/cat", "pets/train2017/dog"], ["cat", "dog"]),
        (["train/images/cat", "val/images/dog"], ["cat", "dog"]),
        (["car/red", "train/red"], ["car", "train"]),
        (["cat/test", "dog/train"], ["cat", "dog"]),
        (["test", "train/dog"], ["test", "dog"]),
    ],
)
def test_class_is_directory_below_split(tmp_path, directories, labels):
    for directory in directories:
        write_images(tmp_path / directory, [PIXELS])
    assert image_stats(tmp_path, "width").labels == labels


def test_torchvision_dataset_gives_paths(tmp_path):
    paths = write_images(tmp_path, make_images(3))
    paths[1].write_bytes(b"damaged")
    dataset = Indexable(3, lambda index: (Image.open(paths[index]).resize((20, 20)), 0))
    dataset.samples = [(str(path), 0) for path in paths]  # as torchvision's ImageFolder has
    subset = Indexable(2, lambda index: dataset[2 - index])
    subset.dataset = dataset
    subset.indices = [2, 1]
    stats = image_stats(subset)
    assert stats.paths == [str(paths[2]), str(paths[1])]
    assert stats["width"][0] == 20
    assert list(stats.unreadable) == [1]


def test_damaged_hugging_face_image_is_reported(tmp_path):
    @dataclass
    class Feature:
        decode: bool = True

        def decode_example(self, stored):
            return Image.open(BytesIO(stored["bytes"]) if stored["bytes"] else stored["path"])

    Feature.__name__ = "Image"

    class Stream(SimpleNamespace):
        def cast_column(self, name, feature):
            return Stream(features={name: feature}, rows=self.rows)

        def __iter__(self):
            feature = self.features["photo"]
            for row in self.rows:
                yield {"photo": feature.decode_example(row) if feature.decode else row, "labels": 4}

    paths = write_images(tmp_path, make_images(2))
    paths[0].write_bytes(b"damaged")
    rows = [{"bytes": None, "path": str(path)} for path in paths]
    rows += [{"bytes": path.read_bytes(), "path": path.name} for path in paths]
    stats = image_stats(Stream(features={"photo": Feature()}, rows=rows))
    assert list(stats.unreadable) == [0, 2]
    assert stats.labels == [4] * 4
    assert stats.paths == [*map(str, paths), None, None]
    assert stats.unreadable[2].startswith("00.png: not an image")


def test_jpeg_with_exif_rejected_by_pillow_is_read(tmp_path):
    # A rotation, and a unit of resolution that lies past the end.
    tags = struct.pack(
        "<H" + "HHII" * 3 + "I", 3, 274, 3, 1, 6, 282, 3, 1, 72, 296, 3, 257, 131072, 0
    )
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    assert image_stats(tmp_path)["width"] == 32
