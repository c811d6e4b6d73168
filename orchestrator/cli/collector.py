"""Garbage collection for a process that is all ours. The library leaves it alone."""

import gc
import sys

_modules_frozen = 0


def tune() -> None:
    """Most objects come from imports and live to the end, so looking them over again is waste."""
    if _freeze_imports not in gc.callbacks:
        gc.callbacks.append(_freeze_imports)
        gc.set_threshold(10_000, 2, 2)


def _freeze_imports(phase: str, _: dict[str, int]) -> None:
    global _modules_frozen
    if phase == "stop" and len(sys.modules) > _modules_frozen + 100:
        _modules_frozen = len(sys.modules)
        gc.freeze()
