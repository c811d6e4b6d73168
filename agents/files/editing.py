"""`write` and `edit`. A file keeps its encoding, its newlines and all bytes outside the change."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Protocol
from unicodedata import normalize

from jitney.agents.files import documents
from jitney.agents.files.diff import unified_diff
from jitney.agents.files.encoding import Encoding, byte_size, split_lines, unix_newlines
from jitney.agents.files.mount import Mount
from jitney.agents.files.paths import parents, printable
from jitney.agents.files.source import File, Other
from jitney.agents.files.text import SOURCE, human_size, suffix
from jitney.agents.files.tree import UPLOADS, Tree
from jitney.agents.tool_output import Output, stable_text, version_of
from jitney.errors import ToolError
from jitney.memory_store.run.changes import Changes
from jitney.memory_store.run.edits import FOLDER, NEW_FILE, Edit, Signature, Version

_PRIVATE = ("/notes/", "/findings/", "/outputs/")


class Seen(Protocol):
    """An agent's knowledge of files, which decides whether it may overwrite one."""

    def knows(self, text: str) -> bool:
        """The agent has been shown every line of this text of a file, or wrote it."""


@dataclass
class _Update:
    """One write or edit. `content` may be called again, if another writer was quicker."""

    mount: Mount
    real: str
    prefix: str
    content: Callable[["_Update", bytes | None], bytes | None]
    message: str = ""
    is_known: bool = True
    """The agent knows all of the new text."""
    line: int = 1
    """Where the text that it was given begins."""
    is_raw: bool = False
    """It gives the file's very bytes, which may not be text."""

    @property
    def name(self) -> str:
        return printable(self.prefix + self.real)

    def text(self, data: bytes) -> str:
        return unix_newlines(self.mount.encoding(self.real, data).decode(data))

    def edits(self, old: bytes | None, new: bytes | None) -> Iterator[Edit]:
        """What it does: it makes any folders that a new file lacks, and keeps a file's mode."""
        source = self.mount.source
        mode = NEW_FILE
        if source.root:
            mode = source.mode(self.real) or NEW_FILE
            missing = (folder for folder in parents(self.real) if source.mode(folder) is None)
            yield from (Edit(folder, None, FOLDER) for folder in missing if new is not None)
        sides = (None if data is None else Version(data, mode) for data in (old, new))
        yield Edit(self.prefix + self.real, *sides)


