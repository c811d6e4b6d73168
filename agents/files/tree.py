"""The one tree of paths that an agent sees: the workspace, and the mounts beside it."""

import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress

from jitney.agents.files.mount import Mount
from jitney.agents.files.paths import check_path
from jitney.agents.files.source import Source
from jitney.agents.files.text import SOURCE
from jitney.agents.files.web import is_url
from jitney.agents.files.workspace import Workspace
from jitney.errors import ToolError

UPLOADS = "/uploads"
"""Where a run's uploads are, if it has a `dir` too. With none, they are its workspace."""

Place = tuple[Mount, str, str]
"""A mount, a path within it, and the prefix that makes its paths the tree's."""


class Tree:
    """The paths that one agent can reach: its workspace, its mounts and the allowed URLs."""

    def __init__(
        self, workspace: Workspace | None, mounts: Mapping[str, Mount], hosts: Sequence[str] = ()
    ) -> None:
        self.workspace = workspace
        self.mounts = mounts
        """The folders beside the workspace, by their paths."""
        self.hosts = hosts

    def through(self, draft: Source, writable: bool) -> "Tree":
        """The same tree, with its workspace as a draft shows it."""
        assert self.workspace
        return Tree(self.workspace.through(draft, writable), self.mounts, self.hosts)

    def mounted(self, path: str) -> Place | None:
        """Where `path` is, if it names a mount. No file is looked at."""
        slashed = path.replace("\\", "/")
        if slashed.startswith("/"):
            normal = posixpath.normpath("/" + slashed.lstrip("/"))
            for root, mount in self.mounts.items():
                if f"{normal}/".startswith(f"{root}/"):
                    return mount, normal[len(root) + 1 :], f"{root}/"
        return None

    def route(self, path: str) -> Place:
        """Whose `path` is, whether or not it exists."""
        check_path(path)
        if is_url(path):
            raise ToolError("Only read, outline and grep take a URL.")
        if place := self.mounted(path):
            return place
        if self.workspace is None:
            raise ToolError(f"This run has no workspace. Use a path in {', '.join(self.mounts)}.")
        inner = "" if path == "/" else _without_alias(self.workspace, path)
        uploads = self.mounts.get(UPLOADS)
        file = inner.removesuffix(SOURCE)
        if uploads and not self.workspace.has(file) and uploads.has(file):
            return uploads, inner, f"{UPLOADS}/"  # a task names an upload as its user did
        return self.workspace, inner, ""

    def locate(self, path: str) -> Place:
        """Where an existing file or folder is."""
        mount, inner, prefix = self.route(path)
        file = inner.removesuffix(SOURCE)
        try:
            return mount, mount.resolve(file, prefix) + inner[len(file) :], prefix
        except ToolError as error:
            if not prefix and f"/{file.strip('/').partition('/')[0]}" in self.mounts:
                raise ToolError(f"{error} (Did you mean /{file.strip('/')}?)") from error
            raise

    def scope(self, path: str) -> list[Place]:
        """What a search of `path` covers. Without a workspace, the top is all other folders."""
        if path not in ("", ".", "/"):
            return [self.locate(path)]
        roots = ["", *{UPLOADS} & self.mounts.keys()] if self.workspace else list(self.mounts)
        return [self.locate(root) for root in roots]

    def text(self, path: str) -> str:
        mount, inner, _ = self.locate(path)
        return mount.real_text(inner)


def _without_alias(workspace: Workspace, path: str) -> str:
    """Models often take /workspace for the top. A real folder of that name comes first."""
    if not f"{path}/".startswith("/workspace/") or f"{path}/".startswith(f"{workspace.root}/"):
        return path
    if workspace.is_folder("workspace"):
        with suppress(ToolError):
            return workspace.follow(path[1:])
    return path.removeprefix("/workspace").lstrip("/")
