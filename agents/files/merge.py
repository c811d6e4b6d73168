"""The three-way merge of one path. A text is merged by its lines, as git does."""

import stat
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq
from typing import NamedTuple, TypeVar

from jitney.errors import Conflict
from jitney.memory_store.run.edits import Edit, Version

T = TypeVar("T")
MAX_COMPARED_BYTES = 5 * 2**20
"""Past this, comparing lines could take minutes, so all that lies between changes counts as one."""


class _Hunk(NamedTuple):
    """Lines that one side puts in place of the base's lines from `start` up to `end`."""

    start: int
    end: int
    lines: list[bytes]
    side: int


def merged(edit: Edit, current: Version | None, *, may_touch: bool = False) -> Version | None:
    """`current` with the edit made to it. Raises Conflict if both changed the same part.

    Changes to neighbouring lines are a conflict too, unless they `may_touch`.
    """
    path, base, ours = edit
    if ours is None and base and current and _is_same_but_for_permissions(base, current):
        return None
    if base is None and ours and current and _is_same_but_for_permissions(ours, current):
        return current
    if not (base and ours and current and base.is_file and ours.is_file and current.is_file):
        return _changed_one(path, base, ours, current)
    mode = _changed_one(path, base.mode, ours.mode, current.mode)
    contents = (base.data, ours.data, current.data)
    if len(set(contents)) < 3 or any(b"\0" in data for data in contents):
        return Version(_changed_one(path, *contents), mode)
    lines = (data.splitlines(keepends=True) for data in contents)
    return Version(b"".join(_merged_lines(path, *lines, may_touch=may_touch)), mode)


def _is_same_but_for_permissions(first: Version, second: Version) -> bool:
    return first.data == second.data and stat.S_IFMT(first.mode) == stat.S_IFMT(second.mode)


def _changed_one(path: str, base: T, ours: T, theirs: T) -> T:
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    raise Conflict([path])


def _merged_lines(
    path: str, base: list[bytes], ours: list[bytes], theirs: list[bytes], *, may_touch: bool
) -> Iterator[bytes]:
    done = 0
    hunks = sorted([*_hunks(base, ours, 0), *_hunks(base, theirs, 1)])
    for group in _overlapping(hunks, may_touch=may_touch):
        start = group[0].start
        end = max(hunk.end for hunk in group)
        sides = ([hunk for hunk in group if hunk.side == side] for side in (0, 1))
        ours_here, theirs_here = (_patched(base, start, end, side) for side in sides)
        yield from base[done:start]
        yield from _changed_one(path, base[start:end], ours_here, theirs_here)
        done = end
    yield from base[done:]


def _hunks(base: list[bytes], changed: list[bytes], side: int) -> Iterator[_Hunk]:
    # The matcher is quadratic at worst, so it is spared the equal lines at both ends.
    head = common_start(base, changed)
    tail = common_start(base[head:][::-1], changed[head:][::-1])
    old = base[head : len(base) - tail]
    new = changed[head : len(changed) - tail]
    if sum(map(len, old)) > MAX_COMPARED_BYTES:
        yield _Hunk(head, head + len(old), new, side)
        return
    for tag, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            yield _Hunk(head + start, head + end, new[new_start:new_end], side)


def common_start(first: list[T], second: list[T]) -> int:
    """The number of lines with which both start."""
    return sum(takewhile(bool, map(eq, first, second)))


def _overlapping(hunks: list[_Hunk], *, may_touch: bool) -> list[list[_Hunk]]:
    groups: list[list[_Hunk]] = []
    end = -1
    for hunk in hunks:
        if hunk.start > end or (may_touch and hunk.start == end and not _is_tie(groups[-1], hunk)):
            groups.append([])
        groups[-1].append(hunk)
        end = max(end, hunk.end)
    return groups


def _is_tie(group: list[_Hunk], hunk: _Hunk) -> bool:
    """Both sides insert lines at one place, so nothing says which come first."""
    return group[-1].start == hunk.end


def _patched(base: list[bytes], start: int, end: int, hunks: list[_Hunk]) -> list[bytes]:
    lines = []
    for hunk in hunks:
        lines += base[start : hunk.start] + hunk.lines
        start = hunk.end
    return lines + base[start:end]
