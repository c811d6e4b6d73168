"""The one text layer: every tool sees a file through `as_text`, so they all agree."""

import gzip
import io
import zlib

from jitney.agents.files import documents
from jitney.agents.files.encoding import as_utf8, detect, unix_newlines
from jitney.errors import ToolError

MAX_BYTES = 64 * 2**20
SOURCE = "#source"
"""After the path of an HTML page, an e-mail or an RTF file, it asks for the markup."""

IMAGES = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"})
_ARCHIVES = ".7z .bz2 .jar .rar .tar .tgz .whl .xz .zip .zst"
_MEDIA = ".avi .eot .heic .ico .mkv .mov .mp3 .mp4 .ogg .otf .ttf .wav .webm .woff .woff2"
_BUILT = ".a .class .dll .dylib .exe .mo .npy .o .onnx .parquet .pyc .pyd .so .wasm"
BINARY = IMAGES.union(_ARCHIVES.split(), _MEDIA.split(), _BUILT.split())
"""Suffixes that are not worth opening for text."""

_SIGNATURES = {
    b"PK\x03\x04": "zip",
    b"\x1f\x8b": "gzip",
    b"\x7fELF": "ELF",
    b"SQLite format 3": "SQLite",
    b"\xd0\xcf\x11\xe0": "legacy Office",
}


class NotText(ToolError):
    """The error for a file that is binary."""


def suffix(path: str) -> str:
    _, dot, ending = path.rpartition(".")
    return f".{ending.lower()}" if dot and "/" not in ending else ""


def human_size(size: float) -> str:
    for unit in ("B", "KB", "MB"):
        if size < 1024:
            return f"{size:.0f}{unit}" if unit == "B" or size >= 10 else f"{size:.1f}{unit}"
        size /= 1024
    return f"{size:.1f}GB"


def too_large(path: str, size: int, limit: int = MAX_BYTES) -> ToolError:
    return ToolError(f"{path} has {human_size(size)}; the limit is {human_size(limit)}.")


def not_text(path: str, size: int, head: bytes = b"") -> NotText:
    named = (name for signature, name in _SIGNATURES.items() if head.startswith(signature))
    kind = next(named, suffix(path)[1:] or "unknown type")
    return NotText(f"{path} is a binary file ({kind}, {human_size(size)}), with no text to show.")


class Decoded(str):
    """Text that was not UTF-8. `read` names the guess, so that an agent can overrule it."""

    guess: str

    @classmethod
    def of(cls, text: str, guess: str) -> "Decoded":
        decoded = cls(text)
        decoded.guess = guess
        return decoded


def plain_text(path: str, data: bytes, encoding: str = "") -> str:
    if encoding:
        try:
            return unix_newlines(data.decode(encoding, "replace").removeprefix("\ufeff"))
        except (LookupError, ValueError):
            raise ToolError(f"{encoding!r} is no encoding. Try utf-8, cp1252 or gbk.") from None
    if (text := as_utf8(data)) is not None:
        return unix_newlines(text)
    if (found := detect(data)) is None:
        raise not_text(path, len(data), data)
    text = unix_newlines(found.decode(data))
    return Decoded.of(text, found.codec)


def as_text(path: str, data: bytes, kind: str = "", encoding: str = "") -> str:
    """The text of the file at `path` that holds `data`, with Unix newlines."""
    kind = kind or suffix(path)
    if kind == ".gz" and data.startswith(b"\x1f\x8b"):
        if (kind := suffix(path[: -len(".gz")])) in BINARY:
            raise not_text(path, len(data), data)
        data = _unpacked(path, data)
    if converter := documents.kind_of(kind, data):
        return documents.extract(path, converter, data)
    text = plain_text(path, data, encoding)
    may_be_page = kind in documents.HTML or kind in documents.KINDS
    if may_be_page and documents.is_page(text) and (page := documents.page_text(path, text)):
        page = f"[An HTML page as text. For its markup, add {SOURCE} to the path.]\n{page}"
        return decoded_like(text, page)
    return text


def decoded_like(source: str, text: str) -> str:
    """`text`, which was made from `source`, with the encoding that was guessed for that."""
    return Decoded.of(text, source.guess) if isinstance(source, Decoded) else text


def _unpacked(path: str, data: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(data)) as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ToolError(f"{path} is damaged, or was cut short.") from error
    if len(content) > MAX_BYTES:
        raise ToolError(f"{path} unpacks past the limit of {human_size(MAX_BYTES)}.")
    return content
