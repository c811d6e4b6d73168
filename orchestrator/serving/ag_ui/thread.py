"""A thread of AG-UI, which is one run, and what a request may do to it. These methods block.

What a client has said and answered is noted among the run's events, in the transaction that acts
on it. So a request may be sent twice, to any server.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import PurePosixPath
from typing import NamedTuple

from starlette.exceptions import HTTPException

from jitney.agents.agent import Agent
from jitney.errors import UsageError
from jitney.graphs.values.stored import as_json
from jitney.memory_store.codec import digest
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.family_approvals import waiting_in_family
from jitney.memory_store.run.journals import NewEvent
from jitney.memory_store.run.state import RunState
from jitney.memory_store.run.summary import OwnerRequest
from jitney.memory_store.run.waits import Approval, Decision
from jitney.orchestrator import control
from jitney.orchestrator.hosting.driver import INTERRUPTED
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.options import NewRun, Options, Target, new_run
from jitney.orchestrator.outside_values import stored_json
from jitney.orchestrator.serving.ag_ui.client import Client
from jitney.orchestrator.serving.ag_ui.inputs import (
    MAX_UNREAD,
    ApprovalPayload,
    InterruptAnswer,
    RunInput,
    Said,
    check_size,
    validated,
)
from jitney.orchestrator.serving.messages import run_on_message

SAID = "said"
"""The event of a client's message: its `id`, and its `number` in the run, which is 0 for the task.

It holds no text, as hooks may yet take something out of that.
"""
ANSWERED = "answered"
"""The event of a client's answer to the interrupt `id`, with the `digest` of that answer."""
_AFTER_THE_TASK = 1
"""The cursor of a run's first event, which is the `said` of its task."""


class Accepted(NamedTuple):
    """What came of a request."""

    cursor: int
    """The run's, before any work that the request has caused. 0 if the thread has no run."""
    stale: list[str]
    """The interrupts that it answered too late."""


def reply_id(question: str) -> str:
    """The id of the message that holds the reply to a question."""
    return f"reply:{question}"


