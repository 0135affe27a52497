"""Package attributes that are imported on first access (PEP 562)."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def make_lazy_attributes(
    package_name: str, modules_by_attribute: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`. Module names are relative to the package."""

    def get_attribute(name: str) -> Any:
        if name not in modules_by_attribute:
            raise AttributeError(f"module {package_name!r} has no attribute {name!r}")
        return getattr(import_module(modules_by_attribute[name], package_name), name)

    def list_attributes() -> list[str]:
        return sorted({*vars(sys.modules[package_name]), *modules_by_attribute})

    return get_attribute, list_attributes
