"""Columns of prose, told from the columns of a table.

A gutter is a strip that no phrase crosses, for some lines. Both kinds of column have one. Prose
fills its lines and runs on from each to the next, and is mostly drawn a whole column at a time.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from jitney.agents.documents.pdf.geometry import Rules, Word
from jitney.agents.documents.pdf.lines import Line, Phrase, lines_of

_MAX_GUTTERS = 16
_MAX_DEPTH = 12


def regions(words: list[Word], rules: Rules, depth: int = 0) -> Iterator[list[Line]]:
    """The parts of a page in reading order. Each is read line by line."""
    lines = lines_of(words, rules)
    found = _longest_gutter(lines, rules) if depth < _MAX_DEPTH else None
    if not found:
        yield lines
        return
    x, start, end = found
    beside = _words(lines[start:end])
    for part in (
        _words(lines[:start]),
        [word for word in beside if word.left < x],
        [word for word in beside if word.left >= x],
        _words(lines[end:]),
    ):
        if part:
            yield from regions(part, rules, depth + 1)


def _words(lines: list[Line]) -> list[Word]:
    return [word for line in lines for word in line.words]


def _longest_gutter(lines: list[Line], rules: Rules) -> tuple[float, int, int] | None:
    """Its place, and the range of lines that it parts."""
    if sum(_is_long(phrase) for line in lines for phrase in line.phrases) < 3:
        return None
    margin = min(line.left for line in lines)
    edges = Counter(
        round(phrase.left - 0.3 * line.size)
        for line in lines
        for phrase in line.phrases
        if phrase.left > margin + 5 * line.size
    )
    found = []
    for x, _ in edges.most_common(_MAX_GUTTERS):
        for start, end in _clear_stretches(lines, x, rules):
            if end - start < 2:
                continue
            start, end = _trimmed(lines, x, start, end)
            if _parts_prose(lines[start:end], x, rules):
                found.append((x, start, end))
    return max(found, key=lambda one: (one[2] - one[1], -one[0]), default=None)


def _clear_stretches(lines: list[Line], x: float, rules: Rules) -> Iterator[tuple[int, int]]:
    """The ranges of lines in which neither a phrase nor a rule crosses `x`."""
    start = 0
    for at, line in enumerate(lines):
        if any(phrase.left < x < phrase.right + 0.2 * line.size for phrase in line.phrases):
            yield start, at
            start = at + 1
        elif at > start and _is_crossed(rules, lines[at - 1].middle, line.middle, x, line.size):
            yield start, at
            start = at
    yield start, len(lines)


def _is_crossed(rules: Rules, top: float, bottom: float, x: float, size: float) -> bool:
    return any(rule.start < x - 3 * size for rule in rules.across(top, bottom, x + size))


def _trimmed(lines: list[Line], x: float, start: int, end: int) -> tuple[int, int]:
    """A range without the headers, footers and tables at its ends that happen to share its gap."""
    cuts = [
        at
        for at in range(start + 1, end)
        if lines[at].baseline - lines[at - 1].baseline > 1.9 * lines[at].size
    ]
    if not cuts:
        return start, end
    blocks = list(pairwise([start, *cuts, end]))
    sides = [_sides(lines[first:last], x) for first, last in blocks]
    prose = [at for at, both in enumerate(sides) if any(map(_is_prose, both))]
    if not prose:
        return start, end
    first = prose[0]
    last = prose[-1]
    for (top, bottom), both in list(zip(blocks, sides, strict=True))[last + 1 :]:
        if all(both) or sum(map(len, both)) > bottom - top:
            break
        last += 1  # one column is longer
    while first and _are_headings(lines, blocks[first - 1], x):
        first -= 1
    return blocks[first][0], blocks[last][1]


def _are_headings(lines: list[Line], block: tuple[int, int], x: float) -> bool:
    """A block above two columns belongs to them: it is close, and flush with the right one."""
    start, end = block
    left, right = _sides(lines[start:end], x)
    size = lines[end].size
    is_close = lines[end].baseline - lines[end - 1].baseline < 3 * size
    is_plain = max(len(left), len(right)) <= end - start <= 3
    return is_close and is_plain and all(phrase.left < x + 3 * size for phrase in right)


def _sides(lines: list[Line], x: float) -> tuple[list[Phrase], list[Phrase]]:
    phrases = [phrase for line in lines for phrase in line.phrases]
    return [p for p in phrases if p.left < x], [p for p in phrases if p.left >= x]


def _parts_prose(lines: list[Line], x: float, rules: Rules) -> bool:
    left, right = _sides(lines, x)
    if len(left) < 2 or len(right) < 1 or _is_row_of_table(lines, x, rules):
        return False
    drawn = sorted(left + right, key=lambda phrase: phrase.words[0].order)
    changes = sum((a.left < x) != (b.left < x) for a, b in pairwise(drawn))
    is_drawn_apart = changes <= max(2, len(lines) / 8)
    if _is_prose(left) and _is_prose(right):
        is_drawn_by_line = changes >= min(len(left), len(right), len(lines))
        return is_drawn_apart or is_drawn_by_line
    if is_drawn_apart and len(right) > 1 and all(map(_is_long, left[:-1] + right[:-1])):
        return True  # such as verse, or two addresses
    return is_drawn_apart and any(
        len(side) >= 4 and _is_prose(side) and _runs_on(side) for side in (left, right)
    )


def _is_row_of_table(lines: list[Line], x: float, rules: Rules) -> bool:
    """A few lines with a rule across the gutter just above them, and one just below."""
    size = lines[0].size
    top = lines[0].middle
    bottom = lines[-1].middle
    reach = size * (8 if rules.down(x - 2 * size, x + size, top) else 2)  # a box has room to spare
    return (
        len(lines) <= 20
        and _is_crossed(rules, top - reach, top, x, size)
        and _is_crossed(rules, bottom, bottom + reach, x, size)
    )


def _is_prose(phrases: list[Phrase]) -> bool:
    long = [phrase for phrase in phrases if _is_long(phrase)]
    if len(long) < max(2, len(phrases) / 2):
        return False
    widest = max(phrase.right - phrase.left for phrase in long)
    full = [p for p in long if p.right - p.left > 0.8 * widest and len(p.text) >= 28]
    return _runs_on(long) or len(full) >= 0.7 * len(phrases)


def _runs_on(phrases: list[Phrase]) -> bool:
    return sum(phrase.starts_in_lower_case for phrase in phrases) >= 0.35 * len(phrases)


def _is_long(phrase: Phrase) -> bool:
    """It has some words, or is as wide in a script that has no spaces."""
    width = (phrase.right - phrase.left) / phrase.words[0].size
    has_words = len(phrase.words) >= 3 or not phrase.text.isascii()
    return has_words and width > 8 and not phrase.is_number
