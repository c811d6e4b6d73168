"""The one tool executor.

Every call passes these stages, whoever makes it: its arguments are checked, it is approved, its
start is recorded, it runs, and its result is recorded.
"""

import asyncio
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Protocol

from jitney.agents.blocks import Json
from jitney.agents.prompts import notice
from jitney.agents.tool_output import Output
from jitney.agents.tools.arguments import checked
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.agents.tools.toolbox import Toolbox
from jitney.errors import StoreError, ToolError
from jitney.graphs import telemetry
from jitney.graphs.execution import leave_graph
from jitney.graphs.faults import halt_if_exhausted
from jitney.graphs.waiting import Wait, side_by_side
from jitney.log import log_traceback
from jitney.memory_store.codec import digest
from jitney.memory_store.run.waits import Decision


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Json


class Caller(Protocol):
    """Whoever makes tool calls, and keeps their records. A ToolError becomes the call's result."""

    toolbox: Toolbox
    timeout: float | None
    """For a tool that has none of its own."""

    def context(self, call: ToolCall) -> ToolContext: ...

    async def approval(self, call: ToolCall, tool: Tool) -> Decision | Wait | None:
        """A person's decision, the wait for it, or None if the call needs none."""

    async def begin(self, call: ToolCall, tool: Tool) -> None:
        """The call is about to run."""

    async def control(self, call: ToolCall, tool: Tool) -> Output | Wait:
        """Carry out a control tool. It is called again once its wait is over."""

    async def record(self, call: ToolCall, output: Output) -> None: ...


@dataclass(frozen=True)
class _Checked:
    call: ToolCall
    tool: Tool
    wait: Wait | None = None
    """For its approval."""
    preface: str = ""


async def execute(caller: Caller, calls: Sequence[ToolCall]) -> Wait | None:
    """Carry out calls in their order, up to the first that must wait.

    All approvals are asked for first, so that a person sees them together.
    """
    ready = [each for call in calls if (each := await _check_and_approve(caller, call))]
    for batch in _batches(ready):
        work = (_carry_out(caller, each) for each in batch)
        is_parallel = len(batch) > 1 and batch[0].tool.read_only
        results = await side_by_side(work) if is_parallel else [await each for each in work]
        if waits := [wait for wait in results if wait]:
            return Wait.merge(waits)
    return None


def output_digest(output: Output) -> str:
    """Equal for two calls that gave the same, dates aside."""
    return digest([output.stable or output.text, output.images])[:16]


async def _check_and_approve(caller: Caller, call: ToolCall) -> _Checked | None:
    """A call that will never run gets its result here, and None is returned."""
    try:
        tool, arguments = caller.toolbox.resolve(call.name, call.arguments)
        call = ToolCall(call.id, tool.name, arguments)
        match await caller.approval(call, tool):
            case Wait() as wait:
                return _Checked(call, tool, wait)
            case Decision(approved=False, reason=reason):
                raise ToolError(notice("rejected", reason=reason))
            case Decision(edit=edit) if edit is not None:
                edited = replace(call, arguments=checked(edit, tool.schema))
                preface = f"[The user changed the arguments to {json.dumps(edit)}]\n"
                return _Checked(edited, tool, preface=preface)
        return _Checked(call, tool)
    except ToolError as error:
        await caller.record(call, Output(str(error), error=True))
        return None


def _batches(calls: list[_Checked]) -> Iterator[list[_Checked]]:
    """Neighbours that only read go together, as do those of one control tool. Others go alone."""
    groups = groupby(calls, lambda each: each.tool.read_only or each.tool.control or each)
    return (list(batch) for _, batch in groups)


async def _carry_out(caller: Caller, checked: _Checked) -> Wait | None:
    call, tool = checked.call, checked.tool
    if checked.wait:
        return checked.wait
    try:
        await caller.begin(call, tool)
        output = await (caller.control(call, tool) if tool.control else _run(caller, call, tool))
    except ToolError as error:
        halt_if_exhausted(error)
        output = Output(str(error), error=True)
    if isinstance(output, Wait):
        return output
    await caller.record(call, replace(output, text=checked.preface + output.text))
    return None


async def _run(caller: Caller, call: ToolCall, tool: Tool) -> Output:
    leave_graph()
    context, seconds = caller.context(call), tool.timeout or caller.timeout
    attributes = {"tool.name": tool.name, "tool.call.id": call.id, "agent.id": context.agent_id}
    with telemetry.span("execute_tool", tool.name, context.run_id, attributes) as span:
        try:
            async with asyncio.timeout(seconds) as timeout:
                output = await tool.run(call.arguments, context)
        except (ToolError, StoreError):
            raise
        except Exception as error:
            if timeout.expired():
                effect = "" if tool.read_only else " It may still take effect."
                raise ToolError(f"{tool.name} timed out after {seconds:g} s.{effect}") from error
            log_traceback()
            raise ToolError(f"{tool.name} raised {type(error).__name__}: {error}") from error
        if output.error:
            telemetry.mark_failed(span, "ToolError")
        content = {"tool.call.arguments": call.arguments, "tool.call.result": output.text}
        telemetry.capture(span, content)
        return output
