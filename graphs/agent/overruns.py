"""Calls with effects that timed out in a thread, which cannot be stopped and so is waited for."""

import asyncio
import os
from concurrent.futures import Future
from typing import Any

from jitney.agents.tools.invoke import running_thread
from jitney.agents.tools.tool import ToolContext
from jitney.errors import ToolError

_overruns: dict[tuple[str, str], tuple[str, Future[Any]]] = {}
"""The tool's name and its thread's result, by run and agent."""
os.register_at_fork(after_in_child=_overruns.clear)


def note_overrun(tool: str, context: ToolContext) -> None:
    if thread := running_thread(context.idempotency_key):
        agent = (context.run_id, context.agent_id)
        _overruns[agent] = (tool, thread)
        thread.add_done_callback(lambda _: _overruns.pop(agent, None))


async def wait_for_overrun(context: ToolContext, seconds: float | None) -> None:
    """Raise ToolError if the agent's earlier call is still running after `seconds`."""
    if overrun := _overruns.get((context.run_id, context.agent_id)):
        tool, thread = overrun
        try:
            async with asyncio.timeout(seconds):
                await asyncio.gather(asyncio.wrap_future(thread), return_exceptions=True)
        except TimeoutError:
            raise ToolError(
                f"This call was not made, as the call of {tool} that timed out is still running."
            ) from None
