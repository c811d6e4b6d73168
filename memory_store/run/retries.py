"""The writes of a retry. The caller makes one transaction of them all.

Nothing is lost by them: an event keeps each row that is replaced, and files keep their versions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from jitney.memory_store.codec import pack
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.history import Ending, Start, begun_key, redone_key
from jitney.memory_store.run.journals import NewEvent
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RESUMABLE
from jitney.memory_store.run.waits import signal_id

SUPERSEDED = "superseded"
"""The kind of the event that keeps an agent's row as a retry found it."""


def restart(record: Record, agent: AgentState, below: Sequence[str]) -> None:
    """Have an agent begin again. `below` names its sub-agents, at every depth."""
    with record.scope.write():
        if agent.status == "pending":
            store_task(record, agent)
            return
        record.journals.emit(SUPERSEDED, vars(agent), agent.id)
        record.approvals.withdraw_all(agent.id)
        record.outputs.take_back(below)
        record.agents.restart(agent)


def reopen(record: Record, agent: AgentState, notice: NewEvent) -> None:
    """Have an agent go on. It is to give its result again in full, so the old one is put aside."""
    with record.scope.write():
        record.journals.emit(SUPERSEDED, vars(agent), agent.id)
        if agent.ended and agent.id != LEAD:
            record.findings.write(agent.finding, "")
        store_task(record, agent)
        record.agents.reopen(agent.id, [notice])


def store_task(record: Record, agent: AgentState) -> None:
    with record.scope.write():
        record.scope.update("agents", agent.id, task=pack(agent.task))


def forget_endings(record: Record, endings: Mapping[str, Ending | None]) -> None:
    """Take the endings of these keys out of the history. What followed them becomes loose."""
    ended = {key: ending for key, ending in endings.items() if ending}
    with record.scope.write():
        for key, ending in ended.items():
            record.journals.emit("forgotten", vars(ending) | {"key": key})
        if ended:
            record.history.loosen(min(ending.position for ending in ended.values()), [*ended])


def forget_work(record: Record, key: str, *, is_new_work: bool) -> None:
    """Have a key that has no agents begin afresh: a question is put again, say.

    New work gets another idempotency key, and a graph another thread.
    """
    with record.scope.write("generation") as run:
        record.history.forget_start(key)
        record.approvals.withdraw_keyed(key)
        record.scope.delete("signals", "id = ?", signal_id(key))
        if is_new_work:
            record.history.forget_start(begun_key(key))
            record.history.note(redone_key(key), Start("", run["generation"] + 1))


def spare_the_rest(record: Record, definition_keys: Sequence[str]) -> None:
    """Note that new instructions for these calls are meant only for the agents that have work."""
    with record.scope.write():
        for key, noted in record.history.starts(definition_keys).items():
            record.history.note(key, replace(noted, detail=noted.detail | {"spares": True}))


def queue(record: Record, names: Sequence[str], *, has_work: bool) -> None:
    """Begin the run's next generation. One that is done stays so, unless it `has_work`."""
    with record.scope.write("generation, status") as run:
        record.scope.update_run(generation=run["generation"] + 1)
        if has_work or run["status"] != "done":
            record.journals.emit("redo", {"names": list(names)})
            record.status.wake("done", "queued", *RESUMABLE)
