"""The activity: work on one agent until it ends or needs others."""

import asyncio
import os
import socket
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace

from jitney.agents.context.events import Ended
from jitney.agents.terms import Unserved
from jitney.errors import StoreError
from jitney.graphs.agent.runner import Runner
from jitney.graphs.entry import Outcome, advance_run, define
from jitney.graphs.execution import Execution
from jitney.graphs.faults import Halt
from jitney.graphs.model_calls.batches.resting import rests_on
from jitney.graphs.waiting import Group, Pause, Wait
from jitney.graphs.workflows.kept_passes import KeptPasses
from jitney.log import log, log_traceback
from jitney.memory_store.family import root_of
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.hosting.child_code import accept_child
from jitney.orchestrator.hosting.children import Children, Dispatch
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.signals import Signals
from jitney.orchestrator.hosting.supervisor import Supervisor
from jitney.orchestrator.hosting.targets import target_of
from jitney.orchestrator.hosting.worker import SUSPECT_CRASHES
from jitney.orchestrator.hosting.workspace import check_workspace
from jitney.orchestrator.options import Target
from jitney.orchestrator.temporal.messages import Job, Report
from jitney.orchestrator.temporal.ownership import (
    Declined,
    conclude,
    halted,
    holding,
    report,
    set_down,
    take,
)
from jitney.orchestrator.temporal.run_cache import CachedRun, RunCache

OFFERS = 7
"""A run stops once it has been offered this often, over a few seconds, and no worker is at it."""
MAX_NEEDED_BYTES = 200_000
"""Of the ids in one report. Those that do not fit are named when these have ended."""
GROUP_BYTES = 50


class Activities:
    """The work that a Temporal worker does on agents, one job at a time."""

    def __init__(
        self, resources: Resources, targets: Mapping[str, Target], dispatch: Dispatch
    ) -> None:
        self._resources = resources
        self._dispatch = dispatch
        self._finding_code = asyncio.Lock()
        self._store = resources.store
        self._targets = targets
        self._cache = RunCache(resources)
        self._has_suspect = False

    async def advance(self, job: Job, offer: int, signals: Signals) -> Report:
        """Raises Declined, and StoreError."""
        if job.deaths < SUSPECT_CRASHES:
            return await self._advance(job, offer, signals)
        if self._has_suspect:  # else one that kills workers would take the other along each time
            raise Declined
        self._has_suspect = True
        try:
            return await self._advance(job, offer, signals)
        finally:
            self._has_suspect = False

    async def aclose(self) -> None:
        await self._cache.aclose()

    async def _advance(self, job: Job, offer: int, signals: Signals) -> Report:
        store = self._store
        run = await store.off_loop(store.find, job.run)
        if not run or not run.can_be_taken:
            return Report("left")
        if run.wake_at and job.agent == LEAD and (look := await rests_on(store.record(run.id))):
            return Report("left", pause=Pause(look=look))
        async with AsyncExitStack() as stack:
            try:
                run, target = await self._accept(run, stack)
                await asyncio.to_thread(check_workspace, run.spec)
                cached = await stack.enter_async_context(self._cache.lent(run, target))
                await asyncio.to_thread(cached.equipment.files.catch_up)
            except Exception as error:
                return await store.off_loop(self._decline, run, job, offer, error)
            if not (record := await store.off_loop(take, store, job.run, job.agent)):
                return Report("left")
            stack.push_async_callback(store.off_loop, set_down, store, record)
            with self._resources.watcher.watching(job.run, record.scope.lease) as watch:
                run = await store.off_loop(record.state)
                supervisor = Supervisor(watch, run, signals)
                found = await self._guarded(record, run, job, target, cached, supervisor)
            cached.is_wanted &= found.state not in ("stopped", "left")
            return found

    async def _accept(self, run: RunState, stack: AsyncExitStack) -> tuple[RunState, Target]:
        root = await self._store.off_loop(self._store.get, root_of(run.id)) if run.parent else run
        if not (target := target_of(root, self._targets)):
            raise Unserved(
                f"It does not serve {root.name!r}. Start one with the module that holds it."
            )
        root, target = await asyncio.to_thread(self._resources.accept, root, target)
        if not run.parent:
            return root, target
        async with self._finding_code:  # one replay of a parent serves all its children
            return await accept_child(self._resources, run, target, stack)

    def _decline(self, run: RunState, job: Job, offer: int, error: Exception) -> Report:
        """A run waits for a worker with its code and keys. For all else, it stops if none comes."""
        reason = f"The worker on {socket.gethostname()} cannot take it. {error}"
        if offer.bit_count() == 1:  # less and less often
            log.warning("run declined", run=run.id, worker=os.getpid(), cause=str(error))
        is_late = bool(run.deadline and time.time() > run.deadline)
        can_wait = isinstance(error, Unserved) and not (run.cancelling or is_late)
        if can_wait or offer < OFFERS or self._store.leases.is_held(run.id):
            self._store.record(run.id).status.explain(reason, "queued")
            raise Declined
        with holding(self._store, run.id, job.agent) as record:
            return halted(record, Halt(reason)) if record else Report("left")

    async def _guarded(
        self,
        record: Record,
        run: RunState,
        job: Job,
        target: Target,
        cached: CachedRun,
        supervisor: Supervisor,
    ) -> Report:
        try:
            async with supervisor.supervising():
                deps = await asyncio.shield(cached.deps)
            roots = cached.roots_of(target)
            execution = Execution(
                self._store, record, run, cached.equipment, deps, is_spread=True, roots=roots
            )
            execution.children = Children(self._resources, record, run, target, self._dispatch)
            runner = Runner(execution, self._resources.gateway, cached.prefixes)
            async with supervisor.supervising(execution):
                result = await _work(runner, job, target, cached, self._resources.passes)
            return await record.off_loop(_report, execution, job, result)
        except StoreError:
            raise
        except Halt as halt:
            return await record.off_loop(halted, record, halt)
        except Exception as error:
            log_traceback()
            return await record.off_loop(halted, record, Halt(str(error)))


