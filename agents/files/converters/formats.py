"""Which converter reads which kind of file."""

from collections.abc import Callable, Iterator

from jitney.agents.files.converters import mail, office
from jitney.agents.files.converters.common import Unconvertible, as_seen
from jitney.agents.files.converters.html import html
from jitney.agents.files.converters.notebook import notebook
from jitney.agents.files.converters.pdf import pdf
from jitney.agents.files.encoding import unix_newlines
from jitney.errors import UsageError

CONVERTERS: dict[str, Callable[[bytes], Iterator[str]]] = {
    **dict.fromkeys(office.SUFFIXES, office.office),
    ".pdf": pdf,
    ".eml": mail.eml,
    ".msg": mail.msg,
    ".ipynb": notebook,
    ".html": html,
}


def convert(kind: str, data: bytes, max_characters: int) -> str:
    """Raises Unconvertible, or UsageError if a library is missing."""
    if not data:
        raise Unconvertible("is empty")
    parts, size = [], 0
    try:
        for part in CONVERTERS[kind](data):
            size += len(part) + 1
            if size > max_characters:
                raise Unconvertible(f"holds more than {max_characters:,} characters of text")
            parts.append(part if kind == ".ipynb" else as_seen(part))  # code must stay exact
    except (Unconvertible, UsageError):
        raise
    except MemoryError:
        raise Unconvertible("takes too much memory to convert") from None
    except Exception:  # parsers raise all sorts on bad input
        raise Unconvertible(f"is damaged, or is no {kind[1:]} file") from None
    return unix_newlines("\n".join(parts)).encode("utf-8", "replace").decode()
