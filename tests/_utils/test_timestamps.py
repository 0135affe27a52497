import numpy as np
import pytest

from outlierbox._utils.timestamps import StreamClock


@pytest.mark.parametrize(
    ("origin", "ticks_per_second"),
    [(0, 1), (5000, 1), (0, 1e3), (1.7e9, 1), (1.7e9, 1e3), (1.7e9, 1e9)],
)
def test_timestamps_are_converted_to_seconds(origin, ticks_per_second):
    expected_seconds = np.array([0, 0.25, 0.5, 100.5, 100.75])
    timestamps = (origin + expected_seconds) * ticks_per_second
    clock = StreamClock()

    seconds = [clock.convert_timestamps(np.array([timestamp])).item() for timestamp in timestamps]

    assert seconds == pytest.approx(expected_seconds)
