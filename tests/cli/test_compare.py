import json

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.cli.compare import compare
from tests.support.commands import invoke_command

GROUPS = np.arange(120) // 6
HANDS = np.array(["left", "right"])[GROUPS % 2]
X = np.random.default_rng(0).normal(size=(120, 2)) + GROUPS[:, None] % 2


@pytest.fixture
def table_path(tmp_path):
    rows = [f"{a},{b},{hand},{n}" for (a, b), hand, n in zip(X, HANDS, GROUPS, strict=True)]
    path = tmp_path / "table.csv"
    path.write_text("\n".join(["C3,C4,hand,block", *rows]), encoding="utf-8")
    return str(path)


def run_compare(*arguments):
    return invoke_command(compare, *arguments).stdout


def test_output_matches_python_api(table_path):
    output = run_compare(table_path, "--label", "hand", "--group", "block")

    heading = "Features (2): C3, C4\npassed through: hand (label); block (id)"
    assert output == f"{heading}\n{ob.compare(X, HANDS, groups=GROUPS)}\n"


def test_json_lists_selected_rules(table_path):
    options = "--rule", "quantile:0.1,0.9", "--rule", "auto", "--per-class", "--exempt", "C4"
    expected = ob.compare(X, HANDS, rules="quantile:0.1,0.9", per_class=True, exempt=[1])

    document = json.loads(
        run_compare(table_path, "--label", "hand", "--ignore", "block", *options, "--json")
    )

    assert [result["rule"] for result in document["results"]] == [
        "none",
        "quantile:0.1,0.9",
        "auto",
    ]
    assert document["results"][1]["kept_per_class"] == expected.results[1].kept_per_class
    assert document["results"][1]["accuracy"]["mean"] == expected.results[1].accuracy.mean
    assert (document["recommended"], document["grouped"]) == ("none", False)


def test_missing_labels_error_names_option(tmp_path):
    np.save(tmp_path / "table.npy", X)

    with pytest.raises(ValueError, match="--label"):
        run_compare(str(tmp_path / "table.npy"))
