"""The pruning path: a rule fits bounds to a table, and the bounds give a verdict."""

from .._utils.versioning import VERSION
from .bounds import Bounds
from .pruning import PruneOptions, detect_outliers
from .rules import RuleLike, as_rule
from .summary import PruningWarning, Summary
from .table import Table, as_table
from .verdict import Verdict

__all__ = [
    "VERSION",
    "Bounds",
    "PruneOptions",
    "PruningWarning",
    "RuleLike",
    "Summary",
    "Table",
    "Verdict",
    "as_rule",
    "as_table",
    "detect_outliers",
]
