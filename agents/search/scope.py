"""What one search looks through: a folder or file of the workspace, or of a mount."""

from collections.abc import Callable
from typing import NamedTuple

from jitney.agents.files.mount import Mount
from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.agents.tools.tool import ToolError


class Scope(NamedTuple):
    """Each scope has an index of its own, so its ranks depend on nothing outside it."""

    key: str
    prefix: str
    """Goes before a file's path to make the path that an agent knows it by."""
    files: Callable[[], dict[str, tuple[int, int]]]
    """Each file's size and date, in nanoseconds."""
    text: Callable[[str], str]


def mount_key(key: str) -> str:
    return f"mount\0{key}"


def scopes(tree: Tree, path: str) -> list[Scope]:
    paths = [path] if path or tree.workspace else [f"/{name}" for name in sorted(tree.mounts)]
    return [_scope(tree, path) for path in paths]


def _scope(tree: Tree, path: str) -> Scope:
    owner, inner, prefix = tree.locate(path)
    if isinstance(owner, Workspace):
        return _of_workspace(owner, inner, prefix)
    return _of_mount(owner, inner, prefix)


def _of_workspace(workspace: Workspace, folder: str, prefix: str) -> Scope:
    def files() -> dict[str, tuple[int, int]]:
        return {file.path: (file.size, file.mtime_ns) for file in workspace.walk(folder)}

    return Scope(f"workspace\0{workspace.root}\0{folder}", prefix, files, workspace.text)


def _of_mount(mount: Mount, folder: str, prefix: str) -> Scope:
    def files() -> dict[str, tuple[int, int]]:
        found = {
            entry.path: (entry.size, int(entry.modified * 1e9))
            for entry in mount.entries()
            if not folder or f"{entry.path}/".startswith(f"{folder}/")
        }
        if folder and not found:
            raise ToolError(f"There is no {prefix}{folder}. Use ls on {prefix} to see what is.")
        return found

    def text(path: str) -> str:
        if (found := mount.read(path)) is None:
            raise ToolError(f"There is no {prefix}{path}.")
        return found

    return Scope(f"{mount_key(mount.key)}\0{folder}\0", prefix, files, text)
