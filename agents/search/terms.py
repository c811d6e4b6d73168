"""Text as terms: the one place where files and queries are split, folded and stemmed."""

import re
import unicodedata
from functools import lru_cache

# Scripts that leave no space between words, or glue endings on: Thai, kana, Han and Hangul.
UNSPACED = "\u0e01-\u0e4e\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003134f"  # noqa: E501

_WORD = re.compile(r"\w{1,100}")
_PART = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_RUN = re.compile(f"([{UNSPACED}]+)")
_ACCENT = re.compile("[\u0300-\u036f]")


def words(text: str) -> list[str]:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    return _WORD.findall(text.replace("C++", "cpp").replace("C#", "csharp"))


def terms(text: str) -> str:
    """The terms of a text, in order, with spaces between them."""
    return " ".join(map(_terms, words(text)))


def stem(word: str) -> str:
    from Stemmer import Stemmer  # type: ignore[import-not-found]

    # A stemmer is cheap to make, and not safe to share between threads.
    return str(Stemmer("english", 0).stemWord(word.lower()))


def runs(word: str) -> list[str]:
    """A word cut wherever its script changes between spaced and unspaced."""
    return [run for run in _RUN.split(word) if run]


def unspaced(run: str) -> bool:
    return _RUN.match(run) is not None


def pairs(run: str) -> list[str]:
    return [run[i : i + 2] for i in range(len(run) - 1)]


def parts(run: str) -> list[str]:
    """`getHTTPResponse` as get, http and response."""
    if not run.isascii():
        run = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", run)))
    pieces = _PART.findall(run) if run.isascii() else run.split("_")
    return [piece.casefold() for piece in pieces if piece]


def whole(run: str) -> str:
    """The one term for all of an identifier: the same for `query_set`, `QuerySet` and queryset."""
    return stem("".join(parts(run)))


@lru_cache(maxsize=100_000)
def _terms(word: str) -> str:
    found: list[str] = []
    for run in [word] if word.isascii() else runs(word):
        if unspaced(run):
            found += [*pairs(run), *run]
            continue
        pieces = parts(run)
        found += map(stem, pieces)
        if len(pieces) > 1:
            found.append(whole(run))
    return " ".join(found)
