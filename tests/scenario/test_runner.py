import sys
from pathlib import Path

import numpy as np
import pytest

import outlierbox as ob
from outlierbox._utils.optional_dependencies import MissingExtraError
from outlierbox.bci.csp import fit_csp
from outlierbox.bci.features import compute_band_powers
from outlierbox.bci.model import Model
from outlierbox.bci.simulation import simulate_motor_imagery
from outlierbox.bci.windows import extract_cued_windows
from outlierbox.formats.openvibe import read_lda
from tests.support.scenarios import (
    NO_REPORT,
    SCENARIO_DIRECTORY,
    copy_scenario,
    read_decisions,
    run_json,
    run_text,
)
from tests.support.simulation import MOTOR_IMAGERY_SETTINGS, simulate_band_powers


@pytest.fixture(scope="module")
def table():
    return simulate_band_powers()


def write_table(table, name="table.npz", rows=slice(None), **changes):
    arrays = {"X": table.values[rows], "y": table.labels[rows], "trial": table.groups[rows]}
    np.savez(name, **arrays | changes)
    return name


def test_simulated_scenario_matches_prune(simulated_result, table):
    verdict = ob.prune(table.values, "auto", names=table.names, labels=table.labels)
    assert simulated_result["discarded"] == verdict.discarded.tolist()
    assert simulated_result["held_out"] == "trial"
    assert 0.7 < simulated_result["accuracy"] < 0.9
    assert Path(simulated_result["files"]["bounds"]).read_bytes() == verdict.bounds.to_json()
    assert "simulated recording" in Path(simulated_result["files"]["report"]).read_text("utf-8")


def test_csp_is_fitted_on_kept_windows(simulated_result):
    windows = extract_cued_windows(simulate_motor_imagery()[0], MOTOR_IMAGERY_SETTINGS)
    kept = np.delete(np.arange(len(windows.labels)), simulated_result["discarded"])
    expected = fit_csp([windows.signals[row] for row in kept], windows.labels[kept], 4)
    np.testing.assert_allclose(
        Model.load(simulated_result["files"]["model"]).classifier.filters, expected
    )


def test_online_decisions_match_offline_decisions(simulated_result):
    path = simulated_result["files"]["model"]
    model = Model.load(path)
    short_source = ("trials = 20", "trials = 10")
    windows = extract_cued_windows(simulate_motor_imagery(1, 10)[0], MOTOR_IMAGERY_SETTINGS)
    values = compute_band_powers(windows.signals, "log")
    keep = model.bounds.drop_residual_tests().check(values).keep
    keep &= model.amplitude_bounds.check(windows.amplitudes).keep
    vectors = compute_band_powers(windows.signals, "log", model.classifier.filters)
    left_probabilities = model.classifier.lda.predict_proba(vectors)[:, 0]

    throttled = ("speed = 0 ", "follow = false\nspeed = 1000 ")  # in small chunks
    result = run_json(copy_scenario("online.toml", short_source, throttled), "--model", path)

    cued = [row for row in read_decisions(result) if row["truth"]]
    assert [float(row["time"]) for row in cued] == windows.end_times.tolist()
    assert [bool(row["class"]) for row in cued] == keep.tolist() != [True] * len(keep)
    assert all(bool(row["reason"]) != bool(row["class"]) for row in cued)
    online_probabilities = [float(row["p(left)"]) for row in cued if row["class"]]
    np.testing.assert_allclose(online_probabilities, left_probabilities[keep], rtol=1e-12)
    assert result["accuracy"] == np.mean(
        ((left_probabilities > 0.5) == (windows.labels == "left"))[keep]
    )

    text = run_text(copy_scenario("online.toml", short_source), "--model", path, "--no-follow")
    assert f"{result['kept']} of {result['received']} vectors passed the gate" in text


def test_motor_imagery_scenario_holds_out_runs(shared):
    pytest.importorskip("edfio")
    runs = sorted((shared / "eeg" / "edf").glob("S007R*.edf"))
    result = run_json(
        copy_scenario("motor-imagery.toml", NO_REPORT), "--source", runs[0], "--source", *runs[1:]
    )
    assert (result["received"], result["held_out"]) == (495, "run")
    assert len(result["accuracy_per_fold"]) == 3
    assert result["accuracy"] > 0.85


def test_held_out_trials_do_not_leak():
    rng = np.random.default_rng(0)  # the windows of a trial are alike; its label is arbitrary
    trials = np.repeat(np.arange(60), 10)
    X = rng.normal(size=(60, 50))[trials] + rng.normal(0, 0.1, (600, 50))
    np.savez("noise.npz", X=X, y=trials % 2, trial=trials)
    assert (
        run_json(copy_scenario("zeromq.toml", NO_REPORT), "--source", "noise.npz")["accuracy"] < 0.7
    )


def test_one_file_per_class_is_held_out_by_trial(table):
    files = [write_table(table, f"{hand}.npz", table.labels == hand) for hand in ("left", "right")]
    result = run_json(copy_scenario("zeromq.toml", NO_REPORT), "--source", *files)
    assert (result["received"], result["held_out"]) == (880, "trial")


