"""The rules `repair` and `cv` in scenarios, and filter banks."""

from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

import outlierbox as ob
from benchmarks.accuracy.scenario_independent import read_runs
from outlierbox.bci.dataset import build_training_set
from outlierbox.bci.features import ERP_DEFAULTS, FeatureSettings
from outlierbox.bci.model import Model
from outlierbox.bci.online_classifier import OnlineClassifier
from outlierbox.bci.pipeline import train_model
from outlierbox.bci.simulation import simulate_motor_imagery, simulate_oddball
from outlierbox.bci.training import fit_lda
from outlierbox.bci.windows import extract_cued_windows
from outlierbox.core import PruneOptions
from outlierbox.recording import Event, Recording
from outlierbox.scenario import read_scenario, run_scenario
from outlierbox.scenario.output.training import TrainingOutput
from tests.support.scenarios import (
    NO_REPORT,
    SCENARIO_DIRECTORY,
    copy_scenario,
    inject_channel_fault,
    read_decisions,
    run_json,
    run_text,
    write_fif,
)
from tests.support.simulation import simulate_band_powers

HANDS = ["left", "right"]
SETTINGS = {
    "power": FeatureSettings(cues=HANDS),
    "csp": FeatureSettings(cues=HANDS, csp=4),
    "bands": FeatureSettings(cues=HANDS, bands=[(8, 13), (18, 25)]),
    "erp": FeatureSettings(
        cues=["target", "nontarget"], kind="erp", **ERP_DEFAULTS | {"stop": 0.4}
    ),
}


def simulate_run(kind, seed):
    return (simulate_oddball(seed, 90) if kind == "erp" else simulate_motor_imagery(seed, 12))[0]


def train_on_runs(runs, settings, rule):
    dataset = build_training_set(runs, settings, rule)
    return dataset, train_model(dataset, PruneOptions(rule=rule))


def list_warnings(runs, settings, rule):
    output = TrainingOutput(*train_on_runs(runs, settings, rule), PruneOptions(rule=rule))
    return output.make_run_result({}).facts["warnings"]


@pytest.fixture(scope="module", params=SETTINGS)
def trained(request, tmp_path_factory):
    """The kind of features, the training set, and a model that was saved and loaded."""
    kind = request.param
    dataset, result = train_on_runs([("run", simulate_run(kind, 0))], SETTINGS[kind], "repair")
    path = tmp_path_factory.mktemp(kind) / "model.json"
    result.model.save(path)
    return kind, dataset, Model.load(path)


def test_lda_is_trained_on_repaired_input(trained):
    kind, dataset, model = trained
    features = SETTINGS[kind].extract_features(dataset.eeg.windows, model.classifier.filters)
    verdict = ob.prune(features, "repair", labels=dataset.labels)

    assert len(verdict.repaired)
    expected = fit_lda(verdict.get_values(), dataset.labels)
    np.testing.assert_allclose(model.classifier.lda.weights, expected.weights)


def test_replay_repairs_like_training_and_rejects_by_amplitude(trained):
    kind, _, model = trained
    recording = simulate_run(kind, 1)
    windows = extract_cued_windows(recording, SETTINGS[kind])
    features = SETTINGS[kind].extract_features(windows.signals, model.classifier.filters)
    keep = model.amplitude_bounds.check(windows.amplitudes).keep
    repaired = model.bounds.transform(features)[keep]

    decisions = OnlineClassifier(model, track_drift=False).replay_recording(recording)

    cued = [decision for decision in decisions if decision.truth]
    assert [not decision.reason for decision in cued] == keep.tolist() != [True] * len(keep)
    assert (repaired != features[keep]).any()
    np.testing.assert_allclose(
        [decision.probabilities for decision in cued if not decision.reason],
        model.classifier.lda.predict_proba(repaired),
    )


def test_failed_channel_is_interpolated(trained):
    kind, _, model = trained
    recording = simulate_run(kind, 1)
    recording.signal[:] = inject_channel_fault(recording, "Oz", "flat", 10)
    classifier = OnlineClassifier(model)

    late = [decision for decision in classifier.replay_recording(recording) if decision.time > 20]

    assert [channel.name for channel in classifier.failed_channels] == ["Oz"]
    assert np.mean([not decision.reason for decision in late]) > 0.7


