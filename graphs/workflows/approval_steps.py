"""The questions that a workflow puts to a person, with `ctx.approve`."""

import json
from functools import partial
from typing import TYPE_CHECKING

from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.values import fingerprint
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.run.steps import Step
from jitney.memory_store.run.waits import approval_id

if TYPE_CHECKING:
    from jitney.graphs.workflows.scheduler import Scheduler


def approval_work(scheduler: "Scheduler", key: str, question: str) -> Work:
    """A decision holds until the question changes, or a retry redoes work that came before it."""
    record, history = scheduler.execution.record, scheduler.history
    arguments = fingerprint(question)
    step = history.matching_step(key, arguments)
    if not (step and step.generation >= scheduler.newest_generation):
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
    withdraw = partial(record.approvals.withdraw, id)
    return Work(key, arguments, step.generation, recorded, do, withdraw=withdraw, is_answer=True)


def _id(key: str, step: Step) -> str:
    return approval_id(json.dumps([key, step.generation]))
