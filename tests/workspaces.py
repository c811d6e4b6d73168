"""The three kinds of workspace, as their owner sets them up and looks into them."""

import uuid

from support import SPEC, store_of

from jitney.agents.files.bucket import Bucket
from jitney.agents.files.object_cache import ObjectCache
from jitney.agents.files.uploads import Uploads
from jitney.agents.files.workspace import Workspace

KINDS = ("folder", "uploads", "s3")


def of_kind(kind, root, request):
    if kind == "uploads":
        return InUploads(store_of(request.getfixturevalue("runtime")))
    return InFolder(root) if kind == "folder" else InBucket(request.getfixturevalue("s3"), root)


def as_bytes(files):
    return {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}


class InFolder:
    def __init__(self, root):
        self.root = root

    def fill(self, files):
        for path, data in as_bytes(files).items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_bytes(data)

    def contents(self):
        files = (file for file in self.root.rglob("*") if file.is_file())
        return {str(file.relative_to(self.root)): file.read_bytes() for file in files}

    def options(self, files):
        """Those of a new run that has these files."""
        self.fill(files)
        return {"dir": self.root}

    def workspace(self, **settings):
        return Workspace.on_disk(self.root, **settings)


class InUploads:
    def __init__(self, store):
        self.store = store
        self.id = uuid.uuid4().hex

    @property
    def stored(self):
        if not self.store.find(self.id):
            self.store.create(self.id, "agent", SPEC, {})
        return self.store.record(self.id).uploads

    def fill(self, files):
        stored = self.stored
        with stored.scope.write():
            for path, data in as_bytes(files).items():
                stored.write(path, data)

    def contents(self):
        return {row["path"]: self.stored.read(row["path"]) for row in self.stored.listing()}

    def options(self, files):
        self.id = uuid.uuid4().hex
        return {"files": files, "id": self.id}

    def workspace(self, **settings):
        return Workspace(Uploads(self.stored), **settings)


class InBucket:
    def __init__(self, server, cache):
        self.server = server
        self.url = server.fill({})
        self.cache = cache

    def fill(self, files):
        self.server.fill(files, self.url)

    def contents(self):
        store = self.server.store(self.url)
        paths = (meta["path"] for meta in store.list().collect())
        return {path: bytes(store.get(path).bytes()) for path in paths}

    def options(self, files):
        self.fill(files)
        return {"dir": self.url}

    def workspace(self, **settings):
        cache = ObjectCache(self.cache, self.url)
        cache.note_user("run")
        return Workspace(Bucket(self.url, cache), **settings)
