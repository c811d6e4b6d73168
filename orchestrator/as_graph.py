"""An agent as a node of someone else's graph. Each visit to the node is one run."""

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from jitney.agents import sizes
from jitney.agents.agent import Agent
from jitney.errors import UsageError
from jitney.graphs.messages import Answer, Visit, messages_graph
from jitney.memory_store.run.agents import LEAD
from jitney.orchestrator.handle import AsyncRun
from jitney.orchestrator.options import Options, order_of
from jitney.orchestrator.sync import run_sync

if TYPE_CHECKING:
    from jitney.orchestrator.runtime import Runtime

CONVERSATION = "conversation.md"
CONVERSATION_SHARE = 6
"""A task is pinned, so the conversation in it may take one part in this many of the budget."""
HOW_TO_DECIDE = "Command(resume={approval id: True, False, or {approved, edit, reason}})"


class Decided(BaseModel, strict=True, extra="forbid"):
    approved: bool
    edit: dict[str, Any] | None = None
    reason: str = ""


def as_graph(runtime: "Runtime", agent: Agent, options: Options) -> Any:
    if not isinstance(agent, Agent):
        raise UsageError(f"as_graph takes an Agent, not {agent!r:.60}.")
    # Wrong options are refused now, and not in the middle of the outer graph.
    order_of(agent, ["task"], _with_id(options, "0" * 20))

    async def respond(visit: Visit) -> Answer:
        own = _with_id(options, visit.key)
        run = await runtime.arun(agent, _task(runtime, agent, visit, own), **own)
        while run.status == "waiting":
            await _decide(run, visit)
            await run.wait()
        text = run.answer.model_dump_json(by_alias=True) if agent.output else run.answer
        return Answer(text, run.id, run.cost)

    return messages_graph(agent.name, respond, partial(run_sync, instead="graph.ainvoke(...)"))


def _with_id(options: Options, key: str) -> Options:
    return options | {"id": f"{options.get('id') or 'graph'}-{key[:20]}"}


def _task(runtime: "Runtime", agent: Agent, visit: Visit, options: Options) -> str:
    """The request under its conversation. One that is too long goes whole to the lead's /notes."""
    if not visit.conversation:
        return visit.task
    host = runtime._host
    order = order_of(agent, [visit.task], options)
    if known := host.resources.store.find(order.id):
        return str(known.spec["arguments"][0])  # the budget may have changed since
    endpoint = host.resources.checked_equipment(agent, order).endpoint(agent.model)
    room = endpoint.room(agent.compression.context_budget) // CONVERSATION_SHARE
    shown = sizes.shorten(visit.conversation, room, f"/notes/{CONVERSATION}")
    task = f"<conversation>\n{shown}\n</conversation>\n\n{visit.task}"
    if shown != visit.conversation:
        record = host.resources.store.record(order.id)
        with record.scope.write():
            host.queue(order_of(agent, [task], options), resume=False)
            record.notes(LEAD).write(CONVERSATION, visit.conversation)
    return task


async def _decide(run: AsyncRun, visit: Visit) -> None:
    """A decision names its approval, as a resumed node is given the earlier ones again.

    LangGraph keeps a resume value for good, so a wrong one must not raise: it is asked for again.
    """
    approvals = run.approvals
    question = {"run_id": run.id, "approvals": [*map(asdict, approvals)], "how": HOW_TO_DECIDE}
    given = visit.ask(question)
    for approval in approvals if isinstance(given, dict) else ():
        value = given.get(approval.id)
        try:
            decided = Decided.model_validate(
                value if isinstance(value, dict) else {"approved": value}
            )
        except ValidationError:
            continue
        if decided.approved:
            await run.approve(approval.id, edit=decided.edit)
        else:
            await run.reject(approval.id, reason=decided.reason)
