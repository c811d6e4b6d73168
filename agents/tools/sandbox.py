"""What a command sees inside bubblewrap."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jitney.agents.files.workspace import Workspace
from jitney.agents.tools.git_history import GitCopies, GitCopy
from jitney.errors import ToolError

MAX_WITHHELD = 1000
SCRATCH = Path("/scratch")
UPLOADS = Path("/uploads")

_WORKSPACE = Path("/workspace")
_TMP = Path("/tmp")
# Programs and what they load. Not homes, /run or /usr/src, which hold keys, sockets and code.
_SYSTEM = [
    *(
        Path(top, name)
        for top in ("/", "/usr")
        for name in ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
    ),
    *(Path("/usr", name) for name in ("include", "local", "share")),
    *(Path("/etc", name) for name in ("alternatives", "ld.so.cache", "localtime")),
]
# A virtual environment only links to its interpreter. The list is fixed, as a command could
# rewrite the environment's pyvenv.cfg to name any folder.
_INTERPRETERS = ("~/.pyenv/versions", "~/.local/share/uv/python")


class Places(NamedTuple):
    """The folders on this machine that concern a command."""

    workspace: Workspace | None
    scratch: Path
    uploads: Path | None
    """Holds copies of them."""
    store: Path

    @property
    def start(self) -> Path:
        return (self.workspace.root if self.workspace else None) or self.uploads or self.scratch


class CommandSandbox(NamedTuple):
    """The sandbox that one shell command runs in."""

    argv: list[str]
    """It goes before the command."""
    git: GitCopy | None
    """What stands in for `.git`. It must be held until the command ends."""


def prepare(bwrap: str, places: Places, git_copies: GitCopies) -> CommandSandbox:
    """It blocks."""
    git = None
    workspace = places.workspace
    start = SCRATCH
    root = workspace.root if workspace else None
    mounts: list[object] = ["--bind", places.scratch, SCRATCH]
    # No mount point may lie in the scratch folder, where a command could swap it for a link.
    mounts += (
        ["--tmpfs", _TMP] if root and root.is_relative_to(_TMP) else ["--symlink", SCRATCH, _TMP]
    )
    if places.uploads:
        mounts += ["--ro-bind", places.uploads, start := UPLOADS]
    if workspace and root:
        withheld = workspace.withheld()
        if ".git/" in withheld:
            git = git_copies.current(_base(bwrap), root / ".git", frozenset(withheld))
        mounts += _workspace_mounts(workspace, root, _masked(root, withheld, places.store), git)
        start = _seen_at(root)
    argv = [*_base(bwrap), *map(str, mounts), "--chdir", str(start), "--remount-ro", "/", "--"]
    return CommandSandbox(argv, git)


def _base(bwrap: str) -> list[str]:
    # Root would keep its capabilities, and with them the power to undo the mounts.
    argv = [bwrap, "--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session"]
    for path in _SYSTEM:
        argv += ["--ro-bind-try", str(path), str(path)]
    return [*argv, "--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]


def working_bubblewrap() -> str | None:
    """Its path. In many containers it is installed, but may not make namespaces."""
    if bwrap := shutil.which("bwrap"):
        with suppress(OSError, subprocess.SubprocessError):
            trial = [*_base(bwrap), "/bin/sh", "-c", ":"]
            subprocess.run(trial, env={}, capture_output=True, check=True, timeout=20)
            return bwrap
    return None


def _seen_at(root: Path) -> Path:
    """Its own path where possible, as the scripts of a virtual environment name that."""
    taken = (*_SYSTEM, SCRATCH, UPLOADS, Path("/proc"), Path("/dev"))
    clashes = any(root.is_relative_to(path) or path.is_relative_to(root) for path in taken)
    return _WORKSPACE if clashes else root


def _masked(root: Path, paths: list[str], store: Path) -> list[Path]:
    """The outermost of the withheld `paths` and the store."""
    found = {Path(os.path.realpath(root / path)) for path in paths}
    found |= {store} if root in store.parents else set()
    withheld = sorted(p for p in found if p.exists() and found.isdisjoint(p.parents))
    if len(withheld) > MAX_WITHHELD:
        raise ToolError(
            f"The workspace has over {MAX_WITHHELD:,} secret files, too many to hide from a shell."
            " Use the other tools."
        )
    return withheld


def _workspace_mounts(
    workspace: Workspace, root: Path, withheld: list[Path], git: GitCopy | None
) -> list[object]:
    home = _seen_at(root)
    interpreters = _interpreters(root)
    mounts: list[object] = [word for path in interpreters for word in ("--ro-bind", path, path)]
    mounts += ["--bind" if workspace.writable else "--ro-bind", root, home]
    if not home.is_relative_to(_WORKSPACE):
        mounts += ["--symlink", home, _WORKSPACE]
    if workspace.writable:
        # A mount point cannot be renamed, so nothing withheld gets a path that is not.
        for folder in sorted(
            {up for path in withheld for up in path.parents if root in up.parents}
        ):
            mounts += ["--bind", folder, home / folder.relative_to(root)]
        if not (root / ".git").is_symlink():  # its hooks and config run outside the sandbox
            mounts += ["--ro-bind-try", root / ".git", home / ".git"]
    for source, target in [(root, home), *((p.resolve(), p) for p in (*_SYSTEM, *interpreters))]:
        for path in withheld:
            if path.is_relative_to(source):
                seen = target / path.relative_to(source)
                if git and path == root / ".git":
                    mounts += ["--ro-bind", git.folder, seen]
                elif path.is_dir():
                    mounts += ["--tmpfs", seen, "--remount-ro", seen]
                else:
                    mounts += ["--ro-bind", os.devnull, seen]
    return mounts


def _interpreters(root: Path) -> list[Path]:
    own = (Path(sys.base_prefix, name) for name in ("bin", "lib"))
    paths = (*own, *(Path(os.path.expanduser(path)) for path in _INTERPRETERS))
    seen = (root, _TMP, *_SYSTEM)
    return [p for p in paths if p.is_dir() and not any(map(p.is_relative_to, seen))]
