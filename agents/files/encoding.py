"""Text as the tools count it, in lines and bytes. `documents.plain` makes it from a file."""

from jitney.agents.documents.plain import Encoding, as_utf8, declared, detect, unix_newlines

__all__ = ["Encoding", "as_utf8", "byte_size", "declared", "detect", "split_lines", "unix_newlines"]


def split_lines(text: str) -> list[str]:
    """The lines that tools number. A final newline starts no new line."""
    return text.removesuffix("\n").split("\n") if text else []


def byte_size(text: str) -> int:
    return len(text.encode("utf-8", "replace"))
