"""What a page draws beside its text: lines, images, and boxes that cover what lies under them."""

import ctypes
import math
import sys
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import islice, pairwise
from typing import Any

import pypdfium2  # type: ignore[import-untyped]
from pypdfium2 import raw

from jitney.agents.documents.pdf.geometry import Rule, Rules

MAX_OBJECTS = 50_000
"""How many are looked at on a page. Only maps and plots have more."""
_MAX_SEGMENTS = 2000
_THIN = 2.5

Point = tuple[float, float]
Box = tuple[float, float, float, float]
"""Left, bottom, right and top, as the page measures them."""


class Drawing:
    """The lines, images and boxes of one page."""

    def __init__(self, page: Any) -> None:
        self.images: list[Box] = []
        self._curved = 0
        self._lines: list[tuple[Point, Point]] = []
        self._strokes: list[tuple[Point, Point]] = []
        self._stroke_order: list[int] = []
        self._covers: list[tuple[int, Box]] = []
        self._order: dict[int, int] = {}
        self._pieces = cache(self._ordered_pieces)
        for order, (item, matrix) in enumerate(islice(_objects(page), MAX_OBJECTS)):
            if item.type == raw.FPDF_PAGEOBJ_TEXT:
                self._order[address(item.raw)] = order
            elif item.type == raw.FPDF_PAGEOBJ_IMAGE:
                self.images.append(matrix.on_rect(*item.get_bounds()))
            elif item.type == raw.FPDF_PAGEOBJ_PATH:
                self._add_path(item, item.get_matrix().multiply(matrix), order)

    @property
    def has_figures(self) -> bool:
        """It draws more than the lines and boxes of a table."""
        slanted = sum(abs(a[0] - b[0]) > 1 < abs(a[1] - b[1]) for a, b in self._lines)
        return slanted + self._curved > 100

    def add_stroke(self, start: Point, end: Point, order: int = MAX_OBJECTS) -> None:
        self._strokes.append((start, end))
        self._stroke_order.append(order)

    def rules(self, angle: int) -> Rules:
        """All lines and edges, as text that runs at `angle` meets them."""
        return _rules(self._lines + self._strokes, angle)

    def strokes(self, angle: int) -> Rules:
        """The lines that are no edge of a box, and so may strike text."""
        return _rules(self._strokes, angle)

    def lies_under(self, stroke: Rule, angle: int, text: int) -> bool:
        """A stroke was drawn in one piece, before the text object with this address."""
        return self._pieces(angle).get(stroke, MAX_OBJECTS) < self._order.get(text, 0)

    def _ordered_pieces(self, angle: int) -> dict[Rule, int]:
        return {
            rule: order
            for stroke, order in zip(self._strokes, self._stroke_order, strict=True)
            for rule in _rules([stroke], angle).all_across(-math.inf, math.inf)
        }

    def covers_over(self, text: int) -> list[Box]:
        """The opaque boxes that are drawn after the text object with this address."""
        order = self._order.get(text, MAX_OBJECTS)
        return [box for _, box in self._covers[bisect_left(self._covers, (order,)) :]]

    def _add_path(self, path: Any, matrix: Any, order: int) -> None:
        fill = ctypes.c_int()
        stroke = ctypes.c_int()
        raw.FPDFPath_GetDrawMode(path, fill, stroke)
        figures = _figures(path, matrix)
        self._curved += raw.FPDFPath_CountSegments(path) - sum(map(len, figures))
        for points in figures:
            xs, ys = zip(*points, strict=True)
            left, bottom, right, top = box = min(xs), min(ys), max(xs), max(ys)
            if top - bottom <= _THIN < right - left:
                self.add_stroke((left, (bottom + top) / 2), (right, (bottom + top) / 2), order)
            elif right - left <= _THIN < top - bottom:
                self.add_stroke(((left + right) / 2, bottom), ((left + right) / 2, top), order)
            elif stroke.value:
                self._lines += pairwise(points)
            elif len(set(points)) == 4 and len(set(xs)) == len(set(ys)) == 2:
                if colour(raw.FPDFPageObj_GetFillColor, path)[:3] != (255, 255, 255):
                    self._lines += pairwise([*points, points[0]])
                if len(figures) == 1 and _is_opaque(path):
                    self._covers.append((order, box))


def address(pointer: Any) -> int:
    return int.from_bytes(bytes(pointer), sys.byteorder)


def colour(getter: Any, *arguments: object) -> tuple[int, ...]:
    """Red, green, blue and alpha."""
    parts = [ctypes.c_uint(value) for value in (0, 0, 0, 255)]
    getter(*arguments, *parts)
    return tuple(part.value for part in parts)


def turned(x: float, y: float, angle: int) -> Point:
    """A point of the page, measured along and down from text that runs at `angle` degrees."""
    if not angle:
        return x, -y
    cos = math.cos(math.radians(angle))
    sin = math.sin(math.radians(angle))
    return x * cos + y * sin, x * sin - y * cos


def _is_opaque(path: Any) -> bool:
    """It hides all within its bounds. What is part of a form, or clipped, may not."""
    is_clipped = raw.FPDFClipPath_CountPaths(raw.FPDFPageObj_GetClipPath(path)) > 0
    return not (path.level or is_clipped or raw.FPDFPageObj_HasTransparency(path))


def _objects(page: Any) -> Iterator[tuple[Any, Any]]:
    """Each object, with the matrix that puts the form in which it lies on the page."""
    matrices = [pypdfium2.PdfMatrix()]
    for item in page.get_objects():
        del matrices[item.level + 1 :]
        yield item, matrices[-1]
        if item.type == raw.FPDF_PAGEOBJ_FORM:
            matrices.append(item.get_matrix().multiply(matrices[-1]))


def _figures(path: Any, matrix: Any) -> list[list[Point]]:
    """The corners of each stretch of straight lines in a path."""
    figures: list[list[Point]] = []
    x = ctypes.c_float()
    y = ctypes.c_float()
    for index in range(min(raw.FPDFPath_CountSegments(path), _MAX_SEGMENTS)):
        segment = raw.FPDFPath_GetPathSegment(path, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        if not figures or raw.FPDFPathSegment_GetType(segment) != raw.FPDF_SEGMENT_LINETO:
            figures.append([])
        figures[-1].append(matrix.on_point(x.value, y.value))
    return [points for points in figures if len(points) > 1]


def _rules(lines: list[tuple[Point, Point]], angle: int) -> Rules:
    across = []
    down = []
    for start, end in lines:
        x1, y1 = turned(*start, angle)
        x2, y2 = turned(*end, angle)
        if abs(y1 - y2) < 1:
            across.append(Rule(y1, min(x1, x2), max(x1, x2)))
        elif abs(x1 - x2) < 1:
            down.append(Rule(x1, min(y1, y2), max(y1, y2)))
    return Rules(across, down)
