"""The words of a page, from PDFium's letters, with those that are struck or hidden marked."""

import ctypes
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, repeat
from typing import Any, NamedTuple

from pypdfium2 import raw  # type: ignore[import-untyped]

from jitney.agents.documents.common import HIDDEN, STRUCK
from jitney.agents.documents.pdf.drawing import Box, Drawing, address, colour, turned
from jitney.agents.documents.pdf.geometry import Rule, Word
from jitney.agents.documents.pdf.picture import Picture

_DIGIT = re.compile(r"\d")
_SMALLEST = 1.2
"""The size in points below which nobody is meant to read a text."""


class _Look(NamedTuple):
    """The traits that the letters of one text object share."""

    size: float
    angle: int
    is_monospaced: bool
    is_embedded: bool
    is_unseen: bool
    covers: list[Box]
    strokes: dict[float, list[Rule]]
    """The lines that would strike a letter, by its baseline."""


@dataclass(slots=True)
class _Piece:
    """A word while its letters are gathered."""

    word: Word
    look: _Look
    first: Box
    last: Box


class PageWords:
    """The words of one page."""

    def __init__(self, page: Any, drawing: Drawing) -> None:
        self.by_angle: dict[int, list[Word]] = defaultdict(list)
        """The words that run in each direction, in degrees."""
        self.letters = 0
        self.unknown = 0
        """How many letters have a font that does not say which character they are."""
        self._drawing = drawing
        self._text = page.get_textpage()
        self._raw = self._text.raw
        self._looks: dict[int, _Look] = {}
        self._fonts: dict[int, tuple[bool, bool]] = {}
        self._rectangle = raw.FS_RECTF()
        self._origin = ctypes.c_double(), ctypes.c_double()
        self._strokes = cache(drawing.strokes)
        pieces = self._pieces()
        _check_spaces([piece.word for piece in pieces])
        picture = Picture(page)
        for piece in pieces:
            word = piece.word
            word.marks += HIDDEN * _is_hidden(piece, picture)
            self.by_angle[piece.look.angle].append(word)
            self.letters += len(word.text)
            if "\ufffd" in word.text or raw.FPDFText_HasUnicodeMapError(self._raw, word.order) > 0:
                self.unknown += len(word.text)

    def _pieces(self) -> list[_Piece]:
        pieces: list[_Piece] = []
        done = 0
        for found in re.finditer(r"\S+", letters := self._letters()):
            start, end = found.span()
            parts = self._whole(letters, start, end) or self._by_letter(letters, start, end)
            first = parts[0].word
            first.follows_space = start > done
            gap = range(done, start)
            first.is_set_apart = all(raw.FPDFText_IsGenerated(self._raw, at) > 0 for at in gap)
            pieces += parts
            done = end
        for piece in pieces:
            if not piece.word.text.isascii():  # PDFium gives some letters as two halves
                halves = piece.word.text.encode("utf-16", "surrogatepass")
                piece.word.text = halves.decode("utf-16", "replace")
        return pieces

    def _whole(self, letters: str, start: int, end: int) -> list[_Piece]:
        """Letters as one piece, if their first and last show that they are. Most words are.

        Digits are never taken on trust: PDFium does not put a space in every gap.
        """
        if end - start < 3 or _DIGIT.search(letters, start, end):
            return []
        piece = self._letter(letters, start)
        last = self._letter(letters, end - 1)
        word = piece.word
        is_one = last.look is piece.look and last.word.baseline == word.baseline
        is_close = 0 < last.word.left - word.right < 0.75 * word.size * (end - start - 2)
        if not (is_one and is_close) or piece.look.strokes.get(word.baseline, True):
            return []
        word.text = letters[start:end]
        _extend(piece, last)
        return [piece]

    def _by_letter(self, letters: str, start: int, end: int) -> list[_Piece]:
        pieces = [self._letter(letters, start)]
        for index in range(start + 1, end):
            if _goes_on(pieces[-1], new := self._letter(letters, index)):
                pieces[-1].word.text += new.word.text
                _extend(pieces[-1], new)
            else:
                pieces.append(new)
        return pieces

    def _letter(self, letters: str, index: int) -> _Piece:
        item = raw.FPDFText_GetTextObject(self._raw, index)
        if not (look := self._looks.get(key := address(item))):
            look = self._looks[key] = self._look(item, index)
        rectangle = self._rectangle
        x, y = self._origin
        raw.FPDFText_GetLooseCharBox(self._raw, index, rectangle)
        raw.FPDFText_GetCharOrigin(self._raw, index, x, y)
        box = rectangle.left, rectangle.bottom, rectangle.right, rectangle.top
        left, right = _extent(box, look.angle)
        baseline = turned(x.value, y.value, look.angle)[1]
        word = Word(letters[index], left, right, baseline, look.size, index, look.is_monospaced)
        if baseline not in look.strokes:
            band = baseline - 0.5 * look.size, baseline - 0.15 * look.size
            # A line that lies under the text, and begins well before it, is a chart's gridline.
            look.strokes[baseline] = [
                stroke
                for stroke in self._strokes(look.angle).all_across(*band)
                if stroke.start > left - look.size
                or not self._drawing.lies_under(stroke, look.angle, key)
            ]
        for stroke in look.strokes[baseline]:
            if stroke.start <= (left + right) / 2 <= stroke.end:
                word.marks = STRUCK
        if "0" <= word.text <= "9" and look.is_embedded and not look.angle:
            # A font may have raised digits of its own, which are set like any others.
            rise = self._text.get_charbox(index)[1] - y.value
            if 0.25 < rise / look.size < 0.6:
                word.baseline -= rise
                word.size *= 0.65
        return _Piece(word, look, box, box)

    def _letters(self) -> str:
        """The page's letters, each at the index that PDFium knows it by."""
        codes = map(raw.FPDFText_GetUnicode, repeat(self._raw), range(self._text.count_chars()))
        letters = "".join([chr(code) if code < 0x110000 else "\ufffd" for code in codes])

        def mended(found: re.Match[str]) -> str:
            is_hyphen = found[0] == "\xad" or raw.FPDFText_IsHyphen(self._raw, found.start()) > 0
            return "-" if is_hyphen else "\ufffd"

        return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\xad\ufdd0-\ufdef]", mended, letters)

    def _look(self, item: Any, index: int) -> _Look:
        text = self._raw
        matrix = raw.FS_MATRIX()
        raw.FPDFText_GetMatrix(text, index, matrix)
        nominal = raw.FPDFText_GetFontSize(text, index)
        degrees = math.degrees(math.atan2(matrix.b, matrix.a)) + 180 * (nominal < 0)
        size = abs(nominal) * math.hypot(matrix.c, matrix.d)
        # Some fonts have a scale of their own, and then only the letter's box tells its size.
        left, bottom, right, top = self._text.get_charbox(index, loose=True)
        if not size / 4 < max(top - bottom, right - left) < size * 4:
            size = max(top - bottom, right - left, 0.1)
        font = raw.FPDFTextObj_GetFont(item)
        if address(font) not in self._fonts:
            self._fonts[address(font)] = _is_monospaced(font), raw.FPDFFont_GetIsEmbedded(font) > 0
        is_monospaced, is_embedded = self._fonts[address(font)]
        mode = raw.FPDFTextObj_GetTextRenderMode(item)
        is_clear = mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE or (
            mode == raw.FPDF_TEXTRENDERMODE_FILL
            and not colour(raw.FPDFText_GetFillColor, text, index)[3]
        )
        # Clear text over an image is what was recognised in a scan.
        is_recognised = is_clear and any(
            _holds(image, (left, bottom, left, bottom)) for image in self._drawing.images
        )
        covers = self._drawing.covers_over(address(item))
        return _Look(
            size=size,
            angle=round(degrees / 15) * 15 % 360,
            is_monospaced=is_monospaced,
            is_embedded=is_embedded,
            is_unseen=size < _SMALLEST or (is_clear and not is_recognised),
            covers=[box for box in covers if box[1] <= top and bottom <= box[3]],
            strokes={},
        )


