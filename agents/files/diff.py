"""Changes to files as a diff, in the form that `git apply` takes."""

import hashlib
import re
import stat
import zlib
from base64 import b85encode
from collections import defaultdict
from collections.abc import Iterable
from difflib import unified_diff as diff_lines
from string import ascii_lowercase, ascii_uppercase

from jitney.agents.files.encoding import Encoding, detect
from jitney.agents.files.merge import common_start
from jitney.agents.files.paths import printable
from jitney.memory_store.run.edits import NEW_FILE, Edit, Version

MAX_BYTES = 5 * 2**20
"""Past this, comparing lines could take minutes."""
CONTEXT = 3
_NO_NEWLINE = "\n\\ No newline at end of file\n"
_PLAIN = "100644"
_LENGTHS = ascii_uppercase + ascii_lowercase
"""A row of a binary patch begins with its number of bytes, as one of these letters."""


def diff_of(edits: Iterable[Edit], *, names_binary: bool = False) -> str:
    """The diff of these edits. With `names_binary`, a binary file's bytes are left out.

    A file that is removed, and made elsewhere with the same content, is shown as renamed.
    """
    files = [Edit(path, _unless_folder(old), _unless_folder(new)) for path, old, new in edits]
    removed = defaultdict(list)
    for path, old, new in files:
        if old and old.data and not new:
            removed[old].append(path)
    sources = {
        path: removed[new].pop(0) for path, old, new in files if new and not old and removed[new]
    }
    moved = set(sources.values())
    return "".join(
        _rename(sources[edit.path], edit.path)
        if edit.path in sources
        else _diff(edit, names_binary)
        for edit in files
        if edit.path not in moved
    )


def unified_diff(path: str, old: bytes | None, new: bytes | None) -> str:
    """The diff of one file's content, for a person. None stands for no file."""
    sides = (None if data is None else Version(data, NEW_FILE) for data in (old, new))
    return _diff(Edit(path, *sides), names_binary=True)


def _diff(edit: Edit, names_binary: bool) -> str:
    path, old, new = edit
    if old and new and old.is_link != new.is_link:
        halves = (Edit(path, old, None), Edit(path, None, new))
        return "".join(_diff(half, names_binary) for half in halves)
    if old == new:
        return ""
    name = _name(path)
    before = f"a/{name}" if old else "/dev/null"
    after = f"b/{name}" if new else "/dev/null"
    old_data = old.data if old else b""
    new_data = new.data if new else b""
    header = f"diff --git a/{name} b/{name}\n{_modes(old, new)}"
    if old_data == new_data:
        return f"{header}\n"  # the empty row parts it from a next diff that has no such header
    is_binary = any(data and detect(data) is None for data in (old_data, new_data))
    if is_binary and (names_binary or len(new_data) > MAX_BYTES):
        return f"{header}index 0000001..0000002\nBinary files {before} and {after} differ\n"
    if is_binary:
        return f"{header}index {_blob_id(old)}..{_blob_id(new)}\n{_binary_patch(new_data)}"
    if not (hunks := _hunks(old_data, new_data, before, after)):
        # `git apply` refuses this form. It would pass over a plain note, and lose the change.
        return f"{header}index 0000001..0000002\nFiles {before} and {after} differ\n"
    modes = {_git_mode(side) for side in (old, new) if side}
    is_plain = len(modes) == 1 if old and new else modes == {_PLAIN}
    return hunks if is_plain else header + hunks


def _rename(source: str, target: str) -> str:
    old = _name(source)
    new = _name(target)
    return (
        f"diff --git a/{old} b/{new}\nsimilarity index 100%\nrename from {old}\nrename to {new}\n\n"
    )


def _name(path: str) -> str:
    return printable(path).lstrip("/")


def _unless_folder(version: Version | None) -> Version | None:
    return None if version and version.is_folder else version


def _modes(old: Version | None, new: Version | None) -> str:
    if old and new:
        changed = f"old mode {_git_mode(old)}\nnew mode {_git_mode(new)}\n"
        if _git_mode(old) == _git_mode(new):  # git knows no other permission than to execute
            changed = f"old mode {old.mode:o}\nnew mode {new.mode:o}\n"
        return "" if old.mode == new.mode else changed
    if old:
        return f"deleted file mode {_git_mode(old)}\n"
    return f"new file mode {_git_mode(new)}\n" if new else ""


def _git_mode(version: Version) -> str:
    return "120000" if version.is_link else "100755" if version.mode & stat.S_IXUSR else _PLAIN


def _blob_id(version: Version | None) -> str:
    if version is None:
        return "0" * 40
    blob = b"blob %d\0" % len(version.data) + version.data
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest()


def _binary_patch(data: bytes) -> str:
    packed = zlib.compress(data)
    pieces = (packed[at : at + len(_LENGTHS)] for at in range(0, len(packed), len(_LENGTHS)))
    rows = (
        f"{_LENGTHS[len(piece) - 1]}{b85encode(piece, pad=True).decode()}\n" for piece in pieces
    )
    return f"GIT binary patch\nliteral {len(data)}\n{''.join(rows)}\n"


def _hunks(old: bytes, new: bytes, before: str, after: str) -> str:
    if max(len(old), len(new)) <= MAX_BYTES:
        rows = list(diff_lines(_lines(old), _lines(new), before, after))
    else:
        rows = _one_hunk(_lines(old), _lines(new), before, after)
    return "".join(row if row[-1] == "\n" else row + _NO_NEWLINE for row in rows)


def _one_hunk(old: list[str], new: list[str], before: str, after: str) -> list[str]:
    """All from the first changed line to the last, or nothing if that is too much to show."""
    start = common_start(old, new)
    end = common_start(old[start:][::-1], new[start:][::-1])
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


def _lines(data: bytes) -> list[str]:
    codec = (detect(data) or Encoding("utf-8")).codec
    return re.findall(r"[^\n]*\n|[^\n]+", data.decode(codec, "replace"))
