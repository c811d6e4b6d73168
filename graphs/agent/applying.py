"""Applying the edits that a tool call has made aside, as a shell command does."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from jitney.agents.blocks import Json
from jitney.agents.files.applier import Applier
from jitney.agents.files.diff import diff_of
from jitney.agents.prompts import notice
from jitney.agents.tools.apply import asks_before_edits
from jitney.errors import Conflict, ToolError
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.tools import AgentTools
from jitney.graphs.waiting import Wait
from jitney.memory_store.run.edits import Edit, Signature
from jitney.memory_store.run.waits import approval_id
from jitney.memory_store.threads import to_completion


async def hold(agent: ActiveAgent, origin: str, edits: Sequence[Edit], result: Json) -> None:
    """Keep a call's edits and its result, in one transaction, for `apply_held`."""
    await agent.record.off_loop(agent.record.applications.hold, origin, edits, result)


async def held(agent: ActiveAgent, origin: str) -> Any:
    """The result that was held for a call, or None if the call has not come that far."""
    found = await agent.record.off_loop(agent.record.applications.get, origin)
    return found and found.result


async def apply_held(
    agent: ActiveAgent, tools: AgentTools, origin: str, tool: str, arguments: Json
) -> list[str] | Wait:
    """Apply a call's held edits, with approval where an edit needs it. Returns the changed files.

    Raises ToolError if they are rejected or cannot be applied, and then nothing has changed.
    """
    record = agent.record
    found = await record.off_loop(record.applications.get, origin)
    assert found
    edits = await record.off_loop(record.applications.edits, found)
    id = approval_id(f"{origin}:edits")
    if found.state == "held" and (asks_before_edits([agent.definition]) or id in tools.asked):
        diff = await asyncio.to_thread(diff_of, edits, names_binary=True)
        asked = {"tool": tool, "arguments": arguments, "diff": await agent.on_input(diff)}
        question = f"Keep what {tool} wrote?"
        decision = await record.off_loop(record.approvals.ask, id, agent.id, question, **asked)
        if decision is None:
            return Wait(frozenset([id]))
        if not decision.approved:
            await record.off_loop(record.applications.drop_edits, found)
            raise ToolError(notice("rejected", reason=decision.reason))
    apply = partial(Applier(record, tools.tree).apply, origin, lambda: edits)
    try:
        return await to_completion(asyncio.to_thread(apply, Signature(agent.id, agent.id)))
    except Conflict as conflict:
        raise ToolError(str(conflict)) from conflict
