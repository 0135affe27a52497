"""The output of `run --json` and `demo --json` in outlierbox 0.2.0, and runs of 0.1.0's files.

Keys may be added, but none may be lost or change its value. Every snapshot names its rule.
"""

import csv
import json
from pathlib import Path

import pytest

import outlierbox as ob
from outlierbox.bci.model import Model
from outlierbox.bci.simulation import simulate_motor_imagery
from outlierbox.cli.demo import demo
from outlierbox.recording import BadSpan
from tests.support.commands import invoke_command
from tests.support.scenarios import inject_channel_fault, read_decisions, run_json, write_fif

DATA_DIRECTORY = Path(__file__).parent / "data"
SCENARIOS = DATA_DIRECTORY / "scenario"
MODELS = DATA_DIRECTORY / "model"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def faulty_recording_path():
    """A recording with a bad span, P3 flat from 60 s, and four times the gain from 100 s."""
    recording = simulate_motor_imagery(5, 24)[0]
    signal = inject_channel_fault(recording, "P3", "flat", 60)
    signal[:, 100 * 128 :] *= 4
    onset = recording.events[0].time
    bad_spans = [BadSpan(onset, onset + 4, "move")]
    return write_fif("faulty", recording, signal=signal, bad_spans=bad_spans)


def assert_contains(actual, expected, path="$"):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, expected_item in enumerate(expected):
            assert_contains(actual[index], expected_item, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-6, abs=1e-9), path
    elif path.startswith("$.files."):
        assert Path(actual) == Path(expected), path
    elif path == "$.methods":
        assert actual == expected.replace("outlierbox 0.2.0", f"outlierbox {ob.__version__}")
    else:
        assert actual == expected, path


def assert_matches_snapshot(actual, name):
    assert_contains(actual, json.loads((DATA_DIRECTORY / name).read_bytes()))


@pytest.mark.parametrize("kind", ["band_power", "erp"])
def test_training_output(kind):
    assert_matches_snapshot(run_json(SCENARIOS / f"{kind}.toml"), f"run_json/train_{kind}.json")


@pytest.mark.parametrize("kind", ["band_power", "erp"])
def test_classification_output(kind):
    result = run_json(SCENARIOS / "replay.toml", "--model", MODELS / f"version2_{kind}.json")

    assert_matches_snapshot(result, f"run_json/classify_{kind}.json")


def test_training_output_with_bad_channel(faulty_recording_path):
    result = run_json(SCENARIOS / "band_power.toml", "--source", faulty_recording_path)

    assert_matches_snapshot(result, "run_json/train_faulty.json")


def test_classification_output_with_alarm(faulty_recording_path):
    options = ["--model", MODELS / "version2_band_power.json", "--no-follow"]

    result = run_json(SCENARIOS / "replay.toml", "--source", faulty_recording_path, *options)

    assert_matches_snapshot(result, "run_json/classify_faulty.json")


def test_decisions_file():
    def parse_probabilities(rows):
        return [
            {key: float(cell) if key.startswith("p(") else cell for key, cell in row.items()}
            for row in rows
        ]

    with (DATA_DIRECTORY / "run_json/decisions_erp.csv").open(encoding="utf-8") as file:
        expected = parse_probabilities(csv.DictReader(file))

    result = run_json(SCENARIOS / "replay.toml", "--model", MODELS / "version2_erp.json")

    assert_contains(parse_probabilities(read_decisions(result)), expected)


def test_demo_output():
    arguments = ["--rule", "auto", "--seed", "1", "--json"]

    result = json.loads(invoke_command(demo, *arguments).stdout)

    assert result["seconds"] > 0
    assert_matches_snapshot(result | {"seconds": 0.0}, "demo_json/simulated.json")


def test_version_1_model_gives_the_same_decisions():
    result = run_json(SCENARIOS / "version1_online.toml", "--model", MODELS / "version1.json")

    assert result["received"] == 245
    assert result["classes"] == {"left": 104, "right": 141}
    assert result["accuracy"] == pytest.approx(79 / 110)


def test_resaved_version_1_model_gives_the_same_decisions():
    Model.load(MODELS / "version1.json").save("model.json")

    result = run_json(SCENARIOS / "version1_online.toml", "--model", "model.json")

    assert result["classes"]["left"] == 104


def test_scenario_for_release_0_1_trains():
    result = run_json(SCENARIOS / "version1_train.toml")

    assert result["received"] == 220
    assert result["accuracy_without_pruning"] == pytest.approx(0.768, abs=0.02)


def test_version_1_model_rejects_windows_while_a_channel_is_bad():
    recording = simulate_motor_imagery(1, 10)[0]
    source = write_fif("a", recording, signal=inject_channel_fault(recording, "P3", "flat", 30))

    result = run_json(
        SCENARIOS / "version1_online.toml", "--model", MODELS / "version1.json", "--source", source
    )

    assert [channel["name"] for channel in result["bad_channels"]] == ["P3"]
    assert read_decisions(result)[-1]["reason"].startswith("P3 flat since 0:3")
