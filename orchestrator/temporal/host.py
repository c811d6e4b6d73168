"""A runtime that leaves its runs to workers, through Temporal."""

import asyncio
import re
import time
from collections.abc import Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any

from jitney.errors import StoreError, UsageError
from jitney.extras import require
from jitney.log import log
from jitney.memory_store.run.record import ACTIVE
from jitney.orchestrator.hosting.host import POLL_SECONDS, Host
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.watch import Signals
from jitney.orchestrator.options import Order, Target, check_same
from jitney.orchestrator.temporal.workspace import with_workspace_noted

if TYPE_CHECKING:
    from jitney.orchestrator.temporal.server import Server

ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\]):\d{1,5}")
PATIENCE_SECONDS = 3.0
"""A run that is queued for longer gets a word on why."""


class TemporalHost(Host):
    concurrency = 16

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

    @cached_property
    def _server(self) -> "Server":
        """Importing the client takes a second, which one who only looks at a run is spared."""
        from jitney.orchestrator.temporal.server import Server

        return Server(self._address, self.resources.store)

    async def run(self, target: Target, order: Order) -> None:
        if known := await asyncio.to_thread(self.resources.store.find, order.id):
            check_same(order, known.spec)
            if known.status == "done":
                return
        await asyncio.to_thread(self.submit, order, resume=True)
        await self.follow(order.id)

    def queue(self, order: Order, *, resume: bool) -> None:
        _wait_for(self._server.check())  # a wrong address leaves no run behind
        super().queue(order._replace(spec=with_workspace_noted(order.spec)), resume=resume)

    def dispatch(self, id: str) -> None:
        from jitney.orchestrator.temporal.server import Unreachable

        if self.resources.store.get(id).status in ACTIVE:
            try:
                _wait_for(self._server.start(id, has_news=True))
            except Unreachable as error:
                raise Unreachable(f"{error} Run {id} is kept, and workers will find it.") from error

    async def finish(self, id: str, target: Target | None, timeout: float | None = None) -> None:
        await super().finish(id, None, timeout)

    async def follow(self, id: str) -> None:
        """Wait for the workers, through any restart of the store. Leaving does not stop them."""
        store, said = self.resources.store, None
        run, quiet_until = await asyncio.to_thread(store.get, id), time.time() + PATIENCE_SECONDS
        while run.status in ACTIVE and not (self.signals and self.signals.stop):
            await asyncio.sleep(POLL_SECONDS)
            try:
                run = await asyncio.to_thread(store.get, id)
                cause = run.status == "queued" and (run.reason or "No worker has taken it yet.")
            except StoreError as error:
                cause = str(error)
            if cause and cause != said and time.time() > quiet_until:
                log.warning("waiting", run=id, cause=cause)
                said = cause

    async def work(
        self, targets: Mapping[str, Target], concurrency: int, until_idle: bool, signals: Signals
    ) -> None:
        await self._server.check()
        from jitney.orchestrator.temporal.worker import Worker

        await Worker(self.resources, self._server, targets, concurrency, signals).work(until_idle)


def _wait_for(work: Coroutine[Any, Any, object]) -> None:
    """On a thread of its own, as the caller's may have an event loop running."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, work).result()
