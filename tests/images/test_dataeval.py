"""The values and flags that DataEval 1.1.4 gives."""

import json
from dataclasses import replace

import numpy as np
import pytest

from outlierbox.images import GROUPS, Outliers, image_stats

METHODS = ["zscore", "modzscore", "iqr", "adaptive"]


@pytest.fixture(scope="module")
def reference(shared):
    return json.loads((shared / "images/golden/expected.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def images(shared):
    with np.load(shared / "images/golden/images.npz") as arrays:
        return [arrays[name] for name in sorted(arrays)]


@pytest.fixture(scope="module")
def stats(images):
    return image_stats(images)


@pytest.fixture(scope="module")
def box_stats(images, reference):
    annotated_images = zip(
        images, reference["per_box"]["boxes"], reference["per_box"]["labels"], strict=True
    )
    return image_stats(
        [(image, {"boxes": boxes, "labels": labels}) for image, boxes, labels in annotated_images],
        per_box=True,
    )


def assert_close(actual, expected, name):
    np.testing.assert_allclose(actual, np.array(expected, float), 1e-6, 1e-7, err_msg=name)


def assert_flags(issues, flags):
    actual = {":".join(map(str, np.atleast_1d(key))): values for key, values in issues.items()}
    assert actual == {key: pytest.approx(values, 1e-6, 1e-7) for key, values in flags.items()}


def test_metrics_match_dataeval(stats, reference):
    assert sorted(GROUPS["dataeval"]) == reference["default_metrics"]
    for name, values in reference["metrics"].items():
        assert_close(stats[name], values, name)


def test_edge_cases_match_dataeval(shared, reference):
    arrays = np.load(shared / "images/golden/edge_cases.npz")
    for name, case in reference["edge_cases"].items():
        if case.get("fault") not in (3, 4, 6):
            stats = image_stats([arrays[name]])
            expected = case["dataeval"] | case.get("corrected", {})
            if name == "all_nan":  # the depth is the data set's, not this image's
                expected["depth"] = 1
            for metric, value in expected.items():
                assert_close(stats[metric][0], value, f"{name} {metric}")


@pytest.mark.parametrize("method", METHODS)
def test_methods_match_dataeval(images, stats, reference, method):
    assert_flags(Outliers(method).evaluate(images).issues, reference["methods"][method]["flags"])
    per_class = Outliers(method, per_class=True).evaluate(
        stats, labels=reference["per_class"]["labels"]
    )
    assert_flags(per_class.issues, reference["per_class"]["methods"][method]["flags"])


def test_options_match_dataeval(stats, reference):
    for case in reference["options"].values():
        settings = {k: case[k] for k in case.keys() - {"flags", "bounds"}}
        assert_flags(Outliers(**settings).from_stats(stats).issues, case["flags"])


def test_pooled_datasets_match_dataeval(images, reference):
    case = reference["two_datasets"]
    result = Outliers(case["method"]).evaluate(
        images[: case["split_at"]], images[case["split_at"] :]
    )
    assert_flags(result.issues, case["flags"])


def test_aggregates_match_dataeval(stats, reference):
    case = reference["aggregates"]
    result = Outliers(case["method"]).from_stats(
        replace(stats, labels=reference["per_class"]["labels"])
    )
    assert result.aggregate_by_metric() == case["by_metric"]
    assert {str(k): n for k, n in result.aggregate_by_item().items()} == case["by_item"]
    assert {str(k): n for k, n in result.aggregate_by_class().items()} == case["by_class"]


def test_box_metrics_match_dataeval(box_stats, reference):
    assert [f"{image}:{box}" for image, box in box_stats.boxes.keys] == reference["per_box"]["keys"]
    for name, values in reference["per_box"]["metrics"].items():
        assert_close(box_stats.boxes.values[:, box_stats.names.index(name)], values, name)


@pytest.mark.parametrize("group", ["methods", "per_class"])
def test_box_flags_match_dataeval(box_stats, reference, group):
    for method, case in reference["per_box"][group].items():
        result = Outliers(method, per_box=True, per_class=group == "per_class").from_stats(
            box_stats
        )
        includes_images = any(":" not in key for key in case["flags"])
        assert_flags((result.issues if includes_images else {}) | result.box_issues, case["flags"])
    assert set(result.broken_boxes) == {(5, 0), (7, 3), (9, 1)}


def test_default_method_flags_only_generated_defects(stats, reference):
    assert set(Outliers().from_stats(stats).issues) == set(map(int, reference["defects"]))
