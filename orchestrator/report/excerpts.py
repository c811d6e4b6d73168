"""How much of each text the page holds. The more texts a run has, the less of each."""

import json
from dataclasses import dataclass

from jitney.agents.blocks import Json

PAGE_CHARACTERS = 10_000_000
"""Shared among the texts of the journals, and once more among the findings."""
JOURNAL_TEXT = 200, 6_000
FINDING = 2_000, 200_000
"""The least and the most that is kept of one."""


@dataclass(frozen=True)
class Share:
    """The number of characters that the page keeps of each text."""

    characters: int | None
    """None keeps everything."""

    @classmethod
    def among(cls, texts: int, bounds: tuple[int, int]) -> "Share":
        least, most = bounds
        return cls(max(least, min(PAGE_CHARACTERS // max(texts, 1), most)))

    def of(self, text: str, path: str = "") -> Json:
        """The start of the text and, if there is more, how much and the `path` that holds it."""
        kept = text[: self.characters]
        if len(kept) == len(text):
            return {"text": text}
        return {"text": kept, "cut": len(text) - len(kept), "path": path}


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
