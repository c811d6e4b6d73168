"""`ls`, and the map that the lead starts with. Neither grows with the tree."""

import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from jitney.agents.files import documents
from jitney.agents.files.encoding import byte_size, split_lines
from jitney.agents.files.mount import Mount
from jitney.agents.files.paths import printable
from jitney.agents.files.patterns import glob_matcher, split_glob
from jitney.agents.files.secrets import Withheld
from jitney.agents.files.source import Entry, File, Folder, Other
from jitney.agents.files.text import SOURCE, human_size, suffix
from jitney.agents.files.tree import Place, Tree
from jitney.agents.tool_output import Heading, Output
from jitney.errors import ToolError

MAX_ROWS = 100
MAX_ENTRIES = 20_000
"""Of one folder."""
COUNTING_WORK = 4000
"""How many entries one listing looks at to count what its folders hold."""
MAX_COUNTED_BYTES = 2**20


class _Row(NamedTuple):
    """One row of a listing."""

    text: str
    date: str = ""
    path: str = ""
    """Of the file or folder that the row is about."""


def ls(tree: Tree, path: str = "", pattern: str = "") -> Output:
    rows: list[_Row] = []
    if path in ("/", "/skills", "/skills/") and not pattern:
        rows = [_Row(f"{root}/", path=f"{root}/") for root in tree.mounts if root.startswith(path)]
    if not rows or (path == "/" and tree.workspace):
        path, pattern = split_glob(path, pattern)
        for place in tree.scope(path):
            rows += _matching(place, pattern) if pattern else _contents(place)
    return Output(
        "\n".join(f"{row.text} {row.date}".rstrip() for row in rows),
        stable="\n".join(row.text for row in rows),
        headings=tuple(Heading(r.path, at, len(r.text)) for at, r in enumerate(rows) if r.path),
    )


def all_files(tree: Tree, path: str, pattern: str, skipped: dict[str, list[str]]) -> Iterator[str]:
    """Every file under `path` that matches. What was passed by goes in `skipped`, by its reason."""
    path, pattern = split_glob(path, pattern)
    for mount, inner, prefix in tree.scope(path):
        wanted = glob_matcher(pattern, inner) if pattern else lambda _: True
        for item in mount.survey(inner):
            if isinstance(item, File):
                if wanted(item.path):
                    yield prefix + item.path
            elif item.path.endswith("/") or wanted(item.path):
                skipped.setdefault(item.why, []).append(prefix + item.path)


