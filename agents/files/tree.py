"""The one tree of paths that an agent sees: the workspace, the mounts, and skills."""

import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType

from jitney.agents.files.mount import Mount
from jitney.agents.files.paths import check_path, missing
from jitney.agents.files.text import SOURCE
from jitney.agents.files.web import is_url
from jitney.agents.files.workspace import Workspace
from jitney.errors import ToolError

Place = tuple[Workspace | Mount, str, str]
"""An owner, a path within it, and the prefix that makes its paths the tree's."""


class Tree:
    def __init__(
        self,
        workspace: Workspace | None,
        mounts: Mapping[str, Mount],
        hosts: Sequence[str] = (),
        skills: Mapping[str, Path] = MappingProxyType({}),
    ) -> None:
        self.workspace = workspace
        self.mounts = mounts
        self.hosts = hosts
        self.skills = skills

    @property
    def roots(self) -> list[str]:
        """The folders beside the workspace."""
        return [*self.mounts, *(f"/skills/{name}" for name in self.skills)]

    def route(self, path: str) -> Place:
        """Whose `path` is, whether or not it exists."""
        check_path(path)
        if is_url(path):
            raise ToolError("Only read, outline and grep take a URL.")
        slashed = path.replace("\\", "/")
        if slashed.startswith("/"):
            normal = posixpath.normpath("/" + slashed.lstrip("/"))
            for root in self.roots:
                if f"{normal}/".startswith(f"{root}/"):
                    owner = self.mounts.get(root)
                    if owner is None:
                        skill = Workspace(self.skills[root.removeprefix("/skills/")])
                        return skill, normal[len(root) + 1 :], f"{root}/"
                    return owner, normal[len(root) + 1 :], f"{root}/"
        if self.workspace is None:
            raise ToolError(f"This run has no workspace. Use a path in {', '.join(self.roots)}.")
        return self.workspace, "" if path == "/" else _without_alias(self.workspace, path), ""

    def locate(self, path: str) -> Place:
        """Where an existing file or folder is."""
        owner, inner, prefix = self.route(path)
        if isinstance(owner, Workspace):
            file = inner.removesuffix(SOURCE)
            return owner, self._resolve(owner, file, prefix) + inner[len(file) :], prefix
        if inner and owner.read(inner) is None:
            known = [entry.path for entry in owner.entries()]
            if not any(other.startswith(f"{inner}/") for other in known):
                raise missing(prefix + inner, (prefix + other for other in known))
        return owner, inner, prefix

    def scope(self, path: str) -> list[Place]:
        """What a search of `path` covers. Without a workspace, the top is all other folders."""
        if path in ("", ".", "/") and self.workspace is None:
            return [self.locate(root) for root in self.roots]
        return [self.locate(path)]

    def text(self, path: str) -> str:
        return text_at(self.locate(path))

    def _resolve(self, owner: Workspace, inner: str, prefix: str) -> str:
        try:
            return owner.resolve(inner)
        except ToolError as error:
            if prefix:
                raise ToolError(f"In {prefix}: {error}") from error
            if f"/{inner.strip('/').partition('/')[0]}" in self.mounts:
                raise ToolError(f"{error} (Did you mean /{inner.strip('/')}?)") from error
            raise


def _without_alias(workspace: Workspace, path: str) -> str:
    """Models often take /workspace for the top. A real folder of that name comes first."""
    if not f"{path}/".startswith("/workspace/") or f"{path}/".startswith(f"{workspace.root}/"):
        return path
    if workspace.is_folder("workspace"):
        with suppress(ToolError):
            return workspace.follow(path[1:])
    return path.removeprefix("/workspace").lstrip("/")


def text_at(place: Place, encoding: str = "") -> str:
    owner, inner, prefix = place
    if isinstance(owner, Workspace):
        return owner.real_text(inner, encoding)
    text = owner.read(inner) if inner else None
    if text is None:
        raise ToolError(f"{prefix}{inner} is a folder. Use ls, or name a file.")
    return text  # as it is, since /history must be verbatim
