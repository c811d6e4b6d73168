"""The store's folders, as sources of files: /findings, /notes, /history and /memories."""

from jitney.agents import sizes
from jitney.agents.context import events
from jitney.agents.context.outputs import OUTPUTS, outputs_mount
from jitney.agents.context.policy import Room
from jitney.agents.context.view import View
from jitney.agents.files.mount import Mount
from jitney.agents.files.run_files import RunFiles
from jitney.agents.files.source import Change, Entry, File, FlatSource, Folder, Scanned, no_file
from jitney.agents.files.stored import stored_file, stored_key
from jitney.agents.files.tree import Tree
from jitney.errors import ToolError
from jitney.memory_store.codec import encode
from jitney.memory_store.run.files import StoredFolder
from jitney.memory_store.run.journals import Journals, StoredEvent
from jitney.memory_store.run.record import Record

PLAN = "plan.md"
MAX_FILE_CHARACTERS = 5_000_000


class Files(FlatSource):
    """A folder that takes any write."""

    def __init__(self, folder: StoredFolder) -> None:
        self.folder = folder
        self.key = stored_key(folder.key)

    def files(self) -> list[File]:
        return [*map(stored_file, self.folder.listing())]

    def stat(self, path: str) -> Entry | None:
        return next(map(stored_file, self.folder.listing(path)), None) or super().stat(path)

    def read(self, path: str) -> bytes:
        if (text := self.folder.read(path)) is None:
            raise no_file(path)
        return encode(text)

    def scan(self, files: list[File], pattern: str = "") -> Scanned:
        by_path = {file.path: file for file in files}
        return ((by_path[path], encode(text)) for path, text in self.folder.scan([*by_path]))

    def update(self, path: str, change: Change) -> None:
        def checked(old: str | None) -> str | None:
            if (data := change(None if old is None else encode(old))) is None:
                self.check(path, "")
                return None
            try:
                new = data.decode(errors="surrogatepass")
            except UnicodeDecodeError:
                raise ToolError(
                    f"{path} is in a folder that holds only text in UTF-8. Save JSON or base64."
                ) from None
            if len(new) > MAX_FILE_CHARACTERS:
                raise ToolError(f"A file holds up to {MAX_FILE_CHARACTERS:,} characters. Split it.")
            self.check(path, new)
            return new

        self.folder.update(path, checked)

    def check(self, path: str, new: str) -> None:
        """Raise ToolError to refuse a write."""


class Findings(Files):
    """The folder /findings, in which an agent may write only its `own` file."""

    def __init__(self, folder: StoredFolder, own: str | None) -> None:
        super().__init__(folder)
        self.own = own

    def check(self, path: str, new: str) -> None:
        if path != self.own:
            instead = f"/findings/{self.own} or /notes" if self.own else "/notes"
            raise ToolError(f"Only its own sub-agent writes a finding. Write to {instead}.")


class Notes(Files):
    """The folder /notes, which keeps the plan small enough to stay in the context."""

    def __init__(self, folder: StoredFolder, view: View) -> None:
        super().__init__(folder)
        self.view = view

    def check(self, path: str, new: str) -> None:
        room = Room.of(self.view).plan
        if path == PLAN and sizes.tokens(new) > room:
            raise ToolError(
                f"plan.md stays in your context, so it holds about {2 * room:,} bytes. "
                "Move the detail to other notes, and name them in the plan."
            )


class HistoryFiles(FlatSource):
    """The journal, one file an event. Nothing is copied."""

    def __init__(self, journals: Journals, agent: str) -> None:
        self.journals = journals
        self.agent = agent
        self.key = stored_key(f"{journals.scope.run}/history/{agent}")

    def files(self) -> list[File]:
        return sorted(
            File(events.file_name(row["seq"], row["kind"]), row["size"], int(row["time"] * 1e9))
            for row in self.journals.listing(self.agent)
        )

    def stat(self, path: str) -> Entry | None:
        if not path:
            return Folder("")
        stored = self._event(path)
        return stored and File(path, len(_content(stored)), int(stored.time * 1e9))

    def read(self, path: str) -> bytes:
        if not (stored := self._event(path)):
            raise no_file(path)
        return _content(stored)

    def scan(self, files: list[File], pattern: str = "") -> Scanned:
        by_path = {file.path: file for file in files}
        first = min((int(path.partition("-")[0]) for path in by_path), default=None)
        for stored in self.journals.read(self.agent, first) if first else ():
            if file := by_path.get(events.file_name(stored.seq, stored.kind)):
                yield file, _content(stored)

    def update(self, path: str, change: Change) -> None:
        raise ToolError("/history is read-only. Write to /notes.")

    def _event(self, path: str) -> StoredEvent | None:
        number = path.partition("-")[0]
        is_seq = number.isascii() and number.isdigit() and len(number) < 10
        stored = self.journals.at(self.agent, int(number)) if is_seq else None
        return stored if stored and path == events.file_name(stored.seq, stored.kind) else None


def run_tree(files: RunFiles, record: Record) -> Tree:
    """The files of a run as a step sees them: all but those that are one agent's own."""
    files.find_uploads()
    findings = Mount(Findings(record.findings, None))
    outputs = outputs_mount(record.outputs, "", files.allowed(None))
    return files.tree(mounts={"/findings": findings, OUTPUTS: outputs})


def _content(stored: StoredEvent) -> bytes:
    return encode(events.as_file(events.revive(stored.kind, stored.data)))
