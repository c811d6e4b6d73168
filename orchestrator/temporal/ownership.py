"""How workers own a run together: each holds one agent's lease, and one records the run's end.

The lease, and not Temporal, says whether a worker lives: a server that restarts misses the
heartbeats of all of them. So no agent is taken from a worker that still renews its lease.

An agent's lease is set down, never released. So the run stays held between two activities, and no
process can take the whole of it until the workers have been away for a lease's length.
These functions block.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from jitney.agents.context.events import Called, Replied
from jitney.errors import StoreError
from jitney.graphs.agent.lifecycle import Verdict, end_agent
from jitney.graphs.entry import Outcome, close_workflow, paused
from jitney.graphs.execution import LIVE_PER_SLOT
from jitney.graphs.faults import Halt
from jitney.graphs.model_calls.caps import announce_halt
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.record import Record
from jitney.memory_store.store import Store
from jitney.orchestrator.hosting.driver import MAX_CRASHES
from jitney.orchestrator.temporal.messages import Job, Report, Settlement, State


class Declined(Exception):
    """The error for a job that another worker should take, or this one later."""


def take(store: Store, run: str, agent: str) -> Record | None:
    """As `Store.take_agent`, but raises Declined while a live worker is at the agent."""
    if store.leases.is_in_use(run, agent):
        raise Declined
    return store.take_agent(run, agent)


def set_down(store: Store, record: Record) -> None:
    assert record.scope.lease
    with suppress(StoreError):  # the lease then expires
        store.leases.set_down(record.scope.lease)


@contextmanager
def holding(store: Store, run: str, agent: str) -> Iterator[Record | None]:
    """Take an agent for a few writes."""
    record = take(store, run, agent)
    try:
        yield record
    finally:
        if record:
            set_down(store, record)


def report(record: Record, state: State) -> Report:
    run = record.scope.run_row("claimed, max_parallel, deliveries")
    live = LIVE_PER_SLOT * run["max_parallel"]
    return Report(state, claim=run["claimed"], live=live, deliveries=run["deliveries"] or 0)


def halted(record: Record, halt: Halt) -> Report:
    if halt.status == "queued":  # only this worker must stop
        return report(record, "unfinished")
    record.status.explain(announce_halt(record, halt), "running")
    return report(record, "stopped")


def reclaim(store: Store, job: Job) -> Report:
    """Close what a lost attempt left open, and give up on an agent that keeps killing workers."""
    with holding(store, job.run, job.agent) as record:
        return _count_death(record, job) if record else Report("left")


def _count_death(record: Record, job: Job) -> Report:
    progress = _progress(record, job.agent)
    deaths = job.deaths if progress == job.progress else min(job.deaths, 1)
    if deaths < MAX_CRASHES:
        return replace(report(record, "unfinished"), deaths=deaths, progress=progress)
    cause = f"{MAX_CRASHES} workers in a row died on it"
    if job.agent == LEAD:
        record.status.explain(f"{cause}. Find the cause, then resume it.", "running")
        return report(record, "failed")
    if not (agent := record.agents.get(job.agent)).ended:
        end_agent(record, agent, Verdict("failed", cause))
    return report(record, "ended")


def conclude(store: Store, record: Record, outcome: Outcome) -> bool:
    """Record how the run stands, and end every lease on it. False if news came first."""
    if outcome.status == "done" and record.state().spec.is_workflow:
        close_workflow(record)
    return store.settle_spread(record, *outcome)


def settle(store: Store, settlement: Settlement) -> bool:
    """Conclude a run none of whose agents can go on. False if it must be looked at again."""
    with holding(store, settlement.run, LEAD) as record:
        return not record or _settle(store, record, settlement)


def _settle(store: Store, record: Record, settlement: Settlement) -> bool:
    run = record.state()
    if run.claimed != settlement.claim:  # another owner has had it since
        return False
    if settlement.status == "waiting":
        outcome = paused(record, settlement.pause)
    else:
        outcome = Outcome(settlement.status, run.reason)
    return conclude(store, record, outcome)


def _progress(record: Record, agent: str) -> int:
    """The cursor of its last reply, or of its program's last call.

    A workflow's own code has no journal, so the run's serves.
    """
    if agent == LEAD and (run := record.state()).spec.is_workflow:
        return run.cursor
    latest = (record.journals.last(agent, event.kind) for event in (Replied, Called))
    return max((last.cursor for last in latest if last), default=0)
