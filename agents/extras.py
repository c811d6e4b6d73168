"""Optional dependencies, imported on first use."""

from importlib import import_module
from types import ModuleType

from jitney.memory_store.errors import UsageError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UsageError(
            f"{module} is not installed. In a clone of jitney, run: pip install '.[{extra}]'"
        ) from error
