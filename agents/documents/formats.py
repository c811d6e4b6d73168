"""Which converter reads which kind of file."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

from jitney.agents.documents import mail, office
from jitney.agents.documents.common import BREAK, Scan, Unconvertible, as_seen
from jitney.agents.documents.html import html
from jitney.agents.documents.notebook import notebook
from jitney.agents.documents.plain import unix_newlines
from jitney.errors import UsageError
from jitney.extras import require


class PdfText(str):
    """The text of a PDF, with what a search of it must know."""

    scans: tuple[int, ...] = ()
    """The pages whose words, if they have any, are not in the text."""
    unbroken: str = ""
    """The same lines without the hyphens that ended printed lines, if there are any."""


def _pdf() -> ModuleType:
    require("PIL", "docs")
    return require("jitney.agents.documents.pdf.document", "docs")


CONVERTERS: dict[str, Callable[[bytes], Iterator[str | Scan]]] = {
    **dict.fromkeys(office.SUFFIXES, office.office),
    ".pdf": lambda data: _pdf().text(data),
    ".eml": mail.eml,
    ".msg": mail.msg,
    ".ipynb": notebook,
    ".html": html,
}


def convert(kind: str, data: bytes, max_characters: int) -> str:
    """A document's text. Raises Unconvertible, or UsageError if a library is missing."""
    if not data:
        raise Unconvertible("is empty")
    parts = []
    scans = []
    size = 0
    with _explained(kind):
        for part in CONVERTERS[kind](data):
            if isinstance(part, Scan):
                scans.append(part.page)
                continue
            size += len(part) + 1
            if size > max_characters:
                raise Unconvertible(f"holds more than {max_characters:,} characters of text")
            parts.append(part if kind == ".ipynb" else as_seen(part))  # code must stay exact
    text = unix_newlines("\n".join(parts)).encode("utf-8", "replace").decode()
    return _pdf_text(text, scans) if kind == ".pdf" else text


def page_picture(data: bytes, number: int, side: int) -> bytes:
    """A page of a PDF as a PNG. It raises as `convert` does."""
    with _explained(".pdf"):
        picture: bytes = _pdf().picture(data, number, side)
    return picture


@contextmanager
def _explained(kind: str) -> Iterator[None]:
    try:
        yield
    except (Unconvertible, UsageError):
        raise
    except MemoryError:
        raise Unconvertible("takes too much memory to convert") from None
    except Exception:  # parsers raise all sorts on bad input
        raise Unconvertible(f"is damaged, or is no {kind[1:]} file") from None


def _pdf_text(text: str, scans: list[int]) -> PdfText:
    """A hyphen that ended a line stays, unless the document has the word without it."""
    known = set(re.findall(r"\w+", text.lower())) if BREAK in text else set()

    def mend(found: re.Match[str]) -> str:
        return found[1] if (found[1] + found[2]).lower() in known else f"{found[1]}-"

    result = PdfText(re.sub(rf"\b(\w+){BREAK}(?=(\w*))", mend, text).replace(BREAK, "-"))
    result.scans = tuple(scans)
    result.unbroken = text.replace(BREAK, "") if BREAK in text else ""
    return result
