"""Bytes to text: which encoding a file has, if it is text at all."""

import codecs
import re
from typing import NamedTuple

from jitney.agents.files import legacy

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16, whose mark begins it
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CONTROL = bytes([*range(7), *range(14, 26), *range(28, 32)])
_SAMPLE = 8192


class Encoding(NamedTuple):
    codec: str
    mark: bytes = b""

    def decode(self, data: bytes) -> str:
        return data[len(self.mark) :].decode(self.codec, "replace")


def detect(data: bytes) -> Encoding | None:
    """The encoding of `data`, or None if it is binary."""
    for mark, codec in _MARKS:
        if data.startswith(mark):
            return Encoding(codec, mark)
    head = data[:_SAMPLE]
    if b"\0" in head and (wide := _wide(head)):
        return Encoding(wide)
    if len(head) - len(head.translate(None, _CONTROL)) > max(2, len(head) // 50):
        return None
    if data.isascii() or _mostly_utf8(data):
        return Encoding("utf-8")
    return None if b"\0" in head else Encoding(legacy.guess(data))


def unix_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def split_lines(text: str) -> list[str]:
    """The lines that tools number. A final newline starts no new line."""
    return text.removesuffix("\n").split("\n") if text else []


def byte_size(text: str) -> int:
    return len(text.encode("utf-8", "replace"))


def _wide(head: bytes) -> str | None:
    """UTF-16 without a mark: its NULs fall on one side, and it decodes to printable text."""
    even, odd = head[::2].count(0), head[1::2].count(0)
    if len(head) % 2 or min(even, odd) * 4 > max(even, odd) or max(even, odd) * 50 < len(head):
        return None
    codec = "utf-16-le" if odd > even else "utf-16-be"
    text = head.decode(codec, "replace")[:-1]
    is_text = "\ufffd" not in text and "".join(text.split()).isprintable()
    # ASCII with a stray NUL also decodes, to ideographs, but then has no spaces or newlines.
    return codec if is_text and (re.search(r"\s", text) or text.isascii()) else None


def _mostly_utf8(data: bytes) -> bool:
    """A few bad bytes, as in a log that was cut, do not make the rest another encoding."""
    text = data.decode("utf-8", "replace")
    if "\ufffd" not in text:
        return True
    bad = text.count("\ufffd") - data.count("\ufffd".encode())
    good = len(text) - len(text.encode("ascii", "ignore")) - bad
    return good >= 2 * bad
