"""Each rule's keep-mask, limits, reasons and warnings on seeded data, as of release 0.2.0."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import outlierbox as ob

SNAPSHOT_PATH = Path(__file__).parent / "data/verdicts/verdicts.json"

COLUMN_RULES = ["quantile", "zscore", "modzscore", "iqr", "adaptive", "keep", "auto"]
FEATURE_RULES = [*COLUMN_RULES, "mahalanobis", "mislabelled"]
CUSTOM_RULES = [
    "quantile:0.05,0.9,linear,1=0/0.8",
    "zscore:none,2,0=1/3",
    "mahalanobis:3",
    "iqr+keep:0.9",
    "auto+mislabelled:1",
]
AMPLITUDE_RULES = ["amplitude", "amplitude:5", "amplitude:peak=60", "amplitude:limit=90", "auto"]

# (data set, rule, the boolean option of `prune` that is set)
CASES = [
    *(("log_powers", rule, "") for rule in FEATURE_RULES + CUSTOM_RULES),
    *(("log_powers", rule, "per_class") for rule in [*COLUMN_RULES, "mahalanobis"]),
    ("log_powers", "auto", "whole_groups"),
    *(("powers", rule, "") for rule in [*FEATURE_RULES, "amplitude"]),
    *(("mixed", rule, "") for rule in FEATURE_RULES),
    *(("distant_class", rule, "") for rule in ["auto", "modzscore"]),
    *(("large", rule, "") for rule in [*COLUMN_RULES, "mahalanobis"]),
    *(("epochs", rule, "") for rule in AMPLITUDE_RULES),
]


@cache
def simulate_data_sets():
    rng = np.random.RandomState(0)  # unlike `Generator`, its stream is fixed across NumPy releases
    row_count = 400
    labels = np.arange(row_count) // 10 % 2

    log_powers = 0.5 * rng.normal(size=(row_count, 1)) + 0.15 * rng.normal(size=(row_count, 6))
    log_powers[:, 0] += 0.8 * labels
    log_powers[::37] += rng.uniform(0, 5, (11, 6))
    log_powers[5::41, 2] += 1.5
    log_powers[3, 1] = np.nan
    log_powers[8, 4] = -np.inf

    powers = np.exp(log_powers)
    powers[290:, 3] *= 60

    mixed = np.column_stack(
        [
            rng.standard_t(3, row_count),
            rng.poisson(0.5, row_count),
            rng.uniform(size=row_count) < 0.1,
            np.full(row_count, 7.0),
            rng.lognormal(size=row_count) * (rng.uniform(size=row_count) < 0.2),
            rng.lognormal(size=row_count) - 1.65,
            np.where(np.arange(row_count) == 77, 1e9, 0),
        ]
    )

    distant_class = rng.standard_t(5, (row_count, 4))
    distant_class[:50, 0] += 40

    large = rng.standard_t(9, (9000, 20)).astype(np.float32)

    epochs = rng.normal(0, 8, (200, 4, 100)) * rng.lognormal(0, 0.12, (200, 1, 1))
    epochs[::4, 0, 30:70] += np.linspace(20, 200, 50)[:, None] * np.hanning(40)
    epochs[9, 2] = 0

    return {
        "log_powers": (log_powers, labels),
        "powers": (powers, labels),
        "mixed": (mixed, labels),
        "distant_class": (distant_class, np.arange(row_count) < 50),
        "large": (large, None),
        "epochs": (epochs, None),
    }


def describe_verdict(data_set, rule, option):
    X, labels = simulate_data_sets()[data_set]
    options = {option: True} if option else {}
    verdict = ob.prune(X, rule, labels=labels, groups=np.arange(len(X)) // 10, **options)
    return {
        "keep": np.packbits(verdict.keep).tobytes().hex(),
        "summary": repr(verdict),
        "explanations": list(verdict.explain(verdict.discarded[:4]).values()),
        "limits": [side.tolist() for side in verdict.bounds.range()],
        "scores": [] if rule == "mislabelled" else verdict.scores[:6].tolist(),
    }


@pytest.mark.parametrize("case", CASES, ids=" ".join)
def test_verdict_matches_snapshot(case):
    expected = json.loads(SNAPSHOT_PATH.read_text(encoding="utf-8"))[" ".join(case).strip()]

    actual = describe_verdict(*case)

    for key in "keep", "summary", "explanations":
        assert actual[key] == expected[key]
    for key in "limits", "scores":
        np.testing.assert_allclose(actual[key], expected[key], rtol=1e-6, atol=1e-9)
