"""Documents as text, within limits of size and time. `agents.documents` knows the formats."""

import hashlib
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from cachetools import TTLCache, cached

from jitney.agents.documents import formats, process
from jitney.agents.documents.common import Unconvertible
from jitney.agents.documents.formats import CONVERTERS, convert
from jitney.errors import ToolError, UsageError
from jitney.log import log

HTML = frozenset({".html", ".htm", ".xhtml"})
KINDS = frozenset(CONVERTERS) - HTML
_OFTEN_TEXT = frozenset({".doc", ".msg", ".rtf", ".xls"})
"""Plain files have these names too, such as a table that a web application exports."""
NEVER_TEXT = KINDS - _OFTEN_TEXT - {".eml", ".ipynb"} | {".gz"}

MAX_PAGE = 4 * 2**20
MAX_CHARACTERS = 16 * 2**20
MAX_SECONDS = 60.0

# Without it, paging through a document would convert it for each page, and each grep would wait
# for the same hang. A short text counts as 1,024 characters, which limits the number of entries.
_converted: TTLCache[tuple[str, bytes], str | Unconvertible] = TTLCache(
    2 * MAX_CHARACTERS, ttl=3600, getsizeof=lambda outcome: max(len(str(outcome)), 1024)
)


def kind_of(suffix: str, data: bytes) -> str | None:
    """Which converter a file needs, if any."""
    if data.startswith(b"%PDF-"):
        return ".pdf"
    if suffix in _OFTEN_TEXT and not data.startswith((b"\xd0\xcf\x11\xe0", b"PK\x03", b"{\\rtf")):
        return None
    return suffix if suffix in KINDS else None


def extract(path: str, kind: str, data: bytes) -> str:
    with _explained(path, kind):
        if isinstance(outcome := _convert(kind, data), Unconvertible):
            raise Unconvertible(str(outcome))
        return outcome


def page_picture(path: str, data: bytes, number: int, side: int) -> bytes:
    """A page of a PDF as a PNG, whose longer side has `side` pixels."""
    with _explained(path, ".pdf"):
        return process.call(formats.page_picture, data, number, side, seconds=MAX_SECONDS)


@contextmanager
def _explained(path: str, kind: str) -> Iterator[None]:
    try:
        yield
    except Unconvertible as error:
        raise ToolError(f"{path} {error}.") from None
    except UsageError as error:
        if kind in KINDS:
            _tell_user(str(error))
        raise ToolError(f"{path} needs the docs extra. {error}") from error
    except OSError as error:
        raise ToolError(f"No converter could be started for {path}: {error.strerror}.") from error


@cache
def _tell_user(problem: str) -> None:
    """Once. A search passes over what it cannot read, and a model cannot install anything."""
    log.warning("documents skipped", problem=problem)


def is_page(markup: str) -> bool:
    """Whether it is a whole HTML page. Templates and fragments are source code."""
    if len(markup) > MAX_PAGE or not re.search(r"(?i)<!doctype html|<html[\s>]", markup[:2000]):
        return False
    # A page may quote a template. A {{ between tags is kept in its text, so that loses nothing.
    own = re.sub(r"(?is)<(code|pre|script|style)\b.*?(</\1>|\Z)", "", markup)
    return not re.search(r"\{%|<%|<\?php|<\w[^<>]*\{\{", own)


def page_text(path: str, markup: str) -> str | None:
    """The prose of HTML, if it has any and can be converted."""
    with suppress(ToolError):  # the markup is text too
        return extract(path, ".html", markup.encode(errors="replace")) or None
    return None


@cached(_converted, lambda kind, data: (kind, hashlib.sha256(data).digest()), threading.Lock())
def _convert(kind: str, data: bytes) -> str | Unconvertible:
    try:
        return process.call(convert, kind, data, MAX_CHARACTERS, seconds=MAX_SECONDS)
    except Unconvertible as error:
        return Unconvertible(str(error))  # without its traceback, which holds the data
