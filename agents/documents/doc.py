"""Word's old doc, whose layout [MS-DOC] describes."""

import struct
from collections.abc import Iterator

from jitney.agents.documents import blocks, compound
from jitney.agents.documents.common import DELETED, HIDDEN, LOWERED, RAISED, STRUCK, left_out

_MAIN = "WordDocument"
_PAGE = 512
# The properties of characters, by their codes.
_DELETED = 0x0800
_STRIKE = 0x0837
_VANISH = 0x083C
_SCRIPT = 0x2A48
_POSITION = 0x4845
_DOUBLE_STRIKE = 0x2A53
_OPERAND_SIZES = (1, 1, 2, 4, 2, 2, None, 3)
"""By the top three bits of a code. None: the operand begins with its size."""

Property = tuple[int, bytes]


def doc(data: bytes) -> Iterator[str]:
    """anydoc tells struck text. So for each other mark, it reads a copy that strikes that text."""
    text, struck = _read(data)
    marks = [STRUCK * is_struck for is_struck in struck]
    main = compound.stream(data, _MAIN)
    runs = {at: list(_properties(main, at)) for at in _runs(data, main)}
    for mark in {_mark(*each) for properties in runs.values() for each in properties} - {""}:
        changed = bytearray(main)
        for at, properties in runs.items():
            if mark in (_mark(*each) for each in properties):
                kept = [each for each in properties if _mark(*each) != mark and each[0] != _STRIKE]
                new = b"".join(struct.pack("<H", code) + operand for code, operand in kept)
                new += struct.pack("<HB", _STRIKE, 1)
                changed[at : at + 1 + len(new)] = bytes([len(new)]) + new
        _, now = _read(compound.with_stream(data, _MAIN, bytes(changed)))
        marks = [m + mark * (b > a) for m, a, b in zip(marks, struck, now, strict=True)]
    yield compound.with_marks(text, marks)
    yield left_out("any comments, headers, text boxes and equations")


def _read(data: bytes) -> tuple[str, list[bool]]:
    """A document's text, and for each letter whether it is struck."""
    pieces = "\n".join(blocks.document_lines(data)).split(STRUCK)
    return "".join(pieces), [at % 2 == 1 for at, piece in enumerate(pieces) for _ in piece]


def _runs(data: bytes, main: bytes) -> Iterator[int]:
    """Where the properties of each run of characters are in the main stream."""
    table = compound.stream(data, "1Table" if main[0x0B] & 2 else "0Table")
    start, size = struct.unpack_from("<II", main, 0xFA)
    count = max(size - 4, 0) // 8
    for number in struct.unpack_from(f"<{count}I", table, start + 4 * (count + 1)):
        page = (number & 0x3FFFFF) * _PAGE
        runs = main[page + _PAGE - 1]
        places = page + 4 * (runs + 1)
        yield from (page + 2 * place for place in main[places : places + runs] if place)


def _properties(main: bytes, at: int) -> Iterator[Property]:
    end = at + 1 + main[at]
    at += 1
    while at + 2 < end:
        (code,) = struct.unpack_from("<H", main, at)
        size = _OPERAND_SIZES[code >> 13] or 1 + main[at + 2]
        yield code, main[at + 2 : at + 2 + size]
        at += 2 + size


def _mark(code: int, operand: bytes) -> str:
    if code == _SCRIPT:
        return {1: RAISED, 2: LOWERED}.get(operand[0], "")
    if code == _POSITION:
        half_points = int.from_bytes(operand, "little", signed=True)
        return RAISED * (half_points >= 4) + LOWERED * (half_points <= -4)
    marks = {_DELETED: DELETED, _VANISH: HIDDEN, _DOUBLE_STRIKE: STRUCK}
    return marks.get(code, "") * (operand[0] & 1)
