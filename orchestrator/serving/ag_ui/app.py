"""The ASGI app, and the worker that it keeps in its process."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context

from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from jitney.agents.agent import DEFAULT_NAME
from jitney.errors import StoreError, UsageError
from jitney.log import log
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.hosting.signals import Signals
from jitney.orchestrator.hosting.worker import Worker
from jitney.orchestrator.options import Target
from jitney.orchestrator.serving.ag_ui.client import Authorize, authorized
from jitney.orchestrator.serving.ag_ui.inputs import MAX_BODY_BYTES, read_input
from jitney.orchestrator.serving.ag_ui.stream import UNAVAILABLE, Stream
from jitney.orchestrator.serving.ag_ui.thread import Thread
from jitney.orchestrator.serving.messages import check_takes_message
from jitney.orchestrator.temporal.host import TemporalHost
from jitney.orchestrator.upkeep import upkeep


class ChatApp:
    """An ASGI app that speaks AG-UI at its root. All its state is in the store."""

    def __init__(self, host: Host, target: Target, authorize: Authorize, concurrency: int) -> None:
        check_takes_message(target, "as_app")
        if target.name == DEFAULT_NAME:
            raise UsageError(
                "An app and its workers find their runs by the agent's name. Give it one, as in "
                "Agent('assistant', ...)."
            )
        if not callable(authorize):
            raise UsageError(
                "authorize is a function of the request, which raises or returns a dict such as "
                f"{{'user': '7'}}, not {authorize!r:.60}."
            )
        if not isinstance(concurrency, int) or concurrency < 0:
            raise UsageError(f"concurrency is a number of runs, or 0, not {concurrency!r:.60}.")
        self._host = host
        self._target = target
        self._authorize = authorize
        self._concurrency = 0 if isinstance(host, TemporalHost) else concurrency
        self._working: asyncio.Task[None] | None = None
        self._app = Starlette(
            routes=[Route("/", self._respond, methods=["POST"], max_body_size=MAX_BODY_BYTES)],
            exception_handlers={HTTPException: _refusal},
            lifespan=self.lifespan,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Work on runs from now on. At the end, those under way return to the queue."""
        self._start_work()
        try:
            yield
        finally:
            if self._working:
                self._working.cancel()
                await asyncio.wait([self._working])

    def _start_work(self) -> None:
        if self._concurrency and (not self._working or self._working.done()):
            # In a context of its own, or every run would be traced under the first request.
            self._working = asyncio.create_task(self._work(), context=Context())

    async def _work(self) -> None:
        targets = {self._target.name: self._target}
        resources = self._host.resources
        worker = Worker(
            resources, targets, self._concurrency, Signals("queued"), serves_unnamed=False
        )
        async with upkeep(resources.store, targets):
            await worker.work(until_idle=False)

    async def _respond(self, request: Request) -> Response:
        self._start_work()  # an app that is mounted in another is not told of its lifespan
        try:
            client = await authorized(self._authorize, request)
            # Any page can post a form to us with the user's cookies, but no JSON.
            media_type = request.headers.get("content-type", "").partition(";")[0]
            if media_type.strip().lower() != "application/json":
                raise HTTPException(415, "Send the request as application/json.")
            given = await asyncio.to_thread(read_input, await request.body())
            thread = Thread(self._host, self._target, client, given.thread_id)
            accepted = await asyncio.to_thread(thread.accept, given)
        except ClientDisconnect:
            raise HTTPException(400, "The request was cut off.") from None
        except StoreError as error:
            log.warning("store failed", cause=str(error))
            raise HTTPException(503, UNAVAILABLE, {"Retry-After": "5"}) from error
        return EventSourceResponse(Stream(thread, given, accepted).chunks(), sep="\n")


def _refusal(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    # A detail may quote the client's text, which JSONResponse could fail to encode.
    body = json.dumps({"detail": error.detail})
    return Response(body, error.status_code, error.headers, "application/json")