async def _work(
    runner: Runner, job: Job, target: Target, cached: CachedRun, passes: KeptPasses
) -> Outcome | Ended | Wait:
    if job.agent == LEAD:
        return await advance_run(runner, target, passes)
    async with cached.defining:
        await define(runner, target, job.agent)
    return await runner.advance(job.agent)


def _report(execution: Execution, job: Job, result: Outcome | Ended | Wait) -> Report:
    """Tell Temporal how far the work got. Under Temporal, this is where a Wait becomes a pause."""
    record = execution.record
    if isinstance(result, Ended):
        return report(record, "ended")
    if isinstance(result, Outcome) and result.status in ("done", "failed"):
        if not job.is_alone:  # what is in flight is let finish, as it is being paid for
            return replace(report(record, "parked"), needs_no_other=True)
        if not conclude(execution.store, record, result):
            return report(record, "unfinished")
        log.info("run left", run=job.run, status=result.status, reason=result.reason)
        return Report("left")
    if execution.halted:
        return halted(record, execution.halted)
    assert isinstance(result, Wait)
    pause = Pause.of(result, execution.run.deadline)
    needed = _fitting(result.groups)
    is_all = (
        job.agent == LEAD and execution.run.spec.is_workflow and len(needed) == len(result.groups)
    )
    unheard = record.steering.to_wake() if needed and record.scope.seen.steering else set()
    steered = [id for group in needed.values() for id in group.agents if id in unheard]
    parked = report(record, "parked")
    return replace(parked, needed=needed, pause=pause, needs_no_other=is_all, steered=steered)


def _fitting(needed: Mapping[str, Group]) -> dict[str, Group]:
    fitting = {}
    size = 0
    for key, group in needed.items():
        agents = [id for id in group.agents if (size := size + len(ascii(id))) < MAX_NEEDED_BYTES]
        if agents:
            fitting[key] = replace(group, agents=agents)
            size += GROUP_BYTES
    return fitting
