"""`outlierbox serve`: run a box until it is interrupted."""

import re
import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, override

import click

from .._utils.errors import InputError
from .._utils.formatting import format_option
from ..stream.engine.notifications import logger
from ..stream.engine.settings import ENCODINGS, Settings
from ..stream.protocol.endpoints import LOOPBACK, SOCKET_ROLES
from ..stream.server.box import Box
from .box_options import address_options, monitor_option, monitor_port_option
from .options import (
    EXISTING_FILE,
    OUTPUT_FILE,
    RULE_PARAMETERS,
    Decorator,
    combine_options,
    get_explicit_parameters,
    rule_options,
    split_comma_separated,
    whole_groups_option,
)

DEFAULT_CAPACITY_TEXT = "64G, or 8G without a journal"
BYTES_PER_UNIT = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
HELP_SECTIONS = {
    "Everyday options": "rule lower upper per_class exempt names monitor then_gate port",
    "Batches": "whole_groups trigger accumulate width settle save_bounds discarded encoding",
    "Gate": "gate follow",
    "Sessions and storage": "session_gap stale_after offer_for history resume journal no_journal",
    "Network": f"host monitor_port {' '.join(SOCKET_ROLES)} key allow insecure",
    "Limits": "max_message max_width max_label max_nesting max_buffer max_undelivered",
}


def parse_byte_size(text: str) -> int:
    """Return the number of bytes in `text`, such as `512`, `64M` or `2 GiB`."""
    match = re.fullmatch(r"(\d+) *([kmgt]?)(?:i?b)?", text.strip().lower())
    if not match:
        raise click.BadParameter(
            f"{text!r} is not a size; give bytes, or a value such as 64M or 2G"
        )
    return int(match[1]) * BYTES_PER_UNIT[match[2]]


def make_setting_option(
    name: str, value_type: Any, description: str, default_text: str = ""
) -> Decorator:
    """Return the option for the field `name` of `Settings`. It is None unless the user sets it."""
    help_text = f"{description}  [default: {default_text or getattr(Settings, name)}]"
    metavar = {float: "SECONDS", int: "N", parse_byte_size: "SIZE"}.get(value_type)
    return click.option(format_option(name), type=value_type, metavar=metavar, help=help_text)


class _SectionedCommand(click.Command):
    """Lists its options under the titles of `HELP_SECTIONS`, and any others in a last section."""

    @override
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {option.name: option.get_help_record(ctx) for option in self.get_params(ctx)}
        sections = {
            title: [records.pop(name) for name in names.split()]
            for title, names in HELP_SECTIONS.items()
        }
        for title, section in (sections | {"Other options": list(records.values())}).items():
            with formatter.section(title):
                formatter.write_dl([record for record in section if record])


