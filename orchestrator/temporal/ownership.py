"""How workers own a run together: each holds one agent's lease, and one records the run's end.

An agent's lease is left to expire, never released. So the run stays held between two activities,
and no process can take the whole of it until the workers have been away for a lease's length.
"""

from dataclasses import replace

from jitney.agents.context.events import Replied
from jitney.graphs.entry import WAITING, Outcome, give_up
from jitney.graphs.execution import LIVE_PER_SLOT
from jitney.memory_store.codec import pack
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.record import CANCELLED, Record
from jitney.memory_store.store import Store
from jitney.orchestrator.hosting.driver import MAX_CRASHES
from jitney.orchestrator.temporal.messages import Ending, Job, Report, State


def take(store: Store, run: str, agent: str) -> Record | None:
    """Fence the agent's last worker. None if the run is at rest, or one process has it all."""
    with store.db.transaction(run):
        state = store.find(run)
        is_beginning = state and state.status == "queued" and agent == LEAD
        if not (is_beginning or (state and state.status == "running")):
            return None
        if not (lease := store.leases.acquire(run, agent, steal=True)):
            return None
        record = store.record(run, lease)
        if is_beginning:
            record.begin()
        else:
            record.ledger.lose_open()
        return record


def report(record: Record, state: State) -> Report:
    run = record.scope.run_row("claimed, max_parallel")
    return Report(state, claim=run["claimed"], live=LIVE_PER_SLOT * run["max_parallel"])


def explain(record: Record, reason: str) -> None:
    """Leave a reason in the store, ahead of the status that it goes with."""
    with record.scope.write():
        record.scope.update_run(reason=pack(reason))


def reclaim(store: Store, job: Job) -> Report:
    """Close what a lost attempt left open, and give up on an agent that keeps killing workers."""
    if not (record := take(store, job.run, job.agent)):
        return Report("left")
    progress = _progress(record, job.agent)
    deaths = job.deaths if progress == job.progress else min(job.deaths, 1)
    if deaths < MAX_CRASHES:
        return replace(report(record, "unfinished"), deaths=deaths, progress=progress)
    cause = f"{MAX_CRASHES} workers in a row died on it"
    if job.agent == LEAD:
        explain(record, f"{cause}. Find the cause, then resume it.")
        return report(record, "failed")
    give_up(record, job.agent, cause)
    return report(record, "ended")


def conclude(store: Store, record: Record, outcome: Outcome) -> bool:
    """Record how the run stands, and end every lease on it. False if news came first."""
    with record.scope.write():
        whole = store.leases.acquire(record.id, steal=True)
        assert whole
        is_settled = store.record(record.id, whole).settle(*outcome)
        store.leases.release(whole)
        if not is_settled:
            store.leases.acquire(record.id, LEAD)
        return is_settled


def settle(store: Store, ending: Ending) -> bool:
    """Conclude a run none of whose agents can go on. False if it must be looked at again."""
    with store.db.transaction(ending.run):
        if not (record := take(store, ending.run, LEAD)):
            return True
        run = record.state()
        if run.claimed != ending.claim:  # another owner has had it since
            return False
        if ending.status == "waiting":
            outcome = WAITING
        elif run.cancelling:
            outcome = Outcome("cancelled", CANCELLED)
        else:
            outcome = Outcome(ending.status, run.reason)
        return conclude(store, record, outcome)


def _progress(record: Record, agent: str) -> int:
    """The cursor of its last reply. A workflow's own code has no journal, so the run's serves."""
    if agent == LEAD and (run := record.state()).spec["is_workflow"]:
        return run.cursor
    last = record.journals.last(agent, Replied.kind)
    return last.cursor if last else 0
