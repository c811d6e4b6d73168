"""Structured lines through the standard logger `jitney`, so that the host decides where they go."""

import logging
from collections.abc import MutableMapping
from typing import Any

import structlog


def _printable(_: object, __: str, fields: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    for name, value in fields.items():
        if isinstance(value, str) and not value.isprintable():
            fields[name] = ascii(value)[1:-1]
    return fields


log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("jitney"),
    processors=[
        structlog.stdlib.filter_by_level,
        _printable,
        structlog.processors.LogfmtRenderer(key_order=["event"]),
    ],
    wrapper_class=structlog.stdlib.BoundLogger,
)


def log_traceback() -> None:
    """For the exception that is being handled; `--verbose` shows it."""
    logging.getLogger("jitney").debug("traceback", exc_info=True)
