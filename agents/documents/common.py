"""What all converters write in the same way."""

import re
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

# Marks. A converter puts one on each side of such text, and `as_seen` spells them out. Unicode
# keeps these characters for a program's own use.
RAISED = "\ufdd0"
LOWERED = "\ufdd1"
STRUCK = "\ufdd3"
HIDDEN = "\ufdd4"
DELETED = "\ufdd5"
MARKS = DELETED + HIDDEN + STRUCK + RAISED + LOWERED
"""All of them, from the outermost to the innermost."""

BREAK = "\ufdd6"
"""A hyphen that ended a printed line, and so may or may not belong to its word."""

_SPELLINGS = {DELETED: "[deleted: {}]", HIDDEN: "[hidden: {}]", STRUCK: "~~{}~~"}
_NUMERALS = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_NUMERALS |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_FIGURES = "0123456789+-−()"
_SHIFTED = {
    RAISED: str.maketrans(_FIGURES, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁽⁾"),
    LOWERED: str.maketrans(_FIGURES, "₀₁₂₃₄₅₆₇₈₉₊₋₋₍₎"),
}
# Typesetting that a reader does not see, and that would hide a word from a search.
_TYPESETTING = str.maketrans(
    {"\xad": "", "\xa0": " ", "\u202f": " "}
    | dict.fromkeys(MARKS, "")
    | dict(zip("ﬀﬁﬂﬃﬄ", ("ff", "fi", "fl", "ffi", "ffl"), strict=True))
)
_MARK = re.compile(f"([{MARKS}])")


class Unconvertible(Exception):
    """The error for a document that has no text.

    Its message is the end of a sentence that begins with the document's path.
    """


class Scan(NamedTuple):
    """A page whose words, if it has any, are in a picture. A converter yields it among its text."""

    page: int


def encrypted() -> Unconvertible:
    return Unconvertible("is encrypted. Ask for a copy without a password")


def left_out(what: str) -> str:
    return f"[left out: {' '.join(what.split())}]"


def table_row(cells: Iterable[str]) -> str:
    texts = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(texts)} |"


def markdown_table(rows: list[list[str]]) -> list[str]:
    """The lines of a table whose first row is its header."""
    header, *body = map(table_row, rows)
    return [header, f"|{'---|' * len(rows[0])}", *body]


def list_marker(style: str, number: int) -> str:
    """What stands before an item of a numbered list. `style` is such as `lower_alpha`."""
    label = ""
    if style.endswith("alpha") and 0 < number < 4000:
        label = chr(ord("a") + (number - 1) % 26) * ((number - 1) // 26 + 1)
    elif style.endswith("roman") and 0 < number < 4000:
        for numeral, value in _NUMERALS.items():
            times, number = divmod(number, value)
            label += numeral * times
    return f"{(label.upper() if style.startswith('upper') else label) or number}."


def without_data(markdown: str) -> str:
    """An image that is embedded in its link keeps only its type."""
    return re.sub(r"(data:[\w/+.-]+);base64,[\w+/=]+", r"\1", markdown)


def marked(text: str, marks: str) -> str:
    """`text` with each of `marks` on both sides of the words of each line."""
    if not marks:
        return text
    marks = "".join(dict.fromkeys(marks))
    bare = text.translate(dict.fromkeys(map(ord, marks)))  # or one would end the other
    return re.sub(r"\S(?:.*\S)?", lambda words: marks + words[0] + marks, bare)


def without_marks(text: str) -> str:
    return _MARK.sub("", text)


def as_seen(text: str) -> str:
    """A converter's text as a reader sees it: 10⁶, and not 106."""
    if _MARK.search(text):
        text = "\n".join(_spelled(_runs(line), MARKS) for line in text.split("\n"))
    return text.translate(_TYPESETTING)


def _runs(line: str) -> list[tuple[frozenset[str], str]]:
    """The pieces of a line, each with the marks that are open there."""
    runs = []
    marks = frozenset[str]()
    for index, piece in enumerate(_MARK.split(line)):
        if index % 2:
            marks ^= {piece}
        elif piece:
            runs.append((marks, piece))
    return runs


def _spelled(runs: list[tuple[frozenset[str], str]], marks: str) -> str:
    """The text of `runs` with `marks` spelled out. Neighbours that share a mark are one passage."""
    if not marks or not any(has for has, _ in runs):
        return "".join(piece for _, piece in runs)
    mark = marks[0]
    has_mark = [mark in has for has, _ in runs]
    for at in range(1, len(runs) - 1):
        if mark in _SPELLINGS and runs[at][1].isspace() and has_mark[at - 1] and has_mark[at + 1]:
            has_mark[at] = True
    parts = [""]
    for is_marked, group in groupby(zip(has_mark, runs, strict=True), itemgetter(0)):
        text = _spelled([run for _, run in group], marks[1:])
        if is_marked and (words := text.strip()):
            spelling = _SPELLINGS.get(mark)
            shown = spelling.format(words) if spelling else _shifted(words, mark, parts[-1][-1:])
            text = text.replace(words, shown, 1)
        parts.append(text)
    return "".join(parts)


def _shifted(text: str, mark: str, before: str) -> str:
    is_harmless = re.fullmatch(r"\W*|\[.*|st|nd|rd|th|TM", text)
    if is_harmless or (mark == LOWERED and before.isalpha()):  # people search for 1st and CO2
        return text
    if not text.strip(f"{_FIGURES} "):
        return text.translate(_SHIFTED[mark])
    return f"{'^' if mark == RAISED else '_'}({text})"
