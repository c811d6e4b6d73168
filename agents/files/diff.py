"""Changes to files as a diff, in the form that `git apply` takes."""

import hashlib
import os
import re
import stat
import zlib
from base64 import b85encode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from string import ascii_lowercase, ascii_uppercase

from jitney.agents.files.encoding import Encoding, detect
from jitney.agents.files.hunks import Hunk, hunks
from jitney.memory_store.run.edits import NEW_FILE, Edit, Version

MAX_BYTES = 5 * 2**20
"""The most that is shown of one file's change. A larger one is only named."""
CONTEXT = 3
_NO_NEWLINE = "\\ No newline at end of file\n"
_PLAIN = "100644"
_NEEDS_ESCAPE = re.compile('["\\\\\x00-\x1f\x7f-\x9f\ud800-\udfff]')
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
    before = _name(path, "a/") if old else "/dev/null"
    after = _name(path, "b/") if new else "/dev/null"
    old_data = old.data if old else b""
    new_data = new.data if new else b""
    header = f"diff --git {_name(path, 'a/')} {_name(path, 'b/')}\n{_modes(old, new)}"
    if old_data == new_data:
        return f"{header}\n"  # the empty row parts it from a next diff that has no such header
    texts = [text for data in (old_data, new_data) if (text := _text(data)) is not None]
    rows = _unified(texts[0], texts[1], before, after) if len(texts) == 2 else []
    is_exact = [text.encode(errors="replace") for text in texts] == [old_data, new_data]
    if rows and (is_exact or names_binary):
        modes = {_git_mode(side) for side in (old, new) if side}
        is_plain = len(modes) == 1 if old and new else modes == {_PLAIN}
        return "".join(rows if is_plain else [header, *rows])
    if names_binary or len(new_data) > MAX_BYTES:
        # `git apply` refuses this form. It would pass over a plain note, and lose the change.
        kind = "Files" if len(texts) == 2 else "Binary files"
        return f"{header}index 0000001..0000002\n{kind} {before} and {after} differ\n"
    # A text in another encoding is shown as a comment, as only its bytes say what it becomes.
    comment = "".join(f"# {row}" for row in rows)
    return f"{comment}{header}index {_blob_id(old)}..{_blob_id(new)}\n{_binary_patch(new_data)}"


def _rename(source: str, target: str) -> str:
    return (
        f"diff --git {_name(source, 'a/')} {_name(target, 'b/')}\nsimilarity index 100%\n"
        f"rename from {_name(source)}\nrename to {_name(target)}\n\n"
    )


def _name(path: str, side: str = "") -> str:
    """A path as git writes it: in quotes and with escapes, if it has an odd character."""
    name = side + path.lstrip("/")
    escaped = _NEEDS_ESCAPE.sub(
        lambda odd: "".join(f"\\{byte:03o}" for byte in os.fsencode(odd[0])), name
    )
    return name if escaped == name and not name.endswith(" ") else f'"{escaped}"'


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


def _text(data: bytes) -> str | None:
    """None for a binary file. The mark of UTF-8 stays, as git counts it as text."""
    encoding = detect(data) if data else Encoding("utf-8")
    return encoding and data.decode(encoding.codec, "replace")


def _unified(old_text: str, new_text: str, before: str, after: str) -> list[str]:
    """The rows of a text's diff, or none if there is nothing or too much to show."""
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old_text, new_text))
    groups: list[list[Hunk]] = []
    for hunk in hunks(old, new):
        if not groups or hunk.start - groups[-1][-1].end > 2 * CONTEXT:
            groups.append([])
        groups[-1].append(hunk)
    rows = []
    for row in (row for group in groups for row in _rows(group, old, new)):
        rows += [row] if row[-1] == "\n" else [f"{row}\n", _NO_NEWLINE]
    if not 0 < sum(map(len, rows)) <= 2 * MAX_BYTES:
        return []
    # After a name with a space, a tab tells `patch` where it ends.
    ends = ["\t" * (" " in name) for name in (before, after)]
    return [f"--- {before}{ends[0]}\n", f"+++ {after}{ends[1]}\n", *rows]


def _rows(group: list[Hunk], old: list[str], new: list[str]) -> Iterator[str]:
    """Hunks that lie close together, with the lines around them."""
    start, end, new_start, new_end = group[0].through(group[-1])
    above = min(CONTEXT, start)
    below = min(CONTEXT, len(old) - end)
    was = _range(start - above, end + below)
    yield f"@@ -{was} +{_range(new_start - above, new_end + below)} @@\n"
    done = start - above
    for hunk in group:
        yield from (f" {line}" for line in old[done : hunk.start])
        yield from (f"-{line}" for line in old[hunk.start : hunk.end])
        yield from (f"+{line}" for line in new[hunk.new_start : hunk.new_end])
        done = hunk.end
    yield from (f" {line}" for line in old[end : end + below])


def _range(start: int, end: int) -> str:
    size = end - start
    return f"{end}" if size == 1 else f"{start + bool(size)},{size}"
