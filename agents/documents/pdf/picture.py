"""A page as it is drawn. Text that leaves no trace there is hidden, by whatever means."""

from functools import cached_property
from typing import Any

from jitney.agents.documents.pdf.drawing import Box

_FAINTEST = 6
"""The least difference of grey, of 255, at which letters stand out."""
_MAX_PIXELS = 2000


class Picture:
    """A page in shades of grey. It is drawn when it is first looked at."""

    def __init__(self, page: Any) -> None:
        self._page = page

    def is_blank(self, box: Box) -> bool:
        pixels, width, height = self._drawn
        x1, y1 = self._pixel(box[0], box[1])
        x2, y2 = self._pixel(box[2], box[3])
        left = max(min(x1, x2), 0)
        right = min(max(x1, x2) + 1, width)
        shades: set[int] = set()
        for y in range(max(min(y1, y2), 0), min(max(y1, y2) + 1, height)) if left < right else ():
            shades.update(pixels[y * width + left : y * width + right])
            if max(shades) - min(shades) >= _FAINTEST:
                return False
        return True

    @cached_property
    def _drawn(self) -> tuple[bytes, int, int]:
        scale = min(1, _MAX_PIXELS / max(self._page.get_size()))
        image = self._page.render(scale=scale, grayscale=True, draw_annots=False).to_pil()
        return image.convert("L").tobytes(), image.width, image.height

    @cached_property
    def _frame(self) -> tuple[Box, int]:
        return self._page.get_bbox(), self._page.get_rotation()

    def _pixel(self, x: float, y: float) -> tuple[int, int]:
        _, width, height = self._drawn
        (left, bottom, right, top), rotation = self._frame
        across = (x - left) / (right - left)
        down = (top - y) / (top - bottom)
        for _ in range(rotation // 90):
            across, down = 1 - down, across
        return int(across * width), int(down * height)
