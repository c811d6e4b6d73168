"""An agent's events as the page shows them: its turns, and the notes between them."""

import json
import posixpath

from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.memory_store.run.journals import StoredEvent
from jitney.orchestrator.report.excerpts import Share, as_text
from jitney.orchestrator.report.lanes import setback_of

GIST_CHARACTERS = 120
_SUMMARISERS = {"model": "a model", "agent": "the agent", "rule": "rule, as the model failed to"}


class Turns:
    """One agent's part of the report, built from its events in order."""

    def __init__(self, share: Share) -> None:
        self.entries: list[Json] = []
        self.readers: dict[str, list[Json]] = {}
        """By path, the calls of the programs that read a file."""
        self._share = share
        self._budget: int | None = None
        self._has_python = False
        self._calls: dict[str, Json] = {}
        """Those of the last turn, by id."""
        self._effects: dict[tuple[str, int], Json] = {}
        """The calls of the last turn's programs that have effects, by program and number."""
        self._reads: set[str] = set()
        self._fallback = self._last_fallback = ""
        """The model that is asked in place of the agent's own, in this turn and in the last."""

    def add(self, stored: StoredEvent) -> None:
        if not stored.seq:
            self._setback(stored)
            return
        path = events.history_path(stored.seq, stored.kind)
        match event := events.revive(stored.kind, stored.data):
            case events.Configured():
                self._has_python = event.is_builtin("python")
            case events.Budgeted():
                self._budget = event.tokens
            case events.Replied():
                self._reply(event, stored.time, path)
            case events.Returned() if call := self._calls.get(event.call):
                images = "\n[an image, left out of this page]" * len(event.images)
                call |= {"result": self._share.of(event.text + images, path), "error": event.error}
            case events.Called() if "calls" in self._calls.get(event.program, ()):
                self._program_call(event, path)
            case events.Fetched() if "calls" in self._calls.get(event.program, ()):
                self._program_reads(event, path)
            case _ if title := self._title(event):
                text = self._share.of(events.as_file(event), path)
                self.entries.append({"kind": event.kind, "title": title} | text)

    def _setback(self, event: StoredEvent) -> None:
        data = event.data
        if event.kind == "fallback":
            self._fallback = data["to"]
            if self._fallback == self._last_fallback:  # once for a row of turns
                return
        if span := setback_of(event):
            self.entries.append(span | self._share.of(f"{data['model']}: {data['cause']}"))

    def _reply(self, reply: events.Replied, time: float, path: str) -> None:
        def joined(kind: str) -> Json:
            texts = (block[kind] for block in reply.content if block["type"] == kind)
            return self._share.of("\n".join(texts), path)

        context = reply.prompt or reply.estimate
        self._effects = {}
        self._reads = set()
        self._last_fallback = self._fallback if reply.fallback else ""
        blocks = [block for block in reply.content if block["type"] == "tool_use"]
        self._calls = {b["id"]: self._call(b["name"], b["input"], path) for b in blocks}
        sizes = {"context": context, "budget": self._budget, "output": reply.output}
        said = {"reply": joined("text"), "thinking": joined("thinking")}
        turn = {"kind": "turn", "turn": reply.turn, "time": time, "calls": [*self._calls.values()]}
        self.entries.append(turn | sizes | said | {"fallback": self._last_fallback})

    def _call(self, tool: str, arguments: Json, path: str) -> Json:
        """A program has `calls` of its own, and its code in place of arguments."""
        call = {"tool": tool, "gist": _gist(arguments)}
        if tool == "python" and self._has_python and "code" in arguments:
            code = as_text(arguments["code"]).strip("\n")
            return call | {"arguments": self._share.of(code, path), "calls": []}
        return call | {"arguments": self._share.of(_arguments(arguments), path)}

    def _program_call(self, event: events.Called, path: str) -> None:
        key = event.program, event.number
        if key not in self._effects:
            self._effects[key] = {}
            self._calls[event.program]["calls"].append(self._effects[key])
        call = self._effects[key]
        call |= self._call(event.tool, event.arguments, path)
        if event.stage == "ended":
            call |= {"result": self._share.of(event.result, path), "error": event.error}

    def _program_reads(self, event: events.Fetched, path: str) -> None:
        """A read is journaled a second time if its result has to be copied."""
        new = [read for read in event.reads if read["key"] not in self._reads]
        self._reads.update(read["key"] for read in new)
        program = self._calls[event.program]
        for read in new:
            if not read["error"] and read["tool"] in ("read", "grep"):
                file = posixpath.normpath(str(read["arguments"].get("path")))
                readers = self.readers.setdefault(file.removeprefix("/workspace/"), [])
                if not readers or readers[-1] is not program:
                    readers.append(program)
        for read in new:
            if "preview" in read:
                result = {"result": self._share.of(read["preview"]), "error": read["error"]}
                program["calls"].append(self._call(read["tool"], read["arguments"], path) | result)
        counted = [read for read in new if "preview" not in read]
        for tool in dict.fromkeys(read["tool"] for read in counted):
            own = [read for read in counted if read["tool"] == tool]
            lines = [_gist(read["arguments"]) + "  (failed)" * read["error"] for read in own]
            reads = {"tool": tool, "gist": ", ".join(lines[:5]), "count": len(own)}
            listed = self._share.of("\n".join(lines), path)
            program["calls"].append(reads | {"arguments": listed})

    def _title(self, event: events.Event) -> str | None:
        match event:
            case events.Tasked() if self.entries:
                return "Began again"
            case events.Messaged():
                return "Message from the user"
            case events.Noticed():
                return f"Notice from the runtime: {event.why}"
            case events.Briefed():
                return f"Shown the rules in {event.path}"
            case events.Discarded():
                return f"Discarded, as {event.why}"
            case events.Admitted():
                return f"Large results entered as previews of up to {event.share:,} tokens"
            case events.Cleared():
                return f"Cleared results through turn {event.through}"
            case events.Summarised():
                return f"Summarised through turn {event.through}, by {_SUMMARISERS[event.by]}"
            case events.Checked():
                return "The check passed" if event.passed else "The check failed"
            case events.Ended():
                return ": ".join(filter(None, [f"Ended as {event.status}", event.cause]))
        return None


def _arguments(arguments: Json) -> str:
    return "\n".join(f"{name}: {as_text(value)}" for name, value in arguments.items())


def _gist(arguments: Json) -> str:
    return " ".join(_brief(value) for value in arguments.values())[:GIST_CHARACTERS]


def _brief(value: object) -> str:
    """A list of named things, such as tasks, goes by their names."""
    if (
        isinstance(value, list)
        and value
        and all(isinstance(v, dict) and "name" in v for v in value)
    ):
        value = ", ".join(str(each["name"]) for each in value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text[:GIST_CHARACTERS]
