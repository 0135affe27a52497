"""`set-rule`, `batches reprune` and `batches restore` on a running box."""

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.cli import outlierbox
from tests.support.commands import invoke_command

X = np.random.default_rng(0).standard_normal((100, 2))


def test_operator_restores_file_sets_rule_and_reprunes(tmp_path):
    def run_command(*arguments):
        return invoke_command(outlierbox, *arguments, "--port", box.port).stdout

    np.savez(tmp_path / "old.npz", X=X)
    with ob.Box(port=0, names=["C3", "C4"]) as box, ob.Sender(box.port) as sender:
        assert "restored 100 vectors" in run_command("batches", "restore", tmp_path / "old.npz")
        assert "zscore:2, exempting C4" in run_command("set-rule", "zscore:2", "--exempt", "C4")
        with pytest.raises(ob.BoxError, match="Fp1"):
            run_command("set-rule", "--exempt", "Fp1")
        assert sender.trigger(wait=True).kept == ob.prune(X[:, :1], "zscore:2").keep.sum()
        kept_count = ob.prune(X, "zscore:2").keep.sum()
        assert f"kept {kept_count} of 100" in run_command("batches", "reprune", 1, "--exempt", "")
        assert "pruned with zscore:2" in run_command("batches", "save", 2, tmp_path / "batch.csv")

    assert (tmp_path / "batch.csv").read_text().splitlines()[0] == "C3,C4,kept"


def test_serve_help_starts_with_everyday_options():
    help_text = invoke_command(outlierbox, "serve", "--help").stdout

    assert (
        help_text.index("Everyday options") < help_text.index("--rule") < help_text.index("Limits:")
    )