def _is_hidden(piece: _Piece, picture: Picture) -> bool:
    look = piece.look
    box = _around(piece.first, piece.last)
    core = _core(box) if any(map(str.isalnum, piece.word.text)) else box
    if look.is_unseen or any(_holds(cover, core) for cover in look.covers):
        return True
    is_drawn = look.is_embedded or piece.word.text.isascii()  # this machine may lack its font
    return is_drawn and picture.is_blank(core)


def _check_spaces(words: list[Word]) -> None:
    """Some programs write no spaces, but only leave gaps. Then a gap sets no word apart."""
    apart = [
        word.is_set_apart
        for before, word in pairwise(words)
        if word.follows_space and 0 < word.left - before.right < 0.55 * word.size
    ]
    if sum(apart) * 5 >= len(apart):
        for word in words:
            word.is_set_apart = False


def _extent(box: Box, angle: int) -> tuple[float, float]:
    """Where a box begins and ends along text that runs at `angle`."""
    if not angle:
        return box[0], box[2]
    along = [turned(x, y, angle)[0] for x in box[::2] for y in box[1::2]]
    return min(along), max(along)


def _extend(piece: _Piece, last: _Piece) -> None:
    piece.word.left = min(piece.word.left, last.word.left)
    piece.word.right = max(piece.word.right, last.word.right)
    piece.last = last.last


def _goes_on(piece: _Piece, following: _Piece) -> bool:
    word = piece.word
    letter = following.word
    look = following.look
    return (
        letter.marks == word.marks
        and look.angle == piece.look.angle
        and look.is_unseen == piece.look.is_unseen
        and abs(letter.size - word.size) < 0.1 * word.size
        and abs(letter.baseline - word.baseline) < 0.1 * word.size
        and max(letter.left - word.right, word.left - letter.right) < 0.2 * word.size
    )


def _around(a: Box, b: Box) -> Box:
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


def _core(box: Box) -> Box:
    """A word's box without the room around its letters, into which other things reach."""
    left, bottom, right, top = box
    room = min(top - bottom, right - left) / 4
    return left + room, bottom + room, right - room, top - room


def _holds(outer: Box, inner: Box) -> bool:
    return _around(outer, inner) == outer


def _is_monospaced(font: Any) -> bool:
    return 0.45 < _width(font, "i") == _width(font, "m") == _width(font, "0") < 0.65


def _width(font: Any, letter: str) -> float:
    width = ctypes.c_float()
    raw.FPDFFont_GetGlyphWidth(font, ord(letter), 1, width)
    return width.value
