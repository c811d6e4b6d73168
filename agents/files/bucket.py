"""A prefix in object storage, as a source of files. Credentials come from the environment."""

import re
import threading
import time
from bisect import insort
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from jitney.agents.files.object_cache import ObjectCache
from jitney.agents.files.source import (
    MAX_OPENED_BYTES,
    Change,
    Entry,
    File,
    FlatSource,
    Scanned,
    attempt,
    no_file,
)
from jitney.agents.files.text import MAX_BYTES, too_large
from jitney.agents.redaction import without_secrets
from jitney.errors import ToolError, UsageError
from jitney.extras import require
from jitney.memory_store.run.edits import FOLDER, NEW_FILE, Version

if TYPE_CHECKING:
    from obstore import Attributes, ObjectMeta

MAX_OBJECTS = 1_000_000
LISTING_SECONDS = 30.0
"""How long a listing is used, or ten times as long as it took, if that is longer."""
DOWNLOADS = 16
"""At once."""
WRITE_ATTEMPTS = 20


class _Object(NamedTuple):
    """An object as it was downloaded."""

    data: bytes
    meta: "ObjectMeta"
    attributes: "Attributes"
    """Its content type, cache control and metadata, which a put drops unless it repeats them."""


def is_bucket(dir: object) -> bool:
    return isinstance(dir, str) and re.match(r"[a-z][a-z\d+]*://", dir) is not None


