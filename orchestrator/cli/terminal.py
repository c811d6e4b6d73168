"""Writing to people and to pipes. Text from files and models never steers the terminal."""

import json
import logging
import re
import sys
from dataclasses import asdict, is_dataclass
from typing import Any

import click

DONE = 0
FAILED = 1
WRONG_CALL = 2
STOPPED = 3
# Control codes, the marks that reorder text, and what stands for bytes that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= width else f"{line[: width - 1]}…"


def say(text: str) -> None:
    click.echo(printable(text), err=True)


def print_text(text: str) -> None:
    click.echo(printable(text))


def print_json(value: object) -> None:
    click.echo(json.dumps(value, default=_plain))


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print_text("  ".join(map(str.ljust, row, widths)).rstrip())


def start_logging(verbose: bool) -> None:
    handler = logging.StreamHandler(_Stderr())
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("jitney")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    # The MCP SDK logs a traceback for each stray line that a server prints.
    logging.getLogger("mcp").handlers = [handler if verbose else logging.NullHandler()]


class _Stderr:
    """A stream that writes to whatever stderr is now, as a live display takes it over at times."""

    def write(self, text: str) -> None:
        sys.stderr.write(printable(text))


def _plain(value: Any) -> Any:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)
