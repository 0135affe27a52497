"""Persistent state of a box: the journal, closed batches, and quarantine (set-aside) files."""
