"""An agent's journal as the page lists it: turns, and notes of what happened between them."""

import json

from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.memory_store.run.journals import StoredEvent
from jitney.orchestrator.report.excerpts import Share, as_text

GIST_CHARACTERS = 120
_SUMMARISERS = {"model": "a model", "agent": "the agent", "rule": "rule, as the model failed to"}


class Transcript:
    def __init__(self, share: Share) -> None:
        self.entries: list[Json] = []
        self.model, self.peak = "", 0
        self.budget: int | None = None
        self.waits: list[list[float | None]] = []
        """From when to when it waited for sub-agents. A wait that goes on has no end."""
        self._share = share
        self._calls: dict[str, Json] = {}
        """Those of the last turn, by id."""

    def add(self, stored: StoredEvent) -> None:
        path = events.history_path(stored.seq, stored.kind)
        event = events.revive(stored.kind, stored.data)
        if isinstance(event, events.Called) and event.tool == "delegate":
            if event.stage == "began":
                self.waits.append([stored.time, None])
            elif self.waits and self.waits[-1][1] is None:
                self.waits[-1][1] = stored.time
        match event:
            case events.Configured():
                self.model = event.model
            case events.Budgeted():
                self.budget = event.tokens
            case events.Replied():
                self._reply(event, stored.time, path)
            case events.Returned() if call := self._calls.get(event.call):
                images = "\n[an image, left out of this page]" * len(event.images)
                call |= {"result": self._share.of(event.text + images, path), "error": event.error}
                if call["tool"] == "delegate":
                    self.waits[-1][1] = stored.time
            case _ if title := self._title(event):
                text = self._share.of(events.as_file(event), path)
                self.entries.append({"kind": event.kind, "title": title} | text)

    def _reply(self, reply: events.Replied, time: float, path: str) -> None:
        def joined(kind: str) -> Json:
            texts = (block[kind] for block in reply.content if block["type"] == kind)
            return self._share.of("\n".join(texts), path)

        context = reply.prompt or reply.estimate
        self.peak = max(self.peak, context)
        self._calls = {
            block["id"]: {
                "tool": block["name"],
                "gist": _gist(block["input"]),
                "arguments": self._share.of(_arguments(block["input"]), path),
            }
            for block in reply.content
            if block["type"] == "tool_use"
        }
        calls = list(self._calls.values())
        if any(call["tool"] == "delegate" for call in calls):
            self.waits.append([time, None])
        sizes = {"context": context, "budget": self.budget, "output": reply.output}
        said = {"reply": joined("text"), "thinking": joined("thinking"), "calls": calls}
        self.entries.append({"kind": "turn", "turn": reply.turn, "time": time} | sizes | said)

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
            case events.Called(stage="ended"):
                return f"The program called {event.tool} {_gist(event.arguments)}"
            case events.Fetched():
                return f"The program made {len(event.reads):,} of its reads"
            case events.Admitted():
                return f"Large results entered as previews of up to {event.share:,} tokens"
            case events.Cleared():
                return f"Cleared results through turn {event.through}"
            case events.Summarised():
                return f"Summarised through turn {event.through}, by {_SUMMARISERS[event.by]}"
            case events.Ended():
                return ": ".join(filter(None, [f"Ended as {event.status}", event.cause]))
        return None


def _arguments(arguments: Json) -> str:
    return "\n".join(f"{name}: {as_text(value)}" for name, value in arguments.items())


def _gist(arguments: Json) -> str:
    values = (
        v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in arguments.values()
    )
    return " ".join(value[:GIST_CHARACTERS] for value in values)[:GIST_CHARACTERS]
