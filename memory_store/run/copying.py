"""Copying a run's rows to a new run, as far as a cut lets them through."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from jitney.memory_store import upgrades
from jitney.memory_store.codec import digest, pack
from jitney.memory_store.db.database import Row, marks, pages
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.checkpoints import thread_of
from jitney.memory_store.run.history import FORK_KEY, Start, entry_ids
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.timeline import Timeline

LEFT_OUT = 0
"""The cut of an agent of which the copy has nothing."""

NOT_COPIED = {
    "leases": "the copy has no owner yet",
    "calls": "they stay on the bill of the source",
    "batches": "the copy's agents ask anew",
    "batched_calls": "the copy's agents ask anew",
    "changes": "only the source rolls back what it did to the workspace",
    "applications": "as for changes",
    "running_steps": "nothing is at work in the copy",
}
"""The tables of a run of which a copy gets no row, and why. `COPIED` has all the others."""


@dataclass(frozen=True)
class Cut:
    """What the copy of a run leaves out."""

    agents: Mapping[str, int]
    """The cursor from which an agent's events and files are left out. Other agents are whole."""
    rewound: Sequence[AgentState]
    """The rows of those that are left out only in part."""
    dropped: Set[str]
    """The digests of the keys that the copy has yet to come to."""
    reopened: Set[str]
    """Those of the keys that it has come to, but that have yet to end."""
    position: float
    """From which the history is loose."""
    time: float
    """From which signals are left out."""
    graphs: Sequence[str]
    """The origins of the user's graphs that have yet to end."""

    @property
    def is_whole(self) -> bool:
        return not (self.agents or self.dropped or self.reopened)

    def of(self, agent: str) -> float:
        return self.agents.get(agent, math.inf)


