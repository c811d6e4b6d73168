"""The files that the agents of one run share: the workspace, its map, its rules and skills."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

from jitney.agents.files.listing import workspace_map
from jitney.agents.files.mount import Mount
from jitney.agents.files.rules import preload
from jitney.agents.files.skills import Skills, find_skills
from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.errors import UsageError
from jitney.log import log
from jitney.memory_store.run.spec import Access


class RunFiles:
    """Each thing is read once, so that all agents are told the same."""

    def __init__(self, access: Access, store: Path) -> None:
        self.workspace = _workspace(access, store)
        self._hosts = access.allow_hosts
        self._skills, self._rules = cache(self._find_skills), cache(self._load_rules)

    @cached_property
    def map(self) -> str:
        return workspace_map(self.workspace) if self.workspace else ""

    def tree(self, skills: Sequence[str], mounts: Mapping[str, Mount]) -> Tree:
        return Tree(self.workspace, mounts, self._hosts, self.skills(skills).folders)

    def skills(self, folders: Sequence[str]) -> Skills:
        return self._skills(*map(str, folders))

    def rules(self, files: Sequence[str], max_bytes: int) -> str:
        return self._rules(max_bytes, *map(str, files))

    def _find_skills(self, *folders: str) -> Skills:
        return find_skills(self.workspace, folders)

    def _load_rules(self, max_bytes: int, *files: str) -> str:
        loaded = preload(self.workspace, files, max_bytes)
        for warning in loaded.warnings:
            log.warning("preload", problem=warning)
        return loaded.text


def _workspace(access: Access, store: Path) -> Workspace | None:
    if access.dir is None:
        return None
    root, allow = Path(access.dir), access.allow
    if not root.is_dir():
        raise UsageError(f"The workspace {root} is not a folder on this machine.")
    if root == store:
        raise UsageError(f"The store cannot be the workspace itself. Use {store}/.jitney.")
    return Workspace(root, writable="write" in allow, secrets="secrets" in allow, hidden=[store])
