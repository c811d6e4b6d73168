"""What the tools say of pages whose words are only in a picture, so that none is missed unseen."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from jitney.agents.documents.formats import PdfText
from jitney.agents.files.paths import printable

MAX_FILES = 10
MAX_RANGES = 8


def scans_in(text: str | None) -> tuple[int, ...]:
    """The pages of a file that its text leaves out."""
    return text.scans if isinstance(text, PdfText) else ()


def note_on(path: str, text: str) -> str:
    """A line for whoever was given a file's whole text, or "" if the text lacks no page."""
    pages = scans_in(text)
    return note({path: pages}, "read") if pages else ""


def note(scans: Mapping[str, Sequence[int]], verb: str = "searched") -> str:
    """A line that names these files and their pages."""
    more = "; grep for 'To look at it' lists all" * (len(scans) > MAX_FILES)
    return (
        f"[no text, so not {verb}: {listed(scans)}{more}."
        " To look at a page, call the read tool with page=N]"
    )


def listed(scans: Mapping[str, Sequence[int]]) -> str:
    """The first of these files, each with its pages."""
    named = [f"{printable(path)} {_pages(scans[path])}" for path in sorted(scans)[:MAX_FILES]]
    more = len(scans) - len(named)
    return "; ".join(named) + f"; and {more:,} more files" * bool(more)


def _pages(numbers: Sequence[int]) -> str:
    """Such as "pages 1-3, 7"."""
    ranges = []
    for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    shown = ", ".join(ranges[:MAX_RANGES]) + ", …" * (len(ranges) > MAX_RANGES)
    return f"page{'s' * (len(numbers) > 1)} {shown}"
