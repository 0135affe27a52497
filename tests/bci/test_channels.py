import numpy as np

from outlierbox.bci.channels import ChannelInterpolator
from outlierbox.bci.features import compute_band_powers


def test_interpolation_preserves_power():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(5, 5)) @ rng.normal(size=(5, 20_000))
    interpolator = ChannelInterpolator.from_covariance(signal @ signal.T / 20_000, [1, 3])
    corrupted = signal * np.array([[1], [np.nan], [1], [1e6], [1]])
    filters = rng.normal(size=(3, 5))
    powers = compute_band_powers(
        [interpolator.interpolate_window(corrupted)], "raw", filters, interpolator.residual_factor
    )
    np.testing.assert_allclose(powers, compute_band_powers([signal], "raw", filters), rtol=0.02)
