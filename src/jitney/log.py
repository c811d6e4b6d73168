"""Structured lines through the standard logger `jitney`, so that the host decides where they go."""

import logging
from collections.abc import MutableMapping
from functools import cache
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from structlog.stdlib import BoundLogger


def _printable(_: object, __: str, fields: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    for name, value in fields.items():
        if isinstance(value, str) and not value.isprintable():
            fields[name] = ascii(value)[1:-1]
    return fields


@cache
def _logger() -> Any:
    import structlog

    return structlog.wrap_logger(
        logging.getLogger("jitney"),
        processors=[
            structlog.stdlib.filter_by_level,
            _printable,
            structlog.processors.LogfmtRenderer(key_order=["event"]),
        ],
        wrapper_class=structlog.stdlib.BoundLogger,
    )


class _LazyLogger:
    """The logger, made at its first line. structlog is slow to import, and many commands log none."""

    def __getattr__(self, method: str) -> Any:
        return getattr(_logger(), method)


log = cast("BoundLogger", _LazyLogger())


def log_traceback() -> None:
    """For the exception that is being handled; `--verbose` shows it."""
    logging.getLogger("jitney").debug("traceback", exc_info=True)
