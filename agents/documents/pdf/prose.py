"""Printed lines joined into paragraphs, so that a search finds a phrase wherever it wraps."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise

from jitney.agents.documents.common import BREAK, MARKS
from jitney.agents.documents.pdf.lines import LIST_MARKER, Line, spelled

_MAX_PARAGRAPH = 1200
"""A longer one goes on in a new line after a sentence, so that a citation names a small place."""


def paragraphs(lines: list[Line]) -> Iterator[str]:
    parts: list[str] = []
    length = 0
    for at, line in enumerate(lines):
        is_full = length > _MAX_PARAGRAPH and parts[-1].endswith((".", "。"))
        if at and (is_full or not _wraps(lines, at)):
            yield joined(parts)
            parts = []
            length = 0
        parts.append("  ".join(map(spelled, line.phrases)))
        length += len(parts[-1])
    if parts:
        yield joined(parts)


def runs_on(paragraph: str, following: str) -> bool:
    """A paragraph at the foot of a column goes on at the head of the next."""
    return len(paragraph) > 80 and paragraph[-1] not in ".:;?!|" and following[0].islower()


def joined(lines: Iterable[str]) -> str:
    """The lines of a paragraph or a cell, as one."""
    parts = []
    for line, following in pairwise([*lines, ""]):
        if not following or (_is_wide(line[-1]) and _is_wide(following[0])):
            parts.append(line)
        elif re.search(r"[^\W\d][-‐]$", line[-2:]) and following[0].isalpha():
            is_suspended = re.match(r"(and|or)\s", following)  # as in "short- and long-term"
            parts.append(f"{line} " if is_suspended else line[:-1] + BREAK)
        else:
            parts.append(line if re.search(r"\w[-–/]$", line[-2:]) else f"{line} ")
    return "".join(parts)


def _is_wide(letter: str) -> bool:
    """It is Chinese or Japanese, in which a line may end anywhere."""
    return (
        unicodedata.east_asian_width(letter) in "WF"
        and letter not in MARKS
        and not "가" <= letter <= "힣"
    )


def _wraps(lines: list[Line], at: int) -> bool:
    """The line `at` goes on from the one above it, which had no room for its first word."""
    above = lines[at - 1]
    line = lines[at]
    size = line.size
    phrase = line.phrases[0]
    word = phrase.words[0]
    if (
        len(above.phrases) + len(line.phrases) > 2
        or abs(above.size - size) > 0.1 * size
        or not 0.7 * size < line.baseline - above.baseline < 2.5 * size
        or not above.phrases[0].overlaps(phrase)
        or LIST_MARKER.fullmatch(word.text)
    ):
        return False
    last = above.phrases[0].text
    if re.search(r"[^\W\d][-‐]$", last[-2:]) and word.text[0].isalpha():
        return True
    if above.right - above.left < 10 * size or phrase.is_number:
        return False
    near = lines[max(at - 4, 0) : at + 4]
    room = max(other.right for other in near) - above.right
    needed = size if _is_wide(word.text[0]) else word.right - word.left
    is_mid_sentence = word.text[0].islower() and last[-1] not in ".:;"
    if room > needed + (0.3 * (above.right - above.left) if is_mid_sentence else 2 * size):
        return False
    leading = min(b.baseline - a.baseline for a, b in pairwise(near))
    if line.baseline - above.baseline > 1.25 * max(leading, size):
        return False
    # A capital may begin an entry of a list whose entries happen to be equally long.
    is_open = last.rpartition(" ")[2].islower() and not last.endswith((".", ":", ";"))
    is_in_block = any(one.phrases[0].starts_in_lower_case for one in lines[at - 1 : at + 2])
    is_indented = line.left > above.left + size and last.endswith((".", ":"))
    return not is_indented and (is_in_block or (is_open and above.right - above.left > 25 * size))
