"""How large text is, and how to make it smaller."""

import json
import math

from jitney.agents.blocks import Json, text_of
from jitney.memory_store.codec import encode

BYTES_PER_TOKEN = 2.5
"""Fewer than prose or code take, so that an estimate errs on the large side."""
BLOCK_TOKENS = 10
IMAGE_TOKENS = 3_300


def tokens(text: str) -> int:
    """An estimate. Other scripts count for more than ASCII, and a digit for a whole token."""
    data = encode(text)
    digits = len(data) - len(data.translate(None, b"0123456789"))
    wide = 0.4 * (len(data) - len(text))
    return digits + math.ceil((len(data) - digits + wide) / BYTES_PER_TOKEN)


def block_tokens(block: Json) -> int:
    if block["type"] == "image":
        return IMAGE_TOKENS
    if block["type"] == "tool_result" and isinstance(block["content"], list):
        return BLOCK_TOKENS + sum(map(block_tokens, block["content"]))
    return BLOCK_TOKENS + tokens(text_of(block))


def json_tokens(value: object) -> int:
    return tokens(json.dumps(value, ensure_ascii=False))


def shorten(text: str, limit: int, path: str) -> str:
    """Head and tail of `text` in about `limit` tokens, with the way to the rest between them."""
    whole = tokens(text)
    if whole <= limit:
        return text
    keep = len(text) * max(limit - 50, 0) // whole
    while True:
        head, tail = text[: keep * 2 // 3], text[len(text) - keep // 3 :]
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


def listed(lines: list[str], limit: int, rest: str) -> str:
    """The first lines that fit `limit` tokens, and then how to find the `rest`."""
    kept: list[str] = []
    for line in lines:
        limit -= tokens(line) + 1
        if limit < 0:
            kept.append(f"... and {len(lines) - len(kept)} more: {rest}")
            break
        kept.append(line)
    return "\n".join(kept)
