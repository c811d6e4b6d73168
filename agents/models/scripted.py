"""A model that does as it is told, for testing agents without a key."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeAlias

from jitney.agents.blocks import Json, text_of
from jitney.agents.models.protocol import ModelError, Reply, Request, Usage
from jitney.agents.sizes import tokens


class ScriptedCall(NamedTuple):
    """A move of a script that calls a tool."""

    tool: str
    arguments: Json


Move: TypeAlias = str | ScriptedCall | Reply | list[str | ScriptedCall]
"""One reply: text, a tool call, or a list of both."""
Player: TypeAlias = Callable[[Request], Move | Awaitable[Move]]
Script: TypeAlias = Sequence[Move | Player] | Player


class ScriptedModel:
    """A model that plays a script.

    The script is a list with one move a turn, or a function from the request to a move.

    A mapping gives each agent its own script, by id or glob: `{"lead": [...], "*": [...]}`.
    Moves are picked by the agent's turn, so a script goes on rightly after a resume.
    """

    def __init__(
        self, script: Script | Mapping[str, Script], *, summary: str | Player = "Work so far."
    ) -> None:
        self._scripts = script if isinstance(script, Mapping) else {"*": script}
        self._summary = summary
        self.requests: list[Request] = []
        """Every request so far, in order."""

    @staticmethod
    def call(tool: str, /, **arguments: Any) -> ScriptedCall:
        """The move that calls a tool."""
        return ScriptedCall(tool, arguments)

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        self.requests.append(request)
        on_text("")
        picked = self._pick(request) if request.turn else self._summary
        move = picked(request) if callable(picked) else picked
        if inspect.isawaitable(move):
            move = await move
        reply = move if isinstance(move, Reply) else _as_reply(move, request)
        on_text(reply.text)
        return reply

    async def aclose(self) -> None:
        pass

    def _pick(self, request: Request) -> Move | Player:
        scripts = (s for glob, s in self._scripts.items() if fnmatchcase(request.agent, glob))
        script = next(scripts, None)
        no_move = f"the script has no move for turn {request.turn} of {request.agent}"
        if script is None:
            raise ModelError(f"{no_move}; that id matches none of {list(self._scripts)!r:.200}")
        if callable(script):
            return script
        if isinstance(script, str | ScriptedCall):  # a lone move would pass for a list of its parts
            script = [script]
        if request.turn > len(script):
            raise ModelError(no_move)
        return script[request.turn - 1]


def _as_reply(move: str | ScriptedCall | list[str | ScriptedCall], request: Request) -> Reply:
    parts = move if isinstance(move, list) else [move]
    for part in parts:
        if not isinstance(part, str | ScriptedCall):
            raise ModelError(
                f"a move is text or a ScriptedModel.call, not {part!r:.60}; "
                "give a typed result as a string of JSON"
            )
    content: list[Json] = [
        {"type": "tool_use", "id": f"call_{request.turn}_{i}", "name": part.tool, "input": part[1]}
        if isinstance(part, ScriptedCall)
        else {"type": "text", "text": part}
        for i, part in enumerate(parts)
    ]
    prompt = tokens(json.dumps([request.system, request.tools], ensure_ascii=False) + request.text)
    output = min(sum(tokens(text_of(block)) for block in content), request.max_tokens)
    stop = "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn"
    return Reply(content, stop, Usage(input=prompt * 3 // 4, output=output))
