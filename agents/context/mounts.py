"""The store's folders, as an agent's tools see them."""

from collections.abc import Callable, Iterator

from jitney.agents import sizes
from jitney.agents.context import events
from jitney.agents.context.policy import Room
from jitney.agents.context.view import View
from jitney.agents.files.mount import Entry
from jitney.errors import ToolError
from jitney.memory_store.run.files import StoredFolder
from jitney.memory_store.run.journals import Journals

PLAN = "plan.md"
MAX_FILE_CHARACTERS = 5_000_000


class Files:
    """A folder that takes any write."""

    def __init__(self, folder: StoredFolder) -> None:
        self.folder, self.key = folder, folder.key

    def entries(self) -> list[Entry]:
        return [Entry(**row) for row in self.folder.listing()]

    def read(self, path: str) -> str | None:
        return self.folder.read(path)

    def scan(self) -> Iterator[tuple[str, str]]:
        return self.folder.scan()

    def update(self, path: str, change: Callable[[str | None], str]) -> None:
        def checked(old: str | None) -> str:
            new = change(old)
            if len(new) > MAX_FILE_CHARACTERS:
                raise ToolError(f"A file holds up to {MAX_FILE_CHARACTERS:,} characters. Split it.")
            self.check(path, old or "", new)
            return new

        self.folder.update(path, checked)

    def check(self, path: str, old: str, new: str) -> None:
        """Raise ToolError to refuse a write."""


class Findings(Files):
    def __init__(self, folder: StoredFolder, own: str | None) -> None:
        super().__init__(folder)
        self.own = own

    def check(self, path: str, old: str, new: str) -> None:
        if path != self.own:
            instead = f"/findings/{self.own} or /notes" if self.own else "/notes"
            raise ToolError(f"Only its own sub-agent writes a finding. Write to {instead}.")


class Notes(Files):
    def __init__(self, folder: StoredFolder, view: View) -> None:
        super().__init__(folder)
        self.view = view

    def check(self, path: str, old: str, new: str) -> None:
        room = Room.of(self.view).plan
        if path == PLAN and sizes.tokens(new) > room:
            raise ToolError(
                f"plan.md stays in your context, so it holds about {2 * room:,} bytes. "
                "Move the detail to other notes, and name them in the plan."
            )


class Memories(Files):
    """Other runs write here too, so an agent may drop only lines that it has seen."""

    def __init__(self, folder: StoredFolder, journals: Journals, agent: str) -> None:
        super().__init__(folder)
        self.journals, self.agent = journals, agent

    def check(self, path: str, old: str, new: str) -> None:
        unseen = set(old.splitlines()) - set(new.splitlines())
        for text in self._seen_of(f"/memories/{path}") if unseen else ():
            unseen = {line for line in unseen if line not in text}
        if unseen:
            raise ToolError(
                f"/memories/{path} has lines that you have not read; another run may have added "
                "them. Read it, then write it again with them."
            )

    def _seen_of(self, path: str) -> Iterator[str]:
        """What the agent was shown of a file, and what it has itself said about it."""
        for stored in self.journals.read(self.agent):
            event = events.revive(stored.kind, stored.data)
            if isinstance(event, events.Returned) and any(span[0] == path for span in event.shown):
                yield event.text
            elif isinstance(event, events.Replied) and path in (text := events.as_file(event)):
                yield text


class History:
    """The journal, one file an event. Nothing is copied."""

    def __init__(self, journals: Journals, agent: str) -> None:
        self.journals, self.agent = journals, agent
        self.key = f"{journals.scope.run}/history/{agent}"

    def entries(self) -> list[Entry]:
        return [
            Entry(events.file_name(row["seq"], row["kind"]), row["size"], row["time"])
            for row in self.journals.listing(self.agent)
        ]

    def read(self, path: str) -> str | None:
        number = path.partition("-")[0]
        is_seq = number.isascii() and number.isdigit() and len(number) < 10
        stored = self.journals.at(self.agent, int(number)) if is_seq else None
        if stored is None or path != events.file_name(stored.seq, stored.kind):
            return None
        return events.as_file(events.revive(stored.kind, stored.data))

    def scan(self) -> Iterator[tuple[str, str]]:
        for stored in self.journals.read(self.agent):
            if text := events.as_file(events.revive(stored.kind, stored.data)):
                yield events.file_name(stored.seq, stored.kind), text

    def update(self, path: str, change: Callable[[str | None], str]) -> None:
        raise ToolError("/history is read-only. Write to /notes.")
