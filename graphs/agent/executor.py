"""The one tool executor.

Every call passes these stages, whoever makes it: its arguments are checked, hooks see them, it
is approved, its start is recorded, it runs, hooks see its result, and the result is recorded.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Protocol

from jitney.agents.blocks import Json
from jitney.agents.evidence.following import masked
from jitney.agents.files.paths import Missing
from jitney.agents.hooks import HookFailed, Hooks, HookScreen
from jitney.agents.prompts import notice
from jitney.agents.redaction import without_secrets
from jitney.agents.tool_output import Output
from jitney.agents.tools.arguments import checked
from jitney.agents.tools.tool import Tool, ToolContext, ToolUnavailable
from jitney.agents.tools.toolbox import Toolbox
from jitney.errors import StoreError, ToolError
from jitney.graphs.agent.overruns import note_overrun, wait_for_overrun
from jitney.graphs.execution import leave_graph
from jitney.graphs.faults import halt_if_exhausted
from jitney.graphs.tracing import telemetry, traces
from jitney.graphs.waiting import Wait, side_by_side
from jitney.log import log_traceback
from jitney.memory_store.run.waits import Decision


@dataclass(frozen=True)
class ToolCall:
    """A request to run a tool, from a model or a program."""

    id: str
    name: str
    arguments: Json


class Caller(Protocol):
    """A maker of tool calls, which keeps their records. A ToolError becomes the call's result."""

    toolbox: Toolbox
    hooks: Hooks
    timeout: float | None
    """For a tool that has none of its own."""

    def context(self, call: ToolCall) -> ToolContext: ...

    async def once(self, id: str, ask_hooks: Callable[[], Awaitable[Json | None]]) -> Json | None:
        """What the hooks make of a call's arguments. It is recorded, so they are asked once."""

    async def approval(self, call: ToolCall, tool: Tool) -> Decision | Wait | None:
        """A person's decision, the wait for it, or None if the call needs none."""

    async def begin(self, call: ToolCall, tool: Tool) -> None:
        """The call is about to run."""

    async def control(self, call: ToolCall, tool: Tool) -> Output | Wait:
        """Carry out a control tool. It is called again once its wait is over."""

    def note_edit(self, call: ToolCall, output: Output, note: str) -> Output:
        """The result, with the `note` for the model that a person has edited the call."""

    async def record(self, call: ToolCall, output: Output) -> None: ...


@dataclass(frozen=True)
class _CheckedCall:
    """A call whose arguments have been checked, with its tool and the state of its approval."""

    call: ToolCall
    tool: Tool
    wait: Wait | None = None
    """For its approval."""
    note: str = ""
    """Of a person's edit."""
    is_rewritten: bool = False
    """By a hook."""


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


async def _check_and_approve(caller: Caller, call: ToolCall) -> _CheckedCall | None:
    """A call that will never run gets its result here, and None is returned."""
    try:
        tool, arguments = caller.toolbox.resolve(call.name, call.arguments)
        ready = await _before_tool(caller, replace(call, name=tool.name, arguments=arguments), tool)
        match await caller.approval(ready.call, tool):
            case Wait() as wait:
                return replace(ready, wait=wait)
            case Decision(approved=False, reason=reason):
                raise ToolError(notice("rejected", reason=reason))
            case Decision(edit=edit) if edit is not None:
                edited = replace(ready.call, arguments=checked(edit, tool.schema))
                note = f"[The user changed the arguments to {json.dumps(edit)}]"
                return replace(await _before_tool(caller, edited, tool, " edited"), note=note)
        return ready
    except ToolError as error:
        output = await _after_tool(caller, call, _failure(error))
        await caller.record(call, replace(output, refused=True))
        return None


async def _before_tool(caller: Caller, call: ToolCall, tool: Tool, stage: str = "") -> _CheckedCall:
    normal = await _normal(caller, tool, call.arguments)
    if not caller.hooks.has("before_tool"):
        return _CheckedCall(replace(call, arguments=normal), tool)

    async def ask_hooks() -> Json | None:
        made = await caller.hooks.before_tool(tool.name, normal, caller.context(call))
        if made != normal:
            made = await _normal(caller, tool, checked(made, tool.schema))
        return None if made == call.arguments else made

    made = await caller.once(call.id + stage, ask_hooks)
    arguments = call.arguments if made is None else made
    return _CheckedCall(replace(call, arguments=arguments), tool, is_rewritten=arguments != normal)


