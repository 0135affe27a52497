"""The benchmarks import against the current package, and their index lists each script."""

import importlib
import re
import sys
from pathlib import Path

import pytest

BENCHMARK_DIRECTORY = Path(__file__).resolve().parents[1] / "benchmarks"
SCRIPTS = sorted(
    f"{kind}.{path.stem}"
    for kind in ("speed", "accuracy", "reliability")
    for path in (BENCHMARK_DIRECTORY / kind).glob("*.py")
)


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks run on Linux")
@pytest.mark.parametrize("script", SCRIPTS)
def test_script_imports(script):
    pytest.importorskip("autoreject", reason="the benchmarks need the dev extra")

    assert callable(importlib.import_module(f"benchmarks.{script}").main)


def test_index_lists_every_script():
    index = (BENCHMARK_DIRECTORY / "README.md").read_text("utf-8")

    assert sorted(re.findall(r"^\| `([\w.]+)`", index, re.MULTILINE)) == SCRIPTS
