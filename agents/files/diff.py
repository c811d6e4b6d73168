"""A change to a file as a unified diff."""

import re
from difflib import unified_diff as diff_lines
from itertools import takewhile
from operator import eq

from jitney.agents.files.encoding import Encoding, detect
from jitney.agents.files.paths import printable

MAX_BYTES = 5 * 2**20
"""Past this, comparing lines could take minutes."""
CONTEXT = 3
_NO_NEWLINE = "\n\\ No newline at end of file\n"


def unified_diff(path: str, old: bytes | None, new: bytes | None) -> str:
    """None stands for no file. `git apply` takes the diff of a file in UTF-8."""
    name = printable(path).lstrip("/")
    before = "/dev/null" if old is None else f"a/{name}"
    after = "/dev/null" if new is None else f"b/{name}"
    if old == new:
        return ""
    old_lines = _lines(old or b"")
    new_lines = _lines(new or b"")
    if max(len(old or b""), len(new or b"")) <= MAX_BYTES:
        rows = list(diff_lines(old_lines, new_lines, before, after))
    else:
        rows = _one_hunk(old_lines, new_lines, before, after)
    if rows:
        return "".join(row if row[-1] == "\n" else row + _NO_NEWLINE for row in rows)
    header = f"diff --git a/{name} b/{name}\n"
    if old is None and not new:
        return f"{header}new file mode 100644\n\n"
    # `git apply` refuses this form. It would pass over a plain note, and lose the change.
    return f"{header}index 0000001..0000002\nFiles {before} and {after} differ\n"


def _one_hunk(old: list[str], new: list[str], before: str, after: str) -> list[str]:
    """All from the first changed line to the last, or nothing if that is too much to show."""
    start = _common(old, new)
    end = _common(old[start:][::-1], new[start:][::-1])
    removed = old[start : len(old) - end]
    added = new[start : len(new) - end]
    if not 0 < sum(map(len, removed + added)) <= MAX_BYTES:
        return []
    above = old[max(start - CONTEXT, 0) : start]
    below = old[len(old) - end :][:CONTEXT]
    first = start - len(above) + 1
    sizes = [len(above) + len(part) + len(below) for part in (removed, added)]
    was, now = (f"{first if size else 0},{size}" for size in sizes)
    parts = ((" ", above), ("-", removed), ("+", added), (" ", below))
    header = [f"--- {before}\n", f"+++ {after}\n", f"@@ -{was} +{now} @@\n"]
    return header + [sign + line for sign, lines in parts for line in lines]


def _common(old: list[str], new: list[str]) -> int:
    """The number of lines with which both start."""
    return sum(takewhile(bool, map(eq, old, new)))


def _lines(data: bytes) -> list[str]:
    codec = (detect(data) or Encoding("utf-8")).codec
    return re.findall(r"[^\n]*\n|[^\n]+", data.decode(codec, "replace"))
