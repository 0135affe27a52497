"""Rendering of the Jinja templates of every page."""

import html
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from .._utils.formatting import format_percent

if TYPE_CHECKING:
    from jinja2 import Environment


def render_template(template_name: str, /, **context: Any) -> str:
    """Render a template, with every value of `context` HTML-escaped.

    A `template_name` such as "monitor/page.html" is loaded from that subpackage's `templates`
    directory, and one without a prefix from this package's.
    """
    return _get_environment().get_template(template_name).render(context)


def load_macros(template_name: str) -> Any:
    """Return an object that has the macros of a template as callable attributes."""
    return _get_environment().get_template(template_name).module


def wrap_in_iframe(page_html: str) -> str:
    """Embed a page in an iframe, which isolates its styles and scripts from a notebook's."""
    return (
        '<iframe title="outlierbox report" sandbox="allow-scripts allow-downloads allow-forms" '
        f'style="width: 100%; height: 760px; border: 0" srcdoc="{html.escape(page_html)}"></iframe>'
    )


def _read_template(template_name: str) -> str:
    subpackage, _, file_name = template_name.rpartition("/")
    path = files("outlierbox") / (subpackage or "report") / "templates" / file_name
    return path.read_text(encoding="utf-8")


@cache
def _get_environment() -> Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(thousands="{:,}".format, percent=format_percent)
    return environment
