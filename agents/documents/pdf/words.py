"""The words of a page, from PDFium's letters, with those that are struck or hidden marked."""

import ctypes
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from pypdfium2 import raw  # type: ignore[import-untyped]

from jitney.agents.documents.common import HIDDEN, STRUCK
from jitney.agents.documents.pdf.drawing import Box, Drawing, Point, address, colour, turned
from jitney.agents.documents.pdf.geometry import Rule, Word

_SMALLEST = 1.2
"""The size in points below which nobody is meant to read a text."""
_FAINTEST = 6
"""The least difference of grey, of 255, at which letters stand out."""
_MAX_PIXELS = 2000


class _Look(NamedTuple):
    """What the letters of one text object share."""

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
        self._strokes = cache(drawing.strokes)
        pieces = self._pieces()
        _check_spaces([piece.word for piece in pieces])
        picture = _Picture(page)
        for piece in pieces:
            word = piece.word
            word.marks += HIDDEN * _is_hidden(piece, picture)
            self.by_angle[piece.look.angle].append(word)
            self.letters += len(word.text)
            if "\ufffd" in word.text or raw.FPDFText_HasUnicodeMapError(self._text, word.order) > 0:
                self.unknown += len(word.text)

    def _pieces(self) -> list[_Piece]:
        text = self._text.raw
        rectangle = raw.FS_RECTF()
        x = ctypes.c_double()
        y = ctypes.c_double()
        pieces: list[_Piece] = []
        looks: dict[int, _Look] = {}
        spaces: list[int] = []
        for index, letter in self._letters():
            if letter.isspace():
                spaces.append(index)
                continue
            item = raw.FPDFText_GetTextObject(text, index)
            if not (look := looks.get(key := address(item))):
                look = looks[key] = self._look(item, index)
            raw.FPDFText_GetLooseCharBox(text, index, rectangle)
            raw.FPDFText_GetCharOrigin(text, index, x, y)
            box = rectangle.left, rectangle.bottom, rectangle.right, rectangle.top
            new = self._placed(letter, index, look, box, (x.value, y.value))
            if pieces and not spaces and _goes_on(piece := pieces[-1], new, look):
                piece.word.text += letter
                piece.word.left = min(piece.word.left, new.left)
                piece.word.right = max(piece.word.right, new.right)
                piece.last = box
                continue
            if spaces:
                new.follows_space = True
                new.is_set_apart = all(raw.FPDFText_IsGenerated(text, at) > 0 for at in spaces)
                spaces = []
            pieces.append(_Piece(new, look, box, box))
        return pieces

    def _placed(self, letter: str, index: int, look: _Look, box: Box, origin: Point) -> Word:
        left, right = _extent(box, look.angle)
        baseline = turned(*origin, look.angle)[1]
        word = Word(letter, left, right, baseline, look.size, index, look.is_monospaced)
        if baseline not in look.strokes:
            band = baseline - 0.5 * look.size, baseline - 0.15 * look.size
            look.strokes[baseline] = self._strokes(look.angle).all_across(*band)
        for stroke in look.strokes[baseline]:
            if stroke.start <= (left + right) / 2 <= stroke.end:
                word.marks = STRUCK
        if "0" <= letter <= "9" and look.is_embedded and not look.angle:
            # A font may have raised digits of its own, which are set like any others.
            rise = self._text.get_charbox(index)[1] - origin[1]
            if 0.25 < rise / look.size < 0.6:
                word.baseline -= rise
                word.size *= 0.65
        return word

    def _letters(self) -> Iterator[tuple[int, str]]:
        """Each letter, with its index. PDFium gives some as two halves, as UTF-16 has them."""
        text = self._text.raw
        half = 0
        for index in range(self._text.count_chars()):
            code = raw.FPDFText_GetUnicode(text, index)
            if 0xD800 <= code < 0xDC00:
                half = code
            elif 0xDC00 <= code < 0xE000 and half:
                yield index, chr(0x10000 + ((half - 0xD800) << 10) + code - 0xDC00)
            elif code == 0xAD or (code < 32 and raw.FPDFText_IsHyphen(text, index) > 0):
                yield index, "-"
            elif code in (9, 10, 13) or 32 <= code < 0xFDD0 or 0xFDF0 <= code < 0x110000:
                yield index, chr(code)
            else:
                yield index, "\ufffd"

    def _look(self, item: Any, index: int) -> _Look:
        text = self._text.raw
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
        mode = raw.FPDFTextObj_GetTextRenderMode(item)
        is_clear = mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE or (
            mode == raw.FPDF_TEXTRENDERMODE_FILL
            and not colour(raw.FPDFText_GetFillColor, text, index)[3]
        )
        # Clear text over an image is what was recognised in a scan.
        is_recognised = is_clear and any(
            _holds(image, (left, bottom, left, bottom)) for image in self._drawing.images
        )
        return _Look(
            size=size,
            angle=round(degrees / 15) * 15 % 360,
            is_monospaced=0.45 < _width(font, "i") == _width(font, "m") == _width(font, "0") < 0.65,
            is_embedded=raw.FPDFFont_GetIsEmbedded(font) > 0,
            is_unseen=size < _SMALLEST or (is_clear and not is_recognised),
            covers=self._drawing.covers_over(address(item)),
            strokes={},
        )


class _Picture:
    """A page as it is drawn. Text that leaves no trace in it is hidden, by whatever means."""

    def __init__(self, page: Any) -> None:
        self._page = page

    @cached_property
    def _drawn(self) -> tuple[Any, Any]:
        scale = min(1, _MAX_PIXELS / max(self._page.get_size()))
        bitmap = self._page.render(scale=scale, grayscale=True, draw_annots=False)
        return bitmap.to_pil(), bitmap.get_posconv(self._page)

    def is_blank(self, box: Box) -> bool:
        image, positions = self._drawn
        x1, y1 = positions.to_bitmap(*box[:2])
        x2, y2 = positions.to_bitmap(*box[2:])
        left = max(min(x1, x2), 0)
        top = max(min(y1, y2), 0)
        right = min(max(x1, x2) + 1, image.width)
        bottom = min(max(y1, y2) + 1, image.height)
        if left >= right or top >= bottom:
            return True
        darkest, lightest = image.crop((left, top, right, bottom)).getextrema()
        return bool(lightest - darkest < _FAINTEST)


def _is_hidden(piece: _Piece, picture: _Picture) -> bool:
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


def _goes_on(piece: _Piece, letter: Word, look: _Look) -> bool:
    word = piece.word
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


def _width(font: Any, letter: str) -> float:
    width = ctypes.c_float()
    raw.FPDFFont_GetGlyphWidth(font, ord(letter), 1, width)
    return width.value