def checked_url(url: str) -> str:
    """The URL as it is stored, which must hold no secret."""
    parts = urlsplit(url)
    if parts.scheme == "file":
        raise UsageError("Give a folder on this machine as its path, with no file://.")
    if parts.query or re.match(r"[^:]*://[^/]*:.*@", url):
        raise UsageError(
            "A workspace's URL is stored, so it may hold no password or query. Give credentials "
            "in the environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if "#" in url:
        raise UsageError("A # would end the workspace's URL. Write it as %23.")
    return url.rstrip("/")


class Bucket(FlatSource):
    """The source of the objects under a bucket's URL.

    Making one raises UsageError if the bucket cannot be listed.
    """

    def __init__(self, url: str, cache: ObjectCache) -> None:
        require("obstore", "s3")
        from obstore.store import from_url

        self.url = url
        self.key = f"bucket\0{url}"
        self._cache = cache
        self._listing = threading.RLock()
        self._writing = threading.Lock()
        self._files: list[File] = []
        self._objects: dict[str, tuple[File, str | None]] = {}
        """Each file, and its etag."""
        self._expires = 0.0
        retries: Any = {"max_retries": 5, "retry_timeout": timedelta(seconds=30)}
        try:
            with self._reporting("opened"):
                self._store = from_url(url, retry_config=retries)
            self.files()
        except ToolError as error:
            raise UsageError(str(error)) from error

    def files(self) -> list[File]:
        with self._listing:
            if (began := time.monotonic()) > self._expires:
                self._objects = self._list()
                self._files = sorted(file for file, _ in self._objects.values())
                now = time.monotonic()
                self._expires = now + max(LISTING_SECONDS, 10 * (now - began))
            return self._files

    def stat(self, path: str) -> Entry | None:
        found = super().stat(path)
        if type(found) is File and not found.size and not self._is_object(path):
            self._note(path, None, None)
            return None
        return found

    def _is_object(self, path: str) -> bool:
        """A folder with no files may be listed, and even downloaded, as an empty object."""
        with self._reporting("read", path), suppress(FileNotFoundError):
            self._store.head(path)
            return True
        return False

    def read(self, path: str) -> bytes:
        return self._read(path, MAX_BYTES)

    def read_large(self, path: str) -> bytes:
        return self._read(path, MAX_OPENED_BYTES)

    def _read(self, path: str, limit: int) -> bytes:
        self.files()
        file, etag = self._objects.get(path, (None, None))
        if file is None:
            raise no_file(path)
        if file.size > limit:
            raise too_large(path, file.size, limit)
        if not file.size:
            return b""
        if etag and (data := self._cache.get(path, etag)) is not None:
            return data
        if (found := self._download(path, limit)) is None:
            raise ToolError(f"{path} has been deleted.")
        return found.data

    def refresh(self, path: str) -> bytes | None:
        """The object as it is now, whatever the listing said. None if there is none."""
        found = self._download(path)
        return found.data if found else None

    def version(self, path: str) -> Version | None:
        if self.mode(path) == FOLDER.mode:
            return FOLDER
        return None if (data := self.refresh(path)) is None else Version(data, NEW_FILE)

    def scan(self, files: list[File], pattern: str = "") -> Scanned:
        with ThreadPoolExecutor(DOWNLOADS, "jitney-bucket") as pool:
            for batch in _batches(files):
                paths = [file.path for file in batch]
                yield from zip(batch, pool.map(partial(attempt, self.read), paths), strict=True)

    def update(self, path: str, change: Change) -> None:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        with self._writing:
            for _ in range(WRITE_ATTEMPTS):
                old = self._download(path)
                new = change(old.data if old else None)
                with (
                    self._reporting("written", path),
                    suppress(AlreadyExistsError, PreconditionError),
                ):
                    return self._replace(path, new, old)
        raise ToolError(f"{path} keeps changing, so it was not written. Try again.")

    def _replace(self, path: str, data: bytes | None, old: _Object | None) -> None:
        """Raises if the object is no longer `old`. A delete cannot be made to check that."""
        if data is None:
            if old:
                self._store.delete(path)
            return self._note(path, None, None)
        mode: Any = "create"
        if old:  # obstore gives None for a bucket without versions, and does not take it back
            mode = {key: value for key in ("e_tag", "version") if (value := old.meta.get(key))}
        attributes = old.attributes if old else None
        put = self._store.put(path, data, mode=mode, attributes=attributes, use_multipart=False)
        etag = put["e_tag"]
        if etag:
            self._cache.put(path, etag, data)
        self._note(path, File(path, len(data), time.time_ns()), etag)

    def _download(self, path: str, limit: int = MAX_BYTES) -> _Object | None:
        """The object as it is now. If the listing is behind, it is brought up to date."""
        listed = self._objects.get(path)
        found = file = etag = None
        with self._reporting("read", path), suppress(FileNotFoundError):
            result = self._store.get(path)
            meta = result.meta
            if meta["size"] > limit:
                raise too_large(path, meta["size"], limit)
            if meta["size"] or self._is_object(path):
                attributes = result.attributes  # before the bytes, which use the result up
                found = _Object(bytes(result.bytes()), meta, attributes)
                file = _file(meta)._replace(path=path)
                etag = meta["e_tag"]
        if etag and found:
            self._cache.put(path, etag, found.data)
        with self._listing:
            if self._objects.get(path) == listed:  # else a write has overtaken the download
                self._note(path, file, etag)
        return found

    def _note(self, path: str, file: File | None, etag: str | None) -> None:
        with self._listing:
            if self._objects.get(path, (None, None))[1] == etag:
                return
            # A new list, as other threads may be reading the old one.
            self._files = [other for other in self._files if other.path != path]
            if file:
                insort(self._files, file)
                self._objects[path] = file, etag
            else:
                self._objects.pop(path, None)

    def _list(self) -> dict[str, tuple[File, str | None]]:
        found: dict[str, tuple[File, str | None]] = {}
        with self._reporting("listed"):
            for page in self._store.list(chunk_size=1000):
                found |= {meta["path"]: (_file(meta), meta["e_tag"]) for meta in page}
                if len(found) > MAX_OBJECTS:
                    raise ToolError(
                        f"{self.url} has over {MAX_OBJECTS:,} objects. Give a longer prefix."
                    )
        # Consoles make a folder as an empty object, which obstore lists without its slash.
        folders = {path[: m.start()] for path in found for m in re.finditer("/", path)} | {""}
        return {path: one for path, one in found.items() if one[0].size or path not in folders}

    @contextmanager
    def _reporting(self, verb: str, path: str = "") -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            name = f"{self.url}/{path}" if path else f"The workspace {self.url}"
            raise ToolError(f"{name} cannot be {verb}: {_cause(error)}") from error


def _file(meta: "ObjectMeta") -> File:
    return File(meta["path"], meta["size"], int(meta["last_modified"].timestamp() * 1e9))


def _batches(files: list[File]) -> Iterator[list[File]]:
    """As many as may be in memory together."""
    batch = []
    size = 0
    for file in files:
        batch.append(file)
        if (size := size + file.size) > MAX_BYTES or len(batch) == 16 * DOWNLOADS:
            yield batch
            batch = []
            size = 0
    yield batch


def _cause(error: Exception) -> str:
    """obstore gives the service's answer only as text."""
    text = " ".join(without_secrets(str(error)).partition("Debug source:")[0].split())
    if "BadScheme" in str(error):
        return "the endpoint is plain http://. Use https://, or set AWS_ALLOW_HTTP=true."
    if re.search("NoSuchBucket|ContainerNotFound|404 Not Found", text):
        return "there is no such bucket. Check its name and the endpoint."
    if re.search("403 Forbidden|401 Unauthorized", text):
        return "access is denied. Check the credentials in the environment, and what they may do."
    if key := re.search(r'invalid path.*?Path "(.*?)"', text):
        return (
            f"the key {key[1]!r:.200} is no path, as it has a control character, or a part that "
            "is empty, '.' or '..'. Rename that object, or give a prefix without it."
        )
    return (
        f"{text:.300}. Check the URL, and the endpoint, region and credentials in the environment."
    )
