"""The sieve may let any file through, but must never rule out one that matches."""

import random
import re

import pytest
import regex

from jitney.agents.files import ripgrep

PIECES = [
    *"aaabbbA1 .|^$]-*+?())",
    *("(?:", "(?=", "(?!", "(?<=", "(?i)", "(?i:", "(?x)", "(?#", "(?P<a>", "(?|", "(*F)"),
    *("{0}", "{2}", "{0,1}", "{,1}", "{e<=1}", "[ab]", "[^a]", "[]a]", "[(|]", r"[\]]"),
    *(r"\.", r"\(", r"\|", r"\\", r"\b", r"\w", r"\1", r"\x61", r"\141", r"\p{Ll}"),
]


def passes(pattern, text):
    sieve = ripgrep._sieve(pattern)
    return sieve is None or bool(re.search(sieve, text))


def test_no_match_is_ruled_out():
    chance = random.Random(1)
    texts = ["".join(chance.choices("aaabbbAB1 .(|]\\", k=n % 7)) for n in range(100)]
    sieved = 0
    for _ in range(4_000):
        pattern = "".join(chance.choices(PIECES, k=chance.randint(1, 7)))
        try:
            compiled = regex.compile(pattern)
        except regex.error:
            continue
        matched = list(filter(compiled.search, texts))
        assert [text for text in matched if not passes(pattern, text)] == [], pattern
        sieved += bool(matched and ripgrep._sieve(pattern))
    assert sieved > 100


@pytest.mark.parametrize(
    "pattern", [r"def \w+\(", "(?i)token", "(get|set)_", "(?:one|two)+s?", "(?<!x)key", "a.b|[xy]z"]
)
def test_usual_patterns_rule_files_out(pattern):
    assert not passes(pattern, "nothing here")
