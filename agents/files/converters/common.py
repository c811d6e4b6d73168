"""What all converters write in the same way."""

import re
from collections.abc import Iterable

RAISED, LOWERED = "\ufdd0", "\ufdd1"
"""Converters put one on each side of such text. Unicode keeps them for a program's own use."""

_FIGURES = "0123456789+-−()"
_SHIFTED = {
    RAISED: str.maketrans(_FIGURES, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁽⁾"),
    LOWERED: str.maketrans(_FIGURES, "₀₁₂₃₄₅₆₇₈₉₊₋₋₍₎"),
}
# Typesetting that a reader does not see, and that would hide a word from a search.
_TYPESETTING = str.maketrans(
    {"\xad": "", "\xa0": " ", "\u202f": " ", RAISED: "", LOWERED: ""}
    | dict(zip("ﬀﬁﬂﬃﬄ", ("ff", "fi", "fl", "ffi", "ffl"), strict=True))
)


class Unconvertible(Exception):
    """Why a document has no text, as the end of a sentence that begins with its path."""


def left_out(what: str) -> str:
    return f"[left out: {' '.join(what.split())}]"


def table_row(cells: Iterable[str]) -> str:
    texts = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(texts)} |"


def without_data(markdown: str) -> str:
    """An image that is embedded in its link keeps only its type."""
    return re.sub(r"(data:[\w/+.-]+);base64,[\w+/=]+", r"\1", markdown)


def as_seen(text: str) -> str:
    """A converter's text as a reader sees it: 10⁶, and not 106."""
    text = text.replace(RAISED * 2, "").replace(LOWERED * 2, "")  # neighbouring runs are one
    text = re.sub(f"([{RAISED}{LOWERED}])(.*?)\\1", _shift, text)
    return text.translate(_TYPESETTING)


def _shift(found: re.Match[str]) -> str:
    mark, text = found.groups()
    follows_letter = found.string[found.start() - 1 : found.start()].isalpha()
    is_harmless = re.fullmatch(r"\W*|\[.*|(st|nd|rd|th|TM)\s*", text)
    if is_harmless or (mark == LOWERED and follows_letter):  # people search for 1st and CO2
        return text
    if not text.strip(f"{_FIGURES} "):
        return text.translate(_SHIFTED[mark])
    return f"{'^' if mark == RAISED else '_'}({text})"
