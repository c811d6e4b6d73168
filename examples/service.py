"""The audit behind HTTP: submit it, follow it by server-sent events, and approve it.

    REPO=path/to/repo uvicorn service:app --app-dir examples

    curl -X PUT localhost:8000/audits/monday
    curl -N localhost:8000/audits/monday/events
    curl localhost:8000/audits/monday/approvals/APPROVAL --json '{"approved": true}'
    curl localhost:8000/audits/monday

All state is in the store, so any number of these processes may share it, and any may die.
It has no authentication: add yours before others can reach it.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from audit import audit
from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel

from jitney import AsyncRun, Runtime, UsageError

REPO = os.path.abspath(os.environ.get("REPO", "."))
runtime = Runtime()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    """The work is done here. To do it elsewhere, drop this and run `jitney worker audit`."""
    async with runtime, asyncio.TaskGroup() as tasks:
        worker = tasks.create_task(runtime.awork(audit))
        yield
        worker.cancel()


app = FastAPI(lifespan=lifespan)


class Decision(BaseModel):
    approved: bool
    reason: str = ""


async def find(id: str) -> AsyncRun:
    try:
        return await runtime.aget(id)
    except UsageError as error:
        raise HTTPException(404, f"There is no audit {id}.") from error


Audit = Annotated[AsyncRun, Depends(find)]


@app.exception_handler(UsageError)
def wrong_call(request: Request, error: UsageError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)


@app.put("/audits/{id}", status_code=202)
def submit(id: str) -> dict[str, str]:
    """The client picks the id, so a request that is sent twice starts one run."""
    return {"status": runtime.submit(audit, REPO, dir=REPO, id=id, max_cost=5).status}


@app.get("/audits/{id}")
def show(run: Audit) -> dict[str, Any]:
    status = run.status
    answer = run.answer if status == "done" else None
    return {"status": status, "cost": run.cost, "approvals": run.approvals, "answer": answer}


@app.get("/audits/{id}/events", response_class=EventSourceResponse)
async def events(
    run: Audit, last_event_id: Annotated[int, Header(ge=0, lt=2**63)] = 0
) -> AsyncIterator[ServerSentEvent]:
    """It ends when the run ends or waits. A client that connects again misses nothing."""
    async for event in run.events(after=last_event_id):
        yield ServerSentEvent(id=str(event.cursor), event=event.kind, data=event)


@app.post("/audits/{id}/approvals/{approval}", status_code=204)
async def decide(run: Audit, approval: str, decision: Decision) -> None:
    if decision.approved:
        await run.approve(approval)
    else:
        await run.reject(approval, reason=decision.reason)
