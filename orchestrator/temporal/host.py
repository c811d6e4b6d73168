"""A runtime that leaves its runs to workers, through Temporal."""

import asyncio
import re
import time
from collections.abc import Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from jitney.errors import StoreError, UsageError
from jitney.extras import require
from jitney.log import log
from jitney.memory_store.family import line_of
from jitney.memory_store.run.state import ACTIVE
from jitney.memory_store.run.summary import RunSummary
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.signals import Signals
from jitney.orchestrator.hosting.watch import Watch
from jitney.orchestrator.hosting.workspace import with_workspace_noted
from jitney.orchestrator.options import NewRun, Target

if TYPE_CHECKING:
    from jitney.orchestrator.temporal.server import TemporalServer

ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\]):\d{1,5}")
PATIENCE_SECONDS = 3.0
"""A run that is queued for longer gets a word on why."""


class TemporalHost(Host):
    """A host that queues its runs on Temporal, and follows them in the store."""

    concurrency = 16
    schedule_seconds = 5.0

    def __init__(self, resources: Resources, address: str) -> None:
        if resources.store.is_local:
            raise UsageError(
                "Workers on other machines cannot share a folder, so Temporal needs a store in "
                "PostgreSQL. Give a postgresql:// URL as the store."
            )
        if not (isinstance(address, str) and ADDRESS.fullmatch(address)):
            raise UsageError(  # without the text, which may hold a key
                "Temporal's address is HOST:PORT, as in localhost:7233. "
                "TLS and a key are set by TEMPORAL_TLS and TEMPORAL_API_KEY."
            )
        require("temporalio", "temporal")
        super().__init__(resources)
        self._address = address
        self._explained: WeakKeyDictionary[Watch, str] = WeakKeyDictionary()

    @cached_property
    def _server(self) -> "TemporalServer":
        """Importing the client takes a second, which one who only looks at a run is spared."""
        from jitney.orchestrator.temporal.server import TemporalServer

        return TemporalServer(self._address, self.store)

    def queue(self, new: NewRun, *, resume: bool) -> None:
        _wait_for(self._server.check())  # a wrong address leaves no run behind
        super().queue(new._replace(spec=with_workspace_noted(new.spec)), resume=resume)

    def dispatch(self, id: str) -> None:
        from jitney.orchestrator.temporal.server import Unreachable

        for run in self._with_relatives(self.store.get(id)):
            if run.status not in ACTIVE:
                continue
            try:
                _wait_for(self._server.start(run, has_news=True))
            except Unreachable as error:
                raise Unreachable(f"{error} Run {id} is kept, and workers will find it.") from error

    async def finish(self, id: str, target: Target | None, timeout: float | None = None) -> None:
        await super().finish(id, None, timeout)

    async def _serve(
        self, targets: Mapping[str, Target], concurrency: int, until_idle: bool, signals: Signals
    ) -> None:
        await self._server.check()
        from jitney.orchestrator.temporal.worker import TemporalWorker

        await TemporalWorker(self.resources, self._server, targets, concurrency, signals).work(
            until_idle
        )

    def _with_relatives(self, run: RunSummary) -> list[RunSummary]:
        """The run, and those of its family that what was done to it may have woken."""
        ancestors = self.store.summaries(line_of(run.id)[:-1]) if run.parent else {}
        descendants = self.store.record(run.id).children.descendants() if run.children else []
        return [run, *(each for each in [*descendants, *ancestors.values()] if each.news)]

    async def _start(self, target: Target, new: NewRun, max_tokens: int | None) -> None:
        await asyncio.to_thread(self.submit, new, resume=True)
        await self.follow(new.id)

    async def _on_look(self, watch: Watch) -> None:
        """The workers outlast a restart of the store, so wait it out. Explain a long wait."""
        if time.monotonic() < watch.began + PATIENCE_SECONDS:
            return
        cause = str(watch.error or "")
        if not cause and watch.status and watch.status.status == "queued":
            with suppress(StoreError):
                run = await self.store.off_loop(self.store.get, watch.run)
                cause = run.reason or "No worker has taken it yet."
        if cause and cause != self._explained.get(watch):
            log.warning("waiting", run=watch.run, cause=cause)
            self._explained[watch] = cause


def _wait_for(work: Coroutine[Any, Any, object]) -> None:
    """On a thread of its own, as the caller's may have an event loop running."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, work).result()
