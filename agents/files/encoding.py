"""Bytes to text: which encoding a file has, if it is text at all."""

import codecs
from contextlib import suppress
from typing import NamedTuple

# These codecs drop a byte order mark and write one of their own, but an edit must keep the file's.
_MARKED = {
    "utf-8-sig": ("utf-8",),
    "utf-16": ("utf-16-le", "utf-16-be"),
    "utf-32": ("utf-32-le", "utf-32-be"),
}


class Encoding(NamedTuple):
    codec: str
    mark: bytes = b""

    def decode(self, data: bytes) -> str:
        return data[len(self.mark) :].decode(self.codec, "replace")


def detect(data: bytes) -> Encoding | None:
    """The encoding of `data`, or None if it is binary."""
    encoding = _with_mark(data, _guess(data) if as_utf8(data) is None else "utf-8-sig")
    return None if b"\0" in data and "\0" in encoding.decode(data) else encoding


def declared(data: bytes, charset: str | None) -> str:
    """The encoding that a server or an e-mail declares, or "" if it is not to be believed."""
    with suppress(LookupError, ValueError):
        # Latin-1 fits any bytes, and many name it by default.
        if charset and codecs.lookup(charset).name != "iso8859-1":
            data.decode(charset)
            return charset
    return ""


def unix_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def split_lines(text: str) -> list[str]:
    """The lines that tools number. A final newline starts no new line."""
    return text.removesuffix("\n").split("\n") if text else []


def byte_size(text: str) -> int:
    return len(text.encode("utf-8", "replace"))


def as_utf8(data: bytes) -> str | None:
    """The text, if it is UTF-8. To ask chardet of every file would make grep ten times as slow."""
    try:
        return None if b"\0" in data else data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        return None


def _guess(data: bytes) -> str:
    from chardet import EncodingEra, detect

    era = EncodingEra.MODERN_WEB | EncodingEra.LEGACY_ISO
    found = detect(data, encoding_era=era, max_bytes=len(data), compat_names=False)
    return found["encoding"] or "utf-8"


def _with_mark(data: bytes, name: str) -> Encoding:
    name = codecs.lookup(name).name
    for codec in _MARKED.get(name, ()):
        if data.startswith(mark := "\ufeff".encode(codec)):
            return Encoding(codec, mark)
    return Encoding(name.removesuffix("-sig"))
