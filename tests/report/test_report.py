"""The report's HTML as text. Tests that need a browser are in test_browser.py."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import outlierbox as ob
from outlierbox.core.rules import RULES
from outlierbox.core.summary import ClassCount
from outlierbox.report import HeldOutScore, TrainingSummary

RNG = np.random.default_rng(0)


@settings(max_examples=30)
@given(
    arrays(np.float32, st.tuples(st.integers(0, 12), st.integers(1, 3))),
    st.sampled_from([rule for rule in RULES if rule != "mislabelled"]),
)
def test_svg_coordinates_are_finite(X, rule):
    verdict = ob.prune(X, rule, labels=np.arange(len(X)) % 2)

    page = ob.Report(verdict).html

    assert f"{verdict.keep.sum()} of {len(X)} rows" in page
    assert not re.search(r'(\bd|points|style|y|height)="[^"]*(nan|inf)', page)


@pytest.mark.parametrize("shape", [(1_000_000, 2), (400, 1000), (50, 3000)])
def test_page_size_is_bounded(shape):
    verdict = ob.prune(RNG.random(shape, np.float32))

    page = ob.Report(verdict).html

    assert len(page.encode()) < 5e6
    assert f"{verdict.keep.sum():,} of {shape[0]:,} rows" in page
    assert page.count("<figure ") == min(shape[1], 1000)
    assert ("random rows" in page) == (shape[0] == 1_000_000)


def test_only_skewed_positive_column_gets_log_axis():
    normal = RNG.normal(size=500)
    X = np.column_stack([np.exp(normal) * 1e-12, normal + 10, np.exp(normal) - 1])

    page = ob.Report(ob.prune(X, names=["power", "level", "signed"])).html

    figures = re.findall(r"<h3>(\w+)</h3>(.*?)</figure>", page, re.DOTALL)
    assert [name for name, figure in figures if "log axis" in figure] == ["power"]


def test_log_powers_get_linear_axis():
    log_powers = 2.5 + 0.5 * RNG.normal(size=(500, 1))
    log_powers[400:] += 4  # a loose electrode

    assert "log axis" not in ob.Report(ob.prune(log_powers)).html


@pytest.mark.parametrize(
    ("times", "expected_bin_start"),
    [
        (np.arange(91) / 2, "15.0 s"),
        (1_767_540_000 + np.arange(91) / 2, "15.0 s"),
        (1_767_540_000_000 + np.arange(91) * 500, "15.0 s"),
        (np.arange(91) % 10, "row 30"),
    ],
)
def test_timeline_uses_times_only_if_ascending(times, expected_bin_start):
    X = np.arange(91.0)[:, None]
    X[30] = np.nan

    page = ob.Report(ob.prune(X, "auto"), times=times).html

    assert re.findall(r'"1 of 1 from (.*?)"', page) == [expected_bin_start]
    assert ("since 2026-01-04 15:20:00 UTC" in page) == (times[0] > 0)


def extract_section(page, section_id):
    return re.search(rf'<section id="{section_id}">(.*?)</section>', page, re.DOTALL)[1]


def test_quantile_rule_lists_no_worst_column():
    page = ob.Report(ob.prune(RNG.normal(size=(495, 64)))).html

    assert "No column stands out" in page
    assert "<td>" not in extract_section(page, "worst-columns")


@pytest.mark.parametrize("rule", ["quantile", "auto"])
def test_bad_column_is_shown_first(rule):
    X = RNG.normal(size=(495, 64))
    X[250:, 40] += 8

    page = ob.Report(ob.prune(X, rule, names=[f"E{n}" for n in range(64)])).html

    assert re.search(r'class="warning">[^<]*\bE40\b', page[: page.index("<section")])
    assert re.findall(r'<h3>(\w+)</h3>\s*<b class="bad-column">', page) == ["E40"]
    assert re.search(r"<h3>(\w+)", page)[1] == "E40"


def test_histogram_shows_limits_per_class():
    X = RNG.normal(size=(200, 1))
    hands = np.repeat(["left", "right"], 100)
    X[100:] += 2
    verdict = ob.prune(X, labels=hands, per_class=True)

    page = ob.Report(verdict).html

    assert "within each class" in page
    for hand in "left", "right":
        limit_texts = re.search(
            rf"{hand}: keeps (\S+) to ([^<\s]+)", extract_section(page, "columns")
        ).groups()
        limits = [float(text.replace("−", "-")) for text in limit_texts]
        assert limits == pytest.approx(np.ravel(verdict.bounds.range(hand)), rel=0.01)


def test_mahalanobis_has_no_limit_lines():
    page = ob.Report(ob.prune(RNG.normal(size=(200, 3)), "mahalanobis")).html

    assert "histograms below" not in page
    assert "limits tried" not in page


def test_reused_bounds_have_no_command():
    X = RNG.normal(size=(200, 2))
    verdict = ob.prune(X, "zscore:3").bounds.check(X * 2)

    page = ob.Report(verdict).html

    assert "--rule zscore:2.5" in page
    assert '--rule zscore:3"' not in page


def test_invalid_arguments_are_rejected():
    X = RNG.normal(size=(20, 2))
    with pytest.raises(ValueError, match="result of prune"):
        ob.Report(X)
    with pytest.raises(ValueError, match="one entry per row"):
        ob.Report(ob.prune(X), times=[1, 2])


def test_training_summary_is_shown_first():
    training = TrainingSummary(
        scores=[
            HeldOutScore("balanced accuracy", 0.71, 0.66, chance=0.5, noise=0.08, chance_limit=0.64)
        ],
        validation="5 folds",
        trials=[ClassCount("left", received=23, kept=21)],
        bad_channels=["C3 is flat"],
        methods="Pruned with <auto>.",
    )

    page = ob.Report(ob.prune(RNG.normal(size=(20, 2))), training=training).html

    header = page[: page.index('id="kept"')]
    assert "guessing can reach 64.0%" in header
    assert "within the noise of 8.0 points" in header
    for text in "71.0%", "66.0%", "chance is 50.0%", "21 of 23", "C3 is flat", "with &lt;auto&gt;.":
        assert text in header
