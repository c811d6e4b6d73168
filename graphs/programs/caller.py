"""A program as the caller of tools. What it has done before is answered from its records."""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.programs.tools import as_data, program_toolbox
from jitney.agents.prompts import notice
from jitney.agents.tool_output import Output
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.errors import ToolError
from jitney.graphs.active import ActiveAgent
from jitney.graphs.executor import EDITED, Caller, ToolCall, execute
from jitney.graphs.nodes.delegate import findings_as_data
from jitney.graphs.programs.records import ProgramRecords, ended
from jitney.graphs.waiting import Wait
from jitney.memory_store.codec import digest
from jitney.memory_store.run.waits import Decision, approval_id

MAX_RECORDED = 250_000_000
"""Characters that the host holds or stores: arguments, results of effects, and copies of reads."""


class ProgramStopped(Exception):
    """The program may not go on. It is never raised inside it, where it could be caught."""

    def __init__(self, outcome: Wait | str) -> None:
        super().__init__(outcome)
        self.outcome = outcome
        """What it waits for, or why it has failed."""


class ProgramCaller:
    """It makes one call at a time. Approvals and control tools are those of the agent's model."""

    def __init__(self, agent: ActiveAgent, model: Caller, program: ToolCall) -> None:
        self._agent, self._model, self._program = agent, model, program
        self.toolbox, self.timeout = program_toolbox(agent.toolbox, agent.tree), model.timeout
        self.hooks = model.hooks
        self.records = ProgramRecords(agent.journal, program.id)
        self.edits: list[str] = []
        """What a person changed in its calls, for the model to be told."""
        self._effects = self._characters = 0
        self._reads: Counter[str] = Counter()
        """How often it has made each read, since its last effect."""
        self._fingerprint = ""
        """Of the call that is being made, if that has an effect."""
        self._output = Output("")

    async def call(self, name: str, arguments: Json) -> Any:
        """The result as data. Raises ToolError for the program, or ProgramStopped."""
        tool, builtin = self.toolbox.tools[name], name if name in self.toolbox.builtin else None
        fingerprint, size = await asyncio.to_thread(_measure, name, arguments)
        self._count(size)
        if tool.read_only and not tool.approval:
            self._reads[fingerprint] += 1
            id = self._call_id(self._effects, f"{fingerprint}.{self._reads[fingerprint]}")
            output = await self._read(ToolCall(id, name, arguments), is_file=builtin == "read")
        else:
            self._effects, self._reads = self._effects + 1, Counter()
            call = ToolCall(self._call_id(self._effects, fingerprint), name, arguments)
            output = await self._effect(call, tool, fingerprint)
            self._count(len(output.text))
        if tool.approval and output.text.startswith(EDITED):
            preface, _, text = output.text.partition("\n")
            output = replace(output, text=text)
            self.edits.append(f"{name}: {preface}")
        if output.error:
            raise ToolError(output.text)
        return await asyncio.to_thread(as_data, builtin, arguments, output)

    def check_nothing_is_left(self) -> None:
        """For a program that has ended. Raises ProgramStopped if it went further last time."""
        if self._effects < len(self.records.effects):
            raise ProgramStopped(notice("diverged"))

    async def withdraw_requests(self) -> None:
        """For a program that was stopped. Only its last call can still be waiting for a person."""
        agent, last = self._agent, self.records.effects.get(len(self.records.effects))
        if last and last.stage != "ended":
            origin = agent.origin(self._call_id(last.number, last.fingerprint))
            for id in (approval_id(origin), approval_id(f"{origin}:question")):  # or of `ask`
                await agent.record.off_loop(agent.record.approvals.withdraw, id)

    def context(self, call: ToolCall) -> ToolContext:
        return self._model.context(call)

    async def once(self, id: str, ask_hooks: Callable[[], Awaitable[Json | None]]) -> Json | None:
        """A read that is made again passes the hooks again."""
        return await (self._model.once(id, ask_hooks) if self._fingerprint else ask_hooks())

    async def approval(self, call: ToolCall, tool: Tool) -> Decision | Wait | None:
        if not self._fingerprint:
            return None
        if tool.needs_approval(call.arguments) and self._effects not in self.records.effects:
            await self.records.add_effect(self._stage(call, "asked"))
        return await self._model.approval(call, tool)

    async def begin(self, call: ToolCall, tool: Tool) -> None:
        self._agent.execution.raise_if_draining()
        known = self.records.effects.get(self._effects)
        if self._fingerprint and not (known and known.stage == "began"):
            await self.records.add_effect(self._stage(call, "began"))

    async def control(self, call: ToolCall, tool: Tool) -> Output | Wait:
        agent, result = self._agent, await self._model.control(call, tool)
        if tool.control != "delegate" or isinstance(result, Wait):
            return result
        origin, tasks = agent.origin(call.id), call.arguments["tasks"]
        findings = await agent.record.off_loop(findings_as_data, agent, origin, tasks)
        return Output(json.dumps(findings, ensure_ascii=False), is_json=True)

    async def record(self, call: ToolCall, output: Output) -> None:
        self._output = output
        if self._fingerprint:
            await self.records.add_effect(ended(self._stage(call, "began"), output))

    async def _read(self, call: ToolCall, *, is_file: bool) -> Output:
        if copy := self.records.copy_of(call.id):
            return copy
        self._fingerprint = ""
        await execute(self, [call])
        await self.records.add_read(call, self._output, is_file=is_file and not self._output.error)
        return self._output

    async def _effect(self, call: ToolCall, tool: Tool, fingerprint: str) -> Output:
        known = self.records.effects.get(self._effects)
        if known and known.fingerprint != fingerprint:
            raise ProgramStopped(notice("diverged"))
        if known and known.stage == "began" and not (tool.idempotent or tool.read_only):
            raise ProgramStopped(f"In {tool.name}: {notice('outcome_unknown')}")
        if not (known and known.stage == "ended"):
            self._fingerprint = fingerprint
            if wait := await execute(self, [call]):
                raise ProgramStopped(wait)
            known = self.records.effects[self._effects]
        return Output(known.result, known.error, is_json=known.is_json)

    def _count(self, characters: int) -> None:
        self._characters += characters
        if self._characters + self.records.copied > MAX_RECORDED:
            raise ProgramStopped(
                f"The program's calls came to over {MAX_RECORDED:,} characters. Pass less to "
                "tools, and write each file once."
            )

    def _call_id(self, effects: int, key: str) -> str:
        """The same in each run of the program, and different for other arguments."""
        return f"{self._program.id}/{effects}.{key}"

    def _stage(self, call: ToolCall, stage: str) -> events.Called:
        return self.records.stage(self._effects, call, self._fingerprint, stage)


def _measure(name: str, arguments: Json) -> tuple[str, int]:
    """A call's fingerprint and size."""
    text = json.dumps([name, arguments], sort_keys=True)
    return digest(text)[:16], len(text)
