"""The questions that a workflow puts to a person, with `ctx.approve`."""

import json
from functools import partial
from typing import TYPE_CHECKING

from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.fingerprints import fingerprint
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.run.steps import Ending, Step
from jitney.memory_store.run.waits import approval_id

if TYPE_CHECKING:
    from jitney.graphs.workflows.scheduler import Scheduler


def approval_work(scheduler: "Scheduler", key: str, question: str) -> Work:
    """A decision holds until the question changes, or a retry redoes work that came before it."""
    record, history = scheduler.execution.record, scheduler.history
    arguments = history.kept_arguments(key, fingerprint(question))
    step = history.matching_step(key, arguments)
    if not (step and step.generation >= history.newest_generation):
        step = Step(arguments, history.generation)
    id = _id(key, step)

    async def do() -> Done | Wait:
        if (old := history.step(key)) != step:
            await record.off_loop(record.ask_keyed, key, step, id, question, old and _id(key, old))
            history.note_steps({key: step})
        decision = await record.off_loop(record.approvals.ask, id, "", question, key=key)
        return Done(vars(decision)) if decision else Wait(frozenset([id]))

    ending = history.ending(key, arguments)
    recorded = ending if ending and ending.generation == step.generation else None
    arrival = history.arrivals.get(id)
    if arrival and not recorded:  # it was decided while no pass ran
        recorded = Ending(arguments, step.generation, "value", arrival.value, is_loose=True)
    ended, withdraw = arrival.time if arrival else None, partial(record.approvals.withdraw, id)
    return Work(key, arguments, step.generation, recorded, do, ended, withdraw, is_answer=True)


def _id(key: str, step: Step) -> str:
    return approval_id(json.dumps([key, step.generation]))
