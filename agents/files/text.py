"""The one text layer: every tool sees a file through `as_text`, so they all agree."""

from jitney.agents.files import documents
from jitney.agents.files.encoding import detect, unix_newlines
from jitney.errors import ToolError

MAX_BYTES = 64 * 2**20
SOURCE = "#source"
"""After the path of an HTML page, it asks for the markup."""

IMAGES = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"})
_ARCHIVES = ".7z .bz2 .gz .jar .rar .tar .tgz .whl .xz .zip .zst"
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
    """The file is binary."""


def suffix(path: str) -> str:
    _, dot, ending = path.rpartition(".")
    return f".{ending.lower()}" if dot and "/" not in ending else ""


def human_size(size: float) -> str:
    for unit in ("B", "KB", "MB"):
        if size < 1024:
            return f"{size:.0f}{unit}" if unit == "B" or size >= 10 else f"{size:.1f}{unit}"
        size /= 1024
    return f"{size:.1f}GB"


def not_text(path: str, size: int, head: bytes = b"") -> NotText:
    named = (name for signature, name in _SIGNATURES.items() if head.startswith(signature))
    kind = next(named, suffix(path)[1:] or "unknown type")
    return NotText(f"{path} is a binary file ({kind}, {human_size(size)}), with no text to show.")


def plain_text(path: str, data: bytes) -> str:
    encoding = detect(data)
    if encoding is None:
        raise not_text(path, len(data), data)
    return unix_newlines(encoding.decode(data))


def as_text(path: str, data: bytes, kind: str = "") -> str:
    """The text of the file at `path` that holds `data`, with Unix newlines."""
    kind = ".pdf" if data.startswith(b"%PDF-") else kind or suffix(path)
    if kind in documents.KINDS:
        return documents.extract(path, kind, data)
    text = plain_text(path, data)
    if kind in documents.HTML and (page := documents.page_text(path, text)):
        return f"[An HTML page as text. For its markup, add {SOURCE} to the path.]\n{page}"
    return text
