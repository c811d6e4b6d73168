"""The act node: carry out the last reply's calls, as far as that is possible now."""

import asyncio
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from jitney.agents import sizes
from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.context.policy import Room
from jitney.agents.files.rules import rules_above
from jitney.agents.prompts import notice
from jitney.agents.tool_output import Output
from jitney.agents.tools.arguments import checked
from jitney.agents.tools.control import DELEGATE
from jitney.agents.tools.tool import Tool
from jitney.errors import StoreError, ToolError
from jitney.graphs import telemetry
from jitney.graphs.active import ActiveAgent
from jitney.graphs.execution import leave_graph
from jitney.graphs.nodes.delegate import delegate
from jitney.graphs.nodes.finish import LOOP_WARNING, repeats, turns_left
from jitney.log import log_traceback
from jitney.memory_store.codec import digest
from jitney.memory_store.run.waits import Decision

MAX_RESULT_CHARACTERS = 20_000_000


@dataclass(frozen=True)
class _Call:
    id: str
    origin: str
    """Tells it from every other call of the run."""
    tool: Tool
    arguments: Json
    is_waiting: bool = False
    preface: str = ""


async def act(agent: ActiveAgent) -> None:
    calls = [call for block in agent.view.turns[-1].pending if (call := _prepare(agent, block))]
    for batch in _batches(calls):
        if agent.execution.halted:
            return
        await asyncio.gather(*(_carry_out(agent, call) for call in batch if not call.is_waiting))
        if any(call.id not in agent.view.turns[-1].results for call in batch):
            await agent.count_children()
            if not agent.children:
                agent.execution.parked.add(agent.id)
            return
    _close_turn(agent)


def _prepare(agent: ActiveAgent, block: Json) -> _Call | None:
    """Check a call and ask for its approval. One that will never run gets its result here."""
    id, origin = block["id"], f"{agent.id}:{agent.view.turns[-1].seq}:{block['id']}"
    try:
        if block["name"] == DELEGATE and DELEGATE not in agent.toolbox.tools:
            raise ToolError("You cannot delegate at this depth. Do the work yourself.")
        tool, arguments = agent.toolbox.resolve(block["name"], block["input"])
        call = _Call(id, origin, tool, arguments)
        inbox = agent.record.inbox
        # What an earlier start put to a person stays theirs to decide, whatever the settings now.
        if not (tool.approval or (agent.is_resuming and inbox.has_asked(origin))):
            return call
        asked = {"tool": tool.name, "arguments": arguments, "schema": tool.schema}
        return _decided(call, inbox.ask(origin, agent.id, f"Run {tool.name}?", **asked))
    except ToolError as error:
        _record(agent, id, Output(str(error), error=True))
        return None


def _decided(call: _Call, decision: Decision | None) -> _Call:
    if decision is None:
        return replace(call, is_waiting=True)
    if not decision.approved:
        raise ToolError(notice("rejected", reason=decision.reason))
    if decision.edit is None:
        return call
    preface = f"[The user changed the arguments to {json.dumps(decision.edit)}]\n"
    return replace(call, arguments=checked(decision.edit, call.tool.schema), preface=preface)


def _batches(calls: list[_Call]) -> Iterator[list[_Call]]:
    """Neighbours that only read, or only delegate, go together. Any other call goes alone."""

    def company(call: _Call) -> object:
        return call.tool.read_only or (DELEGATE if call.tool.name == DELEGATE else call)

    return (list(batch) for _, batch in groupby(calls, company))


async def _carry_out(agent: ActiveAgent, call: _Call) -> None:
    tool, output = call.tool, None
    try:
        if tool.name == DELEGATE:
            output = await delegate(agent, call.origin, call.arguments)
        elif call.id in agent.view.begun:
            raise ToolError(notice("outcome_unknown"))
        else:
            if not (tool.read_only or tool.idempotent):
                agent.journal.append(events.Began(call.id))
            output = await _run(agent, call)
    except ToolError as error:
        output = Output(str(error), error=True)
    if output:
        _record(agent, call.id, replace(output, text=call.preface + output.text))


async def _run(agent: ActiveAgent, call: _Call) -> Output:
    tool, execution = call.tool, agent.execution
    leave_graph()
    seconds = tool.timeout or agent.definition.limits.tool_timeout
    attributes = {"tool.name": tool.name, "tool.call.id": call.id, "agent.id": agent.id}
    with telemetry.span("execute_tool", tool.name, execution.run.id, attributes) as span:
        try:
            async with asyncio.timeout(seconds) as timeout:
                output = await tool.run(
                    call.arguments, execution.tool_context(agent.id, call.origin)
                )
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


def _record(agent: ActiveAgent, call: str, output: Output) -> None:
    text = output.text
    if len(text) > MAX_RESULT_CHARACTERS:
        text = f"{text[:MAX_RESULT_CHARACTERS]}\n[cut: no result is kept past this length]"
    images, shown = [*map(list, output.images)], [*map(list, output.shown)]
    agent.journal.append(
        events.Returned(call, text, output.error, images, shown, fingerprint(output))
    )


def fingerprint(output: Output) -> str:
    return digest([output.stable or output.text, output.images])[:16]


def _close_turn(agent: ActiveAgent) -> None:
    """Tell the agent what it should know before it thinks again."""
    _show_rules(agent)
    if repeats(agent.view) == LOOP_WARNING:
        agent.tell(notice("loop", times=LOOP_WARNING), "loop")
    if turns_left(agent) == 1:
        agent.tell(notice("last_turn"), "last turn")
    agent.take_messages()


def _show_rules(agent: ActiveAgent) -> None:
    view, workspace = agent.view, agent.tree.workspace
    turn = view.turns[-1]
    reads = [turn.results[call["id"]].event for call in turn.calls if call["name"] == "read"]
    for path, _, _ in (span for result in reads for span in result.shown):
        for rules in rules_above(workspace, path) if workspace else ():
            if rules not in view.rules_shown:
                try:
                    text = sizes.shorten(agent.tree.text(rules), Room.of(view).plan, rules)
                except ToolError as error:
                    text = str(error)
                agent.journal.append(events.Briefed(text, rules))
