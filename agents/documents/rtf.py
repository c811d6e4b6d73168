"""Rich Text Format."""

import re
from collections.abc import Iterator

from jitney.agents.documents import blocks
from jitney.agents.documents.common import (
    DELETED,
    HIDDEN,
    LOWERED,
    RAISED,
    STRUCK,
    Unconvertible,
    left_out,
)

_TOKEN = re.compile(
    rb"(?P<text>(?:[^\\{}]++|\\'[0-9a-fA-F]{2}|\\u-?\d+ ?|\\[\\{}~_-])++)"
    rb"|\\(?P<word>[a-zA-Z]+|\*)(?P<number>-?\d+)? ?|\\.|[{}]",
    re.DOTALL,
)
_MARKS = {
    b"deleted": DELETED,
    b"v": HIDDEN,
    b"striked": STRUCK,
    b"super": RAISED,
    b"up": RAISED,
    b"sub": LOWERED,
    b"dn": LOWERED,
}
_NOT_TEXT = frozenset(
    b"colortbl fldinst fonttbl info listtable objdata pict stylesheet bkmkstart bkmkend".split()
)


def rtf(data: bytes) -> Iterator[str]:
    yield from blocks.document_lines(b"".join(_marked(data)))
    if re.search(rb"\\(annotation|footer|header|mmath|object|shptxt)[flr]?\b", data):
        yield left_out("any comments, headers, footers, text boxes and equations")


def _marked(data: bytes) -> Iterator[bytes]:
    """The file's pieces, with marks around its text in place of the control words for them."""
    # The words in force in each open group, with their marks; None if it holds no text.
    groups: list[dict[bytes, str] | None] = [{}]
    at = 0
    while token := _TOKEN.match(data, at):
        piece = token[0]
        word = token["word"]
        look = groups[-1]
        at = token.end()
        if piece == b"{":
            groups.append(look)
        elif piece == b"}" and len(groups) > 1:
            groups.pop()
        elif word == b"bin":
            piece += data[at : (at := at + max(int(token["number"] or 0), 0))]
        elif word in _NOT_TEXT or look is None:
            groups[-1] = None
        elif word in _MARKS:
            groups[-1] = look | {word: _MARKS[word] * (token["number"] != b"0")}
            piece = b"{}"
        elif word in (b"plain", b"footnote"):
            groups[-1] = {}
        elif word == b"nosupersub":
            groups[-1] = look | {b"super": "", b"sub": ""}
        elif token["text"] and piece.strip() and any(look.values()):
            marks = set(look.values()) - {""}
            signs = b"".join(rb"{\uc0\u%d }" % (ord(mark) - 2**16) for mark in marks)
            piece = signs + piece + signs
        yield piece
    if len(groups) > 1:
        raise Unconvertible("is damaged: it was cut short. Ask for a whole copy")
