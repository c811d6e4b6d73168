"""A support chat for the customers of several companies, with an inbox for their staff.

    export API_KEYS='{"secret-1": {"tenant": "acme", "user": "ann"},
                      "secret-2": {"tenant": "acme", "user": "sam", "trusted": true}}'
    uvicorn service:app --app-dir examples

Point a chat window that speaks AG-UI at /chat/, with a key as its bearer token. For the staff:

    alias api='curl -H "Authorization: Bearer secret-2"'
    api localhost:8000/approvals
    api localhost:8000/approvals/RUN/APPROVAL -X POST
    api localhost:8000/events -N
    api localhost:8000/account -X DELETE

All state is in the store, so any number of these processes may share it, and any may die.
Replace `identify` with your own.
"""

import json
import os
import secrets
import sys
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent

from jitney import Agent, Approval, Runtime, tool

PEOPLE: dict[str, dict[str, Any]] = json.loads(os.environ.get("API_KEYS", "{}"))
MONTHLY_DOLLARS = float(os.environ.get("MONTHLY_DOLLARS", "200"))


@tool(approval=True)
def refund(euros: int) -> str:
    """Pay money back to the customer."""
    return f"Refunded {euros} euros."


def identify(request: Request) -> dict[str, Any]:
    given = request.headers.get("authorization", "").removeprefix("Bearer ")
    for key, person in PEOPLE.items():
        if secrets.compare_digest(key.encode(), given.encode()):
            return person
    raise HTTPException(401, "That is no key of ours.")


def staff_of(person: Annotated[dict[str, Any], Depends(identify)]) -> str:
    if not person.get("trusted"):
        raise HTTPException(403, "This is for the staff.")
    return str(person["tenant"])


Tenant = Annotated[str, Depends(staff_of)]
assistant = Agent("assistant", instructions="Answer from the documents.", tools=[refund])
model = None if os.environ.get("ANTHROPIC_API_KEY") else "offline"
if model:
    print("With no ANTHROPIC_API_KEY, this uses the offline model.", file=sys.stderr)
runtime = Runtime(model=model)
for person in PEOPLE.values():
    runtime.set_budget(person["tenant"], MONTHLY_DOLLARS, per="month")

chat = runtime.as_app(assistant, authorize=lambda request: identify(request) | {"allow": ["ask"]})
app = FastAPI(lifespan=chat.lifespan)
app.mount("/chat", chat)


@app.get("/approvals")
def inbox(tenant: Tenant) -> list[Approval]:
    return [each for each in runtime.approvals(tenant=tenant) if not each.is_question]


@app.post("/approvals/{run}/{approval}", status_code=204)
def approve(tenant: Tenant, run: str, approval: str) -> None:
    if (run, approval) not in [(each.run_id, each.id) for each in inbox(tenant)]:
        raise HTTPException(404, "No such approval is open.")
    runtime.get(run).approve(approval)


@app.get("/events", response_class=EventSourceResponse)
async def events(
    tenant: Tenant, last_event_id: Annotated[int, Header(ge=0)] = 0
) -> AsyncIterator[ServerSentEvent]:
    """All that happens in the company's chats. A client that comes back misses nothing."""
    async for event in runtime.aevents(last_event_id, tenant=tenant):
        yield ServerSentEvent(id=str(event.cursor), event=event.kind, data=event)


@app.delete("/account", status_code=204)
def erase(tenant: Tenant) -> None:
    runtime.purge(tenant)
