"""A source of files as tools see it. Every access goes through here, so all tools agree."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from pathlib import PurePosixPath

from jitney.agents.files.encoding import Encoding
from jitney.agents.files.paths import check_new_path, check_path, missing, spelling
from jitney.agents.files.source import Change, Entry, File, Folder, Other, Source
from jitney.agents.files.text import MAX_BYTES, SOURCE, too_large
from jitney.errors import ToolError


class Mount:
    """A source as it appears in an agent's tree.

    It shows all its files, verbatim, as the store's folders need. A `Workspace` does more.

    A path that is called `real` is one that `resolve`, `follow` or a listing gave.
    """

    def __init__(self, source: Source, *, is_shared: bool = False) -> None:
        self.source = source
        self.is_shared = is_shared
        """Others may write its files, so an agent may replace only what it has seen."""

    @property
    def key(self) -> str:
        """Names what it shows, for caches."""
        return self.source.key

    def resolve(self, path: str, prefix: str = "") -> str:
        """The real path of something that exists. `prefix` goes before paths in the error."""
        if (real := self._existing(path)) is not None:
            return real
        nearby = (item.path for item in islice(self.survey(), 20_000) if type(item) is File)
        raise missing(prefix + path, (prefix + known for known in _with_folders(nearby)))

    def follow(self, path: str) -> str:
        """`resolve` for a path that is spelled rightly. It seeks no near names, so fails fast."""
        real = self._confine(path)
        if not self._exists(real):
            raise missing(path, ())
        return real

    def has(self, path: str) -> bool:
        """There is such a file or folder, and tools may reach it."""
        with suppress(ToolError):
            return self._existing(path) is not None
        return False

    def is_folder(self, real: str) -> bool:
        return type(self.source.stat(real)) is Folder

    def is_binary(self, real: str) -> bool:
        """Its name alone tells that it has no text."""
        return False

    def folder(self, real: str) -> Folder:
        """Where a listing starts."""
        return Folder(real and f"{real}/")

    def children(self, folder: Folder, limit: int | None = None) -> list[Entry]:
        """What lies directly in a folder, in order of path. `limit` bounds the work."""
        return sorted(self.source.entries(folder, limit), key=itemgetter(0))

    def walk(self, folder: str = "") -> Iterator[File]:
        """The files in and under `folder`, in order of path. A link's target comes only once."""
        return (item for item in self.survey(folder) if type(item) is File)

    def survey(self, folder: str = "") -> Iterator[File | Other]:
        """`walk`, with what it passes by."""
        real = self.resolve(folder) if folder else ""
        top = self.source.stat(real)
        pending = [self.folder(real) if top is None or type(top) is Folder else top]
        while pending:
            item = pending.pop()
            if isinstance(item, Folder):
                pending += reversed(self.children(item))
            else:
                yield item

    def text(self, path: str) -> str:
        file = path.removesuffix(SOURCE)
        return self.real_text(self.resolve(file) + path[len(file) :])

    def real_text(self, real: str, encoding: str = "") -> str:
        return self._as_text(real, self.source.read(real.removesuffix(SOURCE)), encoding)

    def real_bytes(self, real: str) -> bytes:
        """The file itself, whatever its kind."""
        return self.source.read(real)

    def texts(self, files: list[File], pattern: str = "") -> Iterator[tuple[str, str | ToolError]]:
        """Each file's path, and its text or why it has none. `pattern` may rule some out."""
        for file, data in self.source.scan(files, pattern):
            try:
                yield (
                    file.path,
                    data if isinstance(data, ToolError) else self._as_text(file.path, data),
                )
            except ToolError as error:
                yield file.path, error

    def encoding(self, real: str, data: bytes) -> Encoding:
        """That in which to write a file that holds `data`."""
        return Encoding("utf-8")

    def destination(self, path: str) -> str:
        """The real path that a write to `path` would change."""
        if (real := self._existing(path)) is None:
            check_new_path(real := self._confine(path.replace("\\", "/")))
            for folder in map(str, PurePosixPath(real).parents[:-1]):
                if type(self.source.stat(folder)) is File:
                    raise ToolError(f"{folder} is a file, so it can hold no other. Rename yours.")
        elif self.is_folder(real):
            raise ToolError(f"{real or '.'} is a folder. Name a file.")
        return real

    def update(self, real: str, change: Change) -> None:
        """Replace or remove a file as `change(old bytes)` says, with no other writer in between."""

        def bounded(old: bytes | None) -> bytes | None:
            if (new := change(old)) and len(new) > MAX_BYTES:
                raise too_large(real, len(new))
            return new

        self.source.update(real, bounded)

    def _as_text(self, real: str, data: bytes, encoding: str = "") -> str:
        return data.decode(errors="surrogatepass")

    def _confine(self, path: str) -> str:
        if (real := self.source.canonical(path)) is None:
            raise ToolError(f"{path} leads outside the workspace. Use a path relative to it.")
        return real

    def _existing(self, path: str) -> str | None:
        reals = map(self._confine, self._spellings(path))
        return next((real for real in reals if self._exists(real)), None)

    def _exists(self, real: str) -> bool:
        """A real path is a link only if it leads in a circle."""
        return self.source.stat(real) not in (None, Other(real, "link"))

    def _spellings(self, path: str) -> Iterator[str]:
        """What `path` may mean, the likeliest first."""
        check_path(path)
        yield path
        if "\\" in path:
            yield (path := path.replace("\\", "/"))
        if not path.isascii():
            known = ""
            for part in self._confine(path).split("/"):
                folder = Folder(known and f"{self._confine(known)}/".lstrip("/"))
                names = sorted(_name_of(entry) for entry in self.source.entries(folder))
                if part not in names:
                    part = next((n for n in names if spelling(n) == spelling(part)), part)
                known = folder.prefix + part
            yield known


def _name_of(entry: Entry) -> str:
    return entry[0].rstrip("/").rpartition("/")[2]


def _with_folders(paths: Iterator[str]) -> list[str]:
    known = set()
    for path in paths:
        while path and path not in known:
            known.add(path)
            path = path.rpartition("/")[0]
    return sorted(known)
