"""Storing the agents of a workflow's call, before they work."""

from jitney.graphs.workflows.calls.agent_definitions import Definition, definition_key
from jitney.graphs.workflows.calls.agent_tasks import AgentCall, AgentTask
from jitney.graphs.workflows.calls.known_agents import BegunTask
from jitney.graphs.workflows.history import History
from jitney.memory_store.run.agents import AgentState, NewAgent
from jitney.memory_store.run.history import KeyedAgent, Start
from jitney.memory_store.run.record import Record

ENROL_PAGE = 1_000
"""Agents stored in one transaction. A deadline or a cancel can act between two."""


class Enrolment:
    """The rows that a pass has yet to store before the agents of a call can work."""

    def __init__(self, history: History, call: AgentCall, definition: Definition) -> None:
        self.agent = definition.agent
        self.since = definition.since
        self._history = history
        self._call = call
        self._definition_row = definition.row
        self._new: list[KeyedAgent] = []
        self._redone: dict[str, Start] = {}

    def generation_of(self, known: BegunTask | None) -> int:
        """The retry in which a task was done, or is to be."""
        if known and not self._call.has_work(known.state):
            return known.row.generation
        return self._history.generation

    def add(self, task: AgentTask, known: BegunTask | None) -> None:
        start = self._history.new_start(task.arguments)
        if not known:
            index, _ = self._call.references
            given = {"brief": task.brief, "agent": self._call.agent.name, "inputs": index}
            self._new.append(KeyedAgent(task.label, start, NewAgent(task.origin, task.name, given)))
        elif known.row.generation < self.generation_of(known):
            self._redone[task.label] = start

    async def store(self, record: Record) -> None:
        while self._new:
            await record.off_loop(self._store_page, record)
        if redone := dict(self._redone):
            await record.off_loop(record.history.start, redone)
            for label in redone:
                del self._redone[label]
        if row := self._definition_row:
            await record.off_loop(record.history.note, definition_key(self._call.key), row)
            self._definition_row = None

    def _store_page(self, record: Record) -> None:
        """It takes the page out itself, so that a cancel cannot come between the two."""
        page = self._new[:ENROL_PAGE]
        folder = "" if isinstance(self._call.briefs, str) else self._call.key
        _, notes = self._call.references
        record.history.start_agents(page, folder, notes)
        del self._new[: len(page)]


def unless_outdated(known: BegunTask | None, since: int) -> BegunTask | None:
    """None for an agent that ended before the retry `since`, which had all work again."""
    return None if known and known.state.ended and known.row.generation < since else known


def restart_failed(record: Record, call: AgentCall, tasks: list[AgentTask]) -> list[AgentState]:
    """The agents of these tasks, once those with an attempt left have been restarted."""
    states = read_states(record, tasks)
    failed = [state for state in states if state.ended and call.has_work(state)]
    for state in failed:
        record.agents.restart(state)
    return read_states(record, tasks) if failed else states


def read_states(record: Record, tasks: list[AgentTask]) -> list[AgentState]:
    return [state for state in record.agents.from_origins([t.origin for t in tasks]) if state]
