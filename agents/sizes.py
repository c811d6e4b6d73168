"""How large text is, and how to make it smaller."""

import json
import math
import re
import string

from jitney.agents.blocks import Json, text_of
from jitney.memory_store.codec import encode

BYTES_PER_TOKEN = 2.5
"""Fewer than prose or code take, so that an estimate errs on the large side."""
BYTES_PER_WIDE_TOKEN = 2
"""The same for common characters outside ASCII."""
BLOCK_TOKENS = 10
IMAGE_TOKENS = 3_300

_KINDS = {
    "a": "aeiouy",
    "b": "bcdfghlmnprstw",
    "x": "jkqvxz",
    "A": string.ascii_uppercase,
    "0": string.digits,
    ".": string.punctuation,
    " ": " ",
}
"""Vowels, common consonants, rare consonants and so on, each under the byte that stands for it."""
_SHAPES = bytes(
    ord(next((kind for kind, members in _KINDS.items() if chr(byte) in members), "^"))
    for byte in range(256)
)
"""A table that replaces each byte with its kind, and a control character with `^`."""
_TOKENS_OF_SHAPE = (
    {b"A": 0.8, b"0": 1.05, b".": 0.95, b"^": 1, b"x": 1}
    | {b" 0": 1.2, b"0a": 1.5, b"0b": 1.5, b"aA": 1, b"bA": 1}  # a token ends between the two
    | {b"bbb": 1.2, b"bx": 1.5, b"xb": 2, b"xx": 1.5}  # few words have these
)
"""Fitted to the counts of two byte-pair tokenizers, GPT-2's and SmolLM2's, on random text."""
_ONE_LETTER = bytes.maketrans(b"bx", b"aa")
_LONGEST_WORD = 25
_REPEATS = re.compile(rb"([^0-9 ])\1{7,}")
_COMMON_CHARACTERS = re.compile(
    r"[\x00-\x7f\xc0-\u024f\u0370-\u04ff\u0590-\u06ff\u0900-\u0e7f\u1e00-\u1eff\u2010-\u2027]+"
)
"""Latin, Greek, Cyrillic, Hebrew, Arabic, the scripts of India, Thai, and dashes and quotes."""
_EVERYDAY_ENCODINGS = ("gb2312", "shift_jis", "iso2022_kr")
"""Each holds just the characters in daily use: in Chinese, in Japanese and in Korean."""


def tokens(text: str) -> int:
    """An estimate, which is never under one token for BYTES_PER_TOKEN bytes.

    Words are cheap because a tokenizer has learned them. What it has not learned, such as base64,
    ids, emoji and rare characters, falls apart into pieces of a byte or two.
    """
    plain = text.encode("ascii", "ignore")
    count = _as_words(plain)
    pieces = _as_pieces(plain)
    if pieces > count:  # repeats are slow to find, so look only where they matter
        rest, repeats = _REPEATS.subn(b"", plain)
        count = max(count, _as_pieces(rest) if repeats else pieces)
    if len(plain) < len(text):
        rare = _rare_bytes(text)
        count += rare + (len(encode(text)) - len(plain) - rare) / BYTES_PER_WIDE_TOKEN
    return math.ceil(count)


def _as_words(plain: bytes) -> float:
    digits = len(plain) - len(plain.translate(None, b"0123456789"))
    return digits + (len(plain) - digits) / BYTES_PER_TOKEN


def _as_pieces(plain: bytes) -> float:
    """The tokens of ASCII text, by how unlike words it is. For prose and code it is too few."""
    shape = plain.translate(_SHAPES)
    count = sum(shape.count(pattern) * each for pattern, each in _TOKENS_OF_SHAPE.items())
    too_long = shape.translate(_ONE_LETTER).count(b"a" * _LONGEST_WORD)
    return min(count + too_long * _LONGEST_WORD / 2, len(plain))


def _rare_bytes(text: str) -> int:
    """The size of the characters that a tokenizer may spell out, with a token for each byte."""
    rest = _COMMON_CHARACTERS.sub("", text)
    everyday = (rest.encode(name, "ignore").decode(name) for name in _EVERYDAY_ENCODINGS)
    return len(encode(rest)) - max(len(encode(each)) for each in everyday)


def block_tokens(block: Json) -> int:
    if block["type"] == "image":
        return IMAGE_TOKENS
    if block["type"] == "tool_result" and isinstance(block["content"], list):
        return BLOCK_TOKENS + sum(map(block_tokens, block["content"]))
    return BLOCK_TOKENS + (tokens(text) if (text := text_of(block)) else 0)


def json_tokens(value: object) -> int:
    return tokens(json.dumps(value, ensure_ascii=False))


def shorten(text: str, limit: int, path: str) -> str:
    """Head and tail of `text` in about `limit` tokens, with the way to the rest between them."""
    whole = tokens(text)
    if whole <= limit:
        return text
    keep = len(text) * max(limit - 50, 0) // whole
    while True:
        head = text[: keep * 2 // 3]
        tail = text[len(text) - keep // 3 :]
        line = head.count("\n") + 1
        cut = f"[cut at line {line}; all {human_size(len(encode(text)))} are in {path}]"
        short = f"{head}\n{cut}\n{tail}"
        if tokens(short) <= limit or not keep:
            return short
        keep = keep * 3 // 4


def human_size(size: int) -> str:
    if size < 1_000:
        return f"{size} B"
    return f"{size / 1e3:.1f} KB" if size < 1e6 else f"{size / 1e6:.1f} MB"


def fitting(lines: list[str], limit: int) -> int:
    """How many of the first lines fit `limit` tokens."""
    for count, line in enumerate(lines):
        if (limit := limit - tokens(line) - 1) < 0:
            return count
    return len(lines)


def listed(lines: list[str], limit: int, rest: str) -> str:
    """The first lines that fit `limit` tokens, and then how to find the `rest`."""
    count = fitting(lines, limit)
    more = [f"... and {len(lines) - count} more: {rest}"] if count < len(lines) else []
    return "\n".join(lines[:count] + more)