def test_whole_groups_discards_entire_trials(table):
    scenario = copy_scenario("zeromq.toml", ('"cv"', '"auto"\nwhole_groups = true'))
    result = run_json(scenario, "--source", write_table(table))
    assert 0 < result["kept"] == 11 * sum(count["kept"] for count in result["trials"]) < 880
    assert "--whole-groups" in Path(result["files"]["report"]).read_text("utf-8")
    default_scenario = copy_scenario("zeromq.toml", NO_REPORT, ('"cv"', '"auto"'))
    assert (
        run_json(default_scenario, "--source", "table.npz", "--whole-groups")["kept"]
        == result["kept"]
    )
    np.savez("loose.npz", X=table.values, y=table.labels)
    with pytest.raises(ValueError, match="needs the trial"):
        run_json(default_scenario, "--source", "loose.npz", "--whole-groups")


def test_methods_paragraph_gives_one_sided_class_limits(table):
    options = "--source", write_table(table), "--rule", "zscore:none,3", "--per-class"
    methods = run_json(copy_scenario("zeromq.toml", NO_REPORT), *options)["methods"]
    for hand in "left", "right":
        class_values = table.values[table.labels == hand]
        high = class_values.mean(axis=0) + 3 * class_values.std(axis=0)
        assert f"{hand} were between {high.min():.4g} and {high.max():.4g} at the upper" in methods
    assert "lower" not in methods


def test_exported_lda_matches_the_model(table):
    codes = np.where(table.labels == "left", 769, 770)
    scenario = copy_scenario(
        "zeromq.toml", NO_REPORT, ("[output]", "[output]\nopenvibe = true"), ('rule = "cv"', "")
    )
    files = run_json(scenario, "--source", write_table(table, y=codes))["files"]
    classes, weights, biases = read_lda(files["openvibe"])
    lda = Model.load(files["model"]).classifier.lda
    assert Model.load(files["model"]).bounds.rule == "auto"  # the default that cannot repair
    assert classes == ["OVTK_GDF_Left", "OVTK_GDF_Right"]
    assert (weights.tolist(), biases.tolist()) == (lda.weights.tolist(), lda.biases.tolist())


def test_class_names_are_escaped_in_csv(table):
    source = write_table(table, y=np.where(table.labels == "left", "=1+1", "b"))
    model = run_json(copy_scenario("zeromq.toml", NO_REPORT), "--source", source)["files"]["model"]
    result = run_json(SCENARIO_DIRECTORY / "online.toml", "--model", model, "--source", source)
    classes = {row["class"] for row in read_decisions(result) if not row["reason"]}
    assert classes == {"'=1+1", "b"}


def test_no_input_is_overwritten(simulated_result):
    Path("decisions.csv").write_text("a,b\n1,2\n")
    model = simulated_result["files"]["model"]
    with pytest.raises(ValueError, match="is an input"):
        run_json(
            SCENARIO_DIRECTORY / "online.toml",
            "--model",
            model,
            "--source",
            "decisions.csv",
            "-o",
            ".",
        )
    assert Path("decisions.csv").read_text() == "a,b\n1,2\n"
    Path(copy_scenario("simulated.toml")).rename("model.json")
    with pytest.raises(ValueError, match="is an input"):
        run_json("model.json", "-o", Path.cwd())


@pytest.mark.parametrize("module", ["pylsl", "mne"])
def test_missing_extra_fails_before_the_session(module, monkeypatch):
    if module == "pylsl":
        pytest.importorskip("mne")  # otherwise the error would name mne
    for name in "pylsl", module:  # LSL must never load outside its own network namespace
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(MissingExtraError, match=module):
        run_json(SCENARIO_DIRECTORY / "lsl.toml")


def test_invalid_input_is_reported(table):
    with pytest.raises(ValueError, match="give them as --source"):
        run_json(SCENARIO_DIRECTORY / "motor-imagery.toml")
    with pytest.raises(ValueError, match="given twice"):
        run_json(SCENARIO_DIRECTORY / "zeromq.toml", "--source", write_table(table), "./table.npz")
    with pytest.raises(ValueError, match="none of the cues T1, T2; its events: left, right"):
        run_json(
            copy_scenario("simulated.toml", ('["left", "right"]', '["T1", "T2"]'), ("80", "10"))
        )
    with pytest.raises(ValueError, match=r"pruning left nothing .* hold NaN"):
        run_json(
            SCENARIO_DIRECTORY / "zeromq.toml",
            "--source",
            write_table(table, X=table.values * np.nan),
        )


def test_port_option_requires_zeromq_source(run_cli):
    process = run_cli("run", SCENARIO_DIRECTORY / "simulated.toml", "--port", 0, status=2)

    assert "--port is for" in process.stderr


def test_monitor_port_implies_monitor(run_cli):
    scenario = SCENARIO_DIRECTORY / "simulated.toml"

    process = run_cli("run", scenario, "--monitor-port", 8751, status=2)

    assert "--monitor watches a stream" in process.stderr
