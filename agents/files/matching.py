"""Where a pattern matches in a text, by line."""

import math
import time
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

import regex

from jitney.agents.documents.formats import PdfText
from jitney.errors import ToolError

MAX_PATTERN = 4000
_WRAP = r"\n(?:(?:.{0,100}\n){0,3}?# Page \d+\n(?:.{0,100}\n){0,2}?)??"
"""Where a phrase may wrap in a PDF: at a line, or at a page with its footer and header."""


class LineMatch(NamedTuple):
    """The column at which a line's first match starts, and the line on which it ends."""

    column: int
    last: int


def compile_pattern(pattern: str) -> tuple["regex.Pattern[str]", list[str]]:
    if not 0 < len(pattern) <= MAX_PATTERN:
        raise ToolError(f"A pattern must have 1 to {MAX_PATTERN} characters.")
    pattern = normalize("NFC", pattern)
    # regex unrolls counted repeats as it compiles, where no time-out holds. Nested ones multiply.
    counts = regex.findall(r"(\)?)(?<!\\)\{(\d+)(?:,\d*)?\}", pattern)
    of_groups = math.prod(int(count) or 1 for group, count in counts if group)
    if of_groups * (sum(int(count) for group, count in counts if not group) or 1) > 100_000:
        raise ToolError("The pattern's repeat counts are too large. Use + or *.")
    try:
        compiled = regex.compile(pattern, regex.MULTILINE)
        if not compiled.flags & regex.REVERSE:
            return compiled, []
    except (regex.error, RecursionError, ValueError, KeyError):
        pass
    note = "[not a valid regular expression, so it was searched as literal text]"
    return regex.compile(regex.escape(pattern)), [note]


def find(
    pattern: "regex.Pattern[str]", text: str, most: int, seconds: float
) -> dict[int, LineMatch]:
    """The matches by line, also those that only the way in which the text is stored would hide."""
    forms = [text]
    if isinstance(text, PdfText):
        pattern = _wrapping(pattern)
        forms += filter(None, [text.unbroken])
    if not text.isascii() and _depends_on_form(pattern.pattern):
        forms += [composed for form in forms if (composed := normalize("NFC", form)) != form]
    hits: dict[int, LineMatch] = {}
    for form in reversed(forms):
        hits |= _exact_hits(pattern, form, most, seconds)
    return dict(sorted(hits.items())[:most])


@lru_cache(maxsize=64)
def _wrapping(pattern: "regex.Pattern[str]") -> "regex.Pattern[str]":
    """`pattern`, in which a space between words also matches a wide gap or the end of a line.

    One with a part such as `[^,]*` stays as it is, as that would then run through many lines.
    """
    source = pattern.pattern
    if pattern.flags & regex.VERBOSE or regex.search(r"\[\^|\\[DW]|\(\?<[=!]", source):
        return pattern
    gaps = r"(?<=[\w\p{P}+])(?<![(]|\.[*+]\??)(?:\\? |\\s)(?=[+*]?+[^$])"
    return regex.compile(
        regex.sub(rf"({gaps})|\\.|\[(?:\\.|[^\]])+\]", _or_newline, source), pattern.flags
    )


def _or_newline(found: "regex.Match[str]") -> str:
    return f"(?:{found[1]}|  |{_WRAP})" if found[1] else found[0]


@lru_cache(maxsize=64)
def _depends_on_form(pattern: str) -> bool:
    """It may ask for one accented letter, as `é` and `.` do. Others spare the cost of composing."""
    rest = regex.sub(r"\\[bdns\W]|(?:\.|\\[wS])[*+]", "", pattern)
    return not pattern.isascii() or any(sign in rest for sign in (".", "\\", "[^", "[:"))


def _exact_hits(
    pattern: "regex.Pattern[str]", text: str, most: int, seconds: float
) -> dict[int, LineMatch]:
    """A match stays in one line unless the pattern asks for more."""
    spans_lines = any(sign in pattern.pattern for sign in ("\n", r"\n", r"\s\S", "(?s"))
    deadline = time.monotonic() + seconds

    def search(start: int, end: int) -> "regex.Match[str] | None":
        left = max(deadline - time.monotonic(), 1e-6)
        return pattern.search(text, start, end, timeout=left)

    hits: dict[int, LineMatch] = {}
    position = 0
    number = 1
    stop = len(text) - (text.endswith("\n") and not spans_lines)
    while position < len(text) and len(hits) < most and (found := search(position, stop)):
        if found.start() == len(text) and text.endswith("\n"):
            break
        start = text.rfind("\n", 0, found.start()) + 1
        end = text.find("\n", found.start())
        end = len(text) if end < 0 else end
        number += text.count("\n", position, start)
        if found := found if spans_lines or found.end() <= end else search(start, end):
            more = text.count("\n", found.start(), max(found.end() - 1, 0))
            hits[number] = LineMatch(found.start() - start, number + more)
        position = end + 1
        number = number + 1
    return hits
