"""The questions that a workflow puts to a person, with `ctx.approve`."""

import json
from typing import TYPE_CHECKING

from jitney.graphs.values.fingerprints import fingerprint
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.run.history import Ending, Start
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.waits import approval_id

if TYPE_CHECKING:
    from jitney.graphs.agent.runner import Runner


def approval_work(history: History, key: str, question: str) -> Work:
    """A decision holds until the question changes, or a retry redoes work that came before it."""
    arguments = history.kept_arguments(key, fingerprint(question))
    found = history.matching_start(key, arguments)
    holds = found and found.generation >= history.newest_generation
    start = found if found and holds else history.new_start(arguments)
    id = _id(key, start)

    async def do(runner: "Runner") -> Done | Wait:
        record = runner.execution.record
        if (old := history.start(key)) != start:
            old_id = _id(key, old) if old else None
            await record.off_loop(record.history.start_approval, key, start, id, question, old_id)
            history.note_started(key, start)
        decision = await record.off_loop(record.approvals.ask, id, "", question, key=key)
        return Done(vars(decision)) if decision else Wait(frozenset([id]))

    def arrived() -> Ending | None:
        if not (arrival := history.arrivals.get(id)):
            return None
        return Ending("approval", arguments, start.generation, "value", arrival.value, arrival.time)

    def withdraw(record: Record) -> None:
        record.approvals.withdraw(id)

    ending = history.ending("approval", key, arguments)
    is_recorded = ending and (ending.generation == start.generation or history.is_in_order(key))
    recorded = ending if is_recorded else None
    generation = (recorded or start).generation
    return Work("approval", key, arguments, generation, recorded, do, arrived, withdraw)


def _id(key: str, start: Start) -> str:
    return approval_id(json.dumps([key, start.generation]))
