"""A model that does as it is told, for testing agents without a key."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import cycle
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

from jitney.agents.blocks import Json, text_of
from jitney.agents.models.protocol import ModelError, Reply, Request, Usage
from jitney.agents.sizes import tokens
from jitney.memory_store.run.journals import StoredEvent
from jitney.memory_store.run.record import Record

DEFAULT_SUMMARY = "Work so far."


class ScriptedCall(NamedTuple):
    """A move of a script that calls a tool."""

    tool: str
    arguments: Json


Move: TypeAlias = str | ScriptedCall | Reply | list[str | ScriptedCall]
"""One reply: text, a tool call, or a list of both."""
Player: TypeAlias = Callable[[Request], Move | Awaitable[Move]]
Script: TypeAlias = Sequence[Move | Player] | Player


class Recorded(Protocol):
    """A run's handle, as far as its replies are read from it."""

    _record: Record


class ScriptedModel:
    """A model that plays a script.

    The script is a list with one move a turn, or a function from the request to a move.

    A mapping gives each agent its own script, by id or glob: `{"lead": [...], "*": [...]}`.
    Moves are picked by the agent's turn, so a script goes on rightly after a resume.
    """

    def __init__(
        self, script: Script | Mapping[str, Script], *, summary: str | Player = DEFAULT_SUMMARY
    ) -> None:
        self._scripts = script if isinstance(script, Mapping) else {"*": script}
        self._summary = summary
        self.requests: list[Request] = []
        """Every request so far, in order."""

    @classmethod
    def from_run(cls, run: Recorded) -> Self:
        """A model that gives each agent the replies and summaries that it got in `run`.

        Of an agent that began again, it plays the last attempt. The run is read once, here.
        """
        record = run._record
        journals = {
            agent.id: record.journals.of_kinds(agent.id, ("task", "reply", "summary"))
            for agent in record.agents.all()
        }
        attempts = {id: _last_attempt(journal) for id, journal in journals.items()}
        summaries = {id: _summaries(attempt) for id, attempt in attempts.items()}
        scripts = {id: _replies(attempt) for id, attempt in attempts.items()}

        def play(request: Request) -> Move:
            if replies := scripts.get(request.agent, [])[request.turn - 1 : request.turn]:
                return replies[0]
            raise ModelError(f"run {record.id} has no turn {request.turn} of {request.agent}")

        return cls(play, summary=lambda request: next(summaries[request.agent]))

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


def _last_attempt(journal: list[StoredEvent]) -> list[StoredEvent]:
    return journal[max((at for at, e in enumerate(journal) if e.kind == "task"), default=0) :]


def _replies(attempt: list[StoredEvent]) -> list[Move]:
    """With their counts of tokens, so that the context is compressed where it was."""
    return [
        Reply(data["content"], _stop(data["content"]), Usage(data["prompt"], output=data["output"]))
        for data in (event.data for event in attempt if event.kind == "reply")
    ]


def _summaries(attempt: list[StoredEvent]) -> Iterator[str]:
    made = [e.data["text"] for e in attempt if e.kind == "summary" and e.data["by"] == "model"]
    return cycle(made or [DEFAULT_SUMMARY])


def _stop(content: list[Json]) -> str:
    return "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn"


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
    return Reply(content, _stop(content), Usage(input=prompt * 3 // 4, output=output))
