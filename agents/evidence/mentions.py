"""Finding each `path:line` in a text, with the quote beside it."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

MAX_PATH = 300
MAX_QUOTE = 2_000
"""Of a quote within a line. One in a block may have any length."""
_STARTS = 12

_NUMBERS = re.compile(
    r"(?<=\w):L?(?P<start>[0-9]{1,9})(?:[-\u2013]L?(?P<end>[0-9]{1,9}))?(?::[0-9]{1,4})?"
    r"(?![0-9A-Za-z]|\.[0-9])(?P<tick>`?)(?P<mark> \[unverified: [a-z ]+\])?"
)
_BOUNDARY = re.compile(r"[\s`'\"(\[<*_,;:=|]|[^\x00-\x7f](?=[\x00-\x7f])|[^\w\x00-\x7f]")
_TOKEN = re.compile(r"(?:https?://\S*|(?:[\w./\\@+~#-]|[\[(][\w.-]+[\])](?=/))+)$")
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")
_FRAME = re.compile(
    r"\s+(?:at|from) \S.*:\d+(?:\)|:in .*)?$"  # JavaScript, Java, Ruby
    r"|\s*\S+:\d+(?:: in \S+|:in .*| \+0x\w+|: \w*(?:Error|Exception|Warning)(?::.*)?)$"
)
_QUOTE = r"``.+?``|`[^`]+`|(?<!\\)\"(?:[^\"\\]|\\.)+\"|\u201c[^\u201c\u201d]+\u201d"
_QUOTED = re.compile(_QUOTE)
_LEADS_ON = r"\**(?:\)?\**:\**|,? (?:says|reads|states|has|is):?| ?[-\u2013\u2014])?"
_QUOTE_AFTER = re.compile(rf"{_LEADS_ON} *\(?({_QUOTE})")
_BLOCK_AFTER = re.compile(rf"{_LEADS_ON}\)?\s*$")
_LEADS_BACK = re.compile(r",? ?(?:[(\[]|[-\u2013\u2014] ?|at |in )`?")
_NAME = re.compile(r"`[\w./:@-]+(?:\(\))?`")


class Mention(NamedTuple):
    path: str
    start: int
    end: int
    text: str
    quote: str
    mark: slice
    """Where its mark is in the text, or would go."""


def mentions(
    text: str, exists: Callable[[str], bool], is_plausible: Callable[[str], bool]
) -> Iterator[Mention]:
    """Those of files that exist or plausibly might. What the text only quotes is passed over."""
    if not _NUMBERS.search(text):
        return
    for offset, line, block in _prose(text):
        quoted = list(_QUOTED.finditer(line)) if _NUMBERS.search(line) else []
        done = 0
        for found in _NUMBERS.finditer(line):
            if found.start() < done:
                continue
            before = line[max(done, found.start() - MAX_PATH) : found.start()]
            if not (path := _path(before, exists, is_plausible)):
                continue
            at = found.start() - len(path)
            while quoted and quoted[0].end() < at - 5:
                del quoted[0]
            if any(q.start() + 2 < at < q.end() for q in quoted[:3]):
                continue
            rest = line[found.end() : found.end() + MAX_QUOTE]
            closes_a_string = line[at - 1 : at] == rest[:1] == '"'
            quote, length = ("", 0) if closes_a_string else _quote_after(rest, block)
            quote = quote or _quote_before(line, at, [q for q in quoted[:3] if q.start() >= done])
            done, start = found.end() + length, int(found["start"])
            mark = slice(offset + found.end("tick"), offset + found.end())
            written = line[at : found.start("tick")]
            yield Mention(path, start, int(found["end"] or start), written, quote, mark)


def _prose(text: str) -> Iterator[tuple[int, str, str]]:
    """Each line in the writer's own words: its offset, its text, and the block that follows it."""
    own: list[tuple[int, str, list[str]]] = [(0, "", [])]
    offset, fence, is_open = 0, "", False
    for line in text.split("\n"):
        block, bare = own[-1][2], line.strip()
        if fence and bare.startswith(fence) and not bare.strip(fence[0]):
            fence, is_open = "", False
        elif fence or bare.startswith(">"):
            block += [line if fence else bare[1:]] * is_open
        elif opening := _FENCE.match(line):
            fence, is_open = opening[1], is_open and not block
        elif bare and not (len(line) < MAX_QUOTE and _FRAME.match(line)):
            own.append((offset, line, []))
            is_open = True
        elif block:
            is_open = False
        offset += len(line) + 1
    return ((offset, line, "\n".join(block)) for offset, line, block in own)


def _path(before: str, exists: Callable[[str], bool], is_plausible: Callable[[str], bool]) -> str:
    """The path that `before` ends with. Only one that exists can have spaces in it."""
    starts = [0, *(found.end() for found in _BOUNDARY.finditer(before))][-_STARTS:]
    token = _TOKEN.search(before.rpartition(" ")[2])
    plain = token[0] if token else ""
    for path in (before[start:] for start in starts):
        cuts_a_name = re.search(r"[A-Za-z0-9/]_*$", before.removesuffix(path))
        if path and not cuts_a_name and exists(path):
            return path
    return plain if plain and is_plausible(plain) else ""


def _quote_after(rest: str, block: str) -> tuple[str, int]:
    """The quote, and how much of `rest` it takes."""
    if _BLOCK_AFTER.match(rest):
        return block, 0
    found = _QUOTE_AFTER.match(rest)
    quote = _inside(found[1]) if found else ""
    return quote, found.end() if found and quote else 0


def _quote_before(line: str, at: int, quoted: list[re.Match[str]]) -> str:
    beside = (q[0] for q in quoted if q.end() <= at and _LEADS_BACK.fullmatch(line, q.end(), at))
    return _inside(next(beside, ""))


def _inside(quoted: str) -> str:
    """A lone name in backticks tells what a citation is about, and is no quote."""
    if _NAME.fullmatch(quoted) or re.fullmatch(r".\S+:[0-9-]+.", quoted):
        return ""
    return quoted.strip("`") if quoted.startswith("`") else quoted[1:-1]
