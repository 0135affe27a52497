"""The text, JSON and files that a run produces."""
