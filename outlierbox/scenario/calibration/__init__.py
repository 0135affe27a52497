"""Record a live calibration, and save it as a session file."""
