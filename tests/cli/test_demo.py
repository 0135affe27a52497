import json

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.bci.simulation import simulate_headband_features
from outlierbox.cli.demo import demo
from tests.support.commands import invoke_command


def run_demo(*arguments):
    return invoke_command(demo, *arguments).stdout


def test_table_is_pruned_by_the_box(tmp_path, state_directory):
    rng = np.random.default_rng(0)
    y = np.resize([0.5, 1.5], 400)
    X = rng.standard_normal((400, 4)) + 3 * y[:, None]
    np.savez(tmp_path / "table.npz", X=X, y=y, trial=np.arange(400) // 10)
    result = json.loads(run_demo(tmp_path / "table.npz", "--json", "--per-class", "--exempt", 1))
    discarded = ob.prune(X, labels=y, per_class=True, exempt=[1]).discarded.tolist()
    assert (result["received"], result["kept"]) == (400, 400 - len(discarded))
    assert result["discarded"] == discarded
    assert result["simulated"] is False
    assert result["accuracy"] > 0.95
    assert list(state_directory.iterdir()) == []


def test_auto_is_recommended_for_simulated_blinks():
    features = simulate_headband_features(seed=1)
    comparison = ob.compare(
        features.values, features.labels, groups=features.groups, rules=["quantile", "auto"]
    )
    assert comparison.recommended == "auto"
    assert comparison["auto"].gain > comparison["quantile"].gain + 0.05


def test_table_without_labels_is_rejected(tmp_path):
    np.save(tmp_path / "table.npy", np.ones((9, 2)))
    with pytest.raises(ValueError, match="--label"):
        run_demo(tmp_path / "table.npy")


def test_simulated_demo_prints_caveat():
    output = run_demo()

    assert output.startswith("Simulated")
    assert "cv selected repair" in output
    assert "was repaired to" in output
    assert "little or nothing on SSVEP" in output
