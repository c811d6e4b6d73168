"""The user's folder. Every access goes through here, so no tool can reach what another cannot."""

import os
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from jitney.agents.files import disk
from jitney.agents.files.paths import check_new_path, check_path, missing, spelling
from jitney.agents.files.patterns import ALWAYS_IGNORED, Rules, is_ignored, parse_ignore
from jitney.agents.files.repository import outer_rules
from jitney.agents.files.secrets import KEY_SUFFIXES, Withheld, holds_key, is_secret
from jitney.agents.files.text import BINARY, SOURCE, as_text, not_text, plain_text, suffix
from jitney.errors import ToolError


class File(NamedTuple):
    path: str
    size: int
    mtime_ns: int


class Folder(NamedTuple):
    """A folder to list: its path with a final slash, and the ignore rules above it, if any hold."""

    prefix: str
    rules: Rules | None


class Other(NamedTuple):
    """What a walk passes by. `why` is ignored, withheld, link, special or unreadable."""

    path: str
    why: str


class Workspace:
    def __init__(
        self,
        root: Path,
        *,
        writable: bool = False,
        secrets: bool = False,
        hidden: Sequence[Path] = (),
    ) -> None:
        self.root = Path(os.path.realpath(root))
        self.writable = writable
        self.secrets = secrets
        self._base = os.path.join(self.root, "")
        inside = (self._relative(os.path.realpath(path)) for path in hidden)
        self._hidden = frozenset(path for path in inside if path)
        self._writing = threading.Lock()

    def resolve(self, path: str) -> str:
        """The real, relative path of something that exists and may be seen."""
        for candidate in self._spellings(path):
            if self._is_visible(real := self._confine(candidate)):
                return real
        self._check_root()
        nearby = islice(self.survey(), 20_000)
        raise missing(path, _with_folders(item.path for item in nearby if type(item) is File))

    def follow(self, link: str) -> str:
        """`resolve` for a path that a listing gave: quick to fail, as it seeks no near names."""
        real = self._confine(link)
        if not self._is_visible(real):
            raise missing(link, ())
        return real

    def is_folder(self, real: str) -> bool:
        return os.path.isdir(self._base + real)

    def walk(self, folder: str = "") -> Iterator[File]:
        """The files in and under `folder`, in order of path. A link's target comes only once."""
        return (item for item in self.survey(folder) if type(item) is File)

    def survey(self, folder: str = "") -> Iterator[File | Other]:
        """`walk`, with what it passes by."""
        self._check_root()
        real = self.resolve(folder) if folder else ""
        if not self.is_folder(real):
            status = disk.status(self._base + real, real)
            yield File(real, status.st_size, status.st_mtime_ns)
            return
        pending: list[File | Folder | Other] = [self.folder(real)]
        while pending:
            item = pending.pop()
            if isinstance(item, Folder):
                pending += reversed(self.children(item))
            else:
                yield item

    def folder(self, real: str) -> Folder:
        """Where a listing starts. To name an ignored folder is to ask for all that it holds."""
        self._check_root()
        rules = self._with_rules(outer_rules(self.root), "", ".git/info/exclude")
        prefix = ""
        for name in filter(None, real.split("/")):
            rules = self._with_rules(rules, prefix)
            prefix += f"{name}/"
            if name in ALWAYS_IGNORED or is_ignored(rules, prefix):
                return Folder(f"{real}/", None)
        all_ignored = real and is_ignored(self._with_rules(rules, prefix), f"{prefix}\x01")
        return Folder(prefix, None if all_ignored else rules)

    def children(self, folder: Folder, limit: int | None = None) -> list[File | Folder | Other]:
        """What lies directly in a folder, in order of path. `limit` bounds the work."""
        prefix, rules = folder
        try:
            with os.scandir(self._base + prefix) as scan:
                entries = {entry.name: entry for entry in islice(scan, limit)}
        except OSError:
            return [Other(prefix or "./", "unreadable")]
        if rules is not None and ".gitignore" in entries:
            rules = self._with_rules(rules, prefix)
        found: list[File | Folder | Other] = []
        for name, entry in entries.items():
            path = prefix + name
            if path in self._hidden:
                continue
            if is_folder := entry.is_dir(follow_symlinks=False):
                path += "/"
            if not self.secrets and is_secret(name):
                found.append(Other(path, "withheld"))
            elif (name in ALWAYS_IGNORED and rules is not None) or (
                rules and is_ignored(rules, path)
            ):
                found.append(Other(path, "ignored"))
            elif is_folder:
                found.append(Folder(path, rules))
            elif entry.is_file(follow_symlinks=False):
                try:
                    status = entry.stat()
                except OSError:
                    found.append(Other(path, "unreadable"))
                else:
                    found.append(File(path, status.st_size, status.st_mtime_ns))
            else:
                found.append(Other(path, "link" if entry.is_symlink() else "special"))
        found.sort()
        return found

    def text(self, path: str) -> str:
        if path.endswith(SOURCE):
            return self.real_text(self.resolve(path.removesuffix(SOURCE)) + SOURCE)
        return self.real_text(self.resolve(path))

    def real_text(self, real: str, encoding: str = "") -> str:
        """`text`, for a path that `resolve` or `walk` gave."""
        file = real.removesuffix(SOURCE)
        if suffix(file) in BINARY:
            raise not_text(file, disk.status(self._base + file, file).st_size)
        data = self.real_bytes(file)
        text = (as_text if file == real else plain_text)(file, data, encoding=encoding)
        if not self.secrets and (holds_key(text) or (encoding and _holds_key(data))):
            raise Withheld(file)
        return text

    def real_bytes(self, real: str) -> bytes:
        return disk.read(self._base + real, real)

    def update(self, path: str, change: Callable[[str, bytes | None], bytes]) -> str:
        """Replace a file with `change(real path, old bytes)` atomically. Gives the real path."""
        if not self.writable:
            raise ToolError(
                "The workspace is read-only. Use /notes, or the user can pass --allow write."
            )
        with self._writing:
            self._check_root()
            reals = [self._confine(candidate) for candidate in self._spellings(path)]
            existing = next((real for real in reals if os.path.exists(self._base + real)), None)
            real = self._confine(path.replace("\\", "/")) if existing is None else existing
            if self._is_hidden(real):
                raise ToolError(f"{path} cannot be written. Choose another path.")
            if existing is None:
                check_new_path(real)
            old = None if existing is None else self.real_bytes(real)
            if old and not self.secrets and _holds_key(old):
                raise Withheld(real)
            disk.replace(self._base + real, real, change(real, old))
        return real

    def withheld(self) -> list[Path]:
        """All that tools may not see, also in ignored folders: for a sandbox to mask."""
        self._check_root()
        found = [path for path in self._hidden if os.path.exists(self._base + path)]
        pending: list[File | Folder | Other] = [] if self.secrets else [Folder("", None)]
        while pending:
            item = pending.pop()
            if isinstance(item, Folder):
                pending += self.children(item)
            elif isinstance(item, Other):
                if item.why == "withheld" and not os.path.islink(self._base + item.path):
                    found.append(item.path)
            elif item.size <= 2**16 and suffix(item.path) in KEY_SUFFIXES:
                with suppress(ToolError):
                    if _holds_key(self.real_bytes(item.path)):
                        found.append(item.path)
        return sorted(self.root / path for path in found)

    def _spellings(self, path: str) -> Iterator[str]:
        """What `path` may mean, the likeliest first."""
        check_path(path)
        yield path
        path = path.replace("\\", "/")
        yield path
        if not path.isascii():
            known = ""
            for part in path.removeprefix(self._base).split("/"):
                with suppress(OSError):
                    names = sorted(os.listdir(self._base + self._confine(known)))
                    if part not in names:
                        part = next((n for n in names if spelling(n) == spelling(part)), part)
                known = os.path.join(known, part or "/")
            yield known

    def _confine(self, path: str) -> str:
        real = self._relative(os.path.realpath(os.path.join(self._base, path)))
        # realpath gives up at a link cycle, and leaves the links after it unresolved.
        if real is None or self._relative(os.path.realpath(self._base + real)) != real:
            raise ToolError(f"{path} leads outside the workspace. Use a path relative to it.")
        named = os.path.normpath(path).removeprefix(self._base)
        parts = f"{real}/{'' if os.path.isabs(named) else named}".split("/")
        if not self.secrets and any(map(is_secret, parts)):
            raise Withheld(path)
        return real

    def _relative(self, absolute: str) -> str | None:
        inside = f"{absolute}/".startswith(self._base)
        return absolute[len(self._base) :] if inside else None

    def _is_visible(self, real: str) -> bool:
        return os.path.exists(self._base + real) and not self._is_hidden(real)

    def _is_hidden(self, real: str) -> bool:
        folded = f"{real}/".casefold()  # some file systems ignore case
        return any(folded.startswith(f"{path}/".casefold()) for path in self._hidden)

    def _with_rules(self, rules: Rules, prefix: str, name: str = ".gitignore") -> Rules:
        path = prefix + name
        with suppress(OSError, ToolError):
            if stat.S_ISREG(os.lstat(self._base + path).st_mode):
                return ((prefix, parse_ignore(plain_text(path, self.real_bytes(path)))), *rules)
        return rules

    def _check_root(self) -> None:
        if not os.path.isdir(self._base):
            raise ToolError(f"The workspace {self.root} is gone. The user must restore it.")


def _holds_key(data: bytes) -> bool:
    return holds_key(data.replace(b"\0", b"").decode("latin-1"))


def _with_folders(paths: Iterator[str]) -> list[str]:
    known = set()
    for path in paths:
        while path and path not in known:
            known.add(path)
            path = path.rpartition("/")[0]
    return sorted(known)
