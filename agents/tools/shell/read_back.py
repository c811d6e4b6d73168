"""Reading what a command did to its copy of the workspace, as edits and as ignored files."""

import os
import posixpath
import stat
import time
from collections.abc import Callable, Mapping, Set
from functools import cache, cached_property
from pathlib import Path

from jitney.agents.files import disk, rules
from jitney.agents.files.paths import check_new_path, printable
from jitney.agents.files.secrets import is_secret_path
from jitney.agents.files.source import File
from jitney.agents.files.text import MAX_BYTES, human_size, too_large
from jitney.agents.tools.shell.ignored import is_cache
from jitney.agents.tools.shell.inventory import FileState, Inventory
from jitney.errors import ToolError
from jitney.memory_store.run.edits import FOLDER, Edit, Version

MAX_EDITS = 10_000
MAX_EDITED_BYTES = 256 * 2**20
_INSTEAD = "Write such files to $SCRATCH, or first list them in .gitignore."
_CLOCK_TICK = 0.05
"""The seconds by which the dates of files may lag behind the clock."""
_HISTORIES = frozenset({".git", ".hg", ".svn"})


class CommandChanges:
    """The changes that one command made in `copy`. Making one blocks.

    It raises ToolError if any cannot be kept. With `is_guarded`, the user's ignored files are
    changed only by edits, so that a person is asked first. `tracked` lists git's files.
    """

    def __init__(
        self,
        copy: Path,
        inventory: Inventory,
        touched: Mapping[str, FileState | None],
        tracked: Callable[[], Set[str]],
        *,
        is_guarded: bool = False,
    ) -> None:
        self._copy = copy
        self._inventory = inventory
        self._workspace = inventory.workspace
        self._is_guarded = is_guarded
        self._tracked = cache(tracked)
        self._touched = touched
        left = inventory.left if self._workspace.writable else ()
        self.adopted = set(filter(self._is_no_longer_ignored, left))
        """The files that earlier commands left in the draft, and that now become its changes."""
        self.written: set[str] = set()
        self.removed: set[str] = set()
        """These two are the ignored paths."""
        edited = {}
        adopted = {path: inventory.entries[path] for path in self.adopted}
        for path, state in {**adopted, **touched}.items():
            new = state if state and state.is_copyable else None
            if not (either := new or inventory.entries.get(path)):
                continue  # a socket or a pipe is of no use once its command has ended
            if is_cache(path) and inventory.is_fixed(path):
                continue  # to clear the caches is no reason to lose the rest
            if self._is_edit(path, either):
                edited[path] = new
            elif not new:
                self.removed.add(path)
            elif not self._may_go_stale(path):
                self.written.add(path)
        self.edits = self._edits(edited)

    def _is_no_longer_ignored(self, path: str) -> bool:
        inventory = self._inventory
        return not (inventory.ignored.top(path, is_folder=False) or inventory.is_fixed(path))

    def _may_go_stale(self, path: str) -> bool:
        """Python dates bytecode to the second, so it would miss another edit in this one."""
        folder, cache_name, name = path.rpartition("__pycache__/")
        source = f"{folder}{name.partition('.')[0]}.py"
        state = self._touched.get(source) or self._inventory.entries.get(source)
        if not (cache_name and state):
            return False
        date = max(state.mtime_ns, self._inventory.dates.get(source, 0))
        return date // 10**9 >= int(time.time() - _CLOCK_TICK)

    def _is_edit(self, path: str, state: FileState) -> bool:
        ignored = self._inventory.ignored.top(path, is_folder=state.is_folder)
        self._check_is_open(path, ignored or path)
        old = self._inventory.entries.get(path)
        was_ignored = not old or self._inventory.ignored.top(path, is_folder=old.is_folder)
        if not (ignored and was_ignored) or path in self._inventory.drafted:
            return True
        if is_cache(path):
            return False
        if old and (self._is_guarded or self._is_tracked(path, old)):
            return True
        return self._gives_rules(path)

    def _is_tracked(self, path: str, old: FileState) -> bool:
        return not old.is_folder and path not in self._inventory.left and path in self._tracked()

    def _check_is_open(self, path: str, outermost: str) -> None:
        """What an ignored folder holds may have any name, as packages bring all sorts."""
        is_secret = not self._workspace.secrets and is_secret_path(outermost)
        if is_secret or not _HISTORIES.isdisjoint(outermost.split("/")):
            raise ToolError(f"It changed {printable(outermost)}, which is withheld from commands.")
        if self._inventory.is_fixed(path):
            raise ToolError(f"It changed {printable(path)}, which is withheld or too large.")

    def _gives_rules(self, path: str) -> bool:
        """Agents would obey it, so it must be known as an agent's work even if it is ignored."""
        return posixpath.basename(path) in (*rules.NAMES, "SKILL.md") or path in self._imported

    @cached_property
    def _imported(self) -> set[str]:
        return set(rules.preload(self._workspace, (), 0).versions)

    def _edits(self, edited: Mapping[str, FileState | None]) -> list[Edit]:
        if len(edited) > MAX_EDITS:
            raise ToolError(
                f"It changed {len(edited):,} files, and the limit is {MAX_EDITS:,}. {_INSTEAD}"
            )
        total = 0
        for path, new in edited.items():
            size = max(
                each.size if each else 0 for each in (new, self._inventory.entries.get(path))
            )
            if size > MAX_BYTES:
                raise ToolError(f"{too_large(printable(path), size)} {_INSTEAD}")
            total += size
        if total > MAX_EDITED_BYTES:
            limit = human_size(MAX_EDITED_BYTES)
            raise ToolError(
                f"It changed {human_size(total)} of files, and the limit is {limit}. {_INSTEAD}"
            )
        edits = (Edit(path, self._old(path), self._new(path, new)) for path, new in edited.items())
        return sorted(
            (edit for edit in edits if not _is_same(edit.old, edit.new)), key=lambda e: e.path
        )

    def _old(self, path: str) -> Version | None:
        """What the command found. Its copy is gone, so the original must be as it was."""
        if not (state := self._inventory.entries.get(path)):
            check_new_path(path)
            return None
        if state.is_folder:
            return FOLDER
        version = self._workspace.source.version(path)
        if path in self._inventory.left:  # the draft's changes begin from what lies under it
            return version
        if version is None or not self._is_unchanged(path, state, version):
            raise ToolError(f"Somebody else changed {printable(path)} meanwhile. Run it again.")
        return version

    def _is_unchanged(self, path: str, state: FileState, version: Version) -> bool:
        if path in self._inventory.drafted:
            return version.stamp.content == state.identity
        if state.top:
            return FileState.on_disk(os.lstat(f"{state.top}/{path}"), state.top) == state
        return self._workspace.source.stat(path) == File(path, state.size, state.mtime_ns)

    def _new(self, path: str, state: FileState | None) -> Version | None:
        if state is None:
            return None
        if state.is_folder:
            return FOLDER
        file = self._copy / path
        if not stat.S_ISLNK(state.mode):
            if not state.mode & stat.S_IRUSR:
                file.chmod(0o600)
            return Version(disk.read(self._copy, path), stat.S_IFREG | state.mode & 0o777)
        target = os.readlink(file)
        if os.path.isabs(target) or not Path(os.path.realpath(file)).is_relative_to(self._copy):
            raise ToolError(
                f"It made {printable(path)} a link to {printable(target)}. A link must be "
                "relative, and may not lead outside the workspace."
            )
        return Version.link(os.fsencode(target))


def _is_same(old: Version | None, new: Version | None) -> bool:
    """A copy has no set-user-id bit or the like, so to lack one is no change."""
    if old and new and old.is_file and new.is_file:
        return old.data == new.data and old.mode & 0o777 == new.mode & 0o777
    return old == new
