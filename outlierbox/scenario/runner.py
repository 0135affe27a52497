"""Run a scenario: validate its inputs and outputs, then train, classify or bridge."""

import logging
from collections.abc import Callable
from pathlib import Path

import oslex

from .._utils.errors import InvalidParameterError, format_parameter
from .._utils.formatting import format_list
from .._utils.types import PathLike
from ..bci.dataset import TrainingSet, build_training_set
from ..bci.model import Model
from ..bci.online_classifier import Decision
from ..bci.pipeline import train_model
from .calibration.lsl import record_lsl_calibration
from .calibration.zeromq import record_zeromq_calibration
from .classification import run_classification
from .config import FileSource, LslSource, Scenario, SimulatedSource, apply_overrides
from .live_page import NO_LIVE_PAGE, LivePage
from .lsl_bridge import run_lsl_bridge
from .output.paths import get_training_output_paths, make_timestamped_path, prepare_output_directory
from .output.result import RunResult
from .output.training import TrainingOutput
from .sources import read_runs, read_table_training_set, validate_source_paths

logger = logging.getLogger(__name__)


def run_scenario(
    scenario: Scenario,
    *,
    scenario_path: PathLike | None = None,
    command: str = "outlierbox run scenario.toml",
    on_decision: Callable[[Decision], None] | None = None,
    monitor: LivePage = NO_LIVE_PAGE,
) -> RunResult:
    """Run a scenario, and write its results to `scenario.output.folder`.

    With a live source, this blocks until the trigger, the end of the stream or Ctrl-C.

    Parameters
    ----------
    scenario : Scenario
        As returned by `read_scenario`.
    scenario_path : str or path-like, optional
        The scenario's own file, which is then protected from being overwritten.
    command : str
        The command line that the report shows for repeating the run.
    on_decision : callable, optional
        With `[classify]`, it is called with each `Decision`.
    monitor : LivePage
        Whether and where to serve the live page.

    Returns
    -------
    RunResult

    Raises
    ------
    ValueError
        If the data does not match the settings, or an output would overwrite an input.
    OSError
        If an input cannot be read or an output cannot be written.
    ImportError
        If the source needs an extra that is not installed.
    """
    output_directory = Path(scenario.output.folder)
    input_paths: list[PathLike] = [scenario_path] if scenario_path else []
    if isinstance(scenario.source, FileSource):
        validate_source_paths(scenario.source)
        input_paths += scenario.source.paths

    if scenario.classify:
        decisions_path = output_directory / "decisions.csv"
        if scenario.is_live:
            decisions_path = make_timestamped_path(output_directory, "decisions", ".csv")
        model = Model.load(scenario.classify.model)
        input_paths.append(scenario.classify.model)
        prepare_output_directory(output_directory, [decisions_path], input_paths)
        return run_classification(scenario, model, decisions_path, on_decision, monitor)
    if scenario.train.classifier == "none":
        return run_lsl_bridge(scenario, monitor)
    return _run_training(scenario, input_paths, command, monitor)


def _run_training(
    scenario: Scenario, input_paths: list[PathLike], command: str, live_page: LivePage
) -> RunResult:
    if live_page.enabled and not scenario.is_live:
        raise InvalidParameterError(
            "monitor", "watches a stream; training on files writes report.html instead"
        )
    output_directory = Path(scenario.output.folder)
    output_paths = get_training_output_paths(scenario.output)
    prepare_output_directory(output_directory, list(output_paths.values()), input_paths)

    if scenario.is_live:
        # Train from the saved session, so that repeating the run on that file gives the same model.
        session_path = _record_calibration(scenario, output_directory, live_page)
        output_paths["session"] = session_path
        scenario = apply_overrides(scenario, source_paths=[str(session_path)])
        command += " " + oslex.join(["--source", str(session_path)])

    dataset = _load_training_set(scenario)
    result = train_model(dataset, scenario.prune_options, scenario.train.hold_out)
    output = TrainingOutput(dataset, result, scenario.prune_options)
    output.write_files(output_paths, _format_report_title(scenario), command)
    return output.make_run_result(output_paths)


def _record_calibration(scenario: Scenario, output_directory: Path, live_page: LivePage) -> Path:
    if isinstance(scenario.source, LslSource):
        session_path = record_lsl_calibration(scenario, output_directory, live_page)
    else:
        session_path = record_zeromq_calibration(scenario, output_directory, live_page)
    logger.info(
        "Saved the session as %s; to train on it again, give it as %s.",
        session_path,
        format_parameter("source"),
    )
    return session_path


def _load_training_set(scenario: Scenario) -> TrainingSet:
    source = scenario.source
    if scenario.features is None:
        assert isinstance(source, FileSource)
        return read_table_training_set(source)
    assert isinstance(source, FileSource | SimulatedSource)
    runs = read_runs(source, scenario.features)
    return build_training_set(
        runs, scenario.features, scenario.rule, scenario.prune.keep_bad_channels
    )


def _format_report_title(scenario: Scenario) -> str:
    if isinstance(scenario.source, FileSource):
        return format_list([Path(path).name for path in scenario.source.paths], 3)
    return "A simulated recording"
