"""Random drafts of a folder, what git makes of them, and a process that dies as it applies one."""

import itertools
import os
import signal
import stat
import subprocess

from jitney.agents.files.applier import Applier
from jitney.agents.files.disk import Disk
from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.errors import Conflict
from jitney.memory_store.run.applications import Applications
from jitney.memory_store.run.edits import NEW_FILE, Signature, Version
from jitney.memory_store.store import Store
from jitney.orchestrator import undo

PATHS = ["a.txt", "b.txt", "src/c.txt", "src/deep/d.txt", "logo.bin"]
NEW_PATHS = ["new.txt", "made/e.txt", "made/deep/f.txt", "src/g.txt"]


class Dice:
    """No two lines are the same, so that there is only one way to match two versions."""

    def __init__(self, random):
        self.random = random
        self._numbers = itertools.count()

    def lines(self, count):
        return [b"line %d\n" % next(self._numbers) for _ in range(count)]

    def file(self, path):
        head = b"\0" if path.endswith(".bin") else b""
        return Version(head + b"".join(self.lines(40)), NEW_FILE)

    def changed(self, path, old):
        roll = self.random.random()
        if old is None:
            return self.file(path) if roll < 0.8 else Version.link(b"target")
        if roll < 0.08 or old.is_link:
            return None
        if roll < 0.2:
            return old._replace(mode=old.mode ^ stat.S_IXUSR)
        lines = old.data.splitlines(keepends=True)
        for _ in range(self.random.randint(1, 2)):
            at = self.random.randrange(1, len(lines))
            lines[at : at + self.random.randint(0, 2)] = self.lines(self.random.randint(0, 2))
        return old._replace(data=b"".join(lines))


def snapshot(root):
    """Every file, link and folder, with its mode."""
    found = {}
    for path in root.rglob("*"):
        data = os.fsencode(path.readlink()) if path.is_symlink() else b""
        data = path.read_bytes() if path.is_file() and not path.is_symlink() else data
        found[str(path.relative_to(root))] = Version(data, path.lstat().st_mode)
    return found


def files_of(versions):
    return {path: each for path, each in versions.items() if each and not each.is_folder}


def gits_merge(folder, base, ours, theirs):
    """The merged version, or Conflict."""
    if theirs in (base, ours) or ours == base:
        return theirs if ours == base else ours
    if not ours and theirs and theirs.data == base.data:
        return None
    if not (base and ours and theirs):
        return Conflict
    mode = ours.mode if theirs.mode == base.mode else theirs.mode
    if base.data in (ours.data, theirs.data):
        return Version(theirs.data if ours.data == base.data else ours.data, mode)
    names = ["ours", "base", "theirs"]
    for name, version in zip(names, (ours, base, theirs), strict=True):
        (folder / name).write_bytes(version.data)
    git = subprocess.run(["git", "merge-file", "-p", *names], cwd=folder, capture_output=True)
    return Conflict if git.returncode else Version(git.stdout, mode)


def apply(store, root, name):
    record = store.record("r")
    tree = Tree(Workspace.on_disk(root), {})
    return Applier(record, tree).apply(name, record.drafts.of(name).read, Signature(author=name))


def die_in(location, root, name, moment):
    """Apply a draft, or with no `name` roll back, and be killed before or after some write."""
    moments = itertools.count()

    def fatal(write):
        def method(*args):
            if next(moments) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
            result = write(*args)
            if next(moments) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return method

    Disk.swap = fatal(Disk.swap)
    Applications.begin = fatal(Applications.begin)
    Applications.finish = fatal(Applications.finish)
    store = Store(location)
    if name:
        apply(store, root, name)
    else:
        undo.rollback(store, "r")
