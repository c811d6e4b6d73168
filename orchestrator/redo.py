"""Doing part of a run again, from any process: a retry, a fork or a replay."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack
from functools import partial

from jitney.agents.agent import Agent
from jitney.errors import RunBusy, UsageError
from jitney.graphs.redo import retry as retrying
from jitney.graphs.redo.fork import Point as Point
from jitney.graphs.redo.fork import awaited_children, copy_until
from jitney.memory_store.family import child_id, parent_of
from jitney.memory_store.run.forks import FORKED
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState
from jitney.memory_store.store import Store, check_id
from jitney.orchestrator.control import owned
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.options import Target, check_target, new_id

_KEPT_COLUMNS = ("max_cost", "max_tokens", "max_parallel", "max_wait", "tenant")


def retry(store: Store, id: str, names: Sequence[str]) -> None:
    """It blocks. The runs that have taken a child run's answer go on with its new one."""
    for name in names:
        if not isinstance(name, str):
            raise UsageError(
                f"retry takes the names of agents or keys, each a string, not {name!r:.60}. "
                "For a list, write run.retry(*names)."
            )
    with ExitStack() as stack:
        line = [_own(stack, store, id)]
        keys = []
        while (parent := parent_of(line[-1].id)) and (
            key := retrying.answered_by(store.record(parent), line[-1].id)
        ):
            line.append(_own(stack, store, parent))
            keys.append(key)
        with line[0].scope.write_durably():
            if retrying.retry(line[0], names):
                for above, key in zip(line[1:], keys, strict=True):
                    retrying.await_again(above, key)


def fork(store: Store, source: str, point: Point, id: str | None) -> str:
    """Gives the id of the copy. It blocks, and so do the source's writes meanwhile."""
    _check_point(point)
    id = new_id() if id is None else id
    check_id(id)
    record = store.record(source)
    with record.scope.write():
        copies = _copy(store, record, point, id)
    store.db.flush()
    for copy in copies:
        copy.findings.restore_copies([file["path"] for file in copy.findings.listing()])
    return id


async def replay(resources: Resources, id: str, target: Target) -> None:
    from jitney.graphs.workflows.replay import NeedsDeps, check_replay  # it imports LangGraph

    store = resources.store
    run = await store.off_loop(store.get, id)
    check_target(target, run)
    if isinstance(target, Agent):
        raise UsageError(
            f"Run {id} is an agent's, and only a workflow has a history to replay. To play its "
            "replies to today's agent, use ScriptedModel.from_run(run)."
        )
    check = partial(check_replay, target, store.record(id))
    try:
        await asyncio.to_thread(check, None if resources.deps else [run.spec.deps])
    except NeedsDeps:  # the factory may open connections, so only now is it called
        async with AsyncExitStack() as stack:
            await asyncio.to_thread(check, [await resources.make_deps(run.spec.deps, stack)])


def _own(stack: ExitStack, store: Store, id: str) -> Record:
    try:
        return stack.enter_context(owned(store, id))
    except RunBusy:
        raise UsageError(
            f"Run {id} is running, so it cannot be retried. Wait for it, or cancel it first."
        ) from None


def _check_point(point: Point) -> None:
    key, turn, agent = point
    for name, value in (("key", key), ("agent", agent)):
        if not isinstance(value, str | None):
            raise UsageError(f"A fork's {name} is a string, not {value!r:.60}.")
    if turn is not None and (type(turn) is not int or turn < 1):
        raise UsageError(f"A turn is a whole number, counted from 1, not {turn!r:.60}.")
    if key is not None and (turn, agent) != (None, None):
        raise UsageError("A fork is at a key or at an agent's turn. Give only one of them.")


def _copy(store: Store, source: Record, point: Point, id: str) -> list[Record]:
    """The copy of a run, and whole copies of the child runs that it still waits for."""
    copy = copy_until(source, point, partial(_create, store, source.state(), id))
    copy.journals.emit(FORKED, {"source": source.id, **point._asdict()})
    copy.status.settle("stopped", f"It is a fork of {source.id}. Resume it to go on.")
    copies = [copy]
    for name in awaited_children(copy):
        if store.find(child := child_id(source.id, name)):
            copies += _copy(store, store.record(child), Point(), child_id(id, name))
    return copies


def _create(store: Store, source: RunState, id: str) -> Record:
    """It is of the next generation, as after a retry, so that new code may go on with it."""
    columns = {name: getattr(source, name) for name in _KEPT_COLUMNS}
    if source.deadline and source.deadline > time.time():
        columns["deadline"] = source.deadline
    if parent := parent_of(id):
        own_caps = store.record(source.parent or "").children.own_caps(source.id)
        columns = store.record(parent).children.add(own_caps)
    if not store.create(
        id, source.name, source.spec, columns | {"generation": source.generation + 1}
    ):
        raise UsageError(f"The id {id} is taken. Give the fork a new id.")
    return store.record(id)
