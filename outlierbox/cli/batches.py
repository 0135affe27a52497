"""`outlierbox batches`: manage the batches and quarantine files in a box's state directory."""

import shutil
from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Unpack

import click
import numpy as np

from .._utils.errors import InputError
from .._utils.filesystem import LockHeldError, make_private_directory, write_atomically
from .._utils.formatting import escape_control_characters, format_kept_count, format_table
from .._utils.npz import fill_missing_cells
from .._utils.types import Array
from ..stream.clients.connection import (
    ConnectionOptions,
    request_reprune,
    request_resend,
    request_restore,
    request_status,
)
from ..stream.protocol.endpoints import Endpoint
from ..stream.protocol.errors import NoAnswerError
from ..stream.protocol.messages import Vectors
from ..stream.storage import catalog
from ..stream.storage.catalog import CatalogEntry
from ..stream.storage.directories import (
    get_journal_directory,
    get_quarantine_directory,
    lock_journal,
)
from ..stream.storage.quarantine import QuarantineKind, make_quarantine_path
from .box_options import client_options, rule_change_options
from .options import EXISTING_FILE, OUTPUT_FILE, combine_options, print_json

STATUS_TIMEOUT_SECONDS = 0.2  # for a running box to report its journal directory

journal_options = combine_options(
    client_options,
    click.option(
        "--features-in", metavar="ENDPOINT", help="The box's --features-in, if it was given one."
    ),
    click.option(
        "--journal",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="The box's --journal, if it was given one and is not running.",
    ),
)


@click.group(invoke_without_command=True)
@journal_options
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
@click.pass_context
def batches(context: click.Context, /, as_json: bool, **options: Any) -> None:
    """List the batches and files that a box keeps, whether it is running or not."""
    if context.invoked_subcommand:  # options before the subcommand become its defaults
        defaults = {name: value for name, value in options.items() if value is not None}
        context.default_map = {context.invoked_subcommand: defaults}
        return
    directory = _find_journal_directory(**options)
    entries = catalog.list_entries(directory)
    if as_json:
        print_json([entry.to_dict() for entry in entries])
    else:
        click.echo(_format_entries(entries) if entries else f"no batches in {directory}")


@batches.command("resend")
@click.argument("number", type=int)
@journal_options
def resend_batch(
    number: int,
    journal: Path | None,
    features_in: str | None,
    **connection_options: Unpack[ConnectionOptions],
) -> None:
    """Offer a batch to the consumers again."""
    directory = _find_journal_directory(journal, features_in, **connection_options)
    # Fail before locking, which would create a journal directory for a wrong --port.
    catalog.find_closed_batch(directory, number)
    try:
        with lock_journal(directory):
            click.echo(catalog.resend_batch(directory, number))
    except LockHeldError:  # the box is running
        click.echo(request_resend(number, **connection_options))


@batches.command("reprune")
@click.argument("number", type=int)
@click.option("--rule", metavar="RULE", help="The rule.  [default: that of the batch]")
@rule_change_options
@client_options
def reprune_batch(number: int, rule: str | None, **options: Any) -> None:
    """Prune the received vectors of a batch again, as a new batch of a running box."""
    completion = request_reprune(number, rule, **options)
    counts = format_kept_count(completion.count, completion.received)
    text = f"batch {completion.batch}, from batch {number}: {counts} with {completion.rule}"
    click.echo(escape_control_characters(text))
    if completion.warning:
        click.echo(escape_control_characters(completion.warning))


@batches.command("restore")
@click.argument("file", type=EXISTING_FILE)
@client_options
def restore_file(file: Path, **connection_options: Unpack[ConnectionOptions]) -> None:
    """Add the vectors of a set-aside file to the open batch of a running box."""
    directory = get_quarantine_directory()
    if file.resolve().parent == directory.resolve():
        click.echo(request_restore(file.resolve(), **connection_options))
        return
    copy = make_quarantine_path(QuarantineKind.CALIBRATION, make_private_directory(directory))
    try:  # a box reads no file outside that directory for a client
        shutil.copyfile(file, copy)
        message = request_restore(copy, **connection_options)
    finally:
        copy.unlink(missing_ok=True)
    click.echo(message.replace(str(copy.resolve()), str(file)))


