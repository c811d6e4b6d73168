"""A worker that takes agents from Temporal.

Temporal's side has a thread and an event loop of its own. So a tool or an import that blocks the
agents' loop stops no heartbeat, and costs no agent its place.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import timedelta
from importlib.metadata import version

from temporalio import activity, worker
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from jitney.agents.agent import DEFAULT_NAME
from jitney.errors import StoreError
from jitney.log import log
from jitney.memory_store.family import parent_of
from jitney.memory_store.run.state import ACTIVE
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.signals import DRAIN_SECONDS, INTERRUPT_SECONDS, Signals
from jitney.orchestrator.hosting.watch import POLL_SECONDS
from jitney.orchestrator.options import Target
from jitney.orchestrator.temporal import ownership
from jitney.orchestrator.temporal.activity import Activities
from jitney.orchestrator.temporal.messages import ADVANCE, RECLAIM, SETTLE, Job, Report, Settlement
from jitney.orchestrator.temporal.ownership import Declined
from jitney.orchestrator.temporal.run_workflow import RunWorkflow
from jitney.orchestrator.temporal.server import ANSWER_SECONDS, TemporalServer, Unreachable

SWEEP_SECONDS = 5.0
SWEEP_RUNS = 100
SLACK_SECONDS = 3.0
"""How late a heartbeat may be. Temporal Cloud bills each, so none is sent sooner."""


class TemporalWorker:
    """One process's polling of Temporal, and its sweep for runs that Temporal has missed."""

    def __init__(
        self,
        resources: Resources,
        server: TemporalServer,
        targets: Mapping[str, Target],
        concurrency: int,
        signals: Signals,
    ) -> None:
        self._store = resources.store
        self._server = server
        self._names = [DEFAULT_NAME, *targets]
        self._activities = Activities(resources, targets, self._dispatch)
        self._concurrency = concurrency
        self._signals = signals
        self._loop = asyncio.get_running_loop()
        self._busy = 0

    async def work(self, until_idle: bool) -> None:
        log.info("worker started", serves=", ".join(self._names), queue=self._server.queue)
        polling = _on_own_thread(lambda: asyncio.run(self._poll(until_idle)))
        try:
            await asyncio.wait([polling])
        finally:
            if not self._signals.stop:
                self._signals.stop_within(INTERRUPT_SECONDS)
            await asyncio.wait([polling])
            await self._activities.aclose()
        polling.result()

    async def _poll(self, until_idle: bool) -> None:
        poller = worker.Worker(
            await self._server.client(),
            task_queue=self._server.queue,
            build_id=version("jitney"),  # by default it hashes every loaded module, for seconds
            workflows=[RunWorkflow],
            activities=[self._advance, self._reclaim, self._settle],
            workflow_runner=worker.UnsandboxedWorkflowRunner(),
            max_concurrent_activities=self._concurrency,
            # Each poll that a frozen worker leaves open swallows a task until that times out.
            activity_task_poller_behavior=worker.PollerBehaviorSimpleMaximum(1),
            workflow_task_poller_behavior=worker.PollerBehaviorSimpleMaximum(2),
            disable_eager_activity_execution=True,
            max_heartbeat_throttle_interval=timedelta(seconds=POLL_SECONDS),  # _advance paces them
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
            graceful_shutdown_timeout=timedelta(seconds=DRAIN_SECONDS),
        )
        running = asyncio.create_task(poller.run())
        sweeping = asyncio.create_task(self._sweep())
        try:
            while not (self._signals.stop or running.done()):
                await asyncio.wait([running], timeout=POLL_SECONDS)
                if until_idle and not self._busy and await asyncio.to_thread(self._is_idle):
                    break
        finally:
            sweeping.cancel()
            shutdown = asyncio.create_task(poller.shutdown())
            while self._busy:
                await asyncio.sleep(POLL_SECONDS / 4)
            # The store has all that was done, so a server that is down is not waited for.
            await asyncio.wait([running, shutdown], timeout=ANSWER_SECONDS)
        if running.done() and (error := running.exception()):
            raise Unreachable(f"Temporal has turned this worker away: {error}") from error

    async def _sweep(self) -> None:
        """Start what nobody told Temporal of, as when it was down, or has lost its own state."""
        told: set[tuple[str, int]] = set()
        while True:
            try:
                await self._server.check()
                runs = await asyncio.to_thread(self._store.unowned, self._names, SWEEP_RUNS)
                news = {(run.id, run.news) for run in runs if run.news}
                for run in runs:  # its workflow may be asleep, and only news would wake it
                    await self._server.start(run, has_news=(run.id, run.news) in news - told)
                told = news
            except StoreError as error:
                log.warning("sweep failed", cause=str(error))
            await asyncio.sleep(SWEEP_SECONDS)

    async def _dispatch(self, id: str) -> None:
        """Tell Temporal that a run of a family has news. If that fails, the sweep will."""
        try:
            run = await asyncio.to_thread(self._store.find, id)
            if run and run.status in ACTIVE:
                await self._server.start(run, has_news=True)
        except StoreError as error:
            log.warning("dispatch failed", run=id, cause=str(error))

    async def _tell_parent(self, id: str) -> None:
        if parent := parent_of(id):
            await self._dispatch(parent)

    def _is_idle(self) -> bool:
        return not self._store.with_work(self._names, 1)

    @activity.defn(name=ADVANCE)
    async def _advance(self, job: Job) -> Report:
        signals = Signals("queued")
        with _redact_errors(job.run):
            if self._signals.stop:
                raise Declined
            work = self._activities.advance(job, activity.info().attempt, signals)
            done = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))
            self._busy += 1
            interval = _heartbeat_interval()
            beaten = time.monotonic()
            while not done.done():
                try:
                    await asyncio.wait([done], timeout=POLL_SECONDS)
                except asyncio.CancelledError:  # it is recalled
                    signals.stop_within(math.inf)
                signals.stop = self._signals.stop or signals.stop
                if not done.done() and time.monotonic() >= beaten + interval:
                    activity.heartbeat()
                    beaten = time.monotonic()
            self._busy -= 1
            report = done.result()
        if report.state == "left" and not report.pause:
            await self._tell_parent(job.run)
        return report

    @activity.defn(name=RECLAIM)
    async def _reclaim(self, job: Job) -> Report:
        with _redact_errors(job.run, is_final=False):
            report = await asyncio.to_thread(ownership.reclaim, self._store, job)
        log.warning("taking over", run=job.run, agent=job.agent)
        return report

    @activity.defn(name=SETTLE)
    async def _settle(self, settlement: Settlement) -> bool:
        with _redact_errors(settlement.run, is_final=False):
            is_over = await asyncio.to_thread(ownership.settle, self._store, settlement)
        if is_over:
            await self._tell_parent(settlement.run)
        return is_over


def _heartbeat_interval() -> float:
    """The longest that is safe within the activity's timeout."""
    timeout = (activity.info().heartbeat_timeout or timedelta()).total_seconds()
    return max(timeout - SLACK_SECONDS, timeout / 5)


@contextmanager
def _redact_errors(run: str, *, is_final: bool = True) -> Iterator[None]:
    """Temporal learns an error's type. Its words go to this worker's log."""
    try:
        yield
        return
    except Declined:
        kind = Declined.__name__
        is_final = False
    except Exception as error:
        kind = type(error).__name__
        log.warning("attempt failed", run=run, cause=str(error))
    raise ApplicationError(
        kind, type=kind, non_retryable=is_final, category=ApplicationErrorCategory.BENIGN
    )


def _on_own_thread(work: Callable[[], None]) -> asyncio.Future[None]:
    future: Future[None] = Future()

    def run() -> None:
        try:
            work()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="jitney-temporal", daemon=True).start()
    return asyncio.wrap_future(future)
