"""Finding each citation in a text: a `path:line` with the quote beside it, or a URL."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jitney.agents.evidence.urls import urls_in

MAX_PATH = 300
MAX_QUOTE = 2_000
"""Of a quote within a line. One in a block may have any length."""
_STARTS = 12

_RANGE = r"L?(?P<start>[0-9]{1,9})(?:[-\u2013]L?(?P<end>[0-9]{1,9}))?"
_MARK = r"(?P<mark> \[unverified: [a-z ]+\])?"
_STYLE = r"[*_`]{0,4}"
"""The marks of bold, italics or code around a part of a citation."""
_NUMBERS = re.compile(
    rf"(?<=\w)(?:{_STYLE}:[*_]{{0,3}}|(?P<link>#)(?=L)|{_STYLE},? \(?[*_]{{0,3}}lines? )"
    rf"{_RANGE}(?::[0-9]{{1,4}})?"
    rf"(?![0-9A-Za-z]|\.[0-9])(?P<tick>(?(link)\)?|`?)){_MARK}"
)
# More lines of the same file. In "a.py:3, 30 seconds" the number belongs to the sentence.
_MORE = re.compile(
    rf",(?: ?`?:| ?`| )?{_RANGE}(?P<tick>`?){_MARK}(?=[,;)\]]|[.:](?!\d)| and | ?$| [\"`(])"
)
_LINE_OF = re.compile(
    rf"\b[Ll]ines? {_RANGE}{_STYLE} (?:of|in) "
    r"(?:_{1,3}(?=\S*[^\W_]_+(?!\.?\w))|[*`]{0,4})"  # a name may begin with an underscore too
    rf"(?P<path>[\w./-]*[^\W_])(?P<tick>`|_{{0,3}}){_MARK}"
)
_AFTER_URL = re.compile(rf"(?P<tick>[`>)\"]?){_MARK}")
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
_LEADS_BACK = re.compile(r",? ?(?:[(\[]|[-\u2013\u2014] ?|at |in |(?<= ))`?")
_NAME = re.compile(r"`[\w./:@-]+(?:\(\))?`")


class Mention(NamedTuple):
    """A citation as it stands in a text, before it is checked."""

    path: str
    start: int
    end: int
    text: str
    quote: str
    mark: slice
    """Where its mark is in the text, or would go."""
    is_code: bool = False
    """The quote is in backticks, so it may be shorthand."""

    @property
    def is_url(self) -> bool:
        """It is a URL alone, with no line."""
        return self.text == self.path


def may_cite(text: str) -> bool:
    return bool(_NUMBERS.search(text) or _LINE_OF.search(text) or "://" in text)


def mentions(
    text: str, exists: Callable[[str], bool], is_plausible: Callable[[str], bool]
) -> Iterator[Mention]:
    """Those of files that exist or plausibly might. What the text only quotes is passed over."""
    if not may_cite(text):
        return
    for offset, line, block in _prose(text):
        found = [*_with_numbers(line, block, exists, is_plausible), *_in_words(line, exists)]
        found += _urls(line, [each.text for each in found])
        done = 0
        for each in sorted(found, key=lambda each: each.mark.start):
            if each.mark.start > done:  # two forms may match the same words
                done = each.mark.stop
                yield each._replace(mark=slice(offset + each.mark.start, offset + done))


def _with_numbers(
    line: str, block: str, exists: Callable[[str], bool], is_plausible: Callable[[str], bool]
) -> Iterator[Mention]:
    """`a.py:3`, `a.py#L3` and `a.py, line 3`, each with any more lines that follow it."""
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
        group = [_mention(path, found, line[at : found.start("tick")])]
        while more := _MORE.match(line, group[-1].mark.stop):
            numbers = line[more.start("start") : more.start("tick")]
            group.append(_mention(path, more, f"{path}:{numbers}"))
        end = group[-1].mark.stop
        rest = line[end : end + MAX_QUOTE]
        closes_a_string = line[at - 1 : at] == rest[:1] == '"'
        quote, length = ("", 0) if closes_a_string else _quote_after(rest, block)
        is_code = rest[:length].endswith("`")
        if not quote:
            beside = _quote_before(line, at, [q for q in quoted[:3] if q.start() >= done])
            quote = _inside(beside)
            is_code = beside.startswith("`")
        done = end + length
        # Beside several ranges, there is no telling which of them a quote is from.
        yield from group if group[1:] else [group[0]._replace(quote=quote, is_code=is_code)]


def _in_words(line: str, exists: Callable[[str], bool]) -> Iterator[Mention]:
    """`line 3 of a.py`."""
    for found in _LINE_OF.finditer(line):
        if exists(found["path"]) and not _is_in_a_quote(line, found.start()):
            yield _mention(found["path"], found, line[found.start() : found.end("tick")])


def _urls(line: str, with_lines: list[str]) -> Iterator[Mention]:
    """Those that name no line, and are no template. Their lines are 0."""
    for at, url in urls_in(line):
        is_taken = any(text.startswith(url) or url.startswith(text) for text in with_lines)
        if not (is_taken or "{" in url or _is_in_a_quote(line, at)):
            after = _AFTER_URL.match(line, at + len(url))
            assert after
            yield Mention(url, 0, 0, url, "", slice(after.end("tick"), after.end()))


def _is_in_a_quote(line: str, at: int) -> bool:
    near = _QUOTED.finditer(line, 0 if at < MAX_QUOTE else at, at + MAX_QUOTE)
    return any(quote.start() + 2 < at < quote.end() for quote in near)


def _mention(path: str, found: re.Match[str], written: str) -> Mention:
    start = int(found["start"])
    mark = slice(found.end("tick"), found.end())
    return Mention(path, start, int(found["end"] or start), written, "", mark)


def _prose(text: str) -> Iterator[tuple[int, str, str]]:
    """Each line in the writer's own words: its offset, its text, and the block that follows it."""
    own: list[tuple[int, str, list[str]]] = [(0, "", [])]
    offset = 0
    fence = ""
    is_open = False
    for line in text.split("\n"):
        block = own[-1][2]
        bare = line.strip()
        if fence and bare.startswith(fence) and not bare.strip(fence[0]):
            fence = ""
            is_open = False
        elif fence or bare.startswith(">"):
            block += [line if fence else bare[1:]] * is_open
        elif opening := _FENCE.match(line):
            fence = opening[1]
            is_open = is_open and not block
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
    return next(beside, "")


def _inside(quoted: str) -> str:
    """A lone name in backticks tells what a citation is about, and is no quote."""
    if _NAME.fullmatch(quoted) or re.fullmatch(r".\S+:[0-9-]+.", quoted):
        return ""
    return quoted.strip("`") if quoted.startswith("`") else quoted[1:-1]
