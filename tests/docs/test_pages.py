"""The manual's links resolve, and the options, extras and benchmarks that it names exist."""

import re
import tomllib
from pathlib import Path

import pytest

from outlierbox.cli import COMMANDS, outlierbox

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
TEXT = "\n".join(page.read_text("utf-8") for page in PAGES)


def test_documented_options_match_commands():
    pytest.importorskip("PIL")  # for the images command
    commands = [outlierbox.get_command(None, name) for name in COMMANDS]
    commands += [sub for command in commands for sub in getattr(command, "commands", {}).values()]
    options = [
        option
        for command in commands
        for option in command.params
        if not getattr(option, "hidden", False)
    ]
    flags = {flag for o in options for flag in o.opts + o.secondary_opts if flag.startswith("--")}

    assert set(re.findall(r"`(--[a-z-]*[a-z])[ `]", TEXT)) <= flags | {"--help", "--version"}
    assert flags <= set(re.findall(r"--[a-z-]+", TEXT))


def test_documented_extras_and_benchmarks_exist():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = ",".join(re.findall(r'"\.\[(.*?)\]"', TEXT)).split(",")

    assert set(extras) <= project["optional-dependencies"].keys()
    scripts = re.findall(r"benchmarks[./]([a-z]+)[./](\w+)", TEXT)
    paths = [ROOT / "benchmarks" / kind / f"{name}.py" for kind, name in scripts]
    assert paths
    assert [path for path in paths if not path.exists()] == []


def test_links_resolve():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, f"{page.name}: {target}#{anchor}"
