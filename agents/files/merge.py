"""The three-way merge of one path. A text is merged by its lines, as git does."""

import stat
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from jitney.agents.files.hunks import hunks
from jitney.errors import Conflict
from jitney.memory_store.run.edits import Edit, Version

T = TypeVar("T")


class _Replacement(NamedTuple):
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
    parts = sorted(
        _Replacement(start, end, lines[new_start:new_end], side)
        for side, lines in enumerate((ours, theirs))
        for start, end, new_start, new_end in hunks(base, lines)
    )
    for group in _overlapping(parts, may_touch=may_touch):
        start = group[0].start
        end = max(part.end for part in group)
        sides = ([part for part in group if part.side == side] for side in (0, 1))
        ours_here, theirs_here = (_patched(base, start, end, side) for side in sides)
        yield from base[done:start]
        yield from _changed_one(path, base[start:end], ours_here, theirs_here)
        done = end
    yield from base[done:]


def _overlapping(parts: list[_Replacement], *, may_touch: bool) -> list[list[_Replacement]]:
    groups: list[list[_Replacement]] = []
    end = -1
    for part in parts:
        if part.start > end or (may_touch and part.start == end and not _is_tie(groups[-1], part)):
            groups.append([])
        groups[-1].append(part)
        end = max(end, part.end)
    return groups


def _is_tie(group: list[_Replacement], part: _Replacement) -> bool:
    """Both sides insert lines at one place, so nothing says which come first."""
    return group[-1].start == part.end


def _patched(base: list[bytes], start: int, end: int, parts: list[_Replacement]) -> list[bytes]:
    lines = []
    for part in parts:
        lines += base[start : part.start] + part.lines
        start = part.end
    return lines + base[start:end]
