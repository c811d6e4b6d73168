"""Optional dependencies, imported on first use."""

import shlex
from importlib import import_module
from types import ModuleType

from jitney.errors import UsageError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UsageError(
            f"{error.name or module} is not installed. It is in jitney's `{extra}` extra: "
            f"{shlex.join(['pip', 'install', *_packages(extra)])}"
        ) from error


def _packages(extra: str) -> list[str]:
    """By name, so that the command works wherever jitney itself came from."""
    from importlib.metadata import requires

    lines = (line.replace('"', "'").partition(";") for line in requires("jitney") or ())
    return [package.strip() for package, _, marker in lines if f"extra == '{extra}'" in marker]