async def _normal(caller: Caller, tool: Tool, arguments: Json) -> Json:
    """The arguments as hooks are shown them. With no hook to show them to, they are left alone."""
    if tool.normalise and (caller.hooks.has("before_tool") or caller.hooks.has("after_tool")):
        return await asyncio.to_thread(tool.normalise, arguments)
    return arguments


async def _after_tool(caller: Caller, call: ToolCall, output: Output) -> Output:
    if not caller.hooks.has("after_tool"):
        return output
    try:
        context = caller.context(call)
        text = await caller.hooks.after_tool(call.name, call.arguments, output.text, context)
    except ToolError as error:
        return Output(str(error), error=True, hooked=True)
    return output if text == output.text else masked(output, text)


def _failure(error: ToolError) -> Output:
    return Output(without_secrets(str(error)), error=True, is_missing=isinstance(error, Missing))


def _batches(calls: list[_CheckedCall]) -> Iterator[list[_CheckedCall]]:
    """Neighbours that only read go together, as do those of one control tool. Others go alone.

    So does a program or a command, as the next may need what it writes.
    """

    def kind(each: _CheckedCall) -> object:
        tool = each.tool
        return tool.read_only or (tool.control not in ("python", "shell") and tool.control) or each

    groups = groupby(calls, kind)
    return (list(batch) for _, batch in groups)


async def _carry_out(caller: Caller, checked: _CheckedCall) -> Wait | None:
    call = checked.call
    tool = checked.tool
    if checked.wait:
        return checked.wait
    context = caller.context(call)
    attributes = {"tool.name": tool.name, "tool.call.id": call.id, "agent.id": context.agent_id}
    tracing = telemetry.span("execute_tool", tool.name, context.run_id, attributes)
    with (
        tracing if tool.control in (None, "shell") else nullcontext() as span,
        traces.tool_call(tool, call.arguments, caller.hooks) as traced,
    ):
        try:
            if _has_effects(call, tool):
                await wait_for_overrun(context, caller.timeout or tool.timeout)
            await caller.begin(call, tool)
            output = await (caller.control if tool.control else partial(run_tool, caller))(
                call, tool
            )
        except ToolError as error:
            halt_if_exhausted(error)
            output = _failure(error)
        if isinstance(output, Wait):
            return output
        if checked.is_rewritten:
            output = replace(output, hooked=True, wrote=None)
        if checked.note:
            output = caller.note_edit(call, replace(output, wrote=None), checked.note)
        output = await _after_tool(caller, call, output)
        if traced:
            traced.end_tool_call(output)
        if span:
            if output.error:
                telemetry.mark_failed(span, "ToolError")
            content = {"tool.call.arguments": call.arguments, "tool.call.result": output.text}
            telemetry.capture(span, content)
    await caller.record(call, output)
    return None


def _has_effects(call: ToolCall, tool: Tool) -> bool:
    """A program has none of its own: each of its calls is judged here."""
    is_private = tool.is_private and tool.is_private(call.arguments)
    return not (tool.read_only or is_private or tool.control in ("python", "ask"))


async def run_tool(caller: Caller, call: ToolCall, tool: Tool) -> Output:
    """Run a tool's own function, within its time."""
    leave_graph()
    await _check_path_is_unmoved(caller, call, tool)
    context = caller.context(call)
    screen = HookScreen(caller.hooks, call.name, call.arguments, context)
    seconds = tool.timeout or caller.timeout
    try:
        with screen.applied():
            async with asyncio.timeout(seconds) as timeout:
                output = await tool.run(call.arguments, context)
    except (ToolError, StoreError, HookFailed, ToolUnavailable):
        raise
    except Exception as error:
        if timeout.expired():
            if not tool.read_only:
                note_overrun(tool.name, context)
            effect = "" if tool.read_only else " It may still take effect."
            raise ToolError(f"{tool.name} timed out after {seconds:g} s.{effect}") from error
        log_traceback()
        raise ToolError(f"{tool.name} raised {type(error).__name__}: {error}") from error
    return replace(output, hooked=True, masked=True) if screen.has_changed else output


async def _check_path_is_unmoved(caller: Caller, call: ToolCall, tool: Tool) -> None:
    """An earlier call of the same turn may have made a link of the path that the hooks passed."""
    if caller.hooks.has("before_tool"):
        passed = call.arguments.get("path") or ""
        now = (await _normal(caller, tool, call.arguments)).get("path") or ""
        if now != passed and now != f"{passed}/":
            raise ToolError(f"{passed} leads elsewhere since the call was checked. Call again.")
