import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

NAMESPACE_COMMAND = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def test_lsl_cases_in_loopback_only_namespace(tmp_path):
    if not find_spec("pylsl"):
        pytest.skip("pylsl is absent")
    if not shutil.which("unshare") or subprocess.run([*NAMESPACE_COMMAND, "true"]).returncode != 0:
        pytest.skip("LSL uses every interface, and there is no network namespace to confine it")
    case_files = sorted(Path(__file__).parents[1].glob("*/lsl_cases.py"))
    command = [
        *NAMESPACE_COMMAND,
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--basetemp",
        tmp_path,
        *case_files,
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=170)
    assert result.returncode == 0, result.stdout + result.stderr
