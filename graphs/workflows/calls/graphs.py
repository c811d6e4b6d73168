"""A compiled LangGraph graph as a step of a workflow."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from jitney.errors import StoreError, UsageError
from jitney.graphs.agent.runner import Runner
from jitney.graphs.faults import Halt, halt_if_exhausted
from jitney.graphs.user_graphs.checkpoints import from_bytes, to_bytes
from jitney.graphs.user_graphs.running import Asker, Graph, UserGraph, serializer_for
from jitney.graphs.user_graphs.serializer import FORMAT
from jitney.graphs.values.fingerprints import fingerprint
from jitney.graphs.values.step_arguments import own_copy
from jitney.graphs.values.stored import tree_as_json
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.claims import Claims
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.run.agents import slug
from jitney.memory_store.run.history import Start
from jitney.memory_store.run.record import Record


async def graph_step(
    claims: Claims,
    key: str,
    graph: Graph,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    deps: object,
) -> Any:
    """The graph's output. It is kept in the key's ending, and its start counts the failures."""
    if len(args) != 1 or args[0] is None or kwargs.keys() - {"context"}:
        raise UsageError(
            f"The graph of {key!r} takes one input, and perhaps a context: "
            "ctx.step(key, graph, input, context=...). Give it a config with graph.with_config."
        )
    history = claims.history
    serializer = serializer_for(graph, key)
    input = own_copy(args[0], deps)
    arguments = history.kept_arguments(key, fingerprint(["graph", _without_ids(args), kwargs]))
    start = history.matching_start(key, arguments) or history.new_start(arguments, 0)

    async def begin(record: Record, start: Start) -> None:
        await record.off_loop(record.history.start_graph, key, start)
        history.note_started(key, start)

    async def do(runner: Runner) -> Done | Wait:
        execution = runner.execution
        if history.start(key) != start:
            await begin(execution.record, start)
        asker = Asker(key=key, failures=start.detail)
        origin = history.origin(key, arguments)
        running = UserGraph(execution, graph, origin, f"step:{slug(key)}", asker)
        try:
            result = await running.advance(input, kwargs.get("context"))
        except (Halt, StoreError):
            raise
        except Exception as error:
            halt_if_exhausted(error)
            await begin(execution.record, replace(start, detail=start.detail + 1))
            raise
        if isinstance(result, Wait):
            return result
        return Done(base64.b64encode(to_bytes(serializer, result.output)).decode())

    def withdraw(record: Record) -> None:
        record.approvals.withdraw_keyed(key)

    ending = history.ending("graph", key, arguments)
    generation = ending.generation if ending else history.generation
    work = Work("graph", key, arguments, generation, ending, do, withdraw=withdraw)
    return from_bytes(serializer, base64.b64decode(await claims.perform(work)))


def output_as_json(detail: str) -> Any:
    """A graph's stored output, to show to people. None if only its own serializer can read it."""
    format, _, data = base64.b64decode(detail).partition(b":")
    is_ours = format.decode() == FORMAT
    return tree_as_json(json.loads(data.decode(errors="surrogatepass"))) if is_ours else None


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
