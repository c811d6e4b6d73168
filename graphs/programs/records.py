"""What one program has done, as its agent's journal has it.

A call with an effect is journaled at each stage. Reads are journaled together, by digest, before
the next effect and at the end. A result that the program's own effects may change is copied too,
as a replay could not get it again: that of `ls`, of `grep`, or of a file that it goes on to write.

A replay finds a record by the call's content, not by its place, as sets are ordered differently on
another machine. The n-th of several equal calls gets the n-th of their records.
"""

import asyncio
import base64
import json
import posixpath
from collections import Counter, deque
from dataclasses import replace

from cachetools import LRUCache

from jitney.agents import sizes
from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.context.journal import Journal
from jitney.agents.programs.tools import RAW
from jitney.agents.tool_output import Content, Output, output_digest
from jitney.agents.tools.control import DELEGATE
from jitney.graphs.agent.executor import ToolCall
from jitney.memory_store.codec import digest

HELD_CHARACTERS = 20_000_000
"""Of results that are held in case they must be copied. Past it, the oldest are only digests."""
ARGUMENT_CHARACTERS = 2_000
ACCOUNT_TOKENS = 800
PREVIEWS = 50
"""How many of a program's calls of each read-only tool keep the start of their result."""


class ProgramRecords:
    """The records of one program, and which of them this run of it has come to."""

    def __init__(self, journal: Journal, program: str) -> None:
        self._journal = journal
        self._program = program
        self.effects: dict[int, events.Called] = {}
        """The latest stage of each, by its number."""
        self.copied = 0
        """Characters of the results that the journal has a copy of."""
        self.has_changed = False
        """A read has given something else than it did in an earlier run."""
        self._copies: dict[str, Output] = {}
        self._digests: dict[str, str] = {}
        """The last that was journaled for each read, by key."""
        self._reads: dict[str, Json] = {}
        """Those that this run of the program has made, by key."""
        self._counts: Counter[str] = Counter()
        self._previews: Counter[str] = Counter()
        self._new: dict[str, bool] = {}
        """The keys that have yet to be journaled, and whether each read gave a file's text."""
        self._of_file: dict[str, list[str]] = {}
        # Apart, so that reading many files does not push out the listing of them.
        self._files = _held_outputs()
        self._results = _held_outputs()
        for event in journal.view.programs.get(program, ()):
            self._note(event)
        self.to_come: dict[str, deque[int]] = {}
        """The numbers of the recorded effects that this run has not come to, by fingerprint."""
        for effect in self.effects.values():
            self.to_come.setdefault(effect.fingerprint, deque()).append(effect.number)

    def next_effect(self, fingerprint: str) -> events.Called | None:
        """The record of the effect that the program has come to, if it has one."""
        if not (numbers := self.to_come.get(fingerprint)):
            return None
        if len(numbers) == 1:
            del self.to_come[fingerprint]
        return self.effects[numbers.popleft()]

    def next_read(self, fingerprint: str) -> str:
        """The key of the read that the program has come to."""
        self._counts[fingerprint] += 1
        return f"{self._program}/{fingerprint}.{self._counts[fingerprint]}"

    def copy_of(self, key: str) -> Output | None:
        return self._copies.get(key)

    async def add_read(
        self, call: ToolCall, output: Output, given: Output, *, is_file: bool
    ) -> None:
        """The id of the call is its key. `given` is what the program gets of the `output`.

        `is_file` says that the result is a file's text or bytes.
        """
        digest = await asyncio.to_thread(output_digest, output)
        read = {"key": call.id, "tool": call.name, "arguments": call.arguments, "digest": digest}
        self._reads[call.id] = read | {"error": given.error, "hooked": output.hooked}
        if not is_file and self._previews[call.name] < PREVIEWS:
            self._previews[call.name] += 1
            self._reads[call.id]["preview"] = _shortened(given.text or given.value or "")
        if self._digests.get(call.id) != digest:
            self.has_changed |= call.id in self._digests
            self._new[call.id] = is_file
        if _size(given) < HELD_CHARACTERS:
            (self._files if is_file else self._results)[call.id] = replace(given, stable=None)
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

    def stage(self, effect: events.Called, call: ToolCall, stage: str) -> events.Called:
        arguments = {name: _shortened(value) for name, value in call.arguments.items()}
        return replace(effect, arguments=arguments, stage=stage)

    def _fetched(self, copied: list[str]) -> list[events.Fetched]:
        reads = {key: self._reads[key] for key in self._new}
        for key in copied:
            if output := self._files.pop(key, None) or self._results.pop(key, None):
                text, details = _stored(output)
                text = text if output.value is None else ""  # the value says the same
                reads[key] = self._reads[key] | {"text": text, "is_json": output.is_json} | details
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
            self._digests[read["key"]] = read["digest"]
            if "text" in read:
                output = _revived(read["text"], read["error"], read["is_json"], read)
                self._copies[read["key"]] = output
                self.copied += _size(output)


def measure(name: str, arguments: Json) -> tuple[str, int]:
    """A call's fingerprint and size. `open` and the tools have the same for the same content."""
    if name in ("read", "write") and arguments.get(RAW) in (True, "utf-8"):
        arguments = {key: value for key, value in arguments.items() if key != RAW}
    text = json.dumps([name, arguments], sort_keys=True)
    return digest(text)[:16], len(text)


def call_id(effect: events.Called) -> str:
    """The same in each run of the program, and different for any other call of it."""
    return f"{effect.program}/{effect.number}.{effect.fingerprint}"


def ended(effect: events.Called, output: Output) -> events.Called:
    text, details = _stored(output)
    result = replace(effect, stage="ended", result=text, error=output.error, details=details)
    digest = output_digest(output)
    # A read that needed approval is an effect, and shows the program the whole file too.
    version = output.version or (digest if effect.tool == "read" and not output.error else "")
    return replace(result, is_json=output.is_json, digest=digest, version=version)


def result_of(effect: events.Called) -> Output:
    return _revived(effect.result, effect.error, effect.is_json, effect.details)


def _stored(output: Output) -> tuple[str, Json]:
    """A result's text, and such other details as it has. A file's bytes are text if they can be."""
    text = output.text
    details: Json = {"types": output.types, "masked": output.masked, "notes": list(output.notes)}
    details["is_missing"] = output.is_missing
    if output.content:
        try:
            text = output.content.data.decode()
        except UnicodeDecodeError:
            text = ""
            details["bytes"] = base64.b64encode(output.content.data).decode()
    details = {name: detail for name, detail in details.items() if detail}
    return text, details if output.value is None else details | {"value": output.value}


def _revived(text: str, error: bool, is_json: bool, details: Json) -> Output:
    return Output(
        text,
        error,
        is_json=is_json,
        types=details.get("types"),
        value=details.get("value"),
        is_missing=details.get("is_missing", False),
        masked=details.get("masked", False),
        notes=tuple(details.get("notes", ())),
        content=Content(base64.b64decode(details["bytes"])) if "bytes" in details else None,
    )


def _size(output: Output) -> int:
    text = output.text or str(output.value or "")
    return len(output.content.data if output.content else text) + 1


def _held_outputs() -> LRUCache[str, Output]:
    return LRUCache(HELD_CHARACTERS, _size)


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
