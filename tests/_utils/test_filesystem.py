import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from outlierbox._utils.filesystem import check_writable, is_same_file, write_atomically


def raise_permission_error(*_, **__):
    raise PermissionError(13, "Access is denied", ".temporary")


def test_check_writable_names_locked_file(tmp_path, monkeypatch):
    target = tmp_path / "kept.csv"
    target.write_text("old")
    monkeypatch.setattr(Path, "open", raise_permission_error)
    with pytest.raises(PermissionError, match="open in another program") as error_info:
        check_writable(target)
    assert error_info.value.filename == str(target)


def test_failed_replace_leaves_file_unchanged(tmp_path, monkeypatch):
    target = tmp_path / "kept.csv"
    target.write_text("old")
    monkeypatch.setattr(Path, "replace", raise_permission_error)
    with pytest.raises(PermissionError, match=r"kept\.csv"), write_atomically(target) as path:
        path.write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_is_same_file_works_without_inodes(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).touch()
    monkeypatch.setattr(Path, "stat", lambda *_, **__: os.stat_result([0] * 10))
    assert not is_same_file(tmp_path / "a", tmp_path / "b")
    assert is_same_file(tmp_path / "a", tmp_path / ".." / tmp_path.name / "a")


@pytest.mark.skipif(os.name != "posix", reason="Windows terminates a process without a signal")
def test_sigterm_removes_temporary_file(tmp_path):
    program = (
        "import signal, sys; from outlierbox._utils.filesystem import write_atomically\n"
        "with write_atomically(sys.argv[1]): signal.raise_signal(signal.SIGTERM)"
    )
    process = subprocess.run([sys.executable, "-c", program, tmp_path / "kept.csv"], check=False)
    assert process.returncode == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == []
