"""The act node: the model as a caller of tools, and what it is told after their results."""

import asyncio
import posixpath
from collections.abc import Awaitable, Callable, Iterator

from jitney.agents import sizes
from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.context.policy import Room
from jitney.agents.context.view import View
from jitney.agents.evidence.following import prefaced
from jitney.agents.files.rules import rules_above
from jitney.agents.files.tree import Tree
from jitney.agents.prompts import notice
from jitney.agents.tool_output import Output, version_of
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.errors import ToolError
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.executor import ToolCall
from jitney.graphs.agent.nodes.ask import ask
from jitney.graphs.agent.nodes.delegate import delegate
from jitney.graphs.agent.nodes.shell import run_shell
from jitney.graphs.agent.nodes.wake import steer
from jitney.graphs.agent.steering import raise_if_cancelled
from jitney.graphs.agent.tools import AgentTools
from jitney.graphs.agent.verdicts import LOOP_WARNING, repeats
from jitney.graphs.reuse.previous_run import PreviousRun
from jitney.graphs.waiting import Wait
from jitney.memory_store.run.waits import Decision, approval_id


class ModelCaller:
    """An agent's model as the caller of tools. Its journal is the record of its calls."""

    def __init__(self, agent: ActiveAgent, tools: AgentTools, previous: PreviousRun | None) -> None:
        self._agent = agent
        self._tools = tools
        self._previous = previous if agent.is_lead else None
        self.toolbox = tools.toolbox
        self.timeout = agent.definition.limits.tool_timeout
        self.hooks = agent.hooks

    def context(self, call: ToolCall) -> ToolContext:
        return self._agent.call_context(call.id)

    async def once(self, id: str, ask_hooks: Callable[[], Awaitable[Json | None]]) -> Json | None:
        journal = self._agent.journal
        if id not in journal.view.hooked:
            await journal.append(events.Hooked(id, await ask_hooks()))
        return journal.view.hooked[id]

    async def approval(self, call: ToolCall, tool: Tool) -> Decision | Wait | None:
        agent = self._agent
        record = self._agent.record
        id = approval_id(agent.origin(call.id))
        if not (tool.needs_approval(call.arguments) or id in self._tools.asked):
            return None
        asked = {"tool": tool.name, "arguments": call.arguments, "schema": tool.schema}
        if tool.preview and id not in self._tools.asked:
            diff = await asyncio.to_thread(tool.preview, call.arguments)
            asked["diff"] = diff and await agent.on_input(diff)
        asked["call"] = call.id
        question = f"Run {tool.name}?"
        decision = await record.off_loop(record.approvals.ask, id, agent.id, question, **asked)
        return decision or Wait(frozenset([id]))

    async def begin(self, call: ToolCall, tool: Tool) -> None:
        agent = self._agent
        agent.execution.raise_if_draining()
        await raise_if_cancelled(agent)
        if call.id in agent.view.begun and tool.control != "shell":  # that knows how far it came
            raise ToolError(notice("outcome_unknown"))
        if not (tool.read_only or tool.idempotent):
            await agent.journal.append(events.Began(call.id))
            # Else after a power cut the call could be made again, with nobody told.
            await agent.record.off_loop(agent.record.scope.db.flush)
        await agent.note_key(call.id, tool)

    async def control(self, call: ToolCall, tool: Tool) -> Output | Wait:
        if tool.control == "python":
            # Imported here, so that a run with no program never loads the sandbox.
            from jitney.graphs.programs.run import run_program

            return await run_program(self._agent, self._tools, self, call)
        if tool.control == "shell":
            return await run_shell(self._agent, self._tools, self, call, tool)
        origin = self._agent.origin(call.id)
        if tool.control == "ask":
            return await ask(self._agent, origin, call.arguments)
        if tool.control == "steer":
            return await steer(self._agent, origin, call.arguments)
        return await delegate(self._agent, self._previous, origin, call.arguments)

    def note_edit(self, call: ToolCall, output: Output, note: str) -> Output:
        return prefaced(output, note)

    async def record(self, call: ToolCall, output: Output) -> None:
        await self._agent.journal.append(events.Returned.of(call.id, output))


async def close_turn(agent: ActiveAgent, tools: AgentTools) -> None:
    """Tell the agent what it should know before it thinks again."""
    turn = agent.view.turns[-1]
    reads = [turn.results[call["id"]].event for call in turn.calls if call["name"] == "read"]
    by_folder = {posixpath.dirname(path): path for read in reads for path, *_ in read.shown}
    news: list[events.Event] = []
    if paths := [path for folder, path in by_folder.items() if folder not in tools.folders_read]:
        for rules in await asyncio.to_thread(list, _new_rules(agent.view, tools.tree, paths)):
            if (path := await agent.on_input(rules.path)) not in agent.view.rules_shown:
                text = await agent.on_input(rules.text)  # whole, before it is cut
                room = Room.of(agent.view).plan
                news.append(events.Briefed(sizes.shorten(text, room, path), path, version_of(text)))
        tools.folders_read.update(by_folder)
    ran = [turn.results[call["id"]] for call in turn.calls if call["name"] == "python"]
    printed = [events.history_path(seq, "result") for seq, result in ran if not result.error]
    if printed and "python" in tools.toolbox.builtin and not agent.definition.output:
        news.append(events.Noticed(notice("program", paths=printed[:10]), "program"))
    if repeats(agent.view) == LOOP_WARNING:
        news.append(events.Noticed(notice("loop", times=LOOP_WARNING), "loop"))
    if agent.turns_left == 1:
        news.append(events.Noticed(notice("last_turn"), "last turn"))
    await agent.journal.append(*news)


def _new_rules(view: View, tree: Tree, paths: list[str]) -> Iterator[events.Briefed]:
    """The rules of the folders that hold these files, unless the agent has been shown them."""
    workspace = tree.workspace
    if workspace is None:
        return
    above = (rules for path in paths for rules in rules_above(workspace, path))
    for rules in dict.fromkeys(above):
        if rules not in view.rules_shown:
            try:
                text = workspace.rules_text(rules)
            except ToolError as error:
                text = str(error)
            yield events.Briefed(text, rules)
