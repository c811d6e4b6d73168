"""The response to one request: a snapshot, the run's work as it goes, and how it then stands."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

from ag_ui import core

from jitney.errors import StoreError, UsageError
from jitney.graphs.model_calls.caps import is_at_limit
from jitney.log import log
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.journals import StoredEvent
from jitney.memory_store.run.state import ACTIVE, RunState
from jitney.memory_store.run.waits import Approval
from jitney.orchestrator.events import Event, public
from jitney.orchestrator.following import Page, Place, apages
from jitney.orchestrator.serving.ag_ui.conversation import Conversation, Outgoing
from jitney.orchestrator.serving.ag_ui.inputs import ApprovalPayload, RunInput
from jitney.orchestrator.serving.ag_ui.thread import ANSWERED, SAID, Accepted, Thread

PATIENCE_SECONDS = 10.0
"""How long a run may lie in the queue before a stream asks whether any worker will take it."""
UNAVAILABLE = "The conversation cannot be reached just now. Nothing is lost, so try again."
_STALE = "This has been answered otherwise, or needs no answer any more. The answer was not used."
_AT_LIMIT = (
    "The assistant has reached its usage limit, and cannot go on until that is raised or renewed. "
    "The conversation is kept."
)
_UNSERVED = "The assistant is not available just now. Your message is kept, so come back later."


class Stream:
    """The events for one request. A connection that drops ends only this, and not the run."""

    def __init__(self, thread: Thread, request: RunInput, accepted: Accepted) -> None:
        self._thread = thread
        self._accepted = accepted
        self._ids: dict[str, Any] = {"thread_id": request.thread_id, "run_id": request.run_id}
        self._held = [message.id for message in request.messages]
        self._conversation = Conversation(is_trusted=thread.client.is_trusted)
        self._texts: dict[int, str] = {}
        self._is_live = False
        self._is_over = False

    async def chunks(self) -> AsyncIterator[bytes]:
        yield _encoded(self._beginning())
        if not self._accepted.cursor:
            yield _encoded([self._conversation.snapshot(), core.RunFinishedEvent(**self._ids)])
            return
        thread = self._thread
        try:
            async for page in apages(thread.store, Place(0, thread.record.id), PATIENCE_SECONDS):
                if chunk := await asyncio.to_thread(_encoded, self._of_page(page)):
                    yield chunk
                if self._is_over:
                    return
        except StoreError as error:
            log.warning("store failed", run=thread.record.id, cause=str(error))
            yield _encoded([core.RunErrorEvent(message=UNAVAILABLE, code="unavailable")])
        except UsageError:
            yield _encoded([core.RunErrorEvent(message="It has been deleted.", code="deleted")])

    def _beginning(self) -> Outgoing:
        yield core.RunStartedEvent(**self._ids)
        # An error would leave the client with an interrupt that it can never be rid of.
        for id in self._accepted.stale:
            yield core.CustomEvent(name="stale", value={"interruptId": id, "message": _STALE})

    def _of_page(self, page: Page) -> Outgoing:
        """What happened before the request goes into the snapshot, and the rest follows it."""
        conversation = self._conversation
        since = self._accepted.cursor
        for event in self._events(row for row in page.rows if row["cursor"] <= since):
            for _ in conversation.add(event):
                pass
        if not self._is_live and page.cursor >= since:
            self._is_live = True
            yield from conversation.opening(self._held)
        for event in self._events(row for row in page.rows if row["cursor"] > since):
            yield from conversation.add(event)
        if self._is_live and conversation.is_rewritten:
            yield conversation.snapshot()
        status = page.run and page.run.status
        is_stuck = status == "queued" and not page.rows and self._thread.is_unserved()
        if page.has_more or (status in ACTIVE and not is_stuck):
            return
        interrupts = self._thread.interrupts()
        run = self._thread.record.state()
        if run.cursor == page.cursor:  # or else it has been woken since
            self._is_over = True
            yield from conversation.closing()
            yield from self._ending(run, interrupts)

    def _events(self, rows: Iterable[Row]) -> Iterator[Event]:
        for row in rows:
            if not self._conversation.shows(row["agent"]):
                continue
            stored = StoredEvent.of(row)
            data = stored.data
            if stored.kind == SAID:
                if data["number"] not in self._texts:
                    self._texts = self._thread.texts()
                data = data | {"text": self._texts[data["number"]]}
            if stored.kind in (SAID, ANSWERED):
                yield Event(stored.cursor, stored.time, "", stored.kind, data, row["run"])
            elif event := public(stored, row["run"]):
                yield event

    def _ending(self, run: RunState, interrupts: list[Approval]) -> Outgoing:
        # A reason may name a budget, a model, a path or the text of an exception.
        is_trusted = self._thread.client.is_trusted
        details = {"run": run.id, "reason": run.reason} if is_trusted else {}
        yield core.StateSnapshotEvent(snapshot={"status": run.status, **details})
        reason = run.reason if is_trusted else None
        if run.status == "queued":
            yield core.RunErrorEvent(message=reason or _UNSERVED, code="unserved")
        elif run.status == "stopped" and is_at_limit(self._thread.record):
            yield core.RunErrorEvent(message=reason or _AT_LIMIT, code="limit_reached")
        elif run.status in ("stopped", "failed"):
            remedy = "Start a new thread" if run.spec.is_workflow else "Send a message"
            message = reason or f"The assistant could not finish. {remedy} to try again."
            yield core.RunErrorEvent(message=message, code=run.status)
        elif run.status == "cancelled":
            yield core.RunFinishedEvent(**self._ids, outcome=core.RunFinishedCancelledOutcome())
        elif run.status == "done":
            yield core.RunFinishedEvent(**self._ids, result=self._conversation.answer)
        elif interrupts:
            outcome = core.RunFinishedInterruptOutcome(interrupts=[*map(self._asked, interrupts)])
            yield core.RunFinishedEvent(**self._ids, outcome=outcome)
        else:
            yield core.RunFinishedEvent(**self._ids)

    def _asked(self, approval: Approval) -> core.Interrupt:
        fields: dict[str, Any] = {"id": approval.id, "message": approval.question}
        fields |= self._conversation.place_of(approval.id)
        if approval.is_question and approval.tool:
            schema = {"type": "string"}
            return core.Interrupt(**fields, reason="input_required", response_schema=schema)
        # A hook may have changed the call's arguments, and a program's call has no message.
        details = {name: getattr(approval, name) for name in ("tool", "arguments", "key", "diff")}
        if approval.is_question:
            return core.Interrupt(**fields, reason="input_required", metadata=details)
        return core.Interrupt(
            **fields,
            reason="tool_call" if approval.tool else "confirmation",
            response_schema=ApprovalPayload.model_json_schema(),
            metadata=details,
        )


def _encoded(events: Iterable[core.BaseEvent]) -> bytes:
    """AG-UI's own encoder fails on the lone surrogates that a file or a model can give."""
    texts = (json.dumps(event.model_dump(by_alias=True)) for event in events)
    # JavaScript reads no NaN or Infinity.
    strict = (json.dumps(json.loads(text, parse_constant=lambda _: None)) for text in texts)
    return "".join(f"data: {text}\n\n" for text in strict).encode()
