"""Signal quality of a live stream: bad channels, drift, alarms and the online filter.

Nothing here does I/O. The constants marked "tuned" were chosen empirically on the eegmmidb
recordings that `benchmarks/accuracy/drift_tracking.py` evaluates.
"""
