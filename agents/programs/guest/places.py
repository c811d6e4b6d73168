"""Where a path leads: to the sandbox's own folders, or to the agent's tree."""

import errno
import os
import posixpath
from dataclasses import dataclass
from typing import Any

from .errors import failure

WORKSPACE = "/workspace"
SCRATCH = "/scratch"
"""The program's own disk. /tmp is a folder of it."""
_OWN = (f"{SCRATCH}/", "/tmp/", "/inbox/", "/python/", "/0/")


@dataclass
class Setting:
    """A program's surroundings, as the host states them, and its working folder."""

    is_running: bool = False
    """False while the guest is being built, when all paths are the builder's."""
    clock: float = 0
    root: str = ""
    """The workspace's path on the host, by which tools know it too."""
    is_writable: bool = False
    folder: str = WORKSPACE


setting = Setting()


def absolute(path: Any) -> str:
    name = os.fsdecode(path)
    if not name:
        raise failure(errno.ENOENT, path)
    return posixpath.normpath(posixpath.join(setting.folder, name))


def in_tree(path: Any) -> str | None:
    """The tree's name for a path, or None if it is a descriptor or the sandbox's own."""
    if isinstance(path, int) or not setting.is_running:
        return None
    full = absolute(path)
    for root in filter(None, (WORKSPACE, setting.root)):
        if f"{full}/".startswith(f"{root}/"):
            return full[len(root) + 1 :] or "."
    return None if f"{full}/".startswith(_OWN) else full


def own(path: Any) -> Any:
    """A path that is not in the tree, as WASI needs it: WASI knows nothing of `os.chdir`."""
    if isinstance(path, int) or not setting.is_running or posixpath.isabs(path):
        return path
    return absolute(path)
