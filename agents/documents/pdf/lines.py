"""Words side by side: the lines of a page, and the phrases into which wide gaps part them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, pairwise, starmap
from operator import attrgetter
from statistics import median

from jitney.agents.documents.common import LOWERED, RAISED, marked
from jitney.agents.documents.pdf.geometry import Rules, Word

LIST_MARKER = re.compile(
    r"[^\w\s$€£¥%]|[o\ue000-\uf8ff\uff61-\uff9f]|\(?(\d{1,3}|[a-zA-Z]|[ivx]{2,4})[.)]|\d+(\.\d+)+\."
)
_NUMBER = re.compile(r"[^\w]*\d[\d\W]*")
_LEADER = re.compile(r"[.·…]{4,}$|^[.·…]{4,}")
_TYPED_RULE = re.compile(r"[-=]{5,}")
_FLUSH = 0.03
"""How far apart, in points, two edges may be that were set in line."""
_CURRENCIES = frozenset("$€£¥")


@dataclass(slots=True)
class Phrase:
    """Words with no wide gap between them: a line of prose, or of a cell."""

    words: list[Word]
    left: float = field(init=False)
    right: float = field(init=False)
    text: str = field(init=False)

    def __post_init__(self) -> None:
        self.left = self.words[0].left
        self.right = max(word.right for word in self.words)
        self.text = " ".join(word.text for word in self.words)

    @property
    def is_number(self) -> bool:
        return is_number(self.text)

    @property
    def starts_in_lower_case(self) -> bool:
        """It may go on from another line. So may text in a script that has no capitals."""
        return self.text[0].isalpha() and not self.text[0].isupper()

    def overlaps(self, other: "Phrase") -> bool:
        return self.left < other.right and other.left < self.right


@dataclass(slots=True)
class Line:
    """The phrases of a page that share a baseline."""

    phrases: list[Phrase]
    baseline: float
    size: float

    @property
    def left(self) -> float:
        return self.phrases[0].left

    @property
    def right(self) -> float:
        return self.phrases[-1].right

    @property
    def middle(self) -> float:
        return self.baseline - 0.3 * self.size

    @property
    def words(self) -> list[Word]:
        return [word for phrase in self.phrases for word in phrase.words]


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def lines_of(words: list[Word], rules: Rules) -> list[Line]:
    """The lines of these words, from the top."""
    lines = []
    # A watermark or a drop cap stands beside several lines, and would tie them together.
    giant = 2.5 * median(word.size for word in words)
    layers = [[word for word in words if (word.size > giant) == is_giant] for is_giant in (1, 0)]
    for row in chain.from_iterable(map(_rows, layers)):
        row = _without_leaders(sorted(row, key=attrgetter("left")))
        if not all(_TYPED_RULE.fullmatch(word.text) for word in row):
            sizes = sorted(row, key=attrgetter("size"))
            usual = sizes[len(sizes) // 2]
            lines.append(Line(_phrases(row, rules), usual.baseline, usual.size))
    lines.sort(key=attrgetter("baseline"))
    return list(_parted_at_columns(lines))


def spelled(phrase: Phrase) -> str:
    """The text of a phrase, with its marks."""
    words = phrase.words
    largest = max(words, key=attrgetter("size"))
    parts = []
    for at, word in enumerate(words):
        near = [other for other in words[max(at - 1, 0) : at + 2] if other is not word]
        shift = next(filter(None, (_shift(word, other) for other in (*near, largest))), "")
        if at and _is_spaced(words[at - 1], word):
            parts.append(" ")
        parts.append(marked(word.text, word.marks + shift))
    return "".join(_in_reading_order(parts))


def _parted_at_columns(lines: list[Line]) -> Iterator[Line]:
    """The widest cell of a tight table is only a space from the next. But that one is in line."""
    pairs = [list(pairwise(line.words)) if _is_terse(line) else [] for line in lines]
    for at, line in enumerate(lines):
        near = range(max(at - 4, 0), min(at + 5, len(lines)))
        if pairs[at] and any(len(lines[other].phrases) > 1 for other in near):
            others = [pair for other in near if other != at for pair in pairs[other]]
            parts = (_parted(phrase, others, phrase is line.phrases[0]) for phrase in line.phrases)
            line = replace(line, phrases=list(chain.from_iterable(parts)))
        yield line


def _parted(phrase: Phrase, others: list[tuple[Word, Word]], is_label: bool) -> Iterator[Phrase]:
    start = 0
    for at, (before, word) in enumerate(pairwise(phrase.words), 1):
        # Words before a number, as in "2010 to 2020", are a cell only as the row's label.
        if not is_label and before.text.isalpha() and is_number(word.text):
            continue
        flush = (
            pair
            for pair in others
            if abs(pair[1].left - word.left) < _FLUSH or abs(pair[1].right - word.right) < _FLUSH
        )
        if any(_are_in_line((before, word), pair) for pair in flush):
            yield Phrase(phrase.words[start:at])
            start = at
    yield Phrase(phrase.words[start:]) if start else phrase


def _is_terse(line: Line) -> bool:
    count = sum(len(phrase.words) for phrase in line.phrases)
    return count <= 3 + 3 * len(line.phrases)


def _are_in_line(pair: tuple[Word, Word], other: tuple[Word, Word]) -> bool:
    """The second words of two pairs begin or end at one place, and the other has a wider gap."""
    before, word = pair
    their_before, theirs = other
    is_thousands = re.fullmatch(r"\D?\d{1,3} \d{3}(\D.*)?", f"{before.text} {word.text}")
    if word.is_monospaced or before.text in _CURRENCIES or is_thousands:
        return False
    if is_number(word.text) and is_number(theirs.text):
        offset = min(abs(word.left - theirs.left), abs(word.right - theirs.right))
    else:
        offset = abs(word.left - theirs.left)
    their_gap = theirs.left - their_before.right
    return (
        offset < _FLUSH and 0.2 * word.size < word.left - before.right < their_gap - word.size / 10
    )


def _rows(words: Iterable[Word]) -> Iterator[list[Word]]:
    """Words at one height. That of a row is taken from its largest word."""
    row: list[Word] = []
    middle = size = 0.0
    for word in sorted(words, key=lambda word: word.baseline - 0.3 * word.size):
        its_middle = word.baseline - 0.3 * word.size
        reach = min(0.5 * max(size, word.size), 0.9 * min(size, word.size))
        if row and its_middle - middle > reach:
            yield row
            row = []
        if not row or word.size > 1.1 * size:
            middle = its_middle
            size = word.size
        row.append(word)
    if row:
        yield row


def _without_leaders(words: list[Word]) -> list[Word]:
    """A row without the dots that lead the eye from one cell to the next."""
    kept: list[Word] = []
    for is_dots, group in groupby(words, lambda word: not word.text.strip(".·…")):
        run = list(group)
        if not is_dots:
            kept += map(_without_leader, run)
        elif sum(len(word.text) for word in run) <= 4:
            kept += run
    return kept


def _without_leader(word: Word) -> Word:
    if not (dots := _LEADER.search(word.text)) or len(dots[0]) <= 4:
        return word
    text = _LEADER.sub("", word.text)
    width = (word.right - word.left) * len(text) / len(word.text)
    left = word.left if dots.start() else word.right - width
    return replace(word, text=text, left=left, right=left + width)


def _phrases(row: list[Word], rules: Rules) -> list[Phrase]:
    gaps = [after.left - before.right for before, after in pairwise(row)]
    if _is_justified(row, gaps, rules):
        return [Phrase(row)]
    groups = [[row[0]]]
    for at, (before, word) in enumerate(pairwise(row)):
        beside = gaps[max(at - 1, 0) : at] + gaps[at + 1 : at + 2]
        is_ruled = gaps[at] > 0.1 * word.size and _is_ruled(before, word, rules)
        is_sign = len(groups[-1]) == 1 and before.text in _CURRENCIES and is_number(word.text)
        is_joined = (
            is_sign or _is_near(before, word, beside) or _fill_a_box(groups[-1], word, rules)
        )
        if is_joined and not is_ruled:
            groups[-1].append(word)
        else:
            groups.append([word])
    if len(groups) == 2 and len(groups[0]) == 1 and _is_list_item(groups[0][0], groups[1], rules):
        groups = [row]
    return [Phrase(group) for group in groups]


def _is_ruled(before: Word, word: Word, rules: Rules) -> bool:
    """A line stands between two words, and is longer than the edge of a highlight."""
    between = rules.down(before.right - 0.5, word.left + 0.5, word.baseline - 0.3 * word.size)
    return any(rule.end - rule.start > 1.5 * word.size for rule in between)


def _is_justified(row: list[Word], gaps: list[float], rules: Rules) -> bool:
    """A row is one sentence whose spaces were all stretched."""
    if len(row) < 5 or not all(starmap(_is_drawn_next, pairwise(row))):
        return False
    size = row[0].size
    spaces = [gap for gap in gaps if gap > 0.15 * size] or [0]
    return (
        max(spaces) < min(2.6 * median(spaces), 2 * size)
        and median(spaces) < 1.2 * size
        and sum(word.is_set_apart for word in row) < len(row) / 2
        and sum(word.text[0].islower() or word.text[-1] == "," for word in row) >= 0.25 * len(row)
        and sum(is_number(word.text) for word in row) < 0.5 * len(row)
        and not rules.down(row[0].right, row[-1].left, row[0].baseline - 0.3 * size)
    )


def _is_drawn_next(before: Word, word: Word) -> bool:
    return 0 < word.order - before.order <= len(before.text) + 4


def _is_near(before: Word, word: Word, beside: list[float]) -> bool:
    """The gap between two words is a space, as wide as spaces get. `beside` has the next gaps."""
    size = max(before.size, word.size)
    gap = (word.left - before.right) / size
    are_numbers = is_number(before.text) and is_number(word.text)
    if before.is_monospaced or word.is_monospaced:
        ends_sentence = before.text[-1] in ".:?!" and not is_number(word.text)
        return gap < (0.4 if are_numbers else 1.4 if ends_sentence else 0.9)
    if gap < (0.2 if word.is_set_apart else 0.4 if are_numbers else 0.55):
        return True
    if word.is_set_apart or not _is_drawn_next(before, word):
        return False
    if is_number(before.text) and (are_numbers or not word.text[0].islower()):
        return False
    is_justified = any(abs(other / size - gap) < 0.08 for other in beside)
    if is_justified and (word.text[0].islower() or before.text[0].islower()):
        return gap < 1.5
    return (
        gap < 0.9
        and not is_number(before.text)
        and (word.text[0].islower() or before.text[-1] in ".,;:?!”")
    )


def _fill_a_box(group: list[Word], word: Word, rules: Rules) -> bool:
    """Words are a line of a ruled cell, which is justified from one side to the other."""
    y = word.baseline - 0.3 * word.size
    return (
        word.text[0].islower()
        and not word.is_set_apart
        and word.left - group[-1].right < 4 * word.size
        and not is_number(group[-1].text)
        and bool(rules.down(group[0].left - word.size, group[0].left, y))
        and bool(rules.down(word.right, word.right + word.size, y))
    )


def _is_list_item(first: Word, rest: list[Word], rules: Rules) -> bool:
    is_clause = len(rest) >= 5 and re.fullmatch(r"\d{1,2}(\.\d{1,2})+", first.text)
    return (
        bool(LIST_MARKER.fullmatch(first.text) or is_clause or _shift(first, rest[0]))
        and rest[0].left - first.right < 4 * rest[0].size
        and not is_number(rest[0].text if len(rest) == 1 else "")
        and not rules.down(first.right, rest[0].left, first.baseline)
    )


def _is_spaced(before: Word, word: Word) -> bool:
    gap = (word.left - before.right) / max(before.size, word.size)
    if gap < -0.5 or (word.follows_space and gap > 0.05):
        return True
    # Digits that touch, but were not drawn together, are two numbers.
    are_digits = before.text[-1].isdigit() and word.text[0].isdigit()
    is_shifted = _shift(word, before) or _shift(before, word)
    return gap > 0.15 or (are_digits and not is_shifted and not _is_drawn_next(before, word))


def _shift(word: Word, neighbour: Word) -> str:
    """The mark of a word that is raised or lowered beside another."""
    rise = (neighbour.baseline - word.baseline) / neighbour.size
    if word.size < 0.9 * neighbour.size:
        return RAISED if 0.15 < rise < 0.8 else LOWERED if -0.45 < rise < -0.08 else ""
    # In letters of one size, only what directly follows a word counts.
    follows = abs(word.left - neighbour.right) < 0.15 * word.size < word.size < 1.1 * neighbour.size
    return (RAISED if rise > 0.25 else LOWERED if rise < -0.25 else "") if follows else ""


def _in_reading_order(parts: list[str]) -> list[str]:
    """Pieces that stand from left to right, turned round if most are Arabic or Hebrew."""
    if all(map(str.isascii, parts)):
        return parts
    kinds = [set(map(unicodedata.bidirectional, part)) for part in parts]
    if sum(bool(kind & {"R", "AL"}) for kind in kinds) <= sum("L" in kind for kind in kinds):
        return _with_quotations_turned(parts, kinds)
    runs: list[str] = []
    latin = ""
    for part, kind in zip(parts, kinds, strict=True):
        if "L" in kind or (latin and part == " "):
            latin += part
        else:
            runs += [latin.rstrip(), " " * latin.endswith(" "), part]
            latin = ""
    return [latin, *reversed(runs)]


def _with_quotations_turned(parts: list[str], kinds: list[set[str]]) -> list[str]:
    """Pieces that run from left to right, but for each stretch of Arabic or Hebrew."""
    turned: list[str] = []
    for _, group in groupby(zip(parts, kinds, strict=True), lambda pair: "L" in pair[1]):
        stretch = list(group)
        pieces = [part for part, _ in stretch]
        if places := [at for at, (_, kind) in enumerate(stretch) if kind & {"R", "AL"}]:
            inner = slice(places[0], places[-1] + 1)
            pieces[inner] = pieces[inner][::-1]
        turned += pieces
    return turned
