"""Self-contained HTML reports of what a pruning discarded, and why."""

from .pruning_report import Report
from .training_summary import HeldOutScore, TrainingSummary

__all__ = ["HeldOutScore", "Report", "TrainingSummary"]
