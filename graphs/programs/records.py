"""What one program has done, as its agent's journal has it.

A call with an effect is journaled at each stage. Reads are journaled together, by digest, before
the next effect and at the end. A result that the program's own effects may change is copied too,
as a replay could not get it again: that of `ls`, of `grep`, or of a file that it goes on to write.
"""

import asyncio
import json
import posixpath
from collections import Counter
from dataclasses import replace

from cachetools import LRUCache

from jitney.agents import sizes
from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.context.journal import Journal
from jitney.agents.tool_output import Output, output_digest
from jitney.agents.tools.control import DELEGATE
from jitney.graphs.executor import ToolCall

HELD_CHARACTERS = 20_000_000
"""Of results that are held in case they must be copied. Past it, the oldest are only digests."""
ARGUMENT_CHARACTERS = 2_000
ACCOUNT_TOKENS = 800


class ProgramRecords:
    def __init__(self, journal: Journal, program: str) -> None:
        self._journal, self._program = journal, program
        self.effects: dict[int, events.Called] = {}
        """The latest stage of each, by its number."""
        self.copied = 0
        """Characters of the results that the journal has a copy of."""
        self._copies: dict[str, Output] = {}
        self._journaled: set[tuple[str, str]] = set()
        """The key and digest of each read."""
        self._reads: dict[str, Json] = {}
        """Those that this run of the program has made, by key."""
        self._new: dict[str, bool] = {}
        """The keys that have yet to be journaled, and whether each read gave a file's text."""
        self._of_file: dict[str, list[str]] = {}
        # Apart, so that reading many files does not push out the listing of them.
        self._files, self._results = _held_outputs(), _held_outputs()
        for event in journal.view.programs.get(program, ()):
            self._note(event)

    def copy_of(self, key: str) -> Output | None:
        return self._copies.get(key)

    async def add_read(self, call: ToolCall, output: Output, *, is_file: bool) -> None:
        """The id of the call is its key. `is_file` says that the result is a file's text."""
        digest = await asyncio.to_thread(output_digest, output)
        read = {"key": call.id, "tool": call.name, "arguments": call.arguments, "digest": digest}
        self._reads[call.id] = read | {"error": output.error, "hooked": output.hooked}
        if (call.id, digest) not in self._journaled:
            self._new[call.id] = is_file
        if len(output.text) < HELD_CHARACTERS:
            (self._files if is_file else self._results)[call.id] = output
        if is_file:
            self._of_file.setdefault(_file(call.arguments), []).append(call.id)

    async def add_effect(self, event: events.Called) -> None:
        """Journal a stage of a call, after the reads that led to it."""
        overwritten = self._of_file.pop(_file(event.arguments), [])
        others = [key for key, is_file in self._new.items() if not is_file]
        await self._append(*self._fetched(overwritten + others), event)

    async def close(self) -> None:
        await self._append(*self._fetched([]))

    def account(self) -> str:
        """What the program has done, for a model that must go on from there."""
        made = [effect for effect in self.effects.values() if effect.stage != "asked"]
        if not made:
            return ""
        counts = Counter(effect.tool for effect in made)
        lines = [f"{effect.number}. {_summary(effect)}" for effect in reversed(made)]
        return (
            f"It had made these calls ({', '.join(f'{n} {tool}' for tool, n in counts.items())}),"
            f" the last first. What they did stays done:\n"
            f"{sizes.listed(lines, ACCOUNT_TOKENS, 'see /history/*-call.txt')}"
        )

    def stage(self, number: int, call: ToolCall, fingerprint: str, stage: str) -> events.Called:
        arguments = {name: _shortened(value) for name, value in call.arguments.items()}
        return events.Called(self._program, number, call.name, arguments, fingerprint, stage)

    def _fetched(self, copied: list[str]) -> list[events.Fetched]:
        reads = {key: self._reads[key] for key in self._new}
        for key in copied:
            if output := self._files.pop(key, None) or self._results.pop(key, None):
                reads[key] = self._reads[key] | {"text": output.text, "is_json": output.is_json}
        self._new = {}
        return [events.Fetched(self._program, list(reads.values()))] if reads else []

    async def _append(self, *new: events.Called | events.Fetched) -> None:
        await self._journal.append(*new)
        for event in new:
            self._note(event)

    def _note(self, event: events.Called | events.Fetched) -> None:
        if isinstance(event, events.Called):
            self.effects[event.number] = event
            return
        for read in event.reads:
            self._journaled.add((read["key"], read["digest"]))
            if "text" in read:
                output = Output(read["text"], read["error"], is_json=read["is_json"])
                self._copies[read["key"]] = output
                self.copied += len(output.text)


def ended(effect: events.Called, output: Output) -> events.Called:
    result = replace(effect, stage="ended", result=output.text, error=output.error)
    digest = output_digest(output)
    return replace(result, is_json=output.is_json, digest=digest, version=output.version)


def _held_outputs() -> LRUCache[str, Output]:
    return LRUCache(HELD_CHARACTERS, lambda output: len(output.text) + 1)


def _file(arguments: Json) -> str:
    return posixpath.normpath(str(arguments.get("path"))).removeprefix("/workspace/")


def _shortened(value: object) -> object:
    """A replay compares fingerprints, so the arguments are only for people to read."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if len(text) <= ARGUMENT_CHARACTERS else f"{text[:ARGUMENT_CHARACTERS]}…"


def _summary(effect: events.Called) -> str:
    outcome = " ".join(effect.result[:100].split())
    if effect.tool == DELEGATE and not effect.error:  # no text of a sub-agent's may come up
        outcome = "see /findings"
    elif effect.stage != "ended":
        outcome = "not finished"
    return f"{effect.tool} {json.dumps(effect.arguments, ensure_ascii=False):.150} -> {outcome}"
