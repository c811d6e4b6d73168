"""The user's files as tools see them: documents as text, and no ignored or secret files."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock

from cachetools import LRUCache, cached

from jitney.agents.files import documents
from jitney.agents.files.disk import Disk
from jitney.agents.files.draft import Draft
from jitney.agents.files.encoding import Encoding, detect
from jitney.agents.files.mount import Mount
from jitney.agents.files.patterns import ALWAYS_IGNORED, Rules, is_ignored, parse_ignore
from jitney.agents.files.repository import outer_rules
from jitney.agents.files.secrets import Withheld, has_key, is_secret, is_secret_path
from jitney.agents.files.source import Entry, File, Folder, Other, Source
from jitney.agents.files.text import (
    BINARY,
    MAX_BYTES,
    SOURCE,
    as_text,
    not_text,
    plain_text,
    suffix,
    too_large,
)
from jitney.agents.redaction import holds_key
from jitney.errors import ToolError
from jitney.memory_store.run.changes import Changes

_PACKAGES = frozenset({"node_modules", "site-packages"})
_KEY_SUFFIXES = frozenset({"", ".asc", ".json", ".key", ".p8", ".pem", ".txt", ".yaml", ".yml"})


class Workspace(Mount):
    """The user's files. `changes` has what the run's agents have written to them."""

    def __init__(
        self,
        source: Source,
        *,
        writable: bool = False,
        secrets: bool = False,
        changes: Changes | None = None,
    ) -> None:
        super().__init__(source, is_shared=True)
        self.root = source.root
        self.draft = source if isinstance(source, Draft) else None
        self.writable = writable
        self.secrets = secrets
        self._changes = changes
        self._name = self.root.name if self.root else ""

    @classmethod
    def on_disk(
        cls,
        root: Path,
        *,
        writable: bool = False,
        secrets: bool = False,
        hidden: Sequence[Path] = (),
    ) -> "Workspace":
        return cls(Disk(root, hidden), writable=writable, secrets=secrets)

    @property
    def key(self) -> str:
        return f"{self.source.key}\0{self.secrets}"

    @property
    def has_rules(self) -> bool:
        """It is a folder. Uploads and buckets hold other people's files, which are only data."""
        return self.root is not None

    def rules_text(self, path: str) -> str:
        """The text of a rules file or a skill, without what the run's agents wrote to it."""
        if self.draft:
            users = Workspace(self.draft.bottom, secrets=self.secrets, changes=self._changes)
            if not users.has(path):
                raise ToolError(f"{path} was written by an agent of this run.")
            return users.rules_text(path)
        real = self.resolve(path)
        change = self._changes.of(real) if self._changes else None
        if change is None or not change.is_runs_work(self.source.version(real)):
            return self.real_text(real)
        if not (change.original and change.original.is_file):
            raise ToolError(f"{real} was written by an agent of this run.")
        return self._as_text(real, change.original.data)

    def through(self, draft: Source, writable: bool) -> "Workspace":
        """The same workspace, as a draft of it shows it."""
        return Workspace(draft, writable=writable, secrets=self.secrets, changes=self._changes)

    def is_binary(self, real: str) -> bool:
        return suffix(real) in BINARY

    def folder(self, real: str) -> Folder:
        """To name an ignored folder is to ask for all that it holds."""
        rules = self._outer_rules()
        prefix = ""
        for name in filter(None, real.split("/")):
            rules = self._with_rules(rules, prefix)
            prefix += f"{name}/"
            if name in ALWAYS_IGNORED or is_ignored(rules, prefix):
                return Folder(f"{real}/", None)
        all_ignored = real and is_ignored(self._with_rules(rules, prefix), f"{prefix}\x01")
        return Folder(prefix, None if all_ignored else rules)

    def ignore_rules(self, prefix: str = "", above: Rules | None = None) -> Rules:
        """The rules that hold in the folder `prefix`. `above` are those of its parent, if any."""
        return self._with_rules(self._outer_rules() if above is None else above, prefix)

    def children(self, folder: Folder, limit: int | None = None) -> list[Entry]:
        entries = super().children(folder, limit)
        rules = folder.rules
        start = len(folder.prefix)
        names = [entry[0][start:].rstrip("/") for entry in entries]
        if rules is not None and ".gitignore" in names:
            rules = self._with_rules(rules, folder.prefix)
        parent = folder.prefix.removesuffix("/").rpartition("/")[2] or self._name
        always = () if rules is None else ALWAYS_IGNORED
        for at, name in enumerate(names):
            entry = entries[at]
            if not self.secrets and is_secret(parent, name):
                entries[at] = Other(entry[0], "withheld")
            elif name in always or (rules and is_ignored(rules, entry[0])):
                entries[at] = Other(entry[0], "ignored")
            elif type(entry) is Folder:
                entries[at] = Folder(entry.prefix, rules, entry.files)
        return entries

    def real_text(self, real: str, encoding: str = "") -> str:
        file = real.removesuffix(SOURCE)
        if self.is_binary(file) and type(found := self.source.stat(file)) is File:
            raise not_text(file, found.size)
        return super().real_text(real, encoding)

    def real_bytes(self, real: str) -> bytes:
        """A file as it is saved, unless its text is withheld."""
        data = self.source.read_large(real)
        if not self.secrets:
            if has_key(data):
                raise Withheld(real)
            if suffix(real) == ".gz" and data.startswith(b"\x1f\x8b"):
                text = ""
                with suppress(ToolError):
                    text = as_text(real, data)
                if holds_key(text):
                    raise Withheld(real)
        return data

    def encoding(self, real: str, data: bytes) -> Encoding:
        if suffix(real) in BINARY | documents.NEVER_TEXT or data.startswith(b"%PDF-"):
            raise ToolError(f"{real} is not a plain text file. Write to one, such as a .md file.")
        if (encoding := detect(data)) is None:
            raise not_text(real, len(data), data)
        if not self.secrets and has_key(data):
            raise Withheld(real)
        return encoding

    def destination(self, path: str) -> str:
        if not self.writable:
            raise ToolError(
                "The workspace is read-only. Use /notes, or the user can pass --allow write."
            )
        return super().destination(path)

    def withheld(self, prefix: str = "", *, deep: bool = True) -> list[str]:
        """All in a folder that tools may not see, even if it is ignored: for a sandbox to mask."""
        found = []
        pending = [] if self.secrets else self.children(Folder(prefix))
        while pending:
            item = pending.pop()
            if isinstance(item, Folder):
                pending += self.children(item) if deep else []
            elif isinstance(item, Other):
                is_link = self.source.stat(item.path) == (item.path, "link")
                if item.why in ("withheld", "special") and not is_link:  # a socket leads outside
                    found.append(item.path)
            elif _may_hold_key(self, item):
                found.append(item.path)
        return found

    def _as_text(self, real: str, data: bytes, encoding: str = "") -> str:
        file = real.removesuffix(SOURCE)
        if len(data) > MAX_BYTES:
            raise too_large(file, len(data))
        text = (as_text if file == real else plain_text)(file, data, encoding=encoding)
        if not self.secrets and (holds_key(text) or (encoding and has_key(data))):
            raise Withheld(file)
        return text

    def _confine(self, path: str) -> str:
        real = super()._confine(path)
        named = os.path.normpath(path).removeprefix(f"{self.root}/")
        named = "" if os.path.isabs(named) else named
        is_top_secret = is_secret(self._name, real.partition("/")[0])
        if not self.secrets and (is_secret_path(real) or is_secret_path(named) or is_top_secret):
            raise Withheld(path)
        return real

    def _outer_rules(self) -> Rules:
        outer = outer_rules(self.root) if self.root else ()
        return self._with_rules(outer, "", ".git/info/exclude")

    def _with_rules(self, rules: Rules, prefix: str, name: str = ".gitignore") -> Rules:
        path = prefix + name
        with suppress(ToolError):
            if type(self.source.stat(path)) is File:
                return ((prefix, parse_ignore(plain_text(path, self.source.read(path)))), *rules)
        return rules


def _may_hold_key(workspace: Workspace, file: File) -> bool:
    ending = suffix(file.path)
    if file.size > MAX_BYTES or (ending in BINARY and ending != ".pyc"):
        return False
    # The code of installed packages is public, and to mask its sample keys would break it.
    if ending not in _KEY_SUFFIXES and not _PACKAGES.isdisjoint(file.path.split("/")):
        return False
    try:
        return _holds_key(workspace, file)
    except ToolError:
        return True  # it could not be checked, and a command could make it readable


@cached(LRUCache(2**18), key=lambda workspace, file: (workspace.source.key, file), lock=Lock())
def _holds_key(workspace: Workspace, file: File) -> bool:
    """Each command of a shell asks about every file, so one is read again only if it changes."""
    try:
        workspace.real_bytes(file.path)
    except Withheld:
        return True
    return False
