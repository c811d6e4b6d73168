"""Plain text: which encoding a file has, if it is text at all."""

import codecs
from contextlib import suppress
from typing import NamedTuple

# These codecs drop a byte order mark and write one of their own, but an edit must keep the file's.
_MARKED = {
    "utf-8-sig": ("utf-8",),
    "utf-16": ("utf-16-le", "utf-16-be"),
    "utf-32": ("utf-32-le", "utf-32-be"),
}
# The encodings in which some bytes are invalid. For each such byte, a damaged file has at least
# this many good letters beyond ASCII. Other text seldom passes for UTF-8, so there one is enough.
_STRICT = {"utf-8": 1} | dict.fromkeys(
    ("utf-16-le", "utf-16-be", "gb18030", "cp932", "cp949", "big5", "euc_jp", "cp1252", "cp1251"),
    20,
)


class Encoding(NamedTuple):
    """A codec, and the byte order mark that a file in it begins with."""

    codec: str
    mark: bytes = b""

    def decode(self, data: bytes) -> str:
        return data[len(self.mark) :].decode(self.codec, "replace")


def detect(data: bytes) -> Encoding | None:
    """The encoding of `data`, or None if it is binary."""
    if as_utf8(data) is not None:
        return _with_mark(data, "utf-8-sig")
    encoding = _with_mark(data, _guess_despite_damage(data) or "utf-8")
    if b"\0" not in data or not (nuls := (text := encoding.decode(data)).count("\0")):
        return encoding
    name = nuls * 20 < len(text) and _guess_despite_damage(data.replace(b"\0", b""))
    return _with_mark(data, name) if name else None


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


def as_utf8(data: bytes) -> str | None:
    """The text, if it is UTF-8. To ask chardet of every file would make grep ten times as slow."""
    try:
        return None if b"\0" in data else data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        return None


def _guess_despite_damage(data: bytes) -> str | None:
    """chardet rules an encoding out for one bad byte, so it is also asked without such bytes."""
    for codec, least in _STRICT.items():
        text = data.decode(codec, "ignore")
        bad = len(data) - len(rest := text.encode(codec, "ignore"))
        if 0 < bad * least <= len(text) - len(text.encode("ascii", "ignore")):
            name = _guess(rest)
            if name and rest.decode(name, "replace").lstrip("\ufeff") == text.lstrip("\ufeff"):
                return name
    return _guess(data)


def _guess(data: bytes) -> str | None:
    from chardet import EncodingEra, detect

    era = EncodingEra.MODERN_WEB | EncodingEra.LEGACY_ISO
    return detect(data, encoding_era=era, max_bytes=len(data), compat_names=False)["encoding"]


def _with_mark(data: bytes, name: str) -> Encoding:
    name = codecs.lookup(name).name
    for codec in _MARKED.get(name, ()):
        if data.startswith(mark := "\ufeff".encode(codec)):
            return Encoding(codec, mark)
    return Encoding(name.removesuffix("-sig"))
