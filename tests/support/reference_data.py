"""Loaders for the reference data that the `shared` fixture provides."""

import json

import numpy as np


def find_files(directory, pattern):
    """Return the sorted matches. Fail if there are none, since a loop would then check nothing."""
    paths = sorted(directory.glob(pattern))
    assert paths, f"{directory} has no {pattern}"
    return paths


def load_golden_cases(shared):
    """Return `(X, lower, upper, keep_mask)` for each recorded run of OpenViBE's box.

    Cases in which outlierbox differs by design are skipped: ties, non-finite values, and invalid or
    crossed limits.
    """
    arrays = np.load(shared / "openvibe/golden.npz")
    cases = []
    for case in json.loads((shared / "openvibe/golden.json").read_text()):
        X = arrays[f"x_{case['id']}"]
        lower = case["lower"]
        upper = case["upper"]
        are_ranks_crossed = len(X) and int(lower * len(X)) >= int(upper * len(X))
        are_limits_valid = 0 <= lower <= upper <= 1 and not are_ranks_crossed
        if are_limits_valid and np.isfinite(X).all() and not case["ties"]:
            cases.append((X, lower, upper, arrays[f"keep_{case['id']}"]))
    assert len(cases) > 120
    return cases