class Thread:
    """One client's conversation with an agent or a workflow."""

    def __init__(self, host: Host, target: Target, client: Client, id: str) -> None:
        self.store = host.store
        self.client = client
        self.record = self.store.record(client.run_id(target.name, id))
        self._host = host
        self._target = target

    def accept(self, request: RunInput) -> Accepted:
        """Act on what is new in a request."""
        id = self.record.id
        run = self.store.find(id)
        # What is slow, or may be refused, is done before the run is locked.
        messages = request.new_messages(self._known_messages() if run else set())
        if not isinstance(self._target, Agent):
            messages = messages[-1:]  # a workflow takes one
        if not (messages or (run and request.resume)):
            return Accepted(run.cursor if run else 0, [each.id for each in request.resume or ()])
        terms = new_run(Agent(), ["task"], self._options)
        resume = [(answer, _note_of(answer)) for answer in request.resume or ()]
        if not run:
            self._start(messages[0])
        with self.record.scope.write_durably("*") as row:
            answers, stale = self._new_answers(resume)
            known = self._known_messages()  # the same request may have come twice at once
            messages = [said for said in messages if said.id not in known]
            if messages or answers:
                self._go_on(RunState.of(row), terms, messages, answers)
            cursor = self.store.summary(id).cursor if run or messages else _AFTER_THE_TASK
        self._host.dispatch(id)
        return Accepted(cursor, stale)

    def texts(self) -> dict[int, str]:
        """The task and the lead's messages by their numbers, as any hooks have left them."""
        sent = {each.number: each.text for each in self.record.steering.messages(LEAD)}
        task = self.record.state().spec.arguments[0]
        return sent | {0: task if isinstance(task, str) else json.dumps(as_json(task))}

    def interrupts(self) -> list[Approval]:
        """What the run waits for that this client may answer."""
        return [*filter(self.client.may_answer, waiting_in_family(self.record.scope))]

    def is_unserved(self) -> bool:
        """Whether the queued run is due, and the workers have declined it or none has its code."""
        run = self.record.state()
        if run.wake_at and not run.is_due:
            return False
        is_declined = run.reason not in (None, INTERRUPTED) and not run.wake_at
        return is_declined or run.name not in self.store.workers.served()

    @property
    def _options(self) -> Options:
        return self.client.options | {"id": self.record.id}

    def _known_messages(self) -> set[str]:
        journals = self.record.journals
        replies = {reply_id(event.data["id"]) for event in journals.emitted(ANSWERED)}
        return replies | {event.data["id"] for event in journals.emitted(SAID)}

    def _new_answers(
        self, resume: list[tuple[InterruptAnswer, dict[str, str]]]
    ) -> tuple[list[tuple[Approval, InterruptAnswer]], list[str]]:
        """The answers to what is still open, and the ids of those that come too late."""
        waiting = {each.id: each for each in waiting_in_family(self.record.scope)}
        given = [event.data for event in self.record.journals.emitted(ANSWERED)]
        answers = []
        stale = []
        for answer, note in resume:
            if approval := waiting.pop(answer.id, None):
                if not self.client.may_answer(approval):
                    raise HTTPException(403, "This client may not decide approvals.")
                answers.append((approval, answer))
                given.append(note)
            elif note not in given:
                stale.append(answer.id)
        return answers, stale

    def _start(self, said: Said) -> None:
        own = self._options.get("files") or {}
        files = _named(said, own.__contains__)
        text = _with_names(said, files) if isinstance(self._target, Agent) else said.text
        with _blaming_the_client():
            new = run_on_message(self._target, text, self._options | {"files": {**own, **files}})
        new = new._replace(events=[NewEvent(SAID, {"id": said.id, "number": 0})])
        try:
            self._host.queue(
                self._host.resources.defaults.with_terms(self._target, new), resume=False
            )
        except UsageError:
            if not self.store.find(new.id):  # or else another message was first, and this follows
                raise

    def _go_on(
        self,
        run: RunState,
        terms: NewRun,
        messages: list[Said],
        answers: list[tuple[Approval, InterruptAnswer]],
    ) -> None:
        """Pass on messages and answers, and have the run go on under today's options."""
        # The run would take up the very work that somebody has stopped.
        is_cancelled = run.status == "cancelled" or run.cancelling == OwnerRequest.CANCEL
        if is_cancelled and not self.client.is_trusted:
            raise HTTPException(409, "This conversation was cancelled. Start a new thread.")
        kept = run.spec.access
        access = replace(terms.spec.access, uploads=kept.uploads)
        if (access.dir, access.memory) != (kept.dir, kept.memory):
            raise HTTPException(409, "This conversation was about other files. Start a new thread.")
        if messages and run.spec.is_workflow:
            raise HTTPException(409, "This conversation takes one message. Start a new thread.")
        spec = replace(run.spec, access=access, deps=terms.spec.deps)
        self.record.status.resume(terms.caps, spec)
        with _blaming_the_client():
            for approval, answer in answers:
                self._answer(approval, answer)
            for said in messages:
                self._send(said)

    def _answer(self, approval: Approval, answer: InterruptAnswer) -> None:
        self.record.journals.emit(ANSWERED, _note_of(answer))
        if answer.status == "cancelled":
            control.decide(self.record, approval.id, Decision(False))
        elif approval.is_question:
            if isinstance(answer.payload, str):
                check_size(answer.payload)
            control.reply(self.record, approval.id, answer.payload)
        else:
            given = validated(ApprovalPayload, answer.payload, "The payload of an approval")
            control.decide(self.record, approval.id, Decision(**vars(given)))

    def _send(self, said: Said) -> None:
        record = self.record
        # A run that waits or has stopped pays for nothing, so no cap would end a flood.
        reply = record.journals.last(LEAD, "reply")
        since = max(reply.time if reply else 0, time.time() - 3600)
        if sum(each.time > since for each in record.journals.emitted(SAID)) >= MAX_UNREAD:
            raise HTTPException(429, f"{MAX_UNREAD} messages have had no answer. Try again later.")
        files = _named(said, lambda path: bool(record.uploads.listing(path)))
        number = control.send(record, _with_names(said, files), files=files)
        record.journals.emit(SAID, {"id": said.id, "number": number})


def _note_of(answer: InterruptAnswer) -> dict[str, str]:
    with _blaming_the_client():
        payload = stored_json(answer.payload, "An interrupt's payload")
    return {"id": answer.id, "digest": digest([answer.status, payload])}


def _named(said: Said, is_taken: Callable[[str], bool]) -> dict[str, bytes]:
    """The attachments by their paths. None takes the place of another file."""
    files: dict[str, bytes] = {}
    for name, data in said.attachments:
        path = PurePosixPath("attachments", name)
        paths = (str(path if n == 1 else path.with_stem(f"{path.stem}-{n}")) for n in count(1))
        files[next(each for each in paths if each not in files and not is_taken(each))] = data
    return files


def _with_names(said: Said, files: dict[str, bytes]) -> str:
    return f"{said.text}\n\n[Attached: {', '.join(files)}]".lstrip() if files else said.text


@contextmanager
def _blaming_the_client() -> Iterator[None]:
    """Any other UsageError is about the server's own options, and is not for a client to see."""
    try:
        yield
    except UsageError as error:
        raise HTTPException(400, str(error)) from error