class Editor:
    """The writer of one agent's files.

    Writes to the user's files go in `changes`, as those of `agent`, so that they can be undone.
    """

    def __init__(
        self, tree: Tree, seen: Seen | None = None, changes: Changes | None = None, agent: str = ""
    ) -> None:
        self._tree = tree
        self._seen = seen
        self._in_draft = tree.workspace is not None and tree.workspace.draft is not None
        self._changes = None if self._in_draft else changes
        self._signature = Signature(agent, agent)

    def write(self, path: str, text: str) -> Output:
        return self._apply(self._writing(path, text))

    def edit(self, path: str, old: str, new: str) -> Output:
        return self._apply(self._editing(path, old, new))

    def write_bytes(self, path: str, data: bytes | None) -> Output:
        """Give a file exactly these bytes. None removes a file, or a folder that is empty."""
        if data is None and (folder := self._folder(path)):
            return self._remove_folder(*folder)
        return self._apply(self._writing_bytes(path, data))

    def preview(self, path: str, **arguments: str) -> str:
        """The diff that a write or an edit would make, or nothing if it would fail."""
        plain = Editor(self._tree)  # the agent may yet read the file, earlier in this turn
        plan = plain._writing if "text" in arguments else plain._editing
        return _diff(lambda: plan(path, **arguments))

    def preview_bytes(self, path: str, data: bytes | None) -> str:
        return _diff(lambda: Editor(self._tree)._writing_bytes(path, data))

    def is_through_link(self, path: str) -> bool:
        """The path, or a folder on the way to it, is a link to somewhere else."""
        mount, inner, _ = self._tree.route(path)
        parts = [str(part) for part in (PurePosixPath(inner), *PurePosixPath(inner).parents)]
        return any(mount.source.stat(part) == Other(part, "link") for part in parts)

    def is_private(self, path: str) -> bool:
        """It is in the agent's own folders, /outputs or a draft: none of the user's files."""
        place = self._tree.mounted(path)
        return place[2] in _PRIVATE if place else self._in_draft

    def _writing(self, path: str, text: str) -> _Update:
        def content(update: _Update, old: bytes | None) -> bytes:
            size = f"{len(split_lines(text))} lines, {human_size(byte_size(text))}"
            update.message = f"Wrote {update.name} ({size})."
            encoding = update.mount.encoding(update.real, old or b"")
            if not old:
                return _encode(path, text, encoding)
            if update.text(old) != unix_newlines(text) and not self._knows(update, old):
                raise _unseen(update.name)
            new = _with_newlines(text, encoding.decode(old)) if "\r" not in text else text
            with suppress(UnicodeEncodeError):
                return encoding.mark + new.encode(encoding.codec)
            return _encode(path, new, Encoding("utf-8"))

        if path.endswith("/"):
            raise ToolError(f"{path} is a folder. Name a file.")
        return _Update(*self._destination(path), content)

    def _writing_bytes(self, path: str, data: bytes | None) -> _Update:
        def content(update: _Update, old: bytes | None) -> bytes | None:
            if old:
                update.mount.real_bytes(update.real)  # what is withheld may not be replaced either
            if data is None:
                update.message = f"Removed {update.name}."
                return None
            if old and old != data and not self._knows(update, old):
                raise ToolError(
                    f"{update.name} exists, and you have not read it as it is now. To replace it, "
                    "open it for reading first, or remove it."
                )
            update.message = f"Wrote {update.name} ({human_size(len(data))})."
            return data

        if data is None:
            self._check_no_link(path)
        return _Update(*self._destination(path), content, is_raw=True)

    def _folder(self, path: str) -> tuple[Mount, str, str] | None:
        mount, inner, _ = self._tree.route(path)
        if not (mount.has(inner) and mount.is_folder(real := mount.resolve(inner))):
            return None
        self._check_no_link(path)
        prefix = self._destination(f"{path.rstrip('/')}/file")[2]  # it raises if that is read-only
        return mount, real, prefix

    def _remove_folder(self, mount: Mount, real: str, prefix: str) -> Output:
        if not real:
            raise ToolError("The top folder cannot be removed.")
        with self._recording(prefix) as record:
            record([Edit(prefix + real, FOLDER, None)] if mount.source.root else [])
            mount.source.remove_folder(real)
        return Output(f"Removed {printable(prefix + real)}/.")

    def _check_no_link(self, path: str) -> None:
        if self.is_through_link(path):
            raise ToolError(
                f"{path} leads through a link, so it is not removed. Use its real path."
            )

    def _editing(self, path: str, old: str, new: str) -> _Update:
        def content(update: _Update, data: bytes | None) -> bytes:
            if data is None or suffix(update.real) == ".ipynb":
                raise ToolError(f"{path} cannot be edited in place. Use write.")
            encoding = update.mount.encoding(update.real, data)
            edited, update.line = _splice(path, data, encoding, old, new)
            update.message = f"Edited {update.name} at line {update.line}."
            update.is_known = self._knows(update, data)
            return edited

        if not old:
            raise ToolError("old is empty. Quote the text to replace, or use write.")
        self._tree.locate(path)  # for its near names
        return _Update(*self._destination(path), content)

    def _destination(self, path: str) -> tuple[Mount, str, str]:
        before, dots, _ = path.replace("\\", "/").partition("/../")
        if dots and (left := self._tree.mounted(before)):
            raise ToolError(f"Name a file in {left[2]}, without '..'.")
        mount, inner, prefix = self._tree.route(path)
        if prefix.startswith("/skills/"):
            raise ToolError(f"{prefix} is read-only. Write under /notes.")
        if self._in_draft and prefix == f"{UPLOADS}/":
            raise ToolError(f"{prefix} is read-only in a draft. Write a copy in the workspace.")
        if prefix and (not inner or ".." in path.replace("\\", "/").split("/")):
            raise ToolError(f"Name a file in {prefix}, without '..'.")
        return mount, mount.destination(inner.removesuffix(SOURCE)), prefix

    def _knows(self, update: _Update, data: bytes) -> bool:
        """The agent has seen the text of these bytes, or a program of its own has had them."""
        if not (update.mount.is_shared and self._seen):
            return True
        with suppress(ToolError):
            if self._seen.knows(update.text(data)):
                return True
        return self._seen.knows(stable_text(data))

    def _apply(self, update: _Update) -> Output:
        path = update.prefix + update.real
        made: list[bytes | None] = []
        with self._recording(update.prefix) as record:

            def change(old: bytes | None) -> bytes | None:
                made.append(update.content(update, old))
                record(update.edits(old, made[-1]))
                return made[-1]

            update.mount.update(update.real, change)
        version = ""
        if update.is_known and update.mount.is_shared and (new := made[-1]) is not None:
            with suppress(ToolError):  # it may have written what tools do not show
                version = version_of(stable_text(new) if update.is_raw else update.text(new))
        return Output(update.message, version=version, wrote=(path, update.line))

    @contextmanager
    def _recording(self, prefix: str) -> Iterator[Callable[[Iterable[Edit]], None]]:
        """A function to call before edits are made, so that no crash leaves one unrecorded.

        A second call means that the edits of the first were not made, and so does an error.
        """
        changes = self._changes if prefix in ("", f"{UPLOADS}/") else None
        pending: list[Edit] = []

        def record(edits: Iterable[Edit]) -> None:
            if changes:
                for edit in pending:
                    changes.record_failure(edit, self._signature)
                pending[:] = edits
                for edit in pending:
                    changes.record(edit, self._signature)

        try:
            yield record
        except ToolError:
            record([])
            raise