@click.command(
    cls=_SectionedCommand,
    epilog="An ENDPOINT is tcp://HOST:PORT or ipc://PATH, which the box binds. Put connect+ in "
    "front to connect instead, sub+ for a SUB input or pub+ for a PUB output.",
)
@address_options
@rule_options
@whole_groups_option
@make_setting_option(
    "trigger", str, "The stimulation that closes a batch: an OpenViBE name or a code."
)
@click.option(
    "--accumulate", is_flag=True, help="Keep the buffer after a trigger, as OpenViBE does."
)
@click.option(
    "--width",
    type=int,
    metavar="N",
    help="Values per vector.  [default: as in a batch's first vector]",
)
@click.option(
    "--names",
    multiple=True,
    metavar="NAMES",
    callback=split_comma_separated,
    help="The features' names, such as C3,Cz,C4.",
)
@make_setting_option(
    "settle", float, "How long a trigger on P+1 without a count waits for vectors that it overtook."
)
@make_setting_option(
    "session_gap", float, "A session without a name ends this long after its producers have left."
)
@make_setting_option(
    "offer_for", float, "A batch stays on offer for this long after its producers have left."
)
@make_setting_option("history", int, "Delivered batches to keep for `outlierbox batches`.")
@make_setting_option(
    "encoding",
    click.Choice(ENCODINGS),
    "The output encoding; auto is binary if every input vector was binary.",
)
@click.option(
    "--save-bounds",
    type=OUTPUT_FILE,
    help="Write each batch's limits; {batch} in the name becomes its number.",
)
@click.option(
    "--discarded",
    type=OUTPUT_FILE,
    help="Append each discarded vector's reason, as .csv or .jsonl.",
)
@click.option(
    "--gate", type=EXISTING_FILE, help="Pass or drop each vector at once by these bounds."
)
@click.option(
    "--then-gate",
    is_flag=True,
    help="Calibrate on the first batch, then be a gate. Its rule is auto, unless you give one.",
)
@click.option("--follow", is_flag=True, help="Let a gate's limits follow slow drift.")
@monitor_option
@monitor_port_option
@click.option(
    "--journal",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the journal here, and not in the user's state directory.",
)
@click.option(
    "--no-journal", is_flag=True, help="Keep vectors in memory, where a crash loses them."
)
@make_setting_option(
    "stale_after", float, "A session without a name ends after this long without a vector."
)
@click.option(
    "--resume",
    type=EXISTING_FILE,
    multiple=True,
    help="Begin the batch with the vectors of a set-aside .npz; may be repeated.",
)
@combine_options(
    *(
        click.option(format_option(role), metavar="ENDPOINT", help=f"Replaces port P+{offset}.")
        for offset, role in enumerate(SOCKET_ROLES)
    )
)
@click.option("--key", type=EXISTING_FILE, help="The box's secret key, from `outlierbox keygen`.")
@click.option(
    "--allow",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="A client's public key, or a directory of them.",
)
@click.option("--insecure", is_flag=True, help="Allow endpoints beyond loopback without keys.")
@make_setting_option("max_message", parse_byte_size, "The maximum size of a message.", "16M")
@make_setting_option("max_width", int, "The maximum number of values in a vector.")
@make_setting_option("max_label", int, "The maximum number of bytes in a label or group.")
@make_setting_option("max_nesting", int, "The maximum nesting depth of a JSON message.")
@make_setting_option(
    "max_buffer", parse_byte_size, "The maximum size of a batch.", DEFAULT_CAPACITY_TEXT
)
@make_setting_option(
    "max_undelivered",
    parse_byte_size,
    "The maximum total size of undelivered batches.",
    DEFAULT_CAPACITY_TEXT,
)
def serve(
    journal: Path | None, no_journal: bool, monitor: bool, monitor_port: int, **options: Any
) -> None:
    """Run the box on ZeroMQ, until Ctrl-C.

    Vectors come in on port P and the trigger on P+1. Kept vectors leave on P+2, and completions
    and errors on P+3. P+4 is for status, Sender's acknowledgements and Receiver.
    """
    if journal and no_journal:
        raise InputError("give --journal or --no-journal, not both")
    monitor = monitor or bool(monitor_port)
    if monitor and options["key"]:
        raise InputError(
            "with --key the live page needs a client's key, so start it on its own: "
            "outlierbox monitor --key CLIENT.key_secret --box-key BOX.key"
        )
    box_arguments = {name: value for name, value in options.items() if value is not None}
    if not get_explicit_parameters(*RULE_PARAMETERS):
        del box_arguments["rule"]  # the default depends on --then-gate
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        Box(journal=journal or not no_journal, **box_arguments) as box,
        ExitStack() as exit_stack,
    ):
        try:
            logger.info("%s", box)
            if monitor:
                from ..monitor import watch_in_subprocess

                host = LOOPBACK if options["host"] in ("*", "0.0.0.0") else options["host"]
                live_page = watch_in_subprocess(box.port, host, options["control"], monitor_port)
                logger.info("The live page is at %s", exit_stack.enter_context(live_page))
            box.wait()
        finally:
            # A second Ctrl-C must not interrupt the box while it saves its buffer.
            for signal_number in STOP_SIGNALS:
                signal.signal(signal_number, signal.SIG_IGN)
