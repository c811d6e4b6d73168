"""A chat over uploaded documents, for several customers.

    API_KEYS='{"secret-1": "acme", "secret-2": "globex"}' uvicorn service:app --app-dir examples

    alias api='curl -H "Authorization: Bearer secret-1"'
    api localhost:8000/chats/lease -X PUT -F message='When does it end?' -F files=@lease.pdf
    api localhost:8000/chats/lease/events -N
    api localhost:8000/chats/lease/questions/QUESTION --json '{"text": "The first one."}'
    api localhost:8000/chats/lease/messages --json '{"text": "And the rent?"}'
    api localhost:8000/chats/lease
    api localhost:8000/account -X DELETE

All state is in the store, so any number of these processes may share it, and any may die.
Replace `authenticate` with your own.
"""

import asyncio
import json
import os
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Form, Header, HTTPException, Query, Request, UploadFile
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel

from jitney import Agent, AsyncRun, Run, Runtime, UsageError

TENANTS: dict[str, str] = json.loads(os.environ.get("API_KEYS", "{}"))
MONTHLY_DOLLARS = float(os.environ.get("MONTHLY_DOLLARS", "200"))

assistant = Agent("assistant", instructions="Answer from the documents. Ask if it is unclear.")
model = None if os.environ.get("ANTHROPIC_API_KEY") else "offline"
if model:
    print("With no ANTHROPIC_API_KEY, this uses the offline model.", file=sys.stderr)
runtime = Runtime(model=model)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    """The work is done here. To do it elsewhere, run `jitney worker service:runtime` instead."""
    async with runtime, asyncio.TaskGroup() as tasks:
        for tenant in TENANTS.values():
            runtime.set_budget(tenant, MONTHLY_DOLLARS, per="month")
        worker = tasks.create_task(runtime.awork(assistant))
        yield
        worker.cancel()


app = FastAPI(lifespan=lifespan)


def authenticate(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    for key, tenant in TENANTS.items():
        if secrets.compare_digest(key.encode(), bearer.credentials.encode()):
            return tenant
    raise HTTPException(401, "That is no key of ours.")


Tenant = Annotated[str, Depends(authenticate)]


def run_id(tenant: str, chat: str) -> str:
    """Run ids are one namespace, and each tenant names its own chats."""
    return f"{tenant}:{chat}"


def find(tenant: Tenant, chat: str) -> Run:
    try:
        if (run := runtime.get(run_id(tenant, chat))).tenant == tenant:
            return run
    except UsageError:
        pass
    raise HTTPException(404, "There is no such chat.")


Chat = Annotated[Run, Depends(find)]


class Text(BaseModel):
    text: str


@app.exception_handler(UsageError)
def wrong_call(request: Request, error: UsageError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)


# FastAPI calls the plain functions on threads, so they may use the sync API.


@app.put("/chats/{chat}", status_code=202)
def start(
    tenant: Tenant, chat: str, message: Annotated[str, Form()], files: list[UploadFile]
) -> dict[str, str]:
    """The client picks the name, so a request that is sent twice starts one chat."""
    uploads = {file.filename or "": file.file.read() for file in files}
    id = run_id(tenant, chat)
    run = runtime.submit(assistant, message, id=id, tenant=tenant, files=uploads, allow=["ask"])
    return {"status": run.status}


@app.get("/chats")
def chats(
    tenant: Tenant, before: str | None = None, limit: Annotated[int, Query(ge=1, le=100)] = 20
) -> list[dict[str, Any]]:
    runs = runtime.runs(tenant=tenant, before=before and run_id(tenant, before), limit=limit)
    return [
        {"chat": run.id.removeprefix(run_id(tenant, "")), "status": run.status, "cost": run.cost}
        for run in runs
    ]


@app.get("/chats/{chat}")
def show(run: Chat) -> dict[str, Any]:
    status = run.status
    return {
        "status": status,
        "reason": run.reason,
        "answer": run.answer if status == "done" else None,
        "questions": [{"id": each.id, "text": each.question} for each in run.approvals],
        "usage": run.usage,
    }


@app.get("/chats/{chat}/events", response_class=EventSourceResponse)
async def events(
    found: Chat, last_event_id: Annotated[int, Header(ge=0, lt=2**63)] = 0
) -> AsyncIterator[ServerSentEvent]:
    """It ends when the chat has answered or must wait. A client that comes back misses nothing."""
    run: AsyncRun = await runtime.aget(found.id)
    async for event in run.events(after=last_event_id):
        yield ServerSentEvent(id=str(event.cursor), event=event.kind, data=event)


@app.post("/chats/{chat}/messages", status_code=204)
def send(run: Chat, message: Text) -> None:
    """It also resumes a chat that the budget stopped."""
    run.send(message.text).resume()


@app.post("/chats/{chat}/questions/{question}", status_code=204)
def reply(run: Chat, question: str, answer: Text) -> None:
    run.reply(question, answer.text)


@app.get("/account")
def account(tenant: Tenant) -> dict[str, float]:
    return {"spent": runtime.spent(tenant), "budget": MONTHLY_DOLLARS}


@app.delete("/account", status_code=204)
def erase(tenant: Tenant) -> None:
    runtime.purge(tenant)
