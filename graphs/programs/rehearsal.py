"""Whether a replay that meets its calls in a new order still makes them all.

The order of a set differs from machine to machine. So a new effect may only have come early, or it
may stand in place of a recorded one, and would do that again. A run with no effects tells which.
"""

from typing import Any
from unittest.mock import MagicMock

from jitney.agents.blocks import Json
from jitney.agents.tool_output import Output
from jitney.agents.tools.tool import Tool
from jitney.graphs.programs.caller import ProgramCaller, ProgramStopped
from jitney.graphs.programs.records import result_of


class _Anything:
    """A stand-in result, which the program gets as an object that allows most uses."""

    def __reduce__(self) -> tuple[object, ...]:
        return MagicMock, ()


class _NoResult(Exception):
    """The error for a tool with no ended call, whose result could have stood in."""


class Rehearsal(ProgramCaller):
    """A caller that has no effect. It stops the program once the recorded ones have all come."""

    @property
    def has_passed(self) -> bool:
        return not (self.records.to_come or self.records.has_changed)

    async def call(self, name: str, arguments: Json) -> Any:
        try:
            return await super().call(name, arguments)
        except _NoResult:
            return _Anything()

    async def _have_effect(self, tool: Tool, arguments: Json, fingerprint: str) -> Output:
        known = self.records.next_effect(fingerprint)
        if not self.records.to_come or self.records.has_changed:
            raise ProgramStopped("")
        if known and known.stage == "ended":
            return result_of(known)
        for other in self.records.effects.values():
            if other.tool == tool.name and other.stage == "ended" and not other.error:
                return result_of(other)
        raise _NoResult
