import pytest

pytest.importorskip("PIL")
