"""A question as the phrases to look for."""

import re
from itertools import islice
from typing import NamedTuple

from jitney.agents.search.terms import pairs, parts, runs, stem, unspaced, whole, words

MAX_CHARS = 2000
MAX_TERMS = 64
MAYBE = 0.25
"""How sure it is that a plain word is an identifier, when the words around it hint so."""

_KIND = re.compile(r"\(|`| (?:class|function|method|decorator|fixture|property)\b")

STOP_WORDS = frozenset(
    """a about across also an and any are as at be been being between both but by can could did do
    does during each for from had has have how i if in into is it its may me must my no not of on
    or other our rather s should so such than that the their them then there these they this those
    through to versus via was we were what when where whether which while who why will with within
    without would you your
    的 了 是 在 和 与 吗 呢 有 个 什 么 怎 如 何 多 少 哪 什么 怎么 怎样 如何 多少 哪里 哪些 请问
    です ます すか ですか""".split()  # noqa: SIM905
)

# What programmers write for a word, where that is not simply how the word starts.
_SHORT = """argument:arg arguments:args context:ctx message:msg database:db string:str number:num
    identifier:id equality:eq configuration:cfg package:pkg source:src destination:dst
    temporary:tmp index:idx format:fmt manager:mgr command:cmd error:err exception:exc length:len
    function:fn button:btn image:img password:pwd transaction:tx attribute:attr boolean:bool
    constructor:init regular:regex keyword:kwargs"""
SHORT = {stem(word): stem(short) for word, short in (pair.split(":") for pair in _SHORT.split())}


class Query(NamedTuple):
    """The terms, guesses and names that a search looks for."""

    terms: dict[str, int]
    """What the question says. Each term has its position among the words that count."""
    guesses: dict[str, int]
    """How a file may say it: neighbours as a phrase or as one word, and abbreviations."""
    names: dict[str, float]
    """The words that may be identifiers, each with how sure that is."""


def parse(text: str) -> Query:
    said = [run for word in words(text[:MAX_CHARS]) for run in runs(word)]
    # A query of nothing but stop words means them.
    stop = STOP_WORDS if any(run.lower() not in STOP_WORDS for run in said) else frozenset()
    terms: dict[str, int] = {}
    guesses: dict[str, int] = {}
    previous = ""
    for run in said:
        exact = []
        guessed = []
        if unspaced(run):
            exact = [pair for pair in pairs(run) or [run] if pair not in stop]
            guessed = [char for char in run if char >= "\u3400" and char not in stop]
            previous = ""
        else:
            pieces = parts(run)
            for piece in pieces:
                if piece not in stop:
                    exact.append(stem(piece))
                    guessed += _joined(previous, piece)
                previous = "" if piece in stop else piece
            if len(pieces) > 1:
                exact.append(whole(run))
            elif exact:
                guessed += _abbreviations(pieces[0])
        position = len(terms)
        terms |= {term: position for term in exact if term not in terms}
        guesses |= {guess: position for guess in guessed if guess not in guesses}
    return Query(
        dict(islice(terms.items(), MAX_TERMS)),
        {guess: at for guess, at in guesses.items() if at < MAX_TERMS and guess not in terms},
        _identifiers(text[:MAX_CHARS]),
    )


def _identifiers(text: str) -> dict[str, float]:
    names: dict[str, float] = {}
    for found in re.finditer(r"\w{1,100}", text, re.ASCII):
        word = found[0]
        hinted = (found.start() > 0 and word.istitle()) or _KIND.match(text, found.end())
        if len(parts(word)) > 1 or "_" in word or word == text.strip():
            names[word] = 1.0
        elif hinted and word.lower() not in STOP_WORDS:
            names[word] = MAYBE
    return {word: sure for word, sure in islice(names.items(), MAX_TERMS) if parts(word)}


def _joined(first: str, second: str) -> list[str]:
    if not first:
        return []
    # Prose says "token check" where code says check_token.
    return [f"{stem(first)} {stem(second)}", f"{stem(second)} {stem(first)}", stem(first + second)]


def _abbreviations(word: str) -> list[str]:
    if not (word.isascii() and word.isalpha()):
        return []
    starts = [word[:length] for length in range(3, min(7, len(word) - 2))]
    known = [SHORT[stem(word)]] if stem(word) in SHORT else []
    return known + [stem(start) for start in starts if start not in STOP_WORDS]
