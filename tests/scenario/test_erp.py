from pathlib import Path

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.bci.model import Model
from outlierbox.bci.simulation import simulate_oddball
from outlierbox.bci.windows import extract_cued_windows
from tests.support.scenarios import (
    NO_REPORT,
    SCENARIO_DIRECTORY,
    copy_scenario,
    read_decisions,
    run_json,
)


@pytest.fixture(scope="module")
def p300_result(tmp_path_factory):
    return run_json(
        SCENARIO_DIRECTORY / "p300.toml", "--rule=amplitude", "-o", tmp_path_factory.mktemp("p300")
    )


def test_p300_scenario_prunes_epochs_by_amplitude(p300_result):
    features = Model.load(p300_result["files"]["model"]).signal.features
    epochs = np.array(extract_cued_windows(simulate_oddball()[0], features).signals)
    assert p300_result["discarded"] == ob.prune(epochs, "amplitude").discarded.tolist() != []
    assert [(count["label"], count["received"]) for count in p300_result["trials"]] == [
        ("nontarget", 500),
        ("target", 100),
    ]
    assert (
        p300_result["auc"]
        > p300_result["balanced_accuracy"]
        > p300_result["chance_limit"]
        > p300_result["chance"]
        == 0.5
    )
    assert 0.5 < p300_result["auc_without_pruning"] != p300_result["auc"]


def test_methods_paragraph_describes_the_run(p300_result):
    methods = Path(p300_result["files"]["methods"]).read_text("utf-8").strip()
    kept = p300_result["trials"][1]["kept"]
    assert methods == p300_result["methods"]
    for phrase in (
        f"outlierbox {ob.__version__}",
        "amplitude:3",
        "µV",
        "held out stretches of consecutive trials",
        f"{kept} of 100 for class target",
    ):
        assert phrase in methods
    assert "amplitude:3" in Path(p300_result["files"]["report"]).read_text("utf-8")


def test_online_decisions_match_offline_decisions(p300_result):
    model = Model.load(p300_result["files"]["model"])
    epochs = extract_cued_windows(simulate_oddball(1, 20)[0], model.signal.features)
    keep = model.bounds.check(np.array(epochs.signals)).keep
    probabilities = model.classifier.lda.predict_proba(
        model.signal.features.extract_features(epochs.signals)
    )
    scenario = copy_scenario("online.toml", ("speed = 0", "follow = false\nspeed = 1000"))

    rows = read_decisions(run_json(scenario, "--model", p300_result["files"]["model"]))

    assert [row["truth"] for row in rows] == [row["cue"] for row in rows] == epochs.labels.tolist()
    assert [bool(row["class"]) for row in rows] == keep.tolist()
    assert [float(row["p(target)"]) for row in rows if row["class"]] == pytest.approx(
        probabilities[keep, 1]
    )
    target_only = copy_scenario("online.toml", ("speed = 0", 'cues = ["target"]\nspeed = 0'))
    assert run_json(target_only, "--model", p300_result["files"]["model"])["received"] == 4


def test_chance_level_accuracy_gives_warning():
    rng = np.random.default_rng(0)
    np.savez("noise.npz", X=rng.normal(size=(600, 5)), y=np.arange(600) % 6 == 0)
    scenario = copy_scenario("zeromq.toml", NO_REPORT)
    result = run_json(scenario, "--source", "noise.npz")
    assert result["balanced_accuracy"] == pytest.approx(result["chance"], abs=0.05)
    assert any("may be chance" in warning for warning in result["warnings"])
