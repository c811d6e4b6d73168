"""`delegate` in a program. A task that a failed program has paid for is not bought again."""

import asyncio
import json
from collections import defaultdict
from dataclasses import replace

from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.files.editing import Editor
from jitney.agents.sub_agents import SubAgentKind
from jitney.agents.tool_output import Output
from jitney.agents.tools.answer_schemas import checked_text
from jitney.agents.tools.control import DELEGATE, PYTHON
from jitney.agents.tools.tool import Tool
from jitney.errors import ToolError
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.executor import Caller, ToolCall
from jitney.graphs.agent.nodes.delegate import findings_as_data
from jitney.graphs.programs.records import call_id
from jitney.graphs.waiting import Wait

_KINDS = [kind.kind for kind in (events.Replied, events.Returned, events.Called, events.Messaged)]


class Delegation:
    """The sub-agents of one run of a program."""

    def __init__(self, agent: ActiveAgent, editor: Editor, model: Caller) -> None:
        self._editor = editor
        self._agent = agent
        self._model = model

    async def carry_out(self, call: ToolCall, tool: Tool) -> Output | Wait:
        agent = self._agent
        tasks = await asyncio.to_thread(_with_form, call.arguments)
        found = await agent.record.off_loop(self._paid_for, call, tasks)
        new = [task for task, finding in zip(tasks, found, strict=True) if not finding]
        if new or not tasks:
            result = await self._model.control(replace(call, arguments={"tasks": new}), tool)
            if isinstance(result, Wait):
                return result
            origin = agent.origin(call.id)
            made = iter(await agent.record.off_loop(findings_as_data, agent, origin, new))
            found = [finding or next(made) for finding in found]
        return Output(json.dumps(found, ensure_ascii=False), is_json=True)

    def _paid_for(self, call: ToolCall, tasks: list[Json]) -> list[Json | None]:
        """The finding that each task already has. It is the same before and after a wait."""
        agents = self._agent.record.agents
        spare = self._spare_findings(call)
        # A call that enrolled every task goes on with those, as its origins count them all.
        if not spare or all(
            agents.from_origins([f"{self._agent.origin(call.id)}:{len(tasks) - 1}"])
        ):
            return [None] * len(tasks)
        by_task = defaultdict(list)
        for child in reversed(agents.children(self._agent.id)):
            if finding := spare.get(f"/findings/{child.finding}"):
                kind = SubAgentKind.of(child.task)
                by_task[finding["name"], child.task["brief"], kind].append(finding)
        same = (by_task[task["name"], task.get("brief"), SubAgentKind.of(task)] for task in tasks)
        return [findings.pop() if findings else None for findings in same]

    def _spare_findings(self, call: ToolCall) -> dict[str, Json]:
        """By path, those that only failed programs had been given when this call began."""
        agent = self._agent
        spare: dict[str, Json] = {}
        calls: dict[str, Json] = {}
        effects: dict[str, list[events.Called]] = defaultdict(list)
        repeated: set[str] = set()
        if agent.record.journals.last(agent.id, events.Returned.kind) is None:
            return spare
        for stored in agent.record.journals.of_kinds(agent.id, _KINDS):
            match event := events.revive(stored.kind, stored.data):
                case events.Replied():
                    calls = {b["id"]: b for b in event.content if b["type"] == "tool_use"}
                case events.Messaged():
                    spare.clear()
                case events.Called(stage="began") if call_id(event) == call.id:
                    if stored.seq > agent.view.turns[-1].seq:  # a model may repeat an id
                        return _without(spare, _findings(effects[event.program]))
                case events.Called(stage="ended", tool=name):
                    effects[event.program].append(event)
                    is_new = event.fingerprint not in repeated and name != DELEGATE
                    if is_new and not event.error and self._may_change_files(name, event.arguments):
                        spare.clear()
                case events.Returned(call=id) if calls[id]["name"] == PYTHON:
                    made = effects.pop(id, [])
                    if event.error:
                        spare |= _findings(made)
                        repeated.update(effect.fingerprint for effect in made)
                    else:
                        spare = _without(spare, _findings(made))
                case events.Returned(call=id, error=False):
                    if self._may_change_files(calls[id]["name"], calls[id]["input"]):
                        spare.clear()
        raise AssertionError("A call is journaled before it is carried out.")

    def _may_change_files(self, name: str, arguments: Json) -> bool:
        """After such a call, the same brief may have another answer."""
        if name not in ("write", "edit", "shell"):
            return False
        return not self._editor.is_private(str(arguments.get("path", "")))


def _with_form(arguments: Json) -> list[Json]:
    """The tasks of a call, each with what the call asks of all its sub-agents."""
    tasks: list[Json] = arguments["tasks"]
    form: Json = {} if arguments.get("tools", True) else {"has_tools": False}
    if "schema" in arguments:
        try:
            form["schema"] = checked_text(arguments["schema"])
        except ValueError as error:
            raise ToolError(f"The schema cannot be used: {error}.") from None
    if form and any(task.get("agent") for task in tasks):
        raise ToolError("A named agent has its own tools and result. Leave out schema and tools.")
    return [task | {"form": form} for task in tasks] if form else tasks


def _findings(effects: list[events.Called]) -> dict[str, Json]:
    """By path, those of the finished sub-agents that these calls gave."""
    found: dict[str, Json] = {}
    for effect in effects:
        if effect.tool == DELEGATE and effect.stage == "ended" and not effect.error:
            try:
                given = json.loads(effect.result)
                found |= {each["path"]: each for each in given if each["status"] == "done"}
            except (ValueError, TypeError, KeyError):
                continue  # a hook has made something else of the result
    return found


def _without(findings: dict[str, Json], used: dict[str, Json]) -> dict[str, Json]:
    return {path: finding for path, finding in findings.items() if path not in used}
