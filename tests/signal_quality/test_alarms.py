import numpy as np

from outlierbox.signal_quality.alarms import RejectionMonitor


def test_sustained_rejection_raises_one_alarm():
    monitor = RejectionMonitor()
    times = np.arange(0, 60, 0.25)
    # Half of the vectors are rejected until 20 s, as by blinks, and then all until 40 s.
    keep = np.where(times < 20, times % 2 < 1, times >= 40)

    (raise_time, raised), (_, cleared) = [
        (time, alarm)
        for time, is_kept in zip(times, keep, strict=True)
        for alarm in monitor.add_counts(time, int(is_kept), None if is_kept else "C3")
    ]

    assert 20 < raise_time <= 30
    assert raised.message == "the gate has rejected 71% for 10 s, mostly for C3"
    assert not cleared.active
    assert monitor.active_alarm is None
