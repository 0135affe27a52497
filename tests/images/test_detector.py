from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import outlierbox as ob
from outlierbox.core import detect_outliers
from outlierbox.images import ImageStats, Outliers, image_stats
from tests.support.images import (
    blur_image,
    make_defect_dataset,
    make_image,
    make_images,
    write_images,
)

IMAGES, EXPECTED_REASONS = make_defect_dataset()


@pytest.fixture(scope="module")
def stats():
    return image_stats(IMAGES)


def make_box_dataset(count):
    """Return images with two boxes of different classes. Box 1 of image 3 is nearly black."""
    images = make_images(count)
    images[3][16:, 20:] //= 20
    target = SimpleNamespace(boxes=[[0, 0, 20, 16], [20, 16, 40, 32]], labels=["a", "b"])
    return [(pixels, target) for pixels in images]


def test_default_method_names_each_defect():
    result = Outliers().evaluate(IMAGES)
    assert result.issues.keys() == EXPECTED_REASONS.keys()
    for index, reason in EXPECTED_REASONS.items():
        assert reason in result.reasons()[index]
    assert result.issues[35]["size"] == 160 * 128
    assert "too dark: highlights" in result.explain()[30]
    flag = next(flag for flag in result.flags if flag.metric == "highlights")
    assert (flag.image, flag.side, flag.bound) == (30, "low", 60)


def test_constant_and_large_images_are_not_blurred():
    large = blur_image(make_image(0, 1600, 1600), 2)  # the pixel-level softness of a good lens
    reasons = (
        Outliers().evaluate([*make_images(20), large, np.full_like(make_image(0), 90)]).reasons()
    )
    assert reasons[20] == ["odd size"]
    assert reasons[21] == ["low contrast", "blank or faint"]


def test_saturated_blue_is_not_dark():
    assert Outliers().evaluate([*make_images(20), make_image(0) * np.uint8([0, 0, 1])]).issues == {}


def test_only_extreme_sizes_are_flagged():
    sizes = [(64, 48)] * 84 + [(65, 48)] * 10 + [(48, 64)] * 3
    images = [make_image(seed, *size) for seed, size in enumerate(sizes)]
    assert Outliers().evaluate(images).issues == {}
    assert len(Outliers("modzscore", metrics="width").evaluate(images[:94]).issues) == 10
    result = Outliers().evaluate([*images, make_image(0, 16, 12), make_image(0, 320, 240)])
    assert result.reasons() == {97: ["odd size"], 98: ["odd size"]}


@pytest.mark.parametrize(
    "apply_trait", [lambda pixels: pixels[..., 0], lambda pixels: pixels // 4, blur_image]
)
@pytest.mark.parametrize("affected_count", [20, 30])
def test_trait_of_half_the_images_is_normal(apply_trait, affected_count):
    images = make_images(40)
    assert (
        Outliers()
        .evaluate([*map(apply_trait, images[:affected_count]), *images[affected_count:]])
        .issues
        == {}
    )


def test_by_reason_sorts_by_severity():
    images = [*make_images(30), make_image(0) // 5, make_image(0) // 20, make_image(0) // 10]
    flags_by_reason = Outliers(metrics="highlights").evaluate(images).by_reason()
    assert [flag.image for flag in flags_by_reason["too dark"]] == [31, 32, 30]


@pytest.mark.parametrize(
    "rule", ["quantile:0.05,0.95", "zscore:2", "keep:0.9", "auto", "mahalanobis", "iqr+zscore"]
)
def test_core_rules_match_detect_outliers(stats, rule):
    result = Outliers(rule, metrics="all").from_stats(stats)
    assert (
        list(result.issues)
        == detect_outliers(stats.values, rule, exclude_binary_columns=False).discarded.tolist()
        != []
    )


def test_mislabelled_image_is_flagged():
    images = [*make_images(30), *(pixels // 3 for pixels in make_images(30))]
    labels = ["night", *["day"] * 29, *["night"] * 30]
    result = Outliers("mislabelled", metrics="visual").evaluate(images, labels=labels)
    assert result.reasons() == {0: ["label in doubt"]}


def test_thresholds_apply_per_side_and_metric(stats):
    def get_flagged_indices(*method, **settings):
        return set(Outliers(*method, **settings).from_stats(stats).issues)

    assert get_flagged_indices("zscore", np.float32(3), metrics="mean") == {30, 31}
    assert get_flagged_indices("zscore", (3, None), metrics="mean") == {30}
    assert get_flagged_indices("zscore", 50, metrics="mean", limits=(0.2, 1)) == {30}
    assert get_flagged_indices("constant:none,0.8", metrics="mean") == {31}
    assert get_flagged_indices(
        "zscore", 50, per_metric={"mean": (None, 3), "noise": "zscore:4"}
    ) == {31, 33}
    assert get_flagged_indices(
        per_metric={"blur": ("constant", (None, 500))}
    ) == EXPECTED_REASONS.keys() - {32}
    assert get_flagged_indices("default", (None, 3.5), metrics=["highlights", "noise"]) == {33}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "zcore"}, "no method 'zcore'"),
        ({"threshold": np.nan}, "threshold"),
        ({"method": "iqr", "threshold": -1}, "threshold"),
        ({"method": "auto", "threshold": 2}, "takes no threshold"),
        ({"method": "keep", "threshold": (1, 2)}, "not a valid threshold for keep"),
        ({"method": "constant"}, "needs a lower value"),
        ({"method": "constant", "threshold": (2, 1)}, "needs a lower value"),
        ({"metrics": ["sharpnes"]}, "no metric 'sharpnes'"),
        ({"metrics": []}, "at least one metric"),
        ({"per_metric": {"sharpnes": 2}}, "no metric 'sharpnes'"),
        ({"method": "mahalanobis", "per_metric": {"mean": "iqr"}}, "evaluates metrics jointly"),
        ({"per_image": False}, "nothing to evaluate"),
    ],
)
def test_invalid_settings_fail_before_reading(settings, message):
    with pytest.raises(ValueError, match=message):
        Outliers(**settings).evaluate("no such directory")


