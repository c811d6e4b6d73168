"""PowerPoint's old ppt, whose layout [MS-PPT] describes."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from jitney.agents.documents import blocks, compound
from jitney.agents.documents.common import HIDDEN, LOWERED, RAISED, left_out, without_marks

_MAIN = "PowerPoint Document"
# The kinds of record.
_SLIDE = 1006
_SLIDE_REFERENCE = 1011
_SLIDE_SHOW = 1017
_WIDE_TEXT = 4000
_STYLES = 4001
_NARROW_TEXT = 4008
_SLIDE_LIST = 4080
_DIRECTORY = 6002
# A run's properties, in their order: the bits that say that each is there, and its size.
_PARAGRAPH = [(0xF, 2), (0x80, 2), (0x10, 2), (0x40, 2), (0x20, 4), (0x800, 2), (0x1000, 2)]
_PARAGRAPH += [(0x2000, 2), (0x4000, 2), (0x100, 2), (0x400, 2), (0x8000, 2)]
_TABS = 0x100000
_AFTER_TABS = [(0x10000, 2), (0xE0000, 2), (0x200000, 2)]
_CHARACTER = [(0xFFFF, 2), (0x10000, 2), (0x200000, 2), (0x400000, 2), (0x800000, 2)]
_CHARACTER += [(0x20000, 2), (0x40000, 4)]
_POSITION = 0x80000


class _PptRecord(NamedTuple):
    """A record of a ppt stream: its type, and where its body lies."""

    kind: int
    start: int
    end: int


def ppt(data: bytes) -> Iterator[str]:
    """For each mark, anydoc reads a copy in which the letters that have it are other letters."""
    text = without_marks("\n".join(blocks.document_lines(data)))
    marks = [""] * len(text)
    main = compound.stream(data, _MAIN)
    copies: dict[str, bytearray] = defaultdict(lambda: bytearray(main))
    for mark, start, end, width in _marked_letters(main):
        changed = copies[mark]
        for at in range(start, end, width):
            letter = chr(int.from_bytes(main[at : at + width], "little"))
            if letter.isprintable() and not letter.isspace() and letter not in "|*":
                changed[at : at + width] = ord("y" if letter == "x" else "x").to_bytes(
                    width, "little"
                )
    for mark, changed in copies.items():
        lines = blocks.document_lines(compound.with_stream(data, _MAIN, bytes(changed)))
        other = without_marks("\n".join(lines))
        marks = [m + mark * (a != b) for m, a, b in zip(marks, text, other, strict=True)]
    yield compound.with_marks(text, marks)
    yield left_out("any comments and charts")


def _marked_letters(main: bytes) -> Iterator[tuple[str, int, int, int]]:
    """Each stretch of text that gets a mark: the mark, its bytes, and how many make a letter."""
    records = list(_records(main, 0, len(main)))
    hidden = _hidden_ranges(main, records)
    text = None
    for record in records:
        if record.kind in (_WIDE_TEXT, _NARROW_TEXT):
            text = record
            width = 2 if record.kind == _WIDE_TEXT else 1
            if any(record.start in each for each in hidden):
                yield HIDDEN, record.start, record.end, width
        elif record.kind == _STYLES and text:
            for mark, start, end in _shifts(main, record, (text.end - text.start) // width):
                yield mark, text.start + start * width, text.start + end * width, width
            text = None


def _records(main: bytes, at: int, end: int) -> Iterator[_PptRecord]:
    """All records, in order. One that holds others comes before them."""
    while at + 8 <= end:
        version, kind, size = struct.unpack_from("<HHI", main, at)
        at += 8
        yield _PptRecord(kind, at, min(at + size, end))
        at += 0 if version & 0xF == 0xF else size


def _hidden_ranges(main: bytes, records: list[_PptRecord]) -> list[range]:
    """Where the text of hidden slides is: in the slides, and in the list that has their titles."""
    ranges = []
    slide = None
    places: dict[int, int] = {}
    for record in records:
        if record.kind == _SLIDE:
            slide = range(record.start, record.end)
        elif record.kind == _SLIDE_SHOW and slide and record.start in slide:
            ranges += [slide] * bool(main[record.start + 10] & 4)
        elif record.kind == _DIRECTORY:
            numbers = iter(
                struct.unpack_from(f"<{(record.end - record.start) // 4}I", main, record.start)
            )
            for head in numbers:
                ids = range(head & 0xFFFFF, (head & 0xFFFFF) + (head >> 20))
                places.update(zip(ids, numbers, strict=False))
    starts = {each.start - 8 for each in ranges}
    for outline in (record for record in records if record.kind == _SLIDE_LIST):
        inside = _records(main, outline.start, outline.end)
        references = [record.start for record in inside if record.kind == _SLIDE_REFERENCE]
        for start, end in zip(references, [*references[1:], outline.end], strict=False):
            if places.get(struct.unpack_from("<I", main, start)[0]) in starts:
                ranges.append(range(start, end))
    return ranges


def _shifts(main: bytes, styles: _PptRecord, length: int) -> Iterator[tuple[str, int, int]]:
    """The raised and lowered runs of a text of `length` letters. Those of paragraphs come first."""
    at = styles.start
    done = 0
    while done <= length and at + 10 <= styles.end:
        count, _, present = struct.unpack_from("<IHI", main, at)
        at += 10 + _size(present, _PARAGRAPH)
        if present & _TABS:
            at += 2 + 4 * struct.unpack_from("<H", main, at)[0]
        at += _size(present, _AFTER_TABS)
        done += count
    done = 0
    while done < length and at + 8 <= styles.end:
        count, present = struct.unpack_from("<II", main, at)
        at += 8 + _size(present, _CHARACTER)
        if present & _POSITION:
            if height := struct.unpack_from("<h", main, at)[0]:
                yield RAISED if height > 0 else LOWERED, done, min(done + count, length)
            at += 2
        done += count


def _size(present: int, properties: list[tuple[int, int]]) -> int:
    return sum(size for bits, size in properties if present & bits)
