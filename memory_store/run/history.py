"""A workflow's history: one ordered table of what its keys began, and how they ended."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

from jitney.memory_store.codec import digest, pack
from jitney.memory_store.db.database import Row, marks, pages
from jitney.memory_store.run.agents import Agents, NewAgent
from jitney.memory_store.run.journals import Journals
from jitney.memory_store.run.notes import give_notes
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.waits import Approvals
from jitney.memory_store.upgrades import keyless_id

Kind = Literal["step", "graph", "agents", "approval", "signal", "timer", "child", "answer"]
Outcome = Literal["value", "error", "cancelled"]
OPENING_ARGUMENTS = "each"
"""Those of the ending with which a `ctx.each` opens. Each of its agents has an ending too."""
FORK_KEY = "\0fork"
"""The key of the note that has the generation with which a fork began."""
_STARTED = "+"
"""What comes before the digest of a key, in the id of its start."""
_NOT_ENDED = {"outcome": "started", "is_loose": 1, "outlived_cancel": 0}


@dataclass(frozen=True)
class Start:
    """The entry for work that may outlast a pass, such as an agent, a question or a timer."""

    arguments: str
    """A fingerprint of what it was called with."""
    generation: int
    """How often the run had been retried."""
    detail: Any = None
    position: int = field(default=0, compare=False)
    """That of the last ending that the workflow had been given."""


@dataclass(frozen=True)
class Ending:
    """The entry for how a key ended."""

    kind: Kind
    arguments: str
    generation: int
    outcome: Outcome
    detail: Any = None
    """The value, or the error."""
    time: float = 0
    position: int = 0
    """Its place in the history, from 1. One that has yet to get a place has 0."""
    is_loose: bool = True
    """The workflow may never come to it, so replay does not wait for it."""
    clock: float = 0
    """The seconds that the workflow had been at work when it got that place."""
    outlived_cancel: bool = False
    """Its function caught a cancel, and ended in its own way."""
    claimed: int = 0
    """The position of the last ending that the workflow had been given when it came to the key."""


_COLUMNS = ", ".join(["id", *(each.name for each in fields(Ending))])


class Entries(NamedTuple):
    """A whole history, by the digest of each key. The endings are in their order."""

    starts: dict[str, Start]
    endings: dict[str, Ending]


class KeyedAgent(NamedTuple):
    """An agent that a workflow starts, or starts again on another task."""

    key: str
    start: Start
    agent: NewAgent


def forgotten_key(key: str) -> str:
    """The key of the note that says where a key had ended, before it was to be done again."""
    return f"{key}\0forgotten"


def redone_key(key: str) -> str:
    """The key of the note that says in which retry a key was last named."""
    return f"{key}\0redone"


def begun_key(key: str) -> str:
    """The key of the note that names the run in which a step first had its idempotency key."""
    return f"{key}\0begun"


def entry_ids(id: str) -> tuple[str, str]:
    """The ids of the ending and of the start of the key that has this digest."""
    return id, _STARTED + id


class StoredHistory:
    """The table of one run. A key has at most one start and one ending: the latest of each."""

    def __init__(self, scope: Scope, agents: Agents, approvals: Approvals) -> None:
        self._scope = scope
        self._agents = agents
        self._approvals = approvals
        self._journals = Journals(scope)

    def read(self) -> Entries:
        return self._entries("TRUE ORDER BY position")

    def ending(self, key: str) -> Ending | None:
        return self._entries("id = ?", digest(key)).endings.get(digest(key))

    def keys(self) -> dict[str, str]:
        """The keys of the entries, by their digests. A migration could not name them all.

        That of a note is the key that it is about, a NUL, and what it says.
        """
        rows = self._scope.select("history", "key IS NOT NULL", columns="id, key")
        unpack = self._scope.unpack
        return {row["id"].removeprefix(_STARTED): unpack(row["key"], "a key") for row in rows}

    def starts(self, keys: Sequence[str]) -> dict[str, Start]:
        """Those that these keys have, by key."""
        by_id = {digest(key): key for key in keys}
        found: dict[str, Start] = {}
        for page in pages([_STARTED + id for id in by_id]):
            found |= self._entries(f"id IN ({marks(page)})", *page).starts
        return {by_id[id]: start for id, start in found.items()}

    def version(self) -> Row:
        """A value that changes when a pass adds to the history, loosens it or takes from it."""
        totals = "count(*) AS entries, max(position) AS last, sum(is_loose) AS loose"
        return self._scope.select("history", columns=totals)[0]

    def append(
        self, endings: Mapping[str, Ending], along_with: Sequence[Callable[[], None]] = ()
    ) -> None:
        """Store endings by their keys. The writes `along_with` them are in the same transaction."""
        with self._scope.write():
            for key, ending in endings.items():
                flags = {
                    name: int(getattr(ending, name)) for name in ("is_loose", "outlived_cancel")
                }
                self._put(digest(key), key, vars(ending) | flags)
            for write in along_with:
                write()

    def start(self, starts: Mapping[str, Start]) -> None:
        with self._scope.write():
            for key, start in starts.items():
                self.note(key, start)
                self.announce(key)

    def note(self, key: str, start: Start) -> None:
        """Store a start with no event, for a key that is not the workflow's own."""
        with self._scope.write():
            self._put(_STARTED + digest(key), key, vars(start) | _NOT_ENDED)

    def announce(self, key: str, event: Literal["step", "kept"] = "step") -> None:
        with self._scope.write():
            self._journals.emit(event, {"key": key})

    def start_agents(
        self, keyed: Sequence[KeyedAgent], folder: str, notes: Mapping[str, str]
    ) -> None:
        """Enrol a workflow's agents, and give them all the same files in their /notes."""
        with self._scope.write():
            new = [
                agent._replace(task=agent.task | {"key": folder or label, "label": label})
                for label, _, agent in keyed
            ]
            known = self._agents.from_origins([agent.origin for agent in new])
            states = self._agents.enrol(new, folder=folder)
            for agent, was_known, state in zip(new, known, states, strict=True):
                if was_known:
                    self._agents.restart(state, agent.task | {"earlier_turns": state.turns})
            give_notes(self._scope, [state.id for state in states], notes)
            self.start({each.key: each.start for each in keyed})

    def start_approval(
        self, key: str, start: Start, id: str, question: str, old_id: str | None
    ) -> None:
        """Put a workflow's question, in place of the one that its key had before."""
        with self._scope.write():
            if old_id:
                self._approvals.withdraw(old_id)
            self.start({key: start})
            self._approvals.ask(id, "", question, key=key)

    def start_graph(self, key: str, start: Start) -> None:
        """Record an attempt at a workflow's graph, and withdraw the questions of the last."""
        with self._scope.write():
            self._approvals.withdraw_keyed(key)
            self.start({key: start})

    def forget_start(self, key: str) -> None:
        with self._scope.write():
            self._scope.delete("history", "id = ?", _STARTED + digest(key))

    def loosen(self, position: int, discarding: Sequence[str] = ()) -> None:
        """Make the history loose from a position on, and forget how some keys ended."""
        sql = "UPDATE history SET is_loose = 1 WHERE run = ? AND position >= ? AND is_loose = 0"
        with self._scope.write():
            self._scope.db.execute(sql, self._scope.run, position)
            for key in discarding:
                ending = self.ending(key)
                self.note(forgotten_key(key), Start("", 0, None, ending.position if ending else 0))
                self._scope.delete("history", "id IN (?, ?)", digest(key), keyless_id(key))

    def _put(self, id: str, key: str, entry: Row) -> None:
        row = entry | {"id": id, "key": pack(key), "detail": pack(entry["detail"])}
        self._scope.insert("history", row, replacing="run, id")

    def _entries(self, where: str, *params: object) -> Entries:
        entries = Entries({}, {})
        rows = deque(self._scope.select("history", where, *params, columns=_COLUMNS))
        while rows:
            row = rows.popleft()  # so that a long history is never in memory twice
            id = row.pop("id")
            row["detail"] = self._scope.unpack(row["detail"], f"history entry {row['position']}")
            if not id.startswith(_STARTED):
                entries.endings[id] = Ending(**row)
            else:
                start = Start(row["arguments"], row["generation"], row["detail"], row["position"])
                entries.starts[id.removeprefix(_STARTED)] = start
        return entries
