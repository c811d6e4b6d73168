"""A change to a file as a unified diff."""

import re
from difflib import unified_diff as diff_lines

from jitney.agents.files.encoding import Encoding, detect
from jitney.agents.files.paths import printable

MAX_BYTES = 5 * 2**20
"""Past this, comparing lines could take minutes."""


def unified_diff(path: str, old: bytes | None, new: bytes | None) -> str:
    """None stands for no file. `git apply` takes the diff of a file in UTF-8."""
    name = printable(path).lstrip("/")
    before = "/dev/null" if old is None else f"a/{name}"
    after = "/dev/null" if new is None else f"b/{name}"
    if old == new:
        return ""
    if max(len(old or b""), len(new or b"")) <= MAX_BYTES:
        rows = diff_lines(_lines(old or b""), _lines(new or b""), before, after)
        ended = (
            row if row[-1] == "\n" else f"{row}\n\\ No newline at end of file\n" for row in rows
        )
        if diff := "".join(ended):
            return diff
    return f"Files {before} and {after} differ\n"


def _lines(data: bytes) -> list[str]:
    codec = (detect(data) or Encoding("utf-8")).codec
    return re.findall(r"[^\n]*\n|[^\n]+", data.decode(codec, "replace"))
