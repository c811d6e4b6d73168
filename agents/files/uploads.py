"""The files that come with a run. They are stored with it, so every worker has them."""

import hashlib
import os
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from jitney.agents.files.paths import MAX_PATH, check_new_path, printable, spelling
from jitney.agents.files.source import Change, Entry, File, FlatSource, Folder, no_file
from jitney.agents.files.stored import stored_file, stored_key
from jitney.agents.files.text import human_size
from jitney.errors import ToolError, UsageError
from jitney.memory_store.codec import digest
from jitney.memory_store.run.uploads import StoredUploads

MAX_FILES = 10_000
MAX_FILE_BYTES = 256 * 2**20
MAX_TOTAL_BYTES = 2**30
_INSTEAD = "Put them in a bucket or a folder, and give that as dir=."

Upload: TypeAlias = bytes | str | os.PathLike[str]
"""A file's content, its text, or where it is."""


class Uploads(FlatSource):
    """The source of a run's uploads."""

    def __init__(self, stored: StoredUploads) -> None:
        self.stored = stored
        self.key = stored_key(f"{stored.scope.run}/uploads")

    def files(self) -> list[File]:
        return [*map(stored_file, self.stored.listing())]

    def stat(self, path: str) -> Entry | None:
        if printable(path) != path:
            return None
        if not path:
            return Folder("")
        if rows := self.stored.listing(path):
            return stored_file(rows[0])
        return Folder(f"{path}/") if self.stored.has_folder(path) else None

    def read(self, path: str) -> bytes:
        if (data := self.stored.read(path)) is None:
            raise no_file(path)
        return data

    def update(self, path: str, change: Change) -> None:
        self.stored.update(path, change)


class NewUploads(FlatSource):
    """Uploads that are not stored yet, so that a run can be checked before it is created."""

    key = ""

    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self._contents = contents
        self._files = sorted(File(path, len(data), 0) for path, data in contents.items())

    def files(self) -> list[File]:
        return self._files

    def read(self, path: str) -> bytes:
        if path not in self._contents:
            raise no_file(path)
        return self._contents[path]

    def update(self, path: str, change: Change) -> None:
        raise ToolError("The run has not begun.")


def checked_uploads(files: Mapping[str, Upload]) -> dict[str, bytes]:
    """The content of each file, by its canonical name. Sizes are checked before any is read."""
    if not isinstance(files, Mapping):
        raise UsageError("files maps names to contents, as in files={'a.pdf': data}.")
    _check_count(len(files))
    named = _named(files)
    try:
        sizes = {name: _size(name, upload) for name, upload in named.items()}
        check_all_fit(sizes)
        return {name: _content(upload) for name, upload in named.items()}
    except OSError as error:
        raise UsageError(
            f"The upload {error.filename} cannot be read: {error.strerror}."
        ) from error


def check_all_fit(sizes: Mapping[str, int]) -> None:
    """Raise unless one run may have uploads of these sizes."""
    _check_count(len(sizes))
    for name, size in sizes.items():
        if size > MAX_FILE_BYTES:
            limit = human_size(MAX_FILE_BYTES)
            raise UsageError(f"The upload {name} has {human_size(size)}; the limit is {limit}.")
    if (total := sum(sizes.values())) > MAX_TOTAL_BYTES:
        limit = human_size(MAX_TOTAL_BYTES)
        raise UsageError(f"The uploads have {human_size(total)}; the limit is {limit}. {_INSTEAD}")


def _check_count(count: int) -> None:
    if count > MAX_FILES:
        raise UsageError(f"A run takes up to {MAX_FILES:,} uploads, not {count:,}. {_INSTEAD}")


def fingerprint(contents: Mapping[str, bytes]) -> str:
    each = {name: hashlib.sha256(data).hexdigest() for name, data in contents.items()}
    return digest(each) if each else ""


def _named(files: Mapping[str, Upload]) -> dict[str, Upload]:
    named: dict[str, Upload] = {}
    for given, upload in files.items():
        if (name := _name(given)) in named:
            raise UsageError(f"Two uploads are named {name}. Give each its own name.")
        named[name] = upload
    for name in named:
        if folder := next((up for up in map(str, Path(name).parents) if up in named), None):
            raise UsageError(f"The upload {folder} is also the folder of {name}. Rename one.")
    return named


def _name(given: object) -> str:
    problem = f"{given!r:.80} cannot be an upload's name."
    path = given.replace("\\", "/") if isinstance(given, str) else ""
    parts = path.split("/")
    if not parts[0] or parts[-1] in ("", ".") or ".." in parts or len(path) > MAX_PATH:
        raise UsageError(f"{problem} Use a relative path with no '..', such as 'docs/a.pdf'.")
    try:
        check_new_path(path)
    except ToolError as error:
        raise UsageError(f"{problem} {error}") from None
    return spelling(posixpath.normpath(path))


def _size(name: str, upload: object) -> int:
    if isinstance(upload, os.PathLike):
        if os.path.exists(upload) and not os.path.isfile(upload):
            raise UsageError(f"The upload {upload} is not a file. Give a folder as dir=.")
        return os.path.getsize(upload)
    if isinstance(upload, str | bytes | bytearray | memoryview):
        return len(_content(upload))
    raise UsageError(
        f"The upload {name} is a {type(upload).__name__}. Give its bytes, its text, or a Path."
    )


def _content(upload: Upload | bytearray | memoryview) -> bytes:
    if isinstance(upload, os.PathLike):
        return Path(upload).read_bytes()
    return upload.encode(errors="replace") if isinstance(upload, str) else bytes(upload)
