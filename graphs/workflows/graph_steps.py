"""A compiled LangGraph graph as a step of a workflow."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from jitney.errors import StoreError, UsageError
from jitney.graphs.faults import Halt, halt_if_exhausted
from jitney.graphs.user_graph import Asker, Graph, UserGraph, saver_for
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.fingerprints import fingerprint
from jitney.graphs.workflows.scheduler import Scheduler
from jitney.graphs.workflows.step_arguments import own_copy
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.run.agents import slug
from jitney.memory_store.run.steps import Step


async def graph_step(
    scheduler: Scheduler,
    key: str,
    graph: Graph,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    on_start: Callable[[], object],
) -> Any:
    """The graph's output. It is kept in the history, and the key's row counts its failures."""
    if len(args) != 1 or args[0] is None or kwargs.keys() - {"context"}:
        raise UsageError(
            f"The graph of {key!r} takes one input, and perhaps a context: "
            "ctx.step(key, graph, input, context=...). Give it a config with graph.with_config."
        )
    execution, history = scheduler.execution, scheduler.history
    record = execution.record
    saver = saver_for(graph, record, key)
    input = own_copy(args[0], execution.deps)
    arguments = history.kept_arguments(key, fingerprint(["graph", _without_ids(args), kwargs]))
    step = history.matching_step(key, arguments) or Step(arguments, history.generation, 0)

    async def begin(step: Step) -> None:
        await record.off_loop(record.begin_graph, key, step)
        history.note_steps({key: step})

    async def do() -> Done | Wait:
        on_start()
        if history.step(key) != step:
            await begin(step)
        asker = Asker(key=key, failures=step.value)
        running = UserGraph(execution, graph, f"step:{key}:{arguments}", f"step:{slug(key)}", asker)
        try:
            result = await running.advance(input, kwargs.get("context"))
        except (Halt, StoreError):
            raise
        except Exception as error:
            halt_if_exhausted(error)
            await begin(step._replace(value=step.value + 1))
            raise
        if isinstance(result, Wait):
            return result
        return Done(base64.b64encode(saver.dumps(result.output)).decode())

    ending, withdraw = history.ending(key, arguments), partial(record.approvals.withdraw_keyed, key)
    generation = ending.generation if ending else history.generation
    work = Work(key, arguments, generation, ending, do, withdraw=withdraw)
    return saver.loads(base64.b64decode(await scheduler.perform(work)))


def _without_ids(value: object) -> object:
    """A message gets a random id when it is made, so each pass gives it another."""
    if isinstance(value, BaseMessage):
        return value.model_copy(update={"id": None})
    if isinstance(value, BaseModel):
        return _without_ids(dict(value))
    if is_dataclass(value):
        return {field.name: _without_ids(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: _without_ids(item) for key, item in value.items()}
    return [*map(_without_ids, value)] if isinstance(value, list | tuple) else value
