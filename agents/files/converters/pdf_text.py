"""The text of a PDF page, with what is raised or lowered marked. pypdf would run it together."""

import math
import re
from typing import Any, NamedTuple

from jitney.agents.files.converters.common import LOWERED, RAISED

Matrix = list[float]
_SHOWING = (b"Tj", b"TJ", b"'", b'"')


class _Setting(NamedTuple):
    """How text is set on the page. `baseline` is measured upwards, as the letters stand."""

    size: float
    baseline: float


class PageText:
    """Follows pypdf through a page. It reports a piece of text whenever the font changes."""

    def __init__(self, page: Any) -> None:
        self.has_figures = False
        self._size = self._rise = 0.0
        self._settings: set[_Setting] = set()
        """Those of the piece that is being gathered."""
        self._line: _Setting | None = None
        self._pieces: list[str] = []
        plain: str = page.extract_text(
            visitor_operand_before=self._on_operator, visitor_text=self._on_piece
        )
        marked = "".join(self._pieces)
        # pypdf does not promise that the pieces add up to its text.
        self.text = marked if re.sub(f"[{RAISED}{LOWERED}]", "", marked) == plain else plain

    def _on_operator(self, name: bytes, operands: list[Any], outer: Matrix, inner: Matrix) -> None:
        number = operands[-1] if operands and isinstance(operands[-1], int | float) else 0
        if name == b"Tf":
            self._size = number
        elif name == b"Ts":
            self._rise = number
        elif name == b"Do":
            self.has_figures = True
        elif name in _SHOWING:
            up_x, up_y = _applied(outer, inner[2], inner[3])
            x, y = _applied(outer, inner[4], inner[5])
            if scale := math.hypot(up_x, up_y):
                height = ((x + outer[4]) * up_x + (y + outer[5]) * up_y) / scale
                self._settings.add(_Setting(self._size * scale, height + self._rise * scale))

    def _on_piece(self, text: str, *_: object) -> None:
        if words := text.strip():
            setting = self._settings.pop() if len(self._settings) == 1 else None
            if setting and self._line and (mark := _mark(setting, self._line)):
                text = text.replace(words, mark + words + mark)
            else:
                self._line = setting or min(self._settings, key=lambda s: s.baseline, default=None)
        self._settings.clear()
        self._pieces.append(text)


def _applied(matrix: Matrix, x: float, y: float) -> tuple[float, float]:
    return x * matrix[0] + y * matrix[2], x * matrix[1] + y * matrix[3]


def _mark(piece: _Setting, line: _Setting) -> str:
    """Such text is smaller than that before it, and less than a line above or below."""
    if not 0 < piece.size < 0.85 * line.size:
        return ""
    shift = (piece.baseline - line.baseline) / line.size
    return RAISED if 0.2 < shift < 0.65 else LOWERED if -0.35 < shift < -0.08 else ""
