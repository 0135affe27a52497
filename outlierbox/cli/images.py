"""The `outlierbox images` command."""

import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from .._utils.errors import InputError, InvalidParameterError
from .._utils.filesystem import check_writable
from .._utils.optional_dependencies import require_extra
from ..core import PruningWarning
from ..images import ImageStats, Outliers, image_stats
from ..images.io.directories import IMAGE_SUFFIXES
from ..images.io.targets import BOX_FORMATS
from ..images.methods import METHOD_NAMES, parse_threshold_text
from .options import EXISTING_FILE, OUTPUT_FILE, json_option, print_json, split_comma_separated

CONNECT_TIMEOUT_SECONDS = 10


def _parse_numbers(_context: click.Context, _parameter: click.Parameter, text: str | None) -> Any:
    """Parse a number, or comma-separated numbers in which `none` stands for None."""
    return None if text is None else parse_threshold_text(text)


def _parse_per_metric(
    _context: click.Context, _parameter: click.Parameter, texts: list[str]
) -> dict[str, Any]:
    """Parse each `METRIC=THRESHOLD` or `METRIC=METHOD[:THRESHOLD]` in `texts`."""
    per_metric = {}
    for text in texts:
        metric, _, setting = text.partition("=")
        if not setting:
            raise click.BadParameter(
                f"expected a value such as blur=5 or brightness=zscore:2, got {text!r}"
            )
        is_method = setting.partition(":")[0].strip().lower() in METHOD_NAMES
        per_metric[metric.strip().lower()] = setting if is_method else parse_threshold_text(setting)
    return per_metric


@click.command()
@click.argument("input_path", metavar="FOLDER", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--method",
    "--rule",
    default="default",
    help=f"One of {', '.join(METHOD_NAMES)}. A named method evaluates DataEval's 22 metrics.",
)
@click.option(
    "--threshold",
    metavar="T",
    callback=_parse_numbers,
    help="A number, or LOWER,UPPER, where none leaves a side open.",
)
@click.option(
    "--metrics",
    multiple=True,
    metavar="NAMES",
    callback=split_comma_separated,
    help="Metrics to evaluate, or the groups pixel, visual, dimension, quality, dataeval, all.",
)
@click.option(
    "--per-metric",
    multiple=True,
    metavar="METRIC=T",
    callback=_parse_per_metric,
    help="A threshold or method for one metric, as in brightness=zscore:2.",
)
@click.option("--per-class", is_flag=True, help="Estimate bounds within each class.")
@click.option(
    "--per-box",
    is_flag=True,
    help="Also evaluate boxes, from YOLO, VOC, COCO or Hugging Face files near the images.",
)
@click.option(
    "--annotations",
    type=click.Path(exists=True, path_type=Path),
    help="Read boxes from this COCO file, metadata.jsonl or directory of YOLO or VOC labels.",
)
@click.option(
    "--box-format",
    type=click.Choice(list(BOX_FORMATS), case_sensitive=False),
    help="The coordinate format of the boxes in a JSON file.  [default: xywh]",
)
@click.option(
    "--value-range",
    metavar="LOW,HIGH",
    callback=_parse_numbers,
    help="The values of black and white, such as 0,4095 for 12-bit data.",
)
@click.option(
    "--bounds", "bounds_path", type=EXISTING_FILE, help="Apply saved bounds instead of a method."
)
@click.option(
    "--save-bounds",
    "bounds_output_path",
    type=OUTPUT_FILE,
    help="Save the bounds, to check new images against.",
)
@click.option(
    "--save-stats",
    "stats_output_path",
    type=OUTPUT_FILE,
    help="Save every metric as JSON, to evaluate again later.",
)
@click.option(
    "--csv", "csv_path", type=OUTPUT_FILE, help="Write every metric and reason, a row per image."
)
@click.option(
    "--list",
    "list_path",
    type=OUTPUT_FILE,
    help="Write the paths of the flagged and unreadable images, one per line.",
)
@click.option(
    "--report",
    "report_path",
    type=OUTPUT_FILE,
    help="Write an HTML page of thumbnails, grouped by reason.",
)
@click.option(
    "--scheduler", "scheduler_address", metavar="ADDRESS", help="Measure on this Dask cluster."
)
@json_option
def images(
    input_path: Path,
    method: str,
    threshold: Any,
    metrics: list[str],
    per_metric: dict[Any, Any],
    per_class: bool,
    per_box: bool,
    annotations: Path | None,
    box_format: str | None,
    value_range: Any,
    bounds_path: Path | None,
    bounds_output_path: Path | None,
    stats_output_path: Path | None,
    csv_path: Path | None,
    list_path: Path | None,
    report_path: Path | None,
    scheduler_address: str | None,
    as_json: bool,
) -> None:
    """Find defects and copies in FOLDER and its subdirectories. No image is changed or deleted.

    FOLDER may instead be a file from --save-stats, which is evaluated without reading the images.
    """
    per_box = per_box or bool(annotations or box_format)
    detector = Outliers(
        method,
        threshold,
        metrics=metrics or None,
        per_metric=per_metric,
        per_class=per_class,
        per_box=per_box,
        bounds=bounds_path,
    )
    _validate_output_paths(
        [bounds_output_path, stats_output_path, csv_path, list_path, report_path],
        input_paths=[input_path, annotations, bounds_path],
    )
    if bounds_output_path:
        detector.require_reusable_bounds()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PruningWarning)  # the output includes these messages
        warnings.filterwarnings("ignore", module="PIL")
        if input_path.is_file() and input_path.suffix.lower() not in IMAGE_SUFFIXES:
            stats = ImageStats.load(input_path)
        else:
            with _connect_to_scheduler(scheduler_address) as client:
                stats = image_stats(
                    input_path,
                    "all" if stats_output_path or csv_path else detector.get_required_metrics(),
                    per_box=per_box,
                    annotations=annotations,
                    box_format=box_format,
                    value_range=value_range,
                    client=client,
                    progress=True,
                )
        if stats_output_path:
            stats.save(stats_output_path)
        result = detector.from_stats(stats)
        if bounds_output_path:
            result.bounds.save(bounds_output_path)
        if csv_path:
            result.save_csv(csv_path)
        if list_path:
            result.save_list(list_path)
        if report_path:
            result.save_report(report_path)
    if as_json:
        print_json(result.as_dict())
    else:
        click.echo(result)


def _validate_output_paths(output_paths: list[Path | None], input_paths: list[Path | None]) -> None:
    """Reject an output that is not writable, or would replace an image, an input or an output."""
    used_paths = {path.resolve() for path in input_paths if path}
    for path in filter(None, output_paths):
        check_writable(path)
        resolved_path = path.resolve()
        if {path.suffix.lower(), resolved_path.suffix.lower()} & IMAGE_SUFFIXES:
            raise InputError(f"{path} is named like an image, and no image is ever overwritten")
        if resolved_path in used_paths:
            raise InputError(f"{path} is given twice; give each output a separate file")
        used_paths.add(resolved_path)


def _connect_to_scheduler(address: str | None) -> Any:
    """Return a context manager for a Dask client, which is None if `address` is None."""
    if address is None:
        return nullcontext()
    with require_extra("dask"):
        from distributed import Client
        from distributed.comm.addressing import get_address_host_port
    try:  # a client with a malformed address hangs when it closes
        get_address_host_port(address)
    except ValueError, NotImplementedError:
        raise InvalidParameterError(
            "scheduler", f"must be an address such as tcp://127.0.0.1:8786, got {address!r}"
        ) from None
    return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
