"""Owning a run: take it, work on it until it ends or must stop, and record how it stands."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib import import_module

from jitney.agents.equipment import Equipment
from jitney.agents.redaction import without_secrets
from jitney.errors import StoreError, UsageError
from jitney.graphs.execution import Execution
from jitney.graphs.faults import Halt
from jitney.graphs.model_calls.batches.resting import rests_on
from jitney.graphs.waiting import Pause, Wait
from jitney.memory_store.db.database import Unavailable
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.hosting.child_code import accept_child
from jitney.orchestrator.hosting.children import Children, Dispatch
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.signals import Signals
from jitney.orchestrator.hosting.supervisor import Supervisor
from jitney.orchestrator.options import Target

MAX_CRASHES = 5
INTERRUPTED = "It was interrupted."


async def drive(
    resources: Resources,
    id: str,
    target: Target,
    equipment: Equipment | None = None,
    signals: Signals | None = None,
    dispatch: Dispatch | None = None,
    *,
    gives_up: bool = False,
    if_interrupted: str = "stopped",
) -> bool:
    """Take the run, do the owner's work, and let it go. False if another process holds it.

    For a child run, `target` is that of its root. A worker `gives_up` on a run that keeps killing
    workers. `if_interrupted` is the status to leave if this task is cancelled.
    """
    store = resources.store
    with resources.watcher.watching(id) as watch:

        def take() -> None:
            watch.lease = store.leases.acquire(id)

        try:
            await store.off_loop(take)
            if not watch.lease:
                return False
            record = store.record(id, watch.lease)
            if await rests_on(record):
                return True
            async with _settling_failures(record, if_interrupted):
                if run := await store.off_loop(_begin, record, gives_up):
                    supervisor = Supervisor(watch, run, signals)
                    await _work(resources, record, run, target, equipment, supervisor, dispatch)
            return True
        finally:
            if watch.lease:
                with suppress(StoreError):
                    await store.off_loop(store.leases.release, watch.lease)


def _begin(record: Record, gives_up: bool) -> RunState | None:
    if gives_up and record.state().crashes_if_taken >= MAX_CRASHES:
        reason = (
            f"{MAX_CRASHES} workers in a row died on it, or lost the store. "
            "Find the cause, then resume it."
        )
        record.status.settle("failed", reason)
        return None
    return record.status.begin()


async def _work(
    resources: Resources,
    record: Record,
    run: RunState,
    target: Target,
    equipment: Equipment | None,
    supervisor: Supervisor,
    dispatch: Dispatch | None,
) -> None:
    async with AsyncExitStack() as stack:
        async with supervisor.supervising():
            await asyncio.to_thread(
                import_module, "jitney.graphs.entry"
            )  # LangGraph takes a second
            if run.parent:
                run, target = await accept_child(resources, run, target, stack)
            equipment = equipment or await asyncio.to_thread(
                resources.checked_equipment, target, run.id, run.spec, run.max_tokens
            )
            deps = await stack.enter_async_context(resources.opened(equipment, run))
        from jitney.graphs.agent.runner import Runner
        from jitney.graphs.entry import advance_run, close_workflow, paused

        children = Children(resources, record, run, target, dispatch)
        execution = Execution(resources.store, record, run, equipment, deps, children=children)
        runner = Runner(execution, resources.gateway)
        is_settled = False
        while not is_settled:
            async with supervisor.supervising(execution):
                result = await advance_run(runner, target, resources.passes)
            # Where a run pauses: all that it waits for is in the store, so the owner can leave.
            if isinstance(result, Wait):
                result = await record.off_loop(paused, record, Pause.of(result, run.deadline))
            elif result.status == "done" and run.spec.is_workflow:
                await record.off_loop(close_workflow, record)
            is_settled = await record.off_loop(record.status.settle, *result)


@asynccontextmanager
async def _settling_failures(record: Record, if_interrupted: str) -> AsyncIterator[None]:
    """Whatever goes wrong, the run can be resumed. One that has been settled stays as it is."""
    try:
        yield
    except UsageError as error:
        await record.off_loop(record.status.cut_short, "stopped", without_secrets(str(error)))
    except Halt as halt:
        await record.off_loop(record.status.cut_short, halt.status, halt.reason)
    except Unavailable:
        raise  # the run is left as a killed owner leaves it, so the next owner takes it unasked
    except BaseException as error:
        with suppress(StoreError):
            reason = str(error) if isinstance(error, Exception) else INTERRUPTED
            status = if_interrupted if isinstance(error, asyncio.CancelledError) else "stopped"
            await record.off_loop(record.status.cut_short, status, without_secrets(reason))
        raise
