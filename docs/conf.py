"""Sphinx configuration. Build the site with `sphinx-build -W docs site`."""

import outlierbox

project = "outlierbox"
release = outlierbox.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "code"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the types, with shapes and units
autodoc_preserve_defaults = True
autodoc_mock_imports = ["pylsl"]  # importing it loads a native library
napoleon_use_ivar = True
napoleon_use_rtype = False

html_theme = "furo"
html_title = f"outlierbox {release}"
html_show_copyright = False
html_show_sourcelink = False
suppress_warnings = ["ref.python"]  # a type such as "rule" in a docstring names no single object


def skip_foreign_member(_app, _kind, _name, member, is_skipped, _options):
    """Skip the methods that scikit-learn generates, whose docstrings link to its own manual."""
    return is_skipped or (getattr(member, "__module__", None) or "").startswith("sklearn")


def setup(app):
    app.connect("autodoc-skip-member", skip_foreign_member)