@batches.command("save")
@click.argument("number", type=int)
@click.argument("file", type=OUTPUT_FILE)
@journal_options
def save_batch(number: int, file: Path, **options: Any) -> None:
    """Write all the vectors of a batch, with a `kept` column.

    FILE ends in .csv, .tsv, .txt, .npz, .parquet, .mat or .xlsx.
    """
    from ..formats.tables import ReadOptions
    from ..formats.tables.arrays import ArrayReader
    from ..formats.tables.output import EXTENSIBLE_SUFFIXES
    from ..formats.tables.writing import write_all_rows

    if file.suffix.lower() not in EXTENSIBLE_SUFFIXES:
        raise InputError(f"{file}: end the name in one of {', '.join(EXTENSIBLE_SUFFIXES)}")
    batch = catalog.find_closed_batch(_find_journal_directory(**options), number)
    chunks = list(batch.iter_received_chunks())
    keep = batch.get_keep_mask()
    if not chunks:
        raise InputError(f"batch {number} has no vectors")
    values = np.concatenate([chunk.to_array() for chunk in chunks])
    columns = _collect_metadata_columns(chunks) | {"kept": keep}
    if batch.details and batch.details.names:
        columns["feature_names"] = np.array(batch.details.names)
    reader = ArrayReader("X", values, columns, ReadOptions(transpose=False))
    with write_atomically(file, private=True) as temporary_path:
        write_all_rows(reader, temporary_path)
    click.echo(
        f"batch {number}: {len(values):,} vectors, {keep.sum():,} of them kept, are in {file}"
    )
    if batch.details:
        for line in f"It was pruned with {batch.details.rule}.", *batch.details.warnings:
            click.echo(escape_control_characters(line))


@batches.command("clean")
@click.option(
    "--older-than",
    type=click.FloatRange(0, 100_000),
    metavar="DAYS",
    help="Only those that closed more than DAYS ago.",
)
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@journal_options
def delete_batches(older_than: float | None, yes: bool, **options: Any) -> None:
    """Delete batches and files, after confirmation. Open and offered batches are kept."""
    directory = _find_journal_directory(**options)
    entries = [entry for entry in catalog.list_entries(directory) if not entry.is_in_use]
    if older_than:
        cutoff = datetime.now().astimezone() - timedelta(days=older_than)
        entries = [entry for entry in entries if entry.closed and entry.closed < cutoff]
    if not entries:
        click.echo("nothing to delete")
        return
    click.echo(_format_entries(entries))
    if yes or click.confirm(f"Delete these permanently ({_format_state_counts(entries)})?"):
        # List them again, because a batch may have been resent during the prompt.
        confirmed = set(entries)
        unchanged = [entry for entry in catalog.list_entries(directory) if entry in confirmed]
        for entry in unchanged:
            catalog.delete_entry(entry)
        click.echo(f"deleted {_format_state_counts(unchanged) or 'nothing'}")


def _find_journal_directory(
    journal: Path | None, features_in: str | None, **connection_options: Unpack[ConnectionOptions]
) -> Path:
    """Return `journal`, else the directory of the running box, else the default for its address."""
    if journal:
        return journal.absolute()
    with suppress(NoAnswerError):
        directory = request_status(STATUS_TIMEOUT_SECONDS, **connection_options)["journal"]
        if directory and Path(directory).is_dir():
            return Path(directory)
    endpoint = Endpoint.parse(
        "features_in", features_in, connection_options["host"], connection_options["port"]
    )
    return get_journal_directory(endpoint.address)


def _collect_metadata_columns(chunks: list[Vectors]) -> dict[str, Array]:
    """Return the times, labels and groups of `chunks`, omitting each that no row has."""
    metadata = zip(*(chunk.get_row_metadata() for chunk in chunks), strict=True)
    columns = {}
    for name, column_chunks in zip(("time", "y", "trial"), metadata, strict=True):
        cells = [cell for column_chunk in column_chunks for cell in column_chunk]
        if any(cell is not None for cell in cells):
            columns[name] = fill_missing_cells(cells)
    return columns


def _format_state_counts(entries: list[CatalogEntry]) -> str:
    counts = Counter(entry.state for entry in entries)
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())


def _format_entries(entries: list[CatalogEntry]) -> str:
    rows = [("number", "session", "closed", "state", "received", "kept", "path")]
    rows += [
        (
            str(entry.number or "-"),
            escape_control_characters(entry.session or "-"),
            f"{entry.closed.astimezone():%Y-%m-%d %H:%M:%S}" if entry.closed else "-",
            entry.state,
            f"{entry.received:,}",
            "-" if entry.kept is None else f"{entry.kept:,}",
            escape_control_characters(entry.path),
        )
        for entry in entries
    ]
    return "\n".join(format_table(rows, "><<<>><"))
