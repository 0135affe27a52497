"""Behaviour that all commands share, on Windows too."""

import subprocess
import sys


def test_piped_output_is_utf8(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    (tmp_path / "table.csv").write_text("C3_α,Cz\n1.5,2.5\n0.5,3.1\n2.5,0.2\n", encoding="utf-8")

    assert "C3_α" in run_cli("prune", "table.csv").stdout
    assert "β.csv" in run_cli("prune", "β.csv", status=2).stderr


def test_column_pattern_is_not_expanded_to_files(run_cli, tmp_path):
    (tmp_path / "calibration.csv").write_text("C3,C4,Pz\n1.5,2.5,1\n0.5,3.1,2\n2.5,0.2,3\n")

    assert "features (2): C3, C4" in run_cli("prune", "calibration.csv", "--columns", "C*").stdout


def test_input_error_names_the_option(run_cli, tmp_path):
    (tmp_path / "table.csv").write_text("C3,C4\n1.5,2.5\n")

    process = run_cli("prune", "table.csv", "--variable", "X", status=2)

    assert process.stderr == "outlierbox: table.csv: --variable is only for an .npz or .mat file\n"


def test_internal_value_error_keeps_its_traceback(tmp_path):
    script = """
import outlierbox.cli.keygen
outlierbox.cli.keygen.generate_key_files = int  # raises ValueError for the key's name
outlierbox.cli.main()
"""
    process = subprocess.run(
        [sys.executable, "-c", script, "keygen"], cwd=tmp_path, capture_output=True, text=True
    )

    assert process.returncode == 1
    assert "Traceback" in process.stderr
    assert "ValueError: invalid literal" in process.stderr
