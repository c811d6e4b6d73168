"""A program as the caller of tools. What it has done before is answered from its records."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.files.paths import Missing
from jitney.agents.programs import raw_files
from jitney.agents.programs.tools import as_data, program_toolbox
from jitney.agents.prompts import notice
from jitney.agents.tool_output import Output
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.errors import ToolError
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.executor import Caller, ToolCall, execute
from jitney.graphs.agent.tools import AgentTools
from jitney.graphs.programs.delegation import Delegation
from jitney.graphs.programs.records import ProgramRecords, call_id, ended, measure, result_of
from jitney.graphs.waiting import Wait
from jitney.memory_store.run.waits import Decision, approval_id

MAX_RECORDED = 250_000_000
"""Characters that the host holds or stores: arguments, results of effects, and copies of reads."""
MAX_NOTES = 20
_WRITING = ("write", "edit")


class ProgramStopped(Exception):
    """The exception that ends a program. It is never raised inside it, where it could be caught."""

    def __init__(self, outcome: Wait | str) -> None:
        super().__init__(outcome)
        self.outcome = outcome
        """What it waits for, or why it has failed."""


class OutOfOrder(ProgramStopped):
    """The exception for a replay that has read the same, but comes to a new effect too soon.

    Not all the recorded effects have come yet.
    """


class ProgramCaller:
    """The caller for one run of a program, which makes one call at a time.

    Approvals and control tools are those of the agent's model. With `in_any_order`, the program
    may have a new effect while recorded ones are still to come.
    """

    def __init__(
        self,
        agent: ActiveAgent,
        tools: AgentTools,
        model: Caller,
        program: ToolCall,
        *,
        in_any_order: bool = False,
    ) -> None:
        self._agent = agent
        self._model = model
        self._program = program
        self._in_any_order = in_any_order
        self.hooks = model.hooks
        self.timeout = model.timeout
        self.toolbox = program_toolbox(
            tools.toolbox, tools.tree, tools.editor, for_hooks=self.hooks.has("after_tool")
        )
        self.records = ProgramRecords(agent.journal, program.id)
        self._delegation = Delegation(agent, tools.editor, model)
        self._notes: dict[str, None] = {}
        self._masked: Counter[str] = Counter()
        """How many results of each tool the hooks have changed."""
        self._characters = 0
        self._effect: events.Called | None = None
        """The call that is being made, if it has an effect."""
        self._output = Output("")

    @property
    def notes(self) -> list[str]:
        """What the model must know of the calls, whatever the program printed."""
        notes = list(self._notes)
        if len(notes) > MAX_NOTES:
            notes[MAX_NOTES:] = [f"[and {len(notes) - MAX_NOTES:,} more such notes]"]
        if self._masked:
            counts = ", ".join(f"{count:,} of {tool}" for tool, count in self._masked.items())
            notes.append(
                f"[A hook changed results that the program was given ({counts}). It worked on the "
                "changed text, so its figures may differ from those of the real data.]"
            )
        return notes

    async def call(self, name: str, arguments: Json) -> Any:
        """The result as data. Raises ToolError for the program, or ProgramStopped."""
        tool = self.toolbox.tools[name]
        builtin = name if name in self.toolbox.builtin else None
        fingerprint, size = await asyncio.to_thread(measure, name, arguments)
        self._count(size)
        if tool.read_only and not tool.approval:
            call = ToolCall(self.records.next_read(fingerprint), name, arguments)
            output = await self._read(call, is_file=builtin == "read")
        else:
            output = await self._have_effect(tool, arguments, fingerprint)
            self._count(len(output.text))
        self._notes |= dict.fromkeys(output.notes)
        if output.error:
            raise (Missing if output.is_missing else ToolError)(output.text)
        if output.masked and builtin not in _WRITING:
            self._masked[name] += 1
        return await asyncio.to_thread(as_data, builtin, arguments, output)

    def check_nothing_is_left(self) -> None:
        """For a program that has ended. Raises ProgramStopped if it went further last time."""
        if self.records.to_come:
            raise ProgramStopped(notice("diverged"))

    async def withdraw_requests(self) -> None:
        """For a program that was stopped, whose calls may still be waiting for a person."""
        record = self._agent.record
        for effect in self.records.effects.values():
            if effect.stage != "ended":
                origin = self._agent.origin(call_id(effect))
                for id in (approval_id(origin), approval_id(f"{origin}:question")):  # or of `ask`
                    await record.off_loop(record.approvals.withdraw, id)

    def context(self, call: ToolCall) -> ToolContext:
        return self._model.context(call)

    async def once(self, id: str, ask_hooks: Callable[[], Awaitable[Json | None]]) -> Json | None:
        """A read that is made again passes the hooks again."""
        return await (self._model.once(id, ask_hooks) if self._effect else ask_hooks())

    async def approval(self, call: ToolCall, tool: Tool) -> Decision | Wait | None:
        if not self._effect:
            return None
        if self._masked and self._changes_users_files(call, tool):
            raise ToolError(
                "A hook has changed what this program read, so it may not change the user's files: "
                "it would save the changed text as their data. Print the result, or use /notes."
            )
        if tool.needs_approval(call.arguments) and self._effect.number not in self.records.effects:
            await self.records.add_effect(self._stage(call, "asked"))
        return await self._model.approval(call, tool)

    async def begin(self, call: ToolCall, tool: Tool) -> None:
        self._agent.execution.raise_if_draining()
        if self._effect and self._effect.stage != "began":
            await self.records.add_effect(self._stage(call, "began"))
            if not (tool.read_only or tool.idempotent):  # or a power cut could repeat it unseen
                await self._agent.record.off_loop(self._agent.record.scope.db.flush)
        await self._agent.note_key(call.id, tool)

    async def control(self, call: ToolCall, tool: Tool) -> Output | Wait:
        if tool.control == "delegate":
            return await self._delegation.carry_out(call, tool)
        return await self._model.control(call, tool)

    def note_edit(self, call: ToolCall, output: Output, note: str) -> Output:
        return replace(output, notes=(f"{call.name}: {note}", *output.notes))

    async def record(self, call: ToolCall, output: Output) -> None:
        self._output = output
        if self._effect:
            await self.records.add_effect(ended(self._stage(call, "began"), _given(call, output)))

    async def _read(self, call: ToolCall, *, is_file: bool) -> Output:
        if copy := self.records.copy_of(call.id):
            return copy
        self._effect = None
        await execute(self, [call])
        result = self._output
        self._output = Output("")
        given = await asyncio.to_thread(_given, call, result) if result.masked else result
        await self.records.add_read(call, result, given, is_file=is_file and not given.error)
        return given

    async def _have_effect(self, tool: Tool, arguments: Json, fingerprint: str) -> Output:
        effect = self.records.next_effect(fingerprint)
        if not effect:
            if self.records.to_come and (self.records.has_changed or not self._in_any_order):
                stop = ProgramStopped if self.records.has_changed else OutOfOrder
                raise stop(notice("diverged"))
            number = len(self.records.effects) + 1
            effect = events.Called(self._program.id, number, tool.name, {}, fingerprint, "")
        if effect.stage == "began" and not (tool.idempotent or tool.read_only):
            raise ProgramStopped(f"In {tool.name}: {notice('outcome_unknown')}")
        if effect.stage != "ended":
            self._effect = effect
            if wait := await execute(self, [ToolCall(call_id(effect), tool.name, arguments)]):
                raise ProgramStopped(wait)
        return result_of(self.records.effects[effect.number])

    def _changes_users_files(self, call: ToolCall, tool: Tool) -> bool:
        is_private = tool.is_private and tool.is_private(call.arguments)
        return tool.name in _WRITING and tool.name in self.toolbox.builtin and not is_private

    def _count(self, characters: int) -> None:
        self._characters += characters
        if self._characters + self.records.copied > MAX_RECORDED:
            raise ProgramStopped(
                f"The program's calls came to over {MAX_RECORDED:,} characters. Pass less to "
                "tools, and write each file once."
            )

    def _stage(self, call: ToolCall, stage: str) -> events.Called:
        assert self._effect
        return self.records.stage(self._effect, call, stage)


def _given(call: ToolCall, output: Output) -> Output:
    return raw_files.after_hooks(str(call.arguments.get("path")), output)
