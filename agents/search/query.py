"""A question as the phrases to look for."""

from itertools import pairwise
from typing import NamedTuple

from jitney.agents.search.terms import pairs, parts, runs, stem, unspaced, words

MAX_WORDS = 64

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
    terms: list[str]
    """What the question says."""
    guesses: list[str]
    """How a file may say it: neighbours as a phrase or as one word, and abbreviations."""
    names: dict[str, str]
    """The words that look like identifiers, each with its term."""


def parse(text: str) -> Query:
    said = [run for word in words(text) for run in runs(word)][:MAX_WORDS]
    # A query of nothing but stop words means them.
    stop = STOP_WORDS if any(run.lower() not in STOP_WORDS for run in said) else frozenset()
    terms: list[str] = []
    guesses: list[str] = []
    names: dict[str, str] = {}
    sequence: list[str] = []
    for position, run in enumerate(said):
        if unspaced(run):
            terms += [pair for pair in pairs(run) or [run] if pair not in stop]
            guesses += [char for char in run if char >= "\u3400" and char not in stop]
            sequence.append("")
            continue
        pieces = parts(run)
        kept = ["" if piece in stop else piece for piece in pieces]
        sequence += kept
        terms += [stem(piece) for piece in kept if piece]
        whole = stem("".join(pieces))
        if len(pieces) > 1:
            terms.append(whole)
        elif any(kept):
            guesses += _abbreviations(pieces[0])
        capital = position > 0 and run[0].isupper() and any(kept)
        if pieces and (len(pieces) > 1 or "_" in run or capital or len(said) == 1):
            names[run] = whole
    for first, second in pairwise(sequence):
        if first and second:
            guesses += [f"{stem(first)} {stem(second)}", stem(first + second)]
    terms = list(dict.fromkeys(terms))[: 2 * MAX_WORDS]
    guesses = [guess for guess in dict.fromkeys(guesses) if guess not in terms]
    return Query(terms, guesses[: 6 * MAX_WORDS], names)


def _abbreviations(word: str) -> list[str]:
    if not (word.isascii() and word.isalpha()):
        return []
    starts = [word[:length] for length in range(3, min(7, len(word) - 2))]
    known = [SHORT[stem(word)]] if stem(word) in SHORT else []
    return known + [stem(start) for start in starts if start not in STOP_WORDS]
