"""A question split, by rule, into parts that can each be searched."""

import re

from jitney.agents.search.query import STOP_WORDS
from jitney.agents.search.terms import words

MAX_PARTS = 6
MAX_CHARS = 1000

_ASKS = r"(?:how|what|why|where|when|which|who)\b"
_BREAK = re.compile(
    rf"(?<=[?!])\s+|(?<=\w\w\.)\s+(?=(?-i:[A-Z]))|(?<=[？。！])|[;；\n]|，(?:以及|还有|另外)?|以及"
    rf"|(?:, (?:and |or )?| and )(?=(?!wh(?:ich|o|en) (?:is|are|was|has|it|the)\b){_ASKS})",
    re.IGNORECASE,
)
_REFERS_BACK = re.compile(r"\b(?:it|its|they|them|their)\b|它", re.IGNORECASE)


def split(question: str) -> list[str]:
    """At least one part. A piece that cannot stand alone stays with its neighbour."""
    parts: list[str] = []
    for piece in _BREAK.split(question):
        piece = " ".join(piece.split())
        leans = _slight(piece) or _REFERS_BACK.search(piece) or len(parts) == MAX_PARTS
        if parts and (leans or _slight(parts[-1])):
            parts[-1] = f"{parts[-1]} {piece}".strip()
        else:
            parts.append(piece)
    return list(dict.fromkeys(part[:MAX_CHARS] for part in parts))


def label(part: str) -> str:
    """A short name for the sub-agent that gets a part."""
    return "-".join(_subject(part)[:3]).lower()[:32] or "question"


def _subject(text: str) -> list[str]:
    return [word for word in words(text) if word.lower() not in STOP_WORDS]


def _slight(text: str) -> bool:
    return len("".join(_subject(text))) < 4