def _diff(plan: Callable[[], _Update]) -> str:
    with suppress(ToolError):
        update = plan()
        source = update.mount.source
        old = source.read(update.real) if type(source.stat(update.real)) is File else None
        return unified_diff(update.name, old, update.content(update, old))
    return ""


def _unseen(name: str) -> ToolError:
    has_markup = suffix(name) in documents.HTML | documents.KINDS
    return ToolError(
        f"{name} has lines that you have not read, or it has changed since you read it. Read all "
        f"of {name + SOURCE if has_markup else 'it'} before you write it again, or use edit."
    )


def _splice(path: str, data: bytes, encoding: Encoding, old: str, new: str) -> tuple[bytes, int]:
    """`data` with `old` replaced, and the line where that was."""
    body = data[len(encoding.mark) :]
    errors = "surrogatepass" if re.match("utf-(16|32)", encoding.codec) else "surrogateescape"
    try:
        text = body.decode(encoding.codec, errors)
    except UnicodeDecodeError as error:
        raise ToolError(f"{path} is damaged {encoding.codec} text. Use write.") from error
    start, end = _find(path, text, old)
    nearby = text[start:] if re.search("[\r\n]", text[start:]) else text
    replacement = _encode(path, _with_newlines(unix_newlines(new), nearby), encoding)
    # Spliced, since some encodings have two spellings of one character.
    before, through = (len(text[:at].encode(encoding.codec, errors)) for at in (start, end))
    line = unix_newlines(text[:start]).count("\n") + 1
    return encoding.mark + body[:before] + replacement + body[through:], line


def _find(path: str, text: str, old: str) -> tuple[int, int]:
    """Where `old`, as `read` shows it, is in a text that has its own newlines and bad bytes."""
    shown = re.sub("[\udc80-\udcff]", "\ufffd", unix_newlines(text))
    old = re.sub("[\udc80-\udcff]", "\ufffd", unix_newlines(old))
    # A model writes an accented letter in one Unicode form, whichever the file has.
    forms = (old, normalize("NFC", old), normalize("NFD", old))
    old = next((form for form in forms if form in shown), old)
    start = shown.find(old)
    if start < 0:
        raise ToolError(f"old is not in {path}. {_hint(path, shown, old)}")
    if (second := shown.find(old, start + 1)) >= 0:
        lines = " and ".join(str(shown.count("\n", 0, at) + 1) for at in (start, second))
        raise ToolError(f"old occurs more than once, first at lines {lines}. Quote more around it.")

    def unshown(position: int) -> int:
        for pair in re.finditer("\r\n", text):
            if pair.start() >= position:
                break
            position += 1
        return position

    return unshown(start), unshown(start + len(old))


def _hint(path: str, text: str, old: str) -> str:
    if re.match(r"\d+\t", old):
        return "Leave out the line numbers that read adds."
    if "".join(old.split()) in "".join(text.split()):
        return "It differs only in white space: copy it exactly as read shows it."
    if suffix(path) in documents.HTML | {".eml", ".rtf"}:
        return f"Copy it from the markup: read {path}{SOURCE}."
    return "Read the file again, and copy the text exactly."


def _with_newlines(text: str, like: str) -> str:
    newline = re.search("\r\n?|\n", like)
    return text.replace("\n", newline[0]) if newline else text


def _encode(path: str, text: str, encoding: Encoding) -> bytes:
    try:
        return text.encode(encoding.codec)
    except UnicodeEncodeError as error:
        raise ToolError(
            f"{path} is in {encoding.codec}, which has no {text[error.start]!r}. Use another"
            " character."
        ) from error
