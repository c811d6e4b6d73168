"""Taking back a child run's edits before a retry starts another, so that none is made twice."""

import asyncio
from itertools import count, takewhile

from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed

from jitney.agents.files.run_files import RunFiles
from jitney.errors import Conflict, JitneyError, RunBusy, ToolError, listed_paths
from jitney.memory_store.family import child_id, child_name
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState
from jitney.memory_store.store import Store
from jitney.memory_store.threads import to_completion
from jitney.orchestrator.control import owned
from jitney.orchestrator.hosting.watch import POLL_SECONDS


async def take_back_last_child(store: Store, parent: Record, key: str) -> None:
    """Undo the edits of the child that the key had before, and of its descendants."""
    until_at_rest = AsyncRetrying(
        retry=retry_if_exception_type(RunBusy), wait=wait_fixed(POLL_SECONDS)
    )
    for run in await parent.off_loop(_cancel_writers, parent, key):
        async for attempt in until_at_rest:
            with attempt:
                await to_completion(asyncio.to_thread(_take_back, store, run))


def _cancel_writers(parent: Record, key: str) -> list[RunState]:
    """Cancel the key's last child. Gives the runs of it that could write, the latest first."""
    children = parent.children
    ids = (child_id(parent.id, child_name(parent.id, key, attempt)) for attempt in count())
    if not (taken := [*takewhile(lambda id: children.states([id]), ids)]):
        return []
    below = parent.relative(taken[-1]).children.descendants()
    runs = children.states([taken[-1], *(run.id for run in below)])
    with parent.scope.write():
        children.cancel(taken[-1])
    writers = [run for run in runs if "write" in run.spec.access.allow]
    return sorted(writers, key=lambda run: run.updated, reverse=True)


def _take_back(store: Store, run: RunState) -> None:
    from jitney.graphs.agent.start_over import undo_edits  # it imports LangGraph

    with owned(store, run.id) as record:
        tree = RunFiles(store, run.id, run.spec.access).tree()
        try:
            undo_edits(record, tree, [agent.id for agent in record.agents.all()], "undo:run")
        except Conflict as conflict:
            raise JitneyError(
                f"The edits of the child run {run.id} cannot be undone, as somebody else has since "
                f"changed the same lines of {listed_paths(conflict.paths)}. Undo both changes, "
                "then resume."
            ) from None
        except ToolError as error:
            raise JitneyError(
                f"The edits of the child run {run.id} cannot be undone. {error}"
            ) from error