def test_held_out_files_are_scored_like_a_replay_of_the_other_file():
    table = simulate_band_powers()
    for name, rows in ("a.npz", slice(440)), ("b.npz", slice(440, None)):
        np.savez(name, X=np.exp(table.values[rows]), y=table.labels[rows], trial=table.groups[rows])
    scenario = copy_scenario("zeromq.toml", NO_REPORT, ('"cv"', '"cv:none,repair"'))
    trained_on_a = run_json(scenario, "--source", "a.npz", "-o", "a")
    model = trained_on_a["files"]["model"]

    replay = run_json(SCENARIO_DIRECTORY / "online.toml", "--model", model, "--source", "b.npz")
    first, second = run_json(scenario, "--source", "a.npz", "b.npz")["runs"]

    assert (trained_on_a["selected_rule"], len(read_decisions(replay))) == ("repair", 440)
    assert "cv selected repair from none and repair" in trained_on_a["methods"]
    assert (first["path"], second["path"], second["scored"]) == ("a.npz", "b.npz", 440)
    assert second["balanced_accuracy"] == pytest.approx(replay["balanced_accuracy"])
    assert second["balanced_accuracy"] != second["balanced_accuracy_without_pruning"]
    line = f"b.npz: balanced accuracy {second['balanced_accuracy']:.1%}"
    assert line in run_text(scenario, "--source", "a.npz", "b.npz")


@pytest.mark.parametrize("selected_rule", ["none", "repair"])
def test_default_gate_on_precomputed_features_rejects_gross_outlier(selected_rule):
    table = simulate_band_powers()
    labels = table.labels
    values = np.exp(table.values)
    if selected_rule == "none":  # separable classes, on which every candidate scores the same
        values = np.random.default_rng(0).normal(size=values.shape)
        values[labels == labels[0], 0] += 30
    np.savez("calibration.npz", X=values, y=labels)
    online_values = np.array([np.median(values[labels == label], 0) for label in np.unique(labels)])
    online_values = np.vstack([online_values, online_values[0] + 1e6])
    np.savez("online.npz", X=online_values)

    trained = run_json(copy_scenario("zeromq.toml", NO_REPORT), "--source", "calibration.npz")
    model = trained["files"]["model"]
    replay = run_json(SCENARIO_DIRECTORY / "online.toml", "--model", model, "--source=online.npz")

    assert (trained["selected_rule"], trained["kept"]) == (selected_rule, len(values))
    assert (replay["received"], replay["kept"]) == (3, 2)
    bounds = ob.Bounds.load(trained["files"]["bounds"])
    assert bounds.check(online_values).keep.tolist() == [True, True, False]
    expected = ob.prune(values, selected_rule, labels=labels).get_values()
    np.testing.assert_allclose(bounds.transform(values), expected)


def test_zeromq_refuses_default_model_that_gates_only_by_amplitude():
    _, result = train_on_runs([("run", simulate_run("power", 1))], SETTINGS["power"], "cv")
    assert result.model.bounds.selected_rule != "auto"
    result.model.save("model.json")
    Path("online.toml").write_text(
        "source = {type = 'zeromq', port = 0}\nclassify.model = 'model.json'"
    )

    with pytest.raises(ValueError, match="rejects artifacts by their amplitude"):
        run_scenario(read_scenario("online.toml"))


def test_rule_none_trains_on_the_finite_rows():
    table = simulate_band_powers()
    np.savez("a.npz", X=np.vstack([table.values[:1] * np.nan, table.values[1:]]), y=table.labels)

    result = run_json(copy_scenario("zeromq.toml", NO_REPORT), "--source", "a.npz", "--rule=none")

    assert result["accuracy"] == result["accuracy_without_pruning"] > 0.7


def test_filter_bank_separates_flicker_frequencies():
    rate, frequencies = 128, {"1": 0, "2": 13, "3": 21, "4": 17}
    cues = [Event(1.0 + 6 * index, str(index % 4 + 1)) for index in range(20)]
    signal = np.random.default_rng(0).normal(0, 10, (2, 122 * rate))
    for time, name in cues:
        flicker = 5 * np.sin(2 * np.pi * frequencies[name] * np.arange(6 * rate) / rate)
        signal[:, round(time * rate) :][:, : 6 * rate] += flicker
    source = write_fif("ssvep", Recording(signal, rate, ["O1", "O2"], cues))

    result = run_json(SCENARIO_DIRECTORY / "ssvep.toml", "--source", source)

    assert result["balanced_accuracy"] > 0.95
    assert "band-passed at 12.5–13.5, 16.5–17.5" in result["methods"]
    assert "O2 16.5-17.5 Hz" in Path(result["files"]["report"]).read_text("utf-8")


@pytest.mark.parametrize("rule", ["none", "repair", "amplitude"])
def test_class_artifacts_are_reported_once_under_every_rule(shared, rule):
    runs = read_runs(shared / "eeg" / "independent" / "bci4kids_dsi24.npz")
    settings = structs.replace(
        read_scenario(SCENARIO_DIRECTORY / "p300.toml").features, cues=[1, 2]
    )

    warnings = list_warnings(runs, settings, rule)

    assert sum(warning.startswith("Artifacts follow the class") for warning in warnings) == 1
