"""Images as blocks that a provider accepts. One that it rejects would fail every later request."""

import asyncio
import base64
import io
from collections.abc import Sequence
from dataclasses import replace

from jitney.agents.files.paths import printable
from jitney.agents.files.text import human_size
from jitney.agents.tool_output import Image, Output
from jitney.errors import ToolError, UsageError
from jitney.extras import require

MAX_PIXELS = 64_000_000
MAX_SIDE = 1568
MAX_SENT = 2**20
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


def show(path: str, data: bytes, page: int = 1) -> Output:
    """An image file. A TIFF from a scanner or a fax may have several pages."""
    return show_as(f"{printable(path)} ({human_size(len(data))})", data, max(page, 1))


def show_as(label: str, data: bytes, page: int = 1) -> Output:
    image, (width, height), pages = _fit(label, data, page)
    place = f", page {page} of {pages}; read with page=N for another" if pages > 1 else ""
    return Output(f"{label}, {width}x{height} pixels{place}", images=(image,))


async def with_images(output: Output, encoded: Sequence[str]) -> Output:
    """A tool's output with its images, given in base64. A note stands for each one left out."""
    images = []
    notes = []
    for number, text in enumerate(encoded, 1):
        label = f"Image {number}"
        try:
            if output.error:
                raise ToolError(f"{label} came with an error, which can hold only text.")
            image, _, _ = await asyncio.to_thread(_fit, label, _decoded(text))
            images.append(image)
        except ToolError as error:
            notes.append(f"[Not shown: {error}]")
    return replace(output, text="\n".join(filter(None, [output.text, *notes])), images=(*images,))


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except (ValueError, TypeError):
        return b""


def _fit(label: str, data: bytes, page: int = 1) -> tuple[Image, tuple[int, int], int]:
    """The image in a size and format that providers take, the size that it had, and its pages."""
    try:
        pillow = require("PIL.Image", "docs")
        operations = require("PIL.ImageOps", "docs")
    except UsageError as error:
        raise ToolError(f"{label} is an image, which needs the docs extra. {error}") from error
    too_large = ToolError(f"{label} has more than {MAX_PIXELS:,} pixels, which is the limit.")
    try:
        picture = pillow.open(io.BytesIO(data), formats=(*_FORMATS, "BMP", "TIFF"))
        pages = picture.n_frames if picture.format == "TIFF" else 1
        picture.seek(min(page, pages) - 1)
        width, height = picture.size
        if width * height > MAX_PIXELS:
            raise too_large
        picture.load()
        kind = picture.format
        upright = picture.getexif().get(0x0112, 1) == 1
        if kind not in _FORMATS or max(width, height) > MAX_SIDE or len(data) > MAX_SENT:
            kind = None
        if kind is None or not upright:
            picture.thumbnail((MAX_SIDE, MAX_SIDE))
            picture = operations.exif_transpose(picture).convert("RGBA")
            flat = pillow.alpha_composite(pillow.new("RGBA", picture.size, "white"), picture)
            for kind, quality in (("PNG", 0), ("JPEG", 85), ("JPEG", 30)):
                flat.convert("RGB").save(buffer := io.BytesIO(), kind, quality=quality)
                if len(data := buffer.getvalue()) <= MAX_SENT:
                    break
    except (ToolError, pillow.DecompressionBombError):
        raise too_large from None
    except Exception as error:  # decoders raise all sorts on bad input
        raise ToolError(f"{label} is damaged, or is not an image.") from error
    if page > pages:
        raise ToolError(f"{label} has no page {page}. Its last is {pages}.")
    return Image(f"image/{kind.lower()}", base64.b64encode(data).decode()), (width, height), pages
