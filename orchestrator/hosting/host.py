"""Where a runtime's runs are worked on."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

from jitney.agents.agent import DEFAULT_NAME, Agent
from jitney.agents.equipment import Equipment
from jitney.errors import StoreError, UsageError
from jitney.graphs.reuse.previous_run import check_reusable
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.first_answer import first_answer, was_followed_up
from jitney.memory_store.run.forks import is_new_fork
from jitney.memory_store.run.state import ACTIVE, RunState
from jitney.orchestrator import schedules
from jitney.orchestrator.hosting.firing import Firing
from jitney.orchestrator.hosting.foreground import drive_or_follow
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.run_terms import resumed
from jitney.orchestrator.hosting.signals import Signals
from jitney.orchestrator.hosting.watch import Watch
from jitney.orchestrator.hosting.worker import Worker
from jitney.orchestrator.options import INLINE, NewRun, Options, Target
from jitney.orchestrator.same_request import (
    check_same_findings,
    check_same_models,
    check_same_request,
    check_same_work,
)


class Host:
    """The place where runs are worked on: this process, or any worker that polls the same store.

    Its sync methods block.
    """

    concurrency = 4
    """Of a worker that names none."""
    schedule_seconds = 1.0
    """How often a worker looks for new schedules."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.store = resources.store
        self.signals: Signals | None = None
        """Set by a program that lets a signal stop the run that it waits for."""

    async def run(self, target: Target, new: NewRun) -> Row | None:
        """Start the run or resume it, and see it as far as it goes.

        Gives the first answer, if the run is done and has answered a follow-up since.
        """
        known = await self.store.off_loop(self.store.find, new.id)
        new, first = await asyncio.to_thread(self._prepared, target, new, known, resumes=True)
        if not (known and known.status == "done"):
            await self._start(target, new, known.max_tokens if known else None)
        return first

    def enqueue(self, target: Target, new: NewRun) -> Row | None:
        """Queue the run for a worker, unless it exists. Gives any first answer."""
        known = self.store.find(new.id)
        resumes = new.replaces != "nothing" and not (known and known.status == "done")
        new, first = self._prepared(target, new, known, resumes=resumes)
        self.submit(new, resume=resumes)
        return first

    def submit(self, new: NewRun, *, resume: bool = False) -> None:
        _check_has_name(new)
        self.queue(new, resume=resume)
        self.dispatch(new.id)

    def schedule(
        self,
        name: str,
        target: Target,
        arguments: Sequence[object],
        cron: str,
        timezone: str,
        options: Options,
    ) -> schedules.Schedule:
        new = schedules.described(name, target, arguments, options)
        _check_has_name(new)
        check_reusable(self.store, new.spec.reuse, new.tenant)
        new = self.resources.defaults.with_terms(target, new)
        return schedules.put(self.store, name, new, cron, timezone)

    def queue(self, new: NewRun, *, resume: bool) -> None:
        store = self.store
        new = self._with_reuse(new)
        if self._create(new):
            return
        check_same_work(new, known := store.get(new.id))
        if not new.is_resumed:  # another process may have created it a moment ago
            check_same_request(new, known)
        if resume:
            spec = new.spec if new.is_resumed else None
            store.record(new.id).status.resume({**new.caps, "name": new.name}, spec)

    def dispatch(self, id: str) -> None:
        """Tell the workers that a run may be queued. These find out for themselves."""

    async def finish(self, id: str, target: Target | None, timeout: float | None = None) -> None:
        """Wait until the run is no longer active. With its `target`, do the work here."""
        if target:
            run = await self.store.off_loop(self.store.get, id)
            if not run.can_be_taken:
                return None
            _, target = await asyncio.to_thread(self.resources.accept, run, target)
        if target and timeout is not None:
            # To cut a call short would waste it, so the run drains and returns to the queue.
            signals = Signals("queued")
            timer = asyncio.get_running_loop().call_later(timeout, signals.stop_within, math.inf)
            try:
                return await drive_or_follow(self.resources, id, target, signals=signals)
            finally:
                timer.cancel()
        if target:
            return await drive_or_follow(self.resources, id, target, signals=self.signals)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.follow(id), timeout)

    async def follow(self, id: str) -> None:
        """Wait for whoever works on the run. Leaving does not stop them."""
        is_active = (await self.store.off_loop(self.store.get, id)).status in ACTIVE
        with self.resources.watcher.watching(id) as watch:
            while is_active and not (self.signals and self.signals.stop):
                await watch.next_look()
                await self._on_look(watch)
                is_active = bool(watch.error or (watch.status and watch.status.status in ACTIVE))

    async def work(
        self, targets: Mapping[str, Target], concurrency: int, until_idle: bool, signals: Signals
    ) -> None:
        """Serve the runs of these targets, and start those that are scheduled."""

        def create(new: NewRun) -> bool:
            return self._create(self._with_reuse(new))

        firing = Firing(self.store, [DEFAULT_NAME, *targets], create, self.dispatch)
        if until_idle:
            await firing.fire_due(time.time())
            return await self._serve(targets, concurrency, until_idle, signals)
        keeping_time = asyncio.create_task(firing.keep_firing(self.schedule_seconds, signals))
        try:
            await self._serve(targets, concurrency, until_idle, signals)
        finally:
            keeping_time.cancel()

    def close(self) -> None:
        self.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _serve(
        self, targets: Mapping[str, Target], concurrency: int, until_idle: bool, signals: Signals
    ) -> None:
        await Worker(self.resources, targets, concurrency, signals).work(until_idle)

    def _create(self, new: NewRun) -> bool:
        limits = new.caps | {"tenant": new.tenant}
        return self.store.create(
            new.id, new.name, new.spec, limits, new.notes, new.uploads, new.events
        )

    def _prepared(
        self, target: Target, new: NewRun, known: RunState | None, *, resumes: bool
    ) -> tuple[NewRun, Row | None]:
        """The call with its terms, and any first answer. Raises if its id is of other work."""
        new = self.resources.defaults.with_terms(target, new)
        if known is None:
            return new, None
        check_same_work(new, known)
        record = self.store.record(new.id)
        first = first_answer(record)
        if resumes and known.status != "done":
            is_fork = not known.claimed and is_new_fork(record.scope)
            if is_fork and new.replaces == "nothing" and new.insists_on_models:
                new = new._replace(replaces="models")
            if new.replaces == "nothing" and new.insists_on_models and isinstance(target, Agent):
                check_same_models(new, known, target)
            if new.replaces != "terms" and not is_fork:
                check_same_findings(new, known, record)
            if first:  # the request stays the one that this answer was given to
                new = new._replace(spec=replace(new.spec, request=known.spec.request))
            return resumed(new, known), None
        check_same_request(new, known)
        if not first and was_followed_up(record):
            raise UsageError(
                f"Run {new.id} has had a follow-up, and its first answer was not kept. For the "
                "latest, use runtime.get or `jitney show`. To ask again, use a new id."
            )
        return new, first

    def _with_reuse(self, new: NewRun) -> NewRun:
        """A run that has begun keeps the run that it reuses, and can do without it."""
        if new.spec.reuse is None and not new.spec.reuses_latest:
            return new
        known = self.store.find(new.id)
        if not new.spec.reuses_latest:
            check_reusable(self.store, None if known else new.spec.reuse, new.tenant)
            return new
        latest = None if known else self.store.latest_at_rest(new.name, new.tenant)
        reuse = known.spec.reuse if known else latest.id if latest else None
        return new._replace(spec=replace(new.spec, reuse=reuse))

    async def _start(self, target: Target, new: NewRun, max_tokens: int | None) -> None:
        def check() -> tuple[NewRun, Equipment]:
            settled = new._replace(spec=self.resources.defaults.settled(target, new.spec))
            return settled, self.resources.check(target, settled, max_tokens)

        def queue() -> RunState:
            self.queue(settled, resume=True)
            return self.store.get(new.id)

        settled, checked = await asyncio.to_thread(check)
        run = await self.store.off_loop(queue)
        _, kept = await asyncio.to_thread(self.resources.accept, run, target)
        equipment = None if new.uploads else checked  # they were checked before they were stored
        await drive_or_follow(self.resources, new.id, kept, equipment, self.signals)

    async def _on_look(self, watch: Watch) -> None:
        """For a run that is being followed."""
        if watch.error:
            raise StoreError(str(watch.error))


def _check_has_name(new: NewRun) -> None:
    if new.name == INLINE:
        raise UsageError(
            "Code is never stored, so a worker must find this agent by name. Give it one, "
            "as in Agent('reviewer', ...), in a module that the worker serves."
        )
