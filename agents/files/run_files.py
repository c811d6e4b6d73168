"""The files that the agents of one run share: the workspace, its map, its rules and skills."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from jitney.agents.files.bucket import Bucket, is_bucket
from jitney.agents.files.disk import Disk
from jitney.agents.files.listing import workspace_map
from jitney.agents.files.mount import Mount
from jitney.agents.files.object_cache import ObjectCache
from jitney.agents.files.rules import Preloaded, preload
from jitney.agents.files.skills import Skills, find_skills
from jitney.agents.files.source import Source
from jitney.agents.files.tree import UPLOADS, Tree
from jitney.agents.files.uploads import NewUploads, Uploads
from jitney.agents.files.workspace import Workspace
from jitney.errors import ToolError, UsageError
from jitney.log import log
from jitney.memory_store.location import cache_folder, make_folder
from jitney.memory_store.run.changes import content_digest
from jitney.memory_store.run.spec import Access
from jitney.memory_store.store import Store


class RunFiles:
    """The workspace, rules and skills of one run.

    Each thing is read once, so that all agents are told the same. Making one blocks.

    `new_uploads` are those of a run that is not in the store yet.
    """

    def __init__(
        self, store: Store, run: str, access: Access, new_uploads: Mapping[str, bytes] = {}
    ) -> None:
        self._access = access
        self._changes = store.record(run).changes
        self._refreshed: dict[str, str] = {}
        """The digest of what `catch_up` last found at each path."""
        self._stored_uploads = store.record(run).uploads
        self.uploads: Source | None = None
        if new_uploads:
            self.uploads = NewUploads(new_uploads)
        elif access.uploads or (store.exists and not self._stored_uploads.is_empty()):
            self.uploads = Uploads(self._stored_uploads)
        self._bucket = _bucket(str(access.dir), store, run) if is_bucket(access.dir) else None
        self._source = self._bucket or (_disk(access.dir, store) if access.dir else self.uploads)
        self.workspace = self._workspace(self._source, access.allow) if self._source else None
        self._skills = cache(self._find_skills)
        self._rules = cache(self._load_rules)

    @cached_property
    def map(self) -> str:
        tree = self.tree()
        text = workspace_map(tree.workspace) if tree.workspace else ""
        if uploads := tree.mounts.get(UPLOADS):
            text += f"\nIn {UPLOADS}: {workspace_map(uploads)}"
        return text

    def find_uploads(self) -> None:
        """Take up the run's first uploads, if a message has brought them. Later trees have them."""
        if self.uploads or self._stored_uploads.is_empty():
            return
        uploads = Uploads(self._stored_uploads)
        if not self._access.dir:
            self._source = uploads
            self.workspace = self._workspace(uploads, self._access.allow)
        self.uploads = uploads
        vars(self).pop("map", None)

    def upload_path(self, name: str) -> str:
        return f"{UPLOADS}/{name}" if self._access.dir else name

    def catch_up(self) -> None:
        """Fetch what the run's other workers wrote to its bucket, which is not listed here yet."""
        if not (self._bucket and "write" in self._access.allow):
            return
        for path, latest in self._changes.latest_digests().items():
            if not path.startswith(f"{UPLOADS}/") and self._refreshed.get(path) != latest:
                with suppress(ToolError):  # a tool that needs the file will report it
                    self._refreshed[path] = content_digest(self._bucket.refresh(path))

    def allowed(self, limit: Sequence[str] | None) -> list[str]:
        """The run's permissions, as far as an agent's own `allow` leaves them."""
        return [name for name in self._access.allow if limit is None or name in limit]

    def tree(
        self,
        skills: Sequence[str] = (),
        mounts: Mapping[str, Mount] = {},
        allow: Sequence[str] | None = None,
    ) -> Tree:
        allowed = self.allowed(allow)
        beside = dict(mounts)
        if self.uploads and self._access.dir:
            beside[UPLOADS] = self._workspace(self.uploads, allowed)
        for name, folder in self.skills(skills).folders.items():
            beside[f"/skills/{name}"] = Workspace.on_disk(folder)
        workspace = self._workspace(self._source, allowed) if self._source else None
        return Tree(workspace, beside, self._access.allow_hosts)

    def skills(self, folders: Sequence[str]) -> Skills:
        return self._skills(*map(str, folders))

    def rules(self, files: Sequence[str], max_bytes: int, allow: Sequence[str] | None) -> Preloaded:
        return self._rules(max_bytes, "secrets" in self.allowed(allow), *map(str, files))

    def _workspace(self, source: Source, allow: Sequence[str]) -> Workspace:
        # The changes are those of the workspace, not of the uploads beside it.
        changes = self._changes if source is self._source else None
        return Workspace(
            source, writable="write" in allow, secrets="secrets" in allow, changes=changes
        )

    def _find_skills(self, *folders: str) -> Skills:
        return find_skills(self.workspace, folders)

    def _load_rules(self, max_bytes: int, secrets: bool, *files: str) -> Preloaded:
        workspace = (
            self._workspace(self._source, ["secrets"] if secrets else []) if self._source else None
        )
        loaded = preload(workspace, files, max_bytes)
        for warning in loaded.warnings:
            log.warning("preload", problem=warning)
        return loaded


def _bucket(url: str, store: Store, run: str) -> Bucket:
    cache = ObjectCache(cache_folder(store.location), url)
    bucket = Bucket(url, cache)
    make_folder(store.folder)
    cache.note_user(run)
    return bucket


def _disk(dir: str, store: Store) -> Disk:
    if not Path(dir).is_dir():
        raise UsageError(f"The workspace {dir} is not a folder on this machine.")
    if Path(dir) == store.folder:
        raise UsageError(f"The store cannot be the workspace itself. Use {dir}/.jitney.")
    return Disk(Path(dir), hidden=[store.folder])
