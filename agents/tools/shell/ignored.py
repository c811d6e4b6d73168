"""Ignored files, such as caches and build output, which commands write past the diff."""

import errno
import json
import os
import posixpath
import re
import shutil
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from jitney.agents.files.patterns import ALWAYS_IGNORED, Rules, is_ignored
from jitney.agents.files.workspace import Workspace

# Most of these hold a .gitignore of their own, which does not count, as a command wrote it.
_CACHE = re.compile(r"__pycache__|\.\w+_cache|\.(hypothesis|tox|nox)")


class IgnoredPaths:
    """The paths that a workspace's rules ignore, as the rules were before a command."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._rules: dict[str, Rules] = {"": workspace.ignore_rules()}
        self._folders: dict[str, str] = {"": ""}

    def top(self, path: str, *, is_folder: bool) -> str:
        """The outermost ignored folder that holds `path`, or else `path` if that is ignored."""
        if is_folder and path in self._folders:
            return self._folders[path]
        parent, name = posixpath.split(path)
        top = self.top(parent, is_folder=True)
        if not top and (
            name in ALWAYS_IGNORED
            or _CACHE.fullmatch(name)
            or is_ignored(self._rules_in(parent), f"{path}/" if is_folder else path)
        ):
            top = path
        if is_folder:
            self._folders[path] = top
        return top

    def _rules_in(self, folder: str) -> Rules:
        if folder not in self._rules:
            above = self._rules_in(posixpath.dirname(folder))
            self._rules[folder] = self._workspace.ignore_rules(f"{folder}/", above)
        return self._rules[folder]


def is_cache(path: str) -> bool:
    return any(map(_CACHE.fullmatch, path.split("/")))


class IgnoredFolder:
    """The folder in which ignored files are kept: the user's own, or one for a draft.

    The second lies over the workspace, so it has a list, in the file `removals`, of what is gone.
    """

    def __init__(self, path: Path, removals: Path | None = None) -> None:
        self.path = path
        self._removals = removals

    def removed(self) -> set[str]:
        if self._removals and self._removals.exists():
            return set(json.loads(self._removals.read_text()))
        return set()

    def take(self, copy: Path, written: Set[str], removed: Set[str]) -> None:
        """Move the `written` paths here from `copy`, and remove the others. Raises OSError."""
        for path in sorted(removed, reverse=True):
            if self._is_reached_by_no_link(path):
                with suppress(OSError):  # a folder may hold files that the command never saw
                    remove_one(self.path / path)
        for path in sorted(written):
            if not self._is_reached_by_no_link(path):
                raise OSError(errno.ELOOP, "a link is in its way", path)
            _move(copy / path, self.path / path)
        if self._removals and (now := (self.removed() | removed) - written) != self.removed():
            new = self._removals.with_suffix(".new")
            new.write_text(json.dumps(sorted(now)))
            new.replace(self._removals)

    def _is_reached_by_no_link(self, path: str) -> bool:
        parent = (self.path / path).parent
        return Path(os.path.realpath(parent)) == parent


def remove_one(path: Path) -> None:
    """Remove a file, a link or an empty folder."""
    if path.is_dir() and not path.is_symlink():
        path.rmdir()
    else:
        path.unlink()


def _move(source: Path, target: Path) -> None:
    if source.is_dir() and not source.is_symlink():
        target.mkdir(parents=True, exist_ok=True)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        target.unlink(missing_ok=True)  # or a link there would be written through
        shutil.copy2(source, target, follow_symlinks=False)
