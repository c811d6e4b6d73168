"""Which lines of a file are among those that a program or the shell printed."""

import ast
import posixpath
import re
import threading
import warnings
from collections.abc import Iterator, Sequence

_FILE_NAME = re.compile(r"[\w-]\.[A-Za-z]\w{0,4}\b")
_parsing = threading.Lock()
"""Python 3.11's parser fails if another thread parses meanwhile."""


def printed_rows(text: str) -> Iterator[str]:
    """Its lines. A list that was printed on one also gives its items, without their escapes."""
    for row in text.split("\n"):
        yield row
        for item in _items(row):
            parts = item if isinstance(item, list | tuple) else [item]
            yield ":".join(str(part).rstrip("\n") for part in parts)


def _items(row: str) -> list[object]:
    if not row.startswith(("[", "(")):
        return []
    try:
        with _parsing, warnings.catch_warnings(action="ignore"):  # of bad escapes
            value = ast.literal_eval(row)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return []
    return value if isinstance(value, list) else [value]


def was_printed(path: str, lines: Sequence[str], number: int, rows: Sequence[str]) -> bool:
    """Whether one of `rows` is line `number` of a file, and not just a line that looks like it."""
    line = lines[number - 1].strip()
    name = posixpath.basename(path)
    for index, row in enumerate(rows):
        if line not in row:
            continue
        label = row.rpartition(line)[0] if line else row
        if _FILE_NAME.search(label) and name not in label:
            continue
        numbers = re.findall(r"\b\d+\b", label.rpartition(name)[2])
        if numbers[:1] == [str(number)] and (line or not label.rstrip(":-| \t")[-1].isalpha()):
            return True
        is_bare = row.strip() == line or (bool(line) and name in label and not numbers)
        if is_bare and (_is_unique(lines, line) or _has_neighbour(lines, number - 1, rows, index)):
            return True
    return False


def _is_unique(lines: Sequence[str], line: str) -> bool:
    return any(map(str.isalnum, line)) and sum(other.strip() == line for other in lines) == 1


def _has_neighbour(lines: Sequence[str], at: int, rows: Sequence[str], index: int) -> bool:
    return any(
        lines[at + step].strip() == rows[index + step].strip() != ""
        for step in (-1, 1)
        if 0 <= at + step < len(lines) and 0 <= index + step < len(rows)
    )
