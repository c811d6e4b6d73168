"""An agent as a node of someone else's graph. Each visit to the node is one run."""

import asyncio
from dataclasses import asdict
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError

from jitney.agents import sizes
from jitney.agents.agent import Agent
from jitney.agents.output import output_type
from jitney.errors import UsageError
from jitney.graphs.messages import Answer, Visit, messages_graph
from jitney.memory_store.run.waits import Approval
from jitney.orchestrator.handle import AsyncRun, start
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.options import NewRun, Options, new_run
from jitney.orchestrator.sync import run_sync

CONVERSATION = "conversation.md"
CONVERSATION_SHARE = 6
"""A task is pinned, so the conversation in it may take one part in this many of the budget."""
HOW_TO_DECIDE = "Command(resume={approval id: True, False, or {approved, edit, reason}})"


class Decided(BaseModel, strict=True, extra="forbid"):
    approved: bool
    edit: dict[str, Any] | None = None
    reason: str = ""


def as_graph(host: Host, agent: Agent, options: Options) -> Any:
    if not isinstance(agent, Agent):
        raise UsageError(f"as_graph takes an Agent, not {agent!r:.60}.")
    # Wrong options are refused now, and not in the middle of the outer graph.
    new_run(agent, ["task"], _with_id(options, "0" * 20))

    async def respond(visit: Visit) -> Answer:
        new = await asyncio.to_thread(_run_for, host, agent, visit, _with_id(options, visit.key))
        run = await start(host, agent, new)
        while await host.store.off_loop(lambda: run.status) == "waiting":
            await _decide(run, await host.store.off_loop(lambda: run.approvals), visit)
            await run.wait()
        answer, cost = await host.store.off_loop(lambda: (run.answer, run.cost))
        return Answer(
            output_type(agent.output).dump(answer) if agent.output else answer, run.id, cost
        )

    return messages_graph(agent.name, respond, partial(run_sync, instead="graph.ainvoke(...)"))


def _with_id(options: Options, key: str) -> Options:
    return options | {"id": f"{options.get('id') or 'graph'}-{key[:20]}"}


def _run_for(host: Host, agent: Agent, visit: Visit, options: Options) -> NewRun:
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


async def _decide(run: AsyncRun, approvals: list[Approval], visit: Visit) -> None:
    """A decision names its approval, as a resumed node is given the earlier ones again.

    LangGraph keeps a resume value for good, so a wrong one must not raise: it is asked for again.
    """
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
