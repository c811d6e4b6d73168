"""The console's routes: three pages, the data that they poll, and one way to act."""

import posixpath
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from jitney.errors import JitneyError, StoreError, UsageError
from jitney.memory_store.codec import Damaged
from jitney.memory_store.run.state import STATUSES
from jitney.orchestrator.handle import find
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.report import page
from jitney.orchestrator.report.excerpts import FINDING, Share
from jitney.orchestrator.serving.console.actions import act
from jitney.orchestrator.serving.console.guard import Guard
from jitney.orchestrator.serving.console.views import Views

MAX_FORM_BYTES = 2_000_000
_FOLDERS = (Path(__file__).with_name("assets"), page.ASSETS)


def console_app(host: Host, token: str) -> Starlette:
    """All its paths begin with the token."""
    views = Views(host.store)

    def runs(request: Request) -> Response:
        filters = (
            request.query_params.get(name) or None for name in ("status", "tenant", "before")
        )
        return _json(views.runs(*filters))

    def inbox(request: Request) -> Response:
        return _json(views.inbox(request.query_params.get("tenant") or None))

    def count(request: Request) -> Response:
        waiting = views.inbox(None)
        return _json({"count": len(waiting["requests"]), "hasMore": waiting["hasMore"]})

    def run(request: Request) -> Response:
        snapshot = views.run(request.path_params["id"]).snapshot()
        if request.query_params.get("have") == snapshot.version:
            return Response(status_code=204)
        return Response(snapshot.body, 200, {"x-version": snapshot.version}, "application/json")

    def agent(request: Request) -> Response:
        watched = views.run(request.path_params["id"])
        return _json(watched.details(request.query_params.get("id", "")))

    def diff(request: Request) -> Response:
        return _json(Share.among(1, FINDING).of(find(host, request.path_params["id"]).diff()))

    def file(request: Request) -> Response:
        """It is only ever saved: a page that an agent wrote must not run as the console."""
        path = request.query_params.get("path", "")
        if (data := find(host, request.path_params["id"]).files.get(path)) is None:
            raise UsageError(f"The run has no file {path!r:.80}.")
        saved = f"attachment; filename*=utf-8''{quote(posixpath.basename(path), safe='')}"
        return Response(data, 200, {"content-disposition": saved}, "application/octet-stream")

    async def action(request: Request) -> Response:
        id = request.path_params["id"]
        body = await request.body()
        return _json({"id": await run_in_threadpool(lambda: act(find(host, id), body).id)})

    routes = [
        _page("/", "runs", ["dom", "live", "runs"]),
        _page("/inbox", "inbox", ["dom", "live", "forms", "inbox"]),
        _page("/runs/{id}", "watch", [*page.RUN_SCRIPTS, "live", "forms", "watch"]),
        Route("/api/runs", runs),
        Route("/api/inbox", inbox),
        Route("/api/count", count),
        Route("/api/runs/{id}", run),
        Route("/api/runs/{id}", action, methods=["POST"], max_body_size=MAX_FORM_BYTES),
        Route("/api/runs/{id}/agent", agent),
        Route("/api/runs/{id}/diff", diff),
        Route("/api/runs/{id}/file", file),
    ]
    return Starlette(
        routes=[Mount("/{token}", routes=routes)],
        middleware=[Middleware(Guard, token)],
        exception_handlers={JitneyError: _refusal},
    )


def _page(path: str, name: str, scripts: Sequence[str]) -> Route:
    @cache
    def html(token: str) -> str:
        values = {"title": "Console", "token": token, "statuses": STATUSES}
        return page.render(f"{name}.html", scripts, ["page", "console"], _FOLDERS, **values)

    return Route(path, lambda request: HTMLResponse(html(request.path_params["token"])))


def _json(value: object, status: int = 200) -> Response:
    return Response(page.page_json(value), status, media_type="application/json")


def _refusal(_: Request, error: Exception) -> Response:
    is_away = isinstance(error, StoreError) and not isinstance(error, Damaged)
    status = 503 if is_away else 400 if isinstance(error, UsageError) else 409
    return _json({"error": str(error)}, status)
