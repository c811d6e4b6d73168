"""Documents as text, within limits of size and time. `converters` knows the formats."""

import hashlib
import io
import re
import threading
import time
from contextlib import suppress
from functools import cache

from cachetools import LRUCache, cached

from jitney.agents.files.converters import CONVERTERS, Unconvertible
from jitney.agents.files.encoding import unix_newlines
from jitney.errors import ToolError, UsageError
from jitney.log import log

OFFICE = frozenset({".docx", ".xlsx", ".xlsm", ".pptx"})
KINDS = OFFICE | {".pdf", ".ipynb"}
HTML = frozenset({".html", ".htm", ".xhtml"})

MAX_UNPACKED = 256 * 2**20
MAX_MARKUP = 64 * 2**20
MAX_PAGE = 4 * 2**20
MAX_CHARACTERS = 16 * 2**20
MAX_SECONDS = 60.0

# Without it, paging through a document would convert it for each page. Keyed by content, so never
# stale. A short text counts as 1,024 characters, which limits the number of entries too.
_converted: LRUCache[tuple[str, bytes], str] = LRUCache(
    2 * MAX_CHARACTERS, getsizeof=lambda text: max(len(text), 1024)
)


def extract(path: str, kind: str, data: bytes) -> str:
    try:
        return _convert(kind, data)
    except Unconvertible as error:
        raise ToolError(f"{path} {error}.") from error
    except UsageError as error:
        if kind in KINDS:
            _tell_user(str(error))
        raise ToolError(f"{path} needs the docs extra. {error}") from error
    except Exception as error:  # parsers raise all sorts on bad input
        raise ToolError(f"{path} is damaged, or is not a {kind[1:]} file.") from error


@cache
def _tell_user(problem: str) -> None:
    """Once. A search passes over what it cannot read, and a model cannot install anything."""
    log.warning("documents skipped", problem=problem)


def page_text(path: str, markup: str) -> str | None:
    """The prose of a whole HTML page. None for templates and fragments, which are source code."""
    whole = re.search(r"(?i)<!doctype html|<html[\s>]", markup[:2000])
    if whole and len(markup) <= MAX_PAGE and not re.search(r"\{%|\{\{|<%|<\?php", markup):
        with suppress(ToolError):  # the markup is text too
            return extract(path, ".html", markup.encode()) or None
    return None


@cached(_converted, lambda kind, data: (kind, hashlib.sha256(data).digest()), threading.Lock())
def _convert(kind: str, data: bytes) -> str:
    deadline = time.monotonic() + MAX_SECONDS

    def check_time() -> None:
        if time.monotonic() > deadline:
            raise Unconvertible(f"takes more than {MAX_SECONDS:g} s to convert")

    if kind in OFFICE:
        _check_archive(data)
    parts, size = [], 0
    for part in CONVERTERS[kind](data, check_time):
        check_time()
        size += len(part) + 1
        if size > MAX_CHARACTERS:
            raise Unconvertible(f"holds more than {MAX_CHARACTERS:,} characters of text")
        parts.append(part)
    return unix_newlines("\n".join(parts)).encode("utf-8", "replace").decode()


def _check_archive(data: bytes) -> None:
    """zipfile never unpacks more than a member declares, so the declared sizes can be trusted."""
    import zipfile

    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise Unconvertible("is encrypted, or in a legacy Office format. Ask for a plain copy")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
    markup = sum(m.file_size for m in members if m.filename.endswith((".xml", ".rels")))
    if markup > MAX_MARKUP or sum(m.file_size for m in members) > MAX_UNPACKED:
        raise Unconvertible(
            f"unpacks past the limit of {MAX_UNPACKED >> 20} MB, or {MAX_MARKUP >> 20} MB of XML"
        )
