"""The HTML report of one verdict."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._utils.errors import InvalidParameterError
from .._utils.filesystem import write_atomically
from .._utils.formatting import format_column_name, format_list, format_percent
from .._utils.types import FloatArray, PathLike
from ..core import Verdict
from ..core.limits import ScoreColumn
from .alternatives import RuleOutcome, evaluate_alternatives, sample_verdict
from .commands import format_python_call, format_shell_command, get_non_default_options
from .discards import count_discards_by_column, encode_keep_mask, list_discarded_rows
from .histograms import BIN_COUNT, ClassRanges, Histogram, get_class_ranges, make_histograms
from .rendering import render_template, wrap_in_iframe
from .repairs import summarize_repairs
from .timeline import convert_unix_times, make_timeline
from .training_summary import TrainingSummary

MAX_CLASSES_SHOWN = 12
MAX_WORST_COLUMNS = 5
MAX_HISTOGRAMS = 1000

# Histograms and alternatives use a sample of this many values, or of this many rows if that is
# more. A narrower table counts as having MIN_SAMPLE_COLUMNS columns.
SAMPLE_VALUES = 1 << 21
MIN_SAMPLE_ROWS = 20_000
MIN_SAMPLE_COLUMNS = 8


class Report:
    """A self-contained HTML page that shows what a pruning kept and discarded, and why.

    Save it, or let a notebook display it.

    Parameters
    ----------
    verdict : Verdict
        The result of `prune` or `Bounds.check`.
    title : str
        The page's heading, such as the table's name.
    command : str, optional
        The shell command that pruned the table. The page appends the rule and its options.
    times : array-like, shape (row_count,), optional
        Each row's time in seconds, or as Unix time. Unless the times ascend, the timeline uses
        row indices.
    training : TrainingSummary, optional
        A scenario's results, which are shown first.

    Attributes
    ----------
    html : str
        The page.

    Raises
    ------
    ValueError
        If `verdict` is not a `Verdict`, or `times` does not have one entry per row.
    """

    def __init__(
        self,
        verdict: Verdict,
        *,
        title: str = "Pruning report",
        command: str | None = None,
        times: ArrayLike | None = None,
        training: TrainingSummary | None = None,
    ) -> None:
        if not isinstance(verdict, Verdict):
            problem = f"must be the result of prune, got {type(verdict).__name__}"
            raise InvalidParameterError("verdict", problem)
        seconds = None
        start_date = None
        if times is not None:
            seconds, start_date = convert_unix_times(_validate_times(times, len(verdict.keep)))
        if command is None and not verdict.table.is_epochs:
            command = _make_default_command(verdict)

        sample_size = SAMPLE_VALUES // max(verdict.table.column_count, MIN_SAMPLE_COLUMNS)
        sample = sample_verdict(verdict, max(sample_size, MIN_SAMPLE_ROWS))
        summary = verdict.summary()
        worst_classes = summary.worst_classes
        self.html = render_template(
            "pruning.html",
            title=title,
            training=training,
            verdict=verdict,
            summary=summary,
            option_phrases=_describe_options(verdict),
            class_counts=[
                count for count in summary.classes if count in worst_classes[:MAX_CLASSES_SHOWN]
            ],
            omitted_class_count=len(worst_classes[MAX_CLASSES_SHOWN:]),
            sample_row_count=None if sample is verdict else len(sample.keep),
            timeline=make_timeline(verdict.keep, seconds),
            start_date=start_date,
            discarded_rows=list_discarded_rows(verdict, seconds),
            keep_mask=encode_keep_mask(verdict),
            repairs=summarize_repairs(verdict),
            command=command,
            **_make_column_context(verdict, sample, command),
        )

    def save(self, path: PathLike) -> None:
        """Write the page to a file, as UTF-8.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced atomically.

        Raises
        ------
        OSError
            If the file cannot be written.
        """
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(self.html, encoding="utf-8", errors="replace")

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.html)


def _validate_times(times: ArrayLike, row_count: int) -> FloatArray:
    times = np.asarray(times, float)
    if times.shape != (row_count,):
        problem = f"must have one entry per row, got shape {times.shape} for {row_count} rows"
        raise InvalidParameterError("times", problem)
    return times


def _make_default_command(verdict: Verdict) -> str:
    command = "outlierbox prune table.csv -o kept.csv"
    if verdict.labels:
        command += " --label label"
    if verdict.groups:
        command += " --group trial"
    return command


def _describe_options(verdict: Verdict) -> list[str]:
    options = get_non_default_options(verdict)
    exempt_names = [verdict.feature_names[column] for column in options.get("exempt", [])]
    phrases = {
        "per_class": "within each class",
        "whole_groups": "by whole groups",
        "exempt": f"with {format_list(exempt_names)} exempt",
    }
    return [phrases[keyword] for keyword in options]


def _make_column_context(verdict: Verdict, sample: Verdict, command: str | None) -> dict[str, Any]:
    """Return the template variables of the column ranking, the histograms and the slider."""
    names = verdict.feature_names
    discards = count_discards_by_column(verdict)
    bad_columns = [names.index(column.name) for column in verdict.summary().bad_columns]
    ranking = np.array(list(dict.fromkeys([*bad_columns, *discards.rank_columns().tolist()])))
    worst_columns = [
        column
        for column in ranking[ranking != len(names) + ScoreColumn.WHOLE_GROUP]
        if column in bad_columns or (discards.row_counts[column] and not discards.is_uniform)
    ]
    table_columns = ranking[ranking < verdict.table.column_count]  # without the score columns
    histograms = make_histograms(sample, table_columns[:MAX_HISTOGRAMS])

    ranges = get_class_ranges(verdict)
    outcomes = evaluate_alternatives(verdict, sample)
    limits_vary = any(not _are_ranges_equal(outcome.ranges, ranges) for outcome in outcomes)
    return {
        "column_names": [format_column_name(name) for name in names],
        "column_discards": discards,
        "bad_columns": bad_columns,
        "worst_columns": worst_columns[:MAX_WORST_COLUMNS],
        "group_discard_count": discards.row_counts[ScoreColumn.WHOLE_GROUP],
        "bin_count": BIN_COUNT,
        "histograms": histograms,
        "ranges": ranges,
        "has_finite_limits": np.isfinite(np.array(list(ranges.values()), float)).any(),
        "limits_vary": limits_vary,
        "outcomes": outcomes,
        "slider_steps": [
            _make_slider_step(verdict, outcome, histograms if limits_vary else [], command)
            for outcome in outcomes
        ],
    }


def _are_ranges_equal(first: ClassRanges, second: ClassRanges) -> bool:
    return np.array_equal(list(first.values()), list(second.values()))


def _make_slider_step(
    verdict: Verdict, outcome: RuleOutcome, histograms: list[Histogram], command: str | None
) -> dict[str, Any]:
    """Return what pruning.js shows for `outcome`: texts by element id, and limits by histogram."""
    prefix = "≈ " if outcome.is_estimate else ""
    worst_class_text = ""
    if outcome.worst_class:
        percent = prefix + format_percent(outcome.worst_class.share)
        worst_class_text = f"Class {outcome.worst_class.label!s:.60} keeps least: {percent}"
    rule = outcome.rule
    texts = {
        "kept-percent": prefix + format_percent(outcome.kept_fraction),
        "kept-caption": "kept by the limits used" if outcome.is_current else "would be kept",
        "worst-class": worst_class_text,
        "shell-command": format_shell_command(command, rule, verdict) if rule and command else "",
        "python-call": format_python_call(rule, verdict) if rule else "",
    }
    limits = []
    if not outcome.is_current:
        limits = [item.describe_limits(outcome.ranges, "would keep") for item in histograms]
    return {"texts": texts, "limits": limits}