def test_with_threshold_keeps_per_class_bounds():
    day = make_images(30)
    night = [pixels // 4 for pixels in make_images(30)]
    dataset = [
        *((pixels, "day") for pixels in [night[0], *day]),
        *((pixels, "night") for pixels in night),
    ]
    assert Outliers().evaluate(dataset).issues == {}
    result = Outliers(per_class=True).evaluate(dataset)
    assert list(result.issues) == list(result.aggregate_by_item()) == [0]
    assert list(result.aggregate_by_class()) == ["day"]
    assert list(result.with_threshold(5).issues) == [0]
    assert result.with_threshold(500).issues == {}
    assert 0 in result.with_threshold(4, method="zscore").issues
    with pytest.raises(ValueError, match="2 labels for 30 images"):
        Outliers().evaluate(day, labels=[0, 1])
    with pytest.raises(ValueError, match="needs classes"):
        Outliers(per_class=True).evaluate(day)


def test_box_keys_include_dataset_index():
    result = Outliers(metrics="highlights", per_box=True).evaluate(
        make_box_dataset(9), make_box_dataset(20)
    )
    assert result.issues == {}
    assert list(result.box_issues) == [(0, 3, 1), (1, 3, 1)]
    assert result.aggregate_by_class() == {"b": {"highlights": 2}}
    assert result.with_threshold(3).box_issues == result.box_issues


def test_broken_boxes_are_always_listed():
    boxes = [[2, 2, 2, 9], [50, 50, 60, 60], [9, 9, 2, 2], [0, 0, np.nan, 4], [-1e9, 0, 1e9, 9]]
    result = Outliers(per_box=True).evaluate([(make_image(0), {"boxes": boxes})])
    assert list(result.broken_boxes.values()) == [
        "it has no area",
        "it lies outside the image",
        "its corners are reversed",
        "a corner is not a finite number",
    ]


def test_ineffective_rule_warns():
    with pytest.warns(ob.PruningWarning, match="at least 11 images to flag one, and has 10"):
        Outliers("zscore").evaluate(make_images(10))
    small_class_result = Outliers(per_class=True).evaluate(make_images(9), labels=[0] * 7 + [1] * 2)
    assert "class 1 has fewer" in small_class_result.warnings[0]
    widths = {"width": [64] * 99 + [4000]}
    assert "iqr cannot evaluate width" in Outliers("iqr").from_stats(widths).warnings[0]
    assert Outliers().from_stats(widths).issues == {99: {"width": 4000}}


def test_saved_bounds_apply_to_new_images(tmp_path):
    Outliers().evaluate(make_images(30)).bounds.save(tmp_path / "bounds.json")
    detector = Outliers(bounds=tmp_path / "bounds.json")
    assert list(detector.evaluate(IMAGES[29:]).issues) == list(range(1, 8))
    assert detector.evaluate(IMAGES[35]).reasons() == {0: ["odd size"]}
    with pytest.raises(ValueError, match="saved bounds fix"):
        Outliers("iqr", bounds=tmp_path / "bounds.json")


def test_saved_stats_reproduce_result(tmp_path):
    dataset = make_box_dataset(12)
    paths = write_images(tmp_path, [pixels for pixels, _ in dataset])
    paths[5].write_bytes(b"")
    detector = Outliers(per_box=True, per_class=True)
    result = detector.evaluate([(path, dataset[0][1]) for path in paths])
    result.stats.save(tmp_path / "stats.json")
    for path in paths:
        path.unlink()
    assert detector.from_stats(tmp_path / "stats.json").as_dict() == result.as_dict()
    assert f"{paths[3]}, box 1" in result.as_dict()["issues"]
    (tmp_path / "stats.json").write_text('{"format": "other", "version": 1}', encoding="utf-8")
    with pytest.raises(ValueError, match="not saved image statistics"):
        ImageStats.load(tmp_path / "stats.json")


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
def test_text_columns_and_nan_are_ignored(frame):
    table = {"hash": list("abcdefgh"), "mean": [0.5, 0.51, None, 0.49, 0.5, None, 0.52, 0.99]}
    assert Outliers("modzscore").from_stats(frame(table)).issues == {7: {"mean": 0.99}}


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
def test_csv_can_be_evaluated_again(tmp_path, stats, read_csv):
    stats.save_csv(tmp_path / "metrics.csv")
    assert (
        Outliers().from_stats(read_csv(tmp_path / "metrics.csv")).issues.keys()
        == EXPECTED_REASONS.keys()
    )


def test_sparse_embeddings_use_mahalanobis():
    embeddings = np.random.default_rng(0).normal(-0.5, size=(300, 256)).clip(0)
    embeddings[17] *= 4
    result = Outliers().from_stats(embeddings)
    assert result.method.startswith("mahalanobis")
    assert 17 in result.issues
    assert len(result.issues) < 6
    assert Outliers().from_stats(embeddings[:, :5]).method == "auto"


@given(st.permutations(range(len(IMAGES))))
def test_flags_are_independent_of_order(stats, order):
    result = Outliers().from_stats({name: stats[name][order] for name in stats.names})
    assert {order[row] for row in result.issues} == EXPECTED_REASONS.keys()


def test_with_threshold_accepts_dataeval_forms(stats):
    result = Outliers("zscore", 50).from_stats(stats)
    assert len(result) == 0
    for threshold, settings in [
        ({"mean": 1.5}, {"method": "zscore", "threshold": 50, "per_metric": {"mean": 1.5}}),
        ("iqr", {"method": "iqr"}),
        (("modzscore", 9), {"method": "modzscore", "threshold": 9}),
    ]:
        expected = Outliers(**settings).from_stats(stats).issues
        assert result.with_threshold(threshold).issues == expected != {}


def test_classwise_and_itemwise_switch_bounds():
    day = make_images(30)
    night = [pixels // 5 for pixels in make_images(30)]
    result = Outliers().evaluate([night[0], *day, *night])
    by_class = result.classwise(["day"] * 31 + ["night"] * 30)
    assert result.outliers == {}
    assert by_class.outliers == {0: ["highlights"]}
    assert by_class.itemwise().outliers == {}
    assert by_class.itemwise().classwise().outliers == by_class.outliers


def test_data_has_one_row_per_flag():
    detector = Outliers(metrics="highlights", per_box=True)
    frame = detector.evaluate(make_box_dataset(9), make_box_dataset(9)).data()
    columns = "dataset_index", "item_index", "target_index", "metric_name", "reason"
    assert frame[columns].rows() == [(index, 3, 1, "highlights", "too dark") for index in (0, 1)]
    empty = Outliers().evaluate(make_images(5)).data()
    assert len(empty) == 0
    assert empty.columns[:3] == ["item_index", "metric_name", "metric_value"]


@pytest.mark.parametrize("method", ["zscore", "modzscore", "adaptive"])
def test_named_methods_flag_minority_of_binary_metric(method):
    assert list(Outliers(method).from_stats({"missing": [0] * 97 + [1] * 3}).issues) == [97, 98, 99]


def test_warning_is_attributed_to_caller():
    with pytest.warns(ob.PruningWarning) as records:
        Outliers("zscore").evaluate(make_images(5)).with_threshold(4)

    assert [record.filename for record in records] == [__file__] * 2
