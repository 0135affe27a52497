"""A simulated table of band powers."""

from outlierbox.bci.features import FeatureSettings
from outlierbox.bci.simulation import extract_simulated_features, simulate_motor_imagery

MOTOR_IMAGERY_SETTINGS = FeatureSettings(cues=["left", "right"])


def simulate_band_powers(seed=0):
    """Return the log power at 8–30 Hz in 11 windows of each of 80 motor-imagery trials."""
    recording, artifact_mask = simulate_motor_imagery(seed)
    return extract_simulated_features(recording, artifact_mask, MOTOR_IMAGERY_SETTINGS)