def workspace_map(workspace: Mount, max_bytes: int = 600) -> str:
    """The top of the workspace: folders with their counts, then files, as far as they fit."""
    items = workspace.children(workspace.folder(""), MAX_ENTRIES)
    folders = [item for item in items if isinstance(item, Folder)]
    files = [item.path for item in items if isinstance(item, File)]
    folders.sort(key=lambda folder: folder.prefix.startswith("."))
    files.sort(key=lambda name: (not name.lower().startswith("readme"), name.startswith(".")))
    counted = folders[: max_bytes // 10]
    counts = _counts(workspace, counted)
    labels = [f"{folder.prefix} ({counts[folder.prefix]})" for folder in counted]
    room = max_bytes - 60  # for the last line
    shown_folders = _fitting(labels, room * 3 // 4 if files else room)
    shown_files = _fitting(files, room - byte_size(", ".join(shown_folders)))
    lines = [", ".join(shown) for shown in (shown_folders, shown_files) if shown]
    left = {"folders": len(folders) - len(shown_folders), "files": len(files) - len(shown_files)}
    if more := " and ".join(f"{count} more {kind}" for kind, count in left.items() if count):
        lines.append(f"[{more}; use ls]")
    return "\n".join(lines) or "[empty]"


def _fitting(labels: list[str], room: int) -> list[str]:
    shown = []
    for label in map(printable, labels):
        if (room := room - byte_size(label) - 2) < 0:
            break
        shown.append(label)
    return shown


def _counts(workspace: Mount, folders: list[Folder]) -> dict[str, str]:
    """The files under each folder. They take turns, and a plus says that the work ran out."""
    turns = deque((folder.prefix, 0, [folder]) for folder in folders)
    work = COUNTING_WORK
    counts = {}
    while turns:
        top, files, pending = turns.popleft()
        if not pending:
            counts[top] = _files(files)
        elif work <= 0 and pending[-1].prefix != top:
            counts[top] = f"{files}+ files" if files else "has folders"
        else:
            limit = max(work // (len(turns) + 1), 100)
            items = workspace.children(pending.pop(), limit)
            work -= len(items) + 1
            if len(items) == limit:  # a part, in the file system's order, so only its size is told
                counts[top] = f"{files + limit}+ entries"
                continue
            pending += (item for item in items if isinstance(item, Folder))
            turns.append((top, files + sum(isinstance(item, File) for item in items), pending))
    return counts


def _files(count: int) -> str:
    return f"{count} file{'s' * (count != 1)}"


def _contents(place: Place) -> list[_Row]:
    mount, inner, prefix = place
    items: list[Entry]
    counts: dict[str, str] = {}
    if mount.is_folder(inner):
        items = mount.children(mount.folder(inner), MAX_ENTRIES)
        counts = _counts(mount, [item for item in items if isinstance(item, Folder)][:MAX_ROWS])
    else:
        items = list(mount.walk(inner.removesuffix(SOURCE)))
    items.sort(key=lambda item: isinstance(item, File))
    rows = [
        _Row(f"{printable(prefix + item.prefix)} {counts[item.prefix]}", path=prefix + item.prefix)
        if isinstance(item, Folder)
        else _row(place, item)
        for item in items[:MAX_ROWS]
    ]
    if rest := items[MAX_ROWS:]:
        kinds = Counter(
            "folders" if isinstance(item, Folder) else f"*{suffix(item.path)}" for item in rest
        )
        plus = "+" * (len(items) >= MAX_ENTRIES)
        rows.append(_folded(f"{len(rest)}{plus} more, up to {prefix}{rest[-1][0]}", kinds))
    return rows or [_Row(f"[{printable(prefix + inner) or 'the workspace'} is empty]")]


def _matching(place: Place, pattern: str) -> list[_Row]:
    mount, inner, prefix = place
    wanted = glob_matcher(pattern, inner)
    items = list(mount.survey(inner))
    found = [item for item in items if wanted(item.path.rstrip("/"))]
    rows = [_row(place, item) for item in found[:MAX_ROWS]]
    if rest := found[MAX_ROWS:]:
        depth = inner.count("/") + 2 if inner else 1
        folders = ("/".join(item.path.split("/")[:-1][:depth]) for item in rest)
        rows.append(_folded(f"{len(rest)} more", Counter(f"{prefix}{f or '.'}/" for f in folders)))
    if not rows:
        skipped = any(isinstance(item, Other) and item.why == "ignored" for item in items)
        note = " Ignored folders were skipped; name one to list it." * skipped
        rows = [_Row(f"No file in {printable(prefix + inner) or '.'} matches {pattern}.{note}")]
    return rows


def _folded(what: str, counts: Counter[str]) -> _Row:
    most = ", ".join(f"{count} {name}" for name, count in counts.most_common(12))
    return _Row(printable(f"[{what}: {most}. Narrow the path or pattern]"))


def _row(place: Place, item: File | Other) -> _Row:
    mount, _, prefix = place
    path = prefix + item.path
    name = printable(path)
    if isinstance(item, Other):
        if item.why == "link":
            with suppress(ToolError):
                target = printable(prefix + mount.follow(item.path)) or "."
                return _Row(f"{name} -> {target}", path=path)
            return _Row(f"{name} (a link that cannot be followed)", path=path)
        return _Row(f"{name} ({item.why})", path=path)
    lines = ""
    if item.size <= MAX_COUNTED_BYTES and suffix(item.path) not in documents.KINDS | documents.HTML:
        try:
            count = len(split_lines(mount.real_text(item.path)))
            lines = f" {count} line{'s' * (count != 1)}"
        except Withheld:
            return _Row(f"{name} (withheld)", path=path)
        except ToolError:
            pass
    date = time.strftime("%Y-%m-%d", time.gmtime(item.mtime_ns // 10**9))
    return _Row(f"{name} {human_size(item.size)}{lines}", date, path)
