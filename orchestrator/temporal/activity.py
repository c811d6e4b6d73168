"""The activity: work on one agent until it ends or needs others."""

import asyncio
import os
import socket
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace

from jitney.errors import StoreError, UsageError
from jitney.graphs.checkpoints import checkpointer
from jitney.graphs.entry import advance_run, define
from jitney.graphs.execution import Batch, Execution, Halt
from jitney.graphs.runner import Runner
from jitney.log import log, log_traceback
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.record import ACTIVE, Record, RunState
from jitney.orchestrator.hosting.driver import until_stopped
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.targets import target_of
from jitney.orchestrator.hosting.watch import Signals
from jitney.orchestrator.hosting.worker import SUSPECT_CRASHES
from jitney.orchestrator.options import Target
from jitney.orchestrator.temporal.messages import Job, Report
from jitney.orchestrator.temporal.ownership import conclude, explain, report, take
from jitney.orchestrator.temporal.run_cache import Kit, Kits
from jitney.orchestrator.temporal.workspace import check_workspace

OFFERS = 7
"""A run stops once it has been offered this often, over a few seconds, and no worker is at it."""
MAX_NEEDED_BYTES = 200_000
"""Of the ids in one report. Those that do not fit are named when these have ended."""
BATCH_BYTES = 50


class Declined(Exception):
    """Another worker should take the job, or this one later."""


class _Unserved(UsageError):
    """This worker lacks the run's code."""


class Activities:
    def __init__(self, resources: Resources, targets: Mapping[str, Target]) -> None:
        self._store, self._targets, self._kits = resources.store, targets, Kits(resources)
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
        await self._kits.aclose()

    async def _advance(self, job: Job, offer: int, signals: Signals) -> Report:
        run = self._store.find(job.run)
        if not run or run.status not in ACTIVE:
            return Report("left")
        async with AsyncExitStack() as stack:
            try:
                target = self._target_of(run)
                check_workspace(run.spec)
                kit = await stack.enter_async_context(self._kits.lent(run, target))
            except Exception as error:
                return self._decline(run, job, offer, error)
            if not (record := take(self._store, job.run, job.agent)):
                return Report("left")
            found = await self._guarded(record, job, target, kit, signals)
            kit.is_wanted &= found.state not in ("stopped", "left")
            return found

    def _target_of(self, run: RunState) -> Target:
        if target := target_of(run, self._targets):
            return target
        raise _Unserved(f"It does not serve {run.name!r}. Start one with the module that holds it.")

    def _decline(self, run: RunState, job: Job, offer: int, error: Exception) -> Report:
        """A run waits for a worker that has its code. For all else, it stops if none is found."""
        reason = f"The worker on {socket.gethostname()} cannot take it. {error}"
        if offer.bit_count() == 1:  # less and less often
            log.warning("run declined", run=run.id, worker=os.getpid(), cause=str(error))
        can_wait = isinstance(error, _Unserved) and not run.cancelling
        if can_wait or offer < OFFERS or self._store.leases.is_held(run.id):
            record = self._store.record(run.id)
            with record.scope.write():
                if record.scope.run_row("status")["status"] == "queued":
                    explain(record, reason)
            raise Declined
        if not (owned := take(self._store, run.id, job.agent)):
            return Report("left")
        return _halted(owned, Halt(reason))

    async def _guarded(
        self, record: Record, job: Job, target: Target, kit: Kit, signals: Signals
    ) -> Report:
        try:
            deps = await asyncio.shield(kit.deps)
            execution = Execution(
                self._store, record, record.state(), kit.equipment, deps, True, kit.roots
            )
            with checkpointer(self._store, job.run, record.scope.lease) as saver:
                runner = Runner(execution, saver, kit.prefixes)
                return await until_stopped(execution, _work(runner, job, target, kit), signals)
        except StoreError:
            raise
        except Halt as halt:
            return _halted(record, halt)
        except Exception as error:
            log_traceback()
            return _halted(record, Halt(str(error)))


async def _work(runner: Runner, job: Job, target: Target, kit: Kit) -> Report:
    execution, record = runner.execution, runner.execution.record
    if job.agent == LEAD:
        outcome = await advance_run(runner, target)
        if outcome.status in ("done", "failed"):
            if not job.is_alone:  # what is in flight is let finish, as it is being paid for
                return report(record, "parked")
            if not conclude(execution.store, record, outcome):
                return report(record, "unfinished")
            log.info("run left", run=job.run, status=outcome.status, reason=outcome.reason)
            return Report("left")
    else:
        async with kit.rehearsing:
            await define(runner, target, job.agent)
        await runner.advance(job.agent)
        if record.agents.get(job.agent).ended:
            return report(record, "ended")
    execution.raise_if_halted()
    return replace(report(record, "parked"), needed=_fitting(execution.needed))


def _halted(record: Record, halt: Halt) -> Report:
    if halt.status == "queued":  # only this worker must stop
        return report(record, "unfinished")
    explain(record, halt.reason)
    return report(record, "stopped")


def _fitting(needed: dict[str, Batch]) -> dict[str, Batch]:
    fitting, size = {}, 0
    for key, batch in needed.items():
        agents = [id for id in batch.agents if (size := size + len(ascii(id))) < MAX_NEEDED_BYTES]
        if agents:
            fitting[key] = replace(batch, agents=agents)
            size += BATCH_BYTES
    return fitting
