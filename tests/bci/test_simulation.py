import numpy as np

from tests.support.simulation import simulate_band_powers


def test_imagery_attenuates_contralateral_rhythm():
    table = simulate_band_powers()
    asymmetry = table.values[:, table.names.index("C3")] - table.values[:, table.names.index("C4")]
    right = table.labels == "right"
    assert 0.65 < np.mean((asymmetry < np.median(asymmetry)) == right) < 0.9


def test_contaminated_marks_windows_with_artifacts():
    table = simulate_band_powers()
    excess = (table.values - np.median(table.values, axis=0)).max(axis=1)
    assert table.contaminated[excess > 2].mean() > 0.75  # the filter rings on into later windows
    assert 0.05 < table.contaminated.mean() < 0.2
