"""What single agents are told from outside: messages, and cancels."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from jitney.errors import UsageError
from jitney.memory_store.codec import digest, pack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.agents import LEAD, Agents, AgentState
from jitney.memory_store.run.forks import is_new_fork
from jitney.memory_store.run.journals import Journals, NewEvent
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.status import RunStatus
from jitney.memory_store.run.uploads import StoredUploads
from jitney.memory_store.run.waits import Approvals

MAX_MESSAGE_BYTES = 50_000
_IS_OPEN = (
    "EXISTS (SELECT 1 FROM agents WHERE run = cancels.run AND id = cancels.agent"
    " AND attempts = cancels.attempt AND ended IS NULL)"
)
"""A cancel holds for one attempt of its agent, until that has ended."""


class Sent(NamedTuple):
    """A message as it is stored. Those of a run are numbered from 1, whoever they are for."""

    number: int
    text: str
    files: list[str]
    """The names of the uploads that came with it."""


def message_id(agent: str, after: int) -> str:
    """The name by which an agent waits for the message that follows its last."""
    return f"message:{after}:{agent}"


def cancel_id(agent: str) -> str:
    return f"cancel:{agent}"


def steering_ids(scope: Scope) -> set[str]:
    """The ids of all the messages and cancels that have come."""
    ids = {cancel_id(row["agent"]) for row in scope.select("cancels", _IS_OPEN)}
    last: dict[str, int] = {}
    for row in scope.select("messages", "TRUE ORDER BY number", columns="agent, number"):
        ids.add(message_id(row["agent"], last.get(row["agent"], 0)))
        last[row["agent"]] = row["number"]
    return ids


class Steering:
    """The messages and cancels of one run. Anyone may add one, and the run is woken with it.

    Each raises the run's count `steering`, by which an agent at work knows that it must look.
    """

    def __init__(self, scope: Scope, status: RunStatus, agents: Agents) -> None:
        self._scope = scope
        self._status = status
        self._agents = agents
        self._journals = Journals(scope)
        self._uploads = StoredUploads(scope)

    def send(
        self, text: str, agent: str = LEAD, files: Mapping[str, bytes] = {}, origin: str = ""
    ) -> int:
        """Store a message, and its files among the uploads, and give its number.

        One with an `origin` is stored once.
        """
        with self._scope.write_durably():
            if origin and (known := self._scope.select("messages", "origin = ?", digest(origin))):
                return int(known[0]["number"])
            if agent != LEAD:
                self._check_listens(self._agents.get(agent))
            replaced = {name: self._upload(name, data) for name, data in files.items()}
            [last] = self._scope.select("messages", columns="max(number) AS number")
            number: int = (last["number"] or 0) + 1
            row = {"number": number, "agent": agent, "text": pack(text)}
            row |= {"files": pack(replaced), "origin": origin and digest(origin)}
            self._scope.insert("messages", row | self._announce("sent", agent))
            reopened: tuple[str, ...] = ("done", "failed") if agent == LEAD else ()
            reopened += ("stopped",) if is_new_fork(self._scope) else ()
            self._wake(*reopened, ends_pause=bool(self._agents.unfinished(agent)))
            return number

    def cancel(self, id: str) -> None:
        """Have an agent end, with those below it. One that has not begun ends here and now."""
        with self._scope.write_durably():
            ending = [agent for agent in [self._agents.get(id)] if not agent.ended]
            for agent in ending:
                ending += self._agents.unfinished(agent.id)
            if not (ending := [agent for agent in ending if not self.is_cancelled(agent.id)]):
                return
            announced = self._announce("cancel", id)
            for agent in ending:
                row = {"agent": agent.id, "attempt": agent.attempts}
                self._scope.insert("cancels", row | announced)
                Approvals(self._scope).withdraw_all(agent.id)
                if agent.status == "pending" and not self._agents.unfinished(agent.id):
                    self._agents.end_unstarted(agent.id)
            self._wake(ends_pause=True)

    def messages(self, agent: str = LEAD, after: int = 0) -> list[Sent]:
        rows = self._scope.select(
            "messages", "agent = ? AND number > ? ORDER BY number", agent, after
        )
        return [
            Sent(row["number"], self._unpack(row, "text"), [*(self._unpack(row, "files") or ())])
            for row in rows
        ]

    def is_cancelled(self, agent: str) -> bool:
        return bool(self._scope.select("cancels", f"agent = ? AND {_IS_OPEN}", agent))

    def cancelled(self) -> set[str]:
        """The agents that have been cancelled, and have yet to end."""
        return {row["agent"] for row in self._scope.select("cancels", _IS_OPEN)}

    def has_unheard(self, agent: str) -> bool:
        """Whether an agent has a cancel, or a message that it has not been shown."""
        return self.is_cancelled(agent) or bool(self.messages(agent, self.last_shown(agent)))

    def to_wake(self) -> set[str]:
        """The unfinished agents that have something unheard, and all above them."""
        is_unfinished = (
            "agent IN (SELECT id FROM agents WHERE run = messages.run AND ended IS NULL)"
        )
        sent_to = self._scope.select("messages", is_unfinished, columns="DISTINCT agent")
        found = self.cancelled() | {r["agent"] for r in sent_to if self.has_unheard(r["agent"])}
        latest = found
        while latest := {agent.parent for agent in self._agents.among([*latest])} - found - {""}:
            found |= latest
        return found

    def last_shown(self, agent: str) -> int:
        """The number of the last message in an agent's journal, or 0."""
        shown = self._journals.last(agent, "message")
        return shown.data["number"] if shown else 0

    def deliver(self, agent: str, texts: Mapping[int, str], events: Sequence[NewEvent]) -> None:
        """Put messages in an agent's journal. Their rows keep only the texts that it was shown."""
        sql = "UPDATE messages SET text = ? WHERE run = ? AND number = ?"
        with self._scope.write():
            if agent == LEAD:
                self._agents.reopen(LEAD, events)
            else:
                self._journals.append(events)
            for number, text in texts.items():
                self._scope.db.execute(sql, pack(text), self._scope.run, number)

    def _check_listens(self, agent: AgentState) -> None:
        if agent.ended or self.is_cancelled(agent.id):
            how = f"has ended as {agent.status}" if agent.ended else "has been cancelled"
            raise UsageError(
                f"{agent.id} {how}, so it can take no message. To have it work again, use retry "
                "first."
            )
        setup = self._journals.last(agent.id, "setup")
        if setup and setup.data["model"] == "graph" and agent.status == "running":
            raise UsageError(
                f"{agent.id} is a LangGraph graph that has begun, so it has no turn at which to "
                "take a message. Cancel it, or let it end."
            )

    def _upload(self, name: str, data: bytes) -> str | None:
        """Store a file. Gives the id of any content that it replaces, which a fork may need."""
        folders = map(str, PurePosixPath(name).parents[:-1])
        if self._uploads.has_folder(name) or any(map(self._uploads.listing, folders)):
            raise UsageError(
                f"With the upload {name}, one name would be both a file and a folder. Rename it."
            )
        return self._uploads.supersede(name, data)

    def _announce(self, kind: str, agent: str) -> Row:
        """Count one more, and give the `cursor` at which it came."""
        self._journals.emit(kind, {}, agent)
        run = self._scope.run_row("cursor, steering")
        self._scope.update_run(steering=(run.pop("steering") or 0) + 1)
        return run

    def _wake(self, *statuses: str, ends_pause: bool) -> None:
        run = self._scope.run_row("status, wake_at")
        is_paused = run["status"] == "waiting" or run["wake_at"]
        self._status.wake(*statuses, *([run["status"]] if is_paused and ends_pause else []))

    def _unpack(self, row: Row, column: str) -> str:
        text: str = self._scope.unpack(row[column], f"message {row['number']}")
        return text
