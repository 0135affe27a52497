import subprocess
import sys
import warnings

import numpy as np
import pytest

import outlierbox as ob

NAMES = ["F3", "F4", "C3", "C4", "P3", "P4"]


@pytest.fixture
def powers():
    return np.random.default_rng(3).lognormal(0, 0.4, (480, 6))


@pytest.mark.parametrize("rule", ["quantile", "zscore:none,2", "auto", "amplitude", "mahalanobis"])
def test_scores_exceed_one_outside_limits(powers, rule):
    powers[:3] = 1
    powers[:4, 2] = 30, 60, 120, np.nan
    verdict = ob.prune(powers, rule)
    np.testing.assert_array_equal(verdict.scores <= 1, verdict.keep)
    assert 1 < verdict.scores[0] < verdict.scores[1] < verdict.scores[2] < verdict.scores[3]
    np.testing.assert_allclose(verdict.bounds.check(powers[:9]).scores, verdict.scores[:9])


def test_mislabelled_alone_has_no_scores(powers):
    with pytest.raises(ValueError, match="mislabelled gives no scores"):
        _ = ob.prune(powers, "mislabelled", labels=np.arange(480) % 2).scores


def test_whole_groups_discards_entire_group():
    X, groups = [[0], [9], [0], [0], [9], [0]], ["a", "a", "b", "a", None, None]
    verdict = ob.prune(X, "quantile:0,0.7", groups=groups, whole_groups=True)
    assert verdict.explain() == {
        0: "it goes with row 1 of its group",
        1: "column 0 = 9 is above 0",
        3: "it goes with row 1 of its group",
        4: "column 0 = 9 is above 0",
    }
    checked = verdict.bounds.check(X, groups=groups, whole_groups=True)
    assert checked.discarded.tolist() == verdict.discarded.tolist() == [0, 1, 3, 4]
    assert "a group goes when" in checked.summary().warnings[0]
    with pytest.raises(ValueError, match="needs groups"):
        ob.prune(X, whole_groups=True)


@pytest.mark.parametrize("rule", ["quantile", "auto", "mahalanobis"])
@pytest.mark.parametrize(("factor", "stop"), [(60, 480), (0, 480), (60, 400)])
@pytest.mark.parametrize("transform", [np.asarray, np.log1p])
def test_step_change_is_reported_with_its_row(powers, rule, factor, stop, transform):
    powers[280:stop, 3] *= factor
    with pytest.warns(ob.PruningWarning, match="Column C4 steps to another level near row 28"):
        (column,) = ob.prune(transform(powers), rule, names=NAMES).summary().bad_columns
    assert column.name == "C4"
    assert abs(column.since - 280) < 5


@pytest.mark.parametrize(("rule", "value"), [("auto", 500), ("quantile", np.nan)])
def test_dominant_column_is_reported(powers, rule, value):
    powers[::5, 1] *= value
    with pytest.warns(ob.PruningWarning, match="Column F4 is at fault in"):
        (column,) = ob.prune(powers, rule, names=NAMES).summary().bad_columns
    assert column.name == "F4"
    assert column.share > 0.6
    assert column.since is None


@pytest.mark.parametrize("rule", ["quantile", "quantile:0.04,0.96", "auto", "iqr"])
@pytest.mark.parametrize("kind", ["clean", "ramp", "sorted by class", "new session", "counts"])
def test_ordinary_tables_give_no_warning(powers, rule, kind):
    X, labels = np.log(powers), np.arange(480) // 240
    if kind == "ramp":
        X[:, 0] += np.linspace(0, 20, 480)
    if kind == "sorted by class":
        X[:, 0] += 20 * labels
    if kind == "new session":
        X, labels = X + 20 * labels[:, None], None
    with warnings.catch_warnings(action="error"):
        ob.prune(np.rint(powers) if kind == "counts" else X, rule, labels=labels)


def test_warnings_do_not_suggest_current_setting(powers):
    labels = np.where(np.arange(480) < 2, "rare", "usual")
    powers[:2] *= 1e4
    (warning,) = ob.prune(powers, "auto", labels=labels).summary().warnings
    assert "--per-class" in warning
    assert "auto" not in warning
    powers[:2] = np.nan
    (warning,) = ob.prune(powers, "iqr:9", labels=labels, per_class=True).summary().warnings
    assert "--per-class" not in warning
    (warning,) = ob.prune(powers[2:], "keep:0.3").summary().warnings
    assert "keep:" not in warning
    assert "auto" in warning


def test_class_emptied_by_first_stage_keeps_its_limits(powers):
    labels = np.where(np.arange(480) < 2, "rare", "usual")
    powers[:2] = 1
    powers[:2, :2] = [[0.9, 1.1], [1.1, 0.9]]
    verdict = ob.prune(powers, "quantile+zscore", labels=labels, per_class=True)
    assert verdict.explain([0, 1]) == {
        0: "column 1 = 1.1 is above 0.9",
        1: "column 0 = 1.1 is above 0.9",
    }
    np.testing.assert_array_equal(verdict.bounds.check(powers, labels=labels).keep, verdict.keep)


def test_control_characters_are_escaped(powers):
    labels = np.where(np.arange(480) < 100, "\x1b[2Jred", "µ")
    powers[:100, 0] = np.nan
    verdict = ob.prune(powers, labels=labels, names=["\x9b0m\n", *NAMES[1:]])
    assert verdict.explain()[0].startswith(r"\x9b0m\n is NaN")
    assert all(line.isprintable() for line in verdict.summary().format_lines())
    assert "class µ" in repr(verdict)


def test_reason_says_when_its_limit_depends_on_the_other_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 1)) + 0.05 * rng.normal(size=(500, 6))
    X[0] = 0, 0, 3, 0, 0, 0
    X[1, 2] = 50
    reasons = ob.prune(X, "auto", names=NAMES).explain()
    assert reasons[0].startswith("C3 = 3 is above")
    assert reasons[0].endswith(", its limit given the other columns")
    assert "other columns" not in reasons[1]


def test_epochs_default_to_amplitude_and_warnings_name_channels():
    epochs = np.random.default_rng(0).normal(size=(100, 4, 32))
    epochs[::5, 1, 3] = 100
    summary = ob.prune(epochs, names=NAMES[:4]).summary()
    assert summary.rule.startswith("amplitude")
    assert summary.warnings[0].startswith("Channel F4 is at fault in 100% of the discarded epochs")


def test_large_table_is_pruned_after_the_main_thread_has_ended():
    program = (
        "import threading, numpy, outlierbox\n"
        "def prune_table():\n"
        "    threading.main_thread().join()\n"
        "    print(outlierbox.prune(numpy.ones((300_000, 8)), 'zscore').keep.sum())\n"
        "threading.Thread(target=prune_table).start()"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "300000"


def test_summary_does_not_round_a_discarded_row_away():
    assert "kept 9,999 of 10,000 (99.9%)" in repr(ob.prune([[np.nan]] + [[1.0]] * 9999))


@pytest.mark.parametrize("is_power", [False, True])
def test_step_change_is_found_in_the_last_column_of_a_wide_table(is_power):
    X = np.random.default_rng(0).normal(size=(200, 1000))
    X[120:, -1] += 8
    summary = ob.core.detect_outliers(np.exp(X / 2) if is_power else X, "none").summary()
    assert [(column.name, column.since) for column in summary.bad_columns] == [(999, 120)]
