"""What a workflow asks of its host for a child run, and how a run stands that waits for some."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from jitney.graphs.waiting import Pause, earliest
from jitney.memory_store.run.batches import resting_below
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState
from jitney.memory_store.run.summary import RunSummary

if TYPE_CHECKING:
    from jitney.agents.agent import Agent
    from jitney.graphs.workflows.context import Workflow

LOOK_AGAIN_SECONDS = 3600
"""A parent is woken by its children. It has a time too, as a queued run with none is taken."""


class ChildCall(NamedTuple):
    """The arguments of one call of `ctx.child`."""

    key: str
    target: "Agent | Workflow[..., Any]"
    arguments: Sequence[object]
    options: Mapping[str, Any]


class ChildHost(Protocol):
    """The host's part in the children of one run."""

    async def start(self, call: ChildCall, along_with: Callable[[str], None]) -> None:
        """Queue a new child. `along_with` gets its name, and writes in the same transaction."""

    async def resume(self, call: ChildCall, child: RunState, *, retries: bool) -> None:
        """Queue a child that is at rest. With `retries`, its failed agents are redone."""

    def remember(self, id: str, call: ChildCall) -> None:
        """Keep a child's code at hand, for when this process takes the child."""


class RestingStatus(NamedTuple):
    """The status of a run that has no owner."""

    status: str
    reason: str
    wake_at: float | None = None


def awaiting_children(record: Record, pause: Pause) -> RestingStatus:
    """It is queued while any child can go on. After that it stands as they do. It blocks."""
    descendants = _without_looks(record)
    children = [run for run in descendants if run.parent == record.id]
    unfinished = [run for run in children if run.status in ("queued", "running", "waiting")]
    # With news, it gets another pass before it is settled.
    if not (any(map(_is_at_work, descendants)) or record.scope.run_row("news")["news"]):
        until = earliest([pause.wake_at, *(run.wake_at for run in unfinished)])
        if stopped := [run for run in children if run.status == "stopped" and not run.cancelling]:
            return RestingStatus(
                "stopped", _cause(record, min(stopped, key=lambda run: run.updated))
            )
        if pause.needs_answer:
            return RestingStatus("waiting", f"It waits for {record.inbox.awaited()}.", until)
        if waiting := [run for run in children if run.status == "waiting"]:
            return RestingStatus("waiting", _cause(record, waiting[0]), until)
    runs = "a child run" if len(unfinished) == 1 else f"{len(unfinished):,} child runs"
    wake_at = pause.wake_at or time.time() + LOOK_AGAIN_SECONDS
    return RestingStatus("queued", f"It waits for {runs}.", wake_at)


def _without_looks(record: Record) -> list[RunSummary]:
    """The descendants. A look at one's batches is no work, and its parent does not hear of it."""
    later = time.time() + LOOK_AGAIN_SECONDS
    with record.scope.db.snapshot():
        resting = resting_below(record.scope.db, record.id)
        return [
            replace(run, wake_at=resting[run.id].until or later) if run.id in resting else run
            for run in record.children.descendants()
        ]


def _is_at_work(run: RunSummary) -> bool:
    return run.is_due or (run.status in ("queued", "running") and run.wake_at is None)


def _cause(record: Record, child: RunSummary) -> str:
    [state] = record.children.states([child.id])
    cause = f"Its child run {child.id} is {child.status}. {state.reason or ''}".strip()
    cap = record.relative(child.id).journals.latest("", ["cap"])
    if cap and cap.cursor > state.claimed and cap.data["run"] == child.id:
        return f"{cause} The cap is the child's own, so resume {child.id}, or cancel it."
    return cause
