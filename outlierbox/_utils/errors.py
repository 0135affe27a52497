"""Exceptions for invalid user input, and helpers that word their messages consistently."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from .formatting import escape_control_characters, format_option

MAX_CAUSE_CHARACTERS = 200

_UNSET = object()
_IRREGULAR_OPTION_NAMES = {"labels": "--label", "groups": "--group"}
# Exceptions that do not indicate a damaged file.
_PASSED_THROUGH_EXCEPTIONS = (
    KeyboardInterrupt,
    SystemExit,
    GeneratorExit,
    MemoryError,
    ImportError,
    FileNotFoundError,
    PermissionError,
)

# Irregular option names by parameter; None while messages use Python's spelling.
_option_names: Mapping[str, str] | None = None


class InputError(ValueError):
    """Invalid user input, file or setting. The command line prints it without a traceback."""


class InvalidParameterError(InputError):
    """An invalid value of one parameter, named in the spelling of the calling interface.

    Parameters
    ----------
    parameter : str
        The parameter's name in Python, such as "offer_for".
    problem : str
        The rest of the message, such as "must be greater than 0 seconds, got -1".
    """

    def __init__(self, parameter: str, problem: str) -> None:
        super().__init__(parameter, problem)
        self.parameter = parameter
        self.problem = problem

    def __str__(self) -> str:
        return f"{format_parameter(self.parameter)} {self.problem}"


def use_option_spelling(
    enabled: bool = True, *, option_names: Mapping[str, str] | None = None
) -> None:
    """Make `format_parameter` return command-line options, throughout this process.

    `option_names` maps a parameter to its option, where that is not the name with hyphens.
    """
    global _option_names
    _option_names = {**_IRREGULAR_OPTION_NAMES, **(option_names or {})} if enabled else None


def format_parameter(name: str, value: object = _UNSET) -> str:
    """Spell a parameter, and optionally its `value`, as the user would type it.

    Returns "offer_for" or "transpose=False" in Python, and "--offer-for" or "--no-transpose"
    after `use_option_spelling`.
    """
    if _option_names is None:
        return name if value is _UNSET else f"{name}={value!r}"
    option = _option_names.get(name) or format_option(name)
    if value is _UNSET or value is True:
        return option
    if value is False:
        return "--no-" + option.removeprefix("--")
    return f"{option} {value}"


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Re-raise a `ValueError` as an `InputError` that begins with `source`, usually a path."""
    try:
        yield
    except ValueError as error:
        prefix = f"{source}: "
        # Readers may be nested, and `source` must appear only once.
        raise InputError(prefix + str(error).removeprefix(prefix)) from None


def make_damaged_file_error(format_name: str, cause: object) -> InputError:
    """Return the error for a file that is unreadable as `format_name`, such as "EDF"."""
    first_line = str(cause).strip().partition("\n")[0][:MAX_CAUSE_CHARACTERS]
    detail = escape_control_characters(first_line) or type(cause).__name__
    return InputError(f"the file is cut short, damaged or not {format_name} ({detail})")


@contextmanager
def translate_read_errors(format_name: str) -> Iterator[None]:
    """Convert any exception that a library raises on a damaged file to an `InputError`."""
    try:
        yield
    except _PASSED_THROUGH_EXCEPTIONS:
        raise
    except BaseException as error:  # a panic in a Rust extension does not derive from Exception
        raise make_damaged_file_error(format_name, error) from error
