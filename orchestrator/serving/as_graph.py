"""An agent or a workflow as a node of someone else's graph. Each visit to the node is one run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from jitney.agents import sizes
from jitney.agents.agent import Agent
from jitney.agents.output import output_type
from jitney.errors import UsageError
from jitney.graphs.user_graphs.messages import Answer, Visit, messages_graph
from jitney.memory_store.run.waits import Approval
from jitney.memory_store.store import Store
from jitney.orchestrator.events import public
from jitney.orchestrator.following import POLL_SECONDS
from jitney.orchestrator.handle import AsyncRun, start
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.options import NewRun, Options, Target, new_run
from jitney.orchestrator.serving.messages import check_takes_message, run_on_message
from jitney.orchestrator.sync import run_sync

CONVERSATION = "conversation.md"
CONVERSATION_SHARE = 6
"""A task is pinned, so the conversation in it may take one part in this many of the budget."""
HOW_TO_DECIDE = (
    "Command(resume={approval id: True, False, or {approved, edit, reason}; "
    "question id: the reply})"
)


class Decided(BaseModel, strict=True, extra="forbid"):
    """A decision on an approval, as the outer graph is resumed with it."""

    approved: bool
    edit: Any = None
    reason: str = ""


def as_graph(host: Host, target: Target, options: Options) -> Any:
    # What is wrong is refused now, and not in the middle of the outer graph.
    check_takes_message(target, "as_graph")
    new_run(Agent(), ["task"], _with_id(options, "0" * 20))

    async def respond(visit: Visit) -> Answer:
        given = _with_id(options, visit.key)
        if isinstance(target, Agent):
            new = await asyncio.to_thread(_agent_run, host, target, visit, given)
        else:
            new = run_on_message(target, visit.task, given)
        async with _streaming_events(host.store, new.id, visit):
            run = await start(host, target, new)
            errors = list[str]()
            while await host.store.off_loop(lambda: run.status) == "waiting":
                errors = await _interrupt(host.store, run, visit, errors)
                await run.wait()
        answer, cost = await host.store.off_loop(lambda: (run.answer, run.cost))
        return Answer(_as_text(target, answer), run.id, cost)

    return messages_graph(target.name, respond, partial(run_sync, instead="graph.ainvoke(...)"))


def _with_id(options: Options, key: str) -> Options:
    return options | {"id": f"{options.get('id') or 'graph'}-{key[:20]}"}


def _agent_run(host: Host, agent: Agent, visit: Visit, options: Options) -> NewRun:
    """The request under its conversation. One that is too long goes whole to the lead's /notes."""
    new = new_run(agent, [visit.task], options)
    if not visit.conversation:
        return new
    if known := host.store.find(new.id):
        return new_run(agent, known.spec.arguments, options)  # the budget may have changed since
    room = host.resources.check(agent, new).budget(agent) // CONVERSATION_SHARE
    shown = sizes.shorten(visit.conversation, room, f"/notes/{CONVERSATION}")
    new = new_run(agent, [f"<conversation>\n{shown}\n</conversation>\n\n{visit.task}"], options)
    return new._replace(
        notes={} if shown == visit.conversation else {CONVERSATION: visit.conversation}
    )


def _as_text(target: Target, answer: Any) -> str:
    if isinstance(target, Agent) and target.output:
        return output_type(target.output).dump(answer)
    return answer if isinstance(answer, str) else to_json(answer).decode()


@asynccontextmanager
async def _streaming_events(store: Store, id: str, visit: Visit) -> AsyncIterator[None]:
    """Pass on the events that the run has from now until the block ends, however that ends."""
    known = await store.off_loop(store.find, id)
    is_over = asyncio.Event()

    async def follow(cursor: int) -> None:
        while True:
            is_last_look = is_over.is_set()
            while page := await store.off_loop(store.record(id).journals.after, cursor):
                cursor = page[-1].cursor
                for event in filter(None, (public(stored, id) for stored in page)):
                    visit.write(vars(event))
            if is_last_look:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(is_over.wait(), POLL_SECONDS)

    following = asyncio.create_task(follow(known.cursor if known else 0))
    try:
        yield
    finally:
        is_over.set()
        await following


async def _interrupt(store: Store, run: AsyncRun, visit: Visit, errors: list[str]) -> list[str]:
    """Ask the graph's caller about all that the run waits for. Returns what was wrong in the reply.

    A decision names its approval, as a resumed node is given the earlier ones again. LangGraph
    keeps a resume value for good, so a wrong one must not raise: it is asked for again.
    """
    reason, approvals = await store.off_loop(lambda: (run.reason, run.approvals))
    question = {"run_id": run.id, "reason": reason, "approvals": [*map(asdict, approvals)]}
    given = visit.ask(question | {"how": HOW_TO_DECIDE, "errors": errors})
    errors = []
    for approval in approvals:
        if isinstance(given, dict) and approval.id in given:
            try:
                await _decide(run, approval, given[approval.id])
            except UsageError as error:
                errors.append(str(error))
    return errors


async def _decide(run: AsyncRun, approval: Approval, value: Any) -> None:
    # An agent's question takes text, so False declines it. A graph's takes any JSON.
    if approval.is_question and not (approval.tool and value is False):
        await run.reply(approval.id, value)
        return
    try:
        decided = Decided.model_validate(value if isinstance(value, dict) else {"approved": value})
    except ValidationError:
        raise UsageError(
            f"{approval.id} takes True, False, or {{approved, edit, reason}}, not {value!r:.60}."
        ) from None
    if decided.approved:
        await run.approve(approval.id, edit=decided.edit)
    else:
        await run.reject(approval.id, reason=decided.reason)