class Copier:
    """The maker of one copy. Its caller holds both runs in one transaction."""

    def __init__(self, source: Record, target: Record, timeline: Timeline, cut: Cut) -> None:
        self._source = source
        self._target = target
        self._timeline = timeline
        self._cut = cut
        self._tables = upgrades.tables()
        self._uses = Counter[str]()

    def copy(self) -> None:
        self._target.scope.update_run(**self._source.scope.run_row("cursor, steering"))
        for step in dict.fromkeys(COPIED.values()):
            step(self)

    # The agents and their journals

    def _agents(self) -> None:
        self._copy(
            "agents", self._rows("agents", "id", lambda row: row["id"] not in self._cut.agents)
        )
        for state in self._cut.rewound:
            packed = {"task": pack(state.task), "result": pack(state.result)}
            self._target.scope.insert("agents", vars(state) | packed)
        [last] = self._target.scope.select("agents", columns="coalesce(max(position), 0) AS agents")
        self._target.scope.update_run(**last)

    def _events(self) -> None:
        kept = {
            mark.cursor
            for agent, own in self._timeline.marks.items()
            for mark in own
            if agent and mark.cursor < self._cut.of(agent)
        }
        for event in self._timeline.of_kinds("step", "kept", "signal", "approval", "decision"):
            if not event.agent and self._is_about_kept(event.kind, event.data):
                kept.add(event.cursor)
        first_answers = (m for m in self._timeline.marks[""] if m.kind == "first_answer")
        kept.update(mark.cursor for mark in first_answers if mark.cursor < self._cut.of(LEAD))
        self._copy("events", [{"cursor": cursor} for cursor in sorted(kept)], position=None)

    def _is_about_kept(self, kind: str, data: Row) -> bool:
        if kind in ("approval", "decision"):
            return data["id"] in self._kept_approvals
        if kind == "signal":
            return digest(data["key"]) in self._kept_signals
        return digest(data["key"]) not in self._cut.dropped

    # What they were told

    @cached_property
    def _kept_approvals(self) -> dict[str, bool]:
        """Whether each keeps its decision. Any other could pass for that of a new call."""
        kept = {}
        rows = {row["id"]: row for row in self._rows("approvals", "id, key, decided")}
        for event in self._timeline.of_kinds("approval", "decision"):
            id = event.data["id"]
            row = rows.get(id)
            if row and event.cursor < self._cut.of(event.agent) and row["key"] not in self._unended:
                if event.kind == "decision":
                    kept[id] = True
                elif event.data.get("tool"):  # a workflow or a graph asks again by itself
                    kept[id] = False
        return kept

    @cached_property
    def _unended(self) -> Set[str]:
        """The digests of the keys whose endings the copy lacks."""
        return self._cut.dropped | self._cut.reopened

    def _approvals(self) -> None:
        kept = self._kept_approvals
        self._copy("approvals", [{"id": id} for id in kept if kept[id]])
        undecided = [{"id": id} for id in kept if not kept[id]]
        self._copy("approvals", undecided, decision=None, decided=None)

    @cached_property
    def _kept_signals(self) -> set[str]:
        cut = self._cut
        received = {row["id"] for row in self._rows("history", "id")} - self._unended
        return {
            row["id"]
            for row in self._rows("signals", "id, sent", lambda row: row["sent"])
            if row["id"] in received or (row["sent"] < cut.time and row["id"] not in cut.reopened)
        }

    def _signals(self) -> None:
        self._copy("signals", [{"id": id} for id in self._kept_signals])

    def _messages_and_uploads(self) -> None:
        """The uploads that came with a message are left out with it, for those they replaced."""
        cut = self._cut
        events = self._timeline.of_kinds("message")
        shown = {event.data["number"] for event in events if event.cursor < cut.of(event.agent)}
        messages = []
        earlier: dict[str, str | None] = {}
        for row in sorted(self._rows("messages", "number, files"), key=lambda row: row["number"]):
            replaced = self._source.scope.unpack(row["files"], "a message") or {}
            if cut.is_whole or row["number"] in shown:
                messages.append(row)
                self._uses.update(filter(None, replaced.values()))
                earlier = {path: id for path, id in earlier.items() if path not in replaced}
            else:
                earlier = replaced | earlier
        self._copy("messages", messages)
        uploads = self._rows("uploads", "path, content", lambda row: row["path"] not in earlier)
        self._copy("uploads", uploads)
        self._uses.update(row["content"] for row in uploads)
        for path, id in earlier.items():
            if id:
                [size] = self._source.scope.select("contents", "id = ?", id, columns="size")
                upload = {"path": path, "content": id, "modified": time.time()}
                self._target.scope.insert("uploads", upload | size)
                self._uses[id] += 1

    def _cancels(self) -> None:
        """Those of the agents that are whole, unless they came after the cut of one above."""
        cut = self._cut
        rows = self._rows(
            "cancels", "agent, attempt, cursor", lambda row: row["agent"] not in cut.agents
        )
        agents = self._rows("agents", "id, parent") if rows else []
        parents = {row["id"]: row["parent"] for row in agents}

        def first_cut(agent: str) -> float:
            return min(cut.of(agent), first_cut(parents[agent])) if agent else math.inf

        self._copy("cancels", [row for row in rows if row["cursor"] < first_cut(row["agent"])])

    # What they wrote

    def _files(self) -> None:
        cut_of = self._cut_of_file
        files = self._rows(
            "files", "folder, path, cursor", lambda row: (row["cursor"] or 0) < cut_of(row)
        )
        held = {f"given/{row['path']}" for row in files if row["folder"].startswith("given-of/")}
        unheld = {row["folder"] for row in files if row["folder"].startswith("given/")} - held
        self._copy("files", [row for row in files if row["folder"] not in unheld])
        versions = self._rows(
            "file_versions", "folder, path, cursor, until", lambda row: row["cursor"] < cut_of(row)
        )
        self._copy("file_versions", [row for row in versions if row["until"] < cut_of(row)])
        current = [row for row in versions if row["until"] >= cut_of(row)]
        self._copy("file_versions", current, into="files")

    def _cut_of_file(self, row: Row) -> float:
        """What an agent was given is not rewound, as no cut falls before its task."""
        top, _, rest = row["folder"].partition("/")
        if top in ("findings", "notes"):
            return self._cut.of(rest or row["path"].removesuffix(".md"))
        holder = {"given-of": rest, "given-to": row["path"]}.get(top, "")
        return math.inf if self._cut.of(holder) else LEFT_OUT

    def _outputs(self) -> None:
        cut = self._cut
        columns = "cursor, agent, content, undone"
        rows = self._rows("outputs", columns, lambda row: row["cursor"] < cut.of(row["agent"]))
        later = {row["cursor"] for row in rows if (row["undone"] or 0) > cut.of(row["agent"])}
        self._copy("outputs", [row for row in rows if row["cursor"] not in later])
        self._copy("outputs", [row for row in rows if row["cursor"] in later], undone=None)
        self._uses.update(row["content"] for row in rows)

    def _contents(self) -> None:
        by_uses = defaultdict(list)
        for id, uses in self._uses.items():
            by_uses[uses].append({"id": id})
        for uses, rows in by_uses.items():
            self._copy("contents", rows, uses=uses)
        pieces = self._rows("pieces", "content, number", lambda row: row["content"] in self._uses)
        self._copy("pieces", pieces)

    def _drafts(self) -> None:
        lengths = {
            agent: max((m.seq or 0 for m in own if m.cursor < self._cut.of(agent)), default=0)
            for agent, own in self._timeline.marks.items()
            if agent and self._cut.of(agent)
        }
        self._source.edits.copy_to(self._target.edits, lengths)

    # The workflow

    def _history(self) -> None:
        cut = self._cut
        left = {id for key in cut.dropped for id in entry_ids(key)} | cut.reopened
        rows = self._rows("history", "id, kind", lambda row: row["kind"] != "answer")
        self._copy("history", [row for row in rows if row["id"] not in left])
        copy = self._target.state()
        if copy.spec.is_workflow:
            self._target.history.note(FORK_KEY, Start("", copy.generation))
        if cut.position < math.inf:
            self._target.history.loosen(int(cut.position))

    def _checkpoints(self) -> None:
        source = self._source.state()
        target = self._target.state()
        threads = {thread_of(source, o): thread_of(target, o) for o in self._cut.graphs}
        for table in ("graph_checkpoints", "graph_writes"):
            for row in self._source.scope.select(table, columns="DISTINCT thread"):
                if thread := threads.get(row["thread"]):
                    self._insert(table, table, "thread = ?", [row["thread"]], {"thread": thread})

    # The rows

    def _rows(self, table: str, columns: str, keep: Callable[[Row], object] = bool) -> list[Row]:
        return [*filter(keep, self._source.scope.select(table, columns=columns))]

    def _copy(self, table: str, rows: Iterable[Row], into: str = "", **changed: object) -> None:
        """Copy rows inside the database. Each is known by the columns of its table's key."""
        _, *first, last = self._tables[table].unique[0]
        groups = defaultdict(list)
        for row in rows:
            groups[tuple(row[column] for column in first)].append(row[last])
        for values, lasts in groups.items():
            for page in pages(lasts):
                tests = [*(f"{column} = ?" for column in first), f"{last} IN ({marks(page)})"]
                self._insert(table, into or table, " AND ".join(tests), [*values, *page], changed)

    def _insert(
        self, table: str, into: str, where: str, params: Sequence[object], changed: Row
    ) -> None:
        changed = changed | {"run": self._target.id}
        same = [column for column in self._tables[into].columns if column not in changed]
        self._source.scope.db.execute(
            f"INSERT INTO {into} ({', '.join([*changed, *same])})"
            f" SELECT {marks(changed)}, {', '.join(same)} FROM {table} WHERE run = ? AND {where}",
            *(*changed.values(), self._source.id, *params),
        )


COPIED: dict[str, Callable[[Copier], None]] = {
    "agents": Copier._agents,
    "events": Copier._events,
    "approvals": Copier._approvals,
    "signals": Copier._signals,
    "messages": Copier._messages_and_uploads,
    "cancels": Copier._cancels,
    "uploads": Copier._messages_and_uploads,
    "files": Copier._files,
    "file_versions": Copier._files,
    "outputs": Copier._outputs,
    "contents": Copier._contents,
    "pieces": Copier._contents,
    "edits": Copier._drafts,
    "history": Copier._history,
    "graph_checkpoints": Copier._checkpoints,
    "graph_writes": Copier._checkpoints,
}
"""The step that copies each table, in the order of the steps."""
