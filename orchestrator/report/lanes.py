"""An agent as the timeline shows it: a few figures, and the spans of its time."""

from collections import Counter

from jitney.agents.blocks import Json
from jitney.memory_store.run.journals import StoredEvent

TITLE_CHARACTERS = 240
_SPANS = {"delegate": "delegation", "python": "program"}
"""The built-in tools whose calls are drawn on the timeline."""


class Lane:
    """One agent's lane, built from its events in order. It keeps none of their text."""

    def __init__(self) -> None:
        self.cursor = 0
        """That of its last event."""
        self.model = ""
        self.peak = 0
        self.budget: int | None = None
        self.counts: Counter[str] = Counter()
        """Of its events, by kind."""
        self.spans: list[Json] = []
        """Each has a `kind`, a `since`, and an `until` unless it goes on."""
        self.setbacks: list[StoredEvent] = []
        self._builtin: list[str] = []
        self._open: dict[object, Json] = {}
        """The spans that have not ended, by what will end each."""

    def add(self, event: StoredEvent) -> None:
        data = event.data
        self.cursor = event.cursor
        self.counts[event.kind] += 1
        match event.kind:
            case "setup":
                self.model = data["model"]
                self._builtin = [tool for tool in _SPANS if tool in data["builtin"]]
            case "budget":
                self.budget = data["tokens"]
            case "reply":
                self._reply(data, event.time)
            case "result":
                self._end(data["call"], event.time)
            case "call" if data["stage"] == "ended":
                self._end((data["program"], data["number"]), event.time)
            case "call" if data["stage"] == "began" and data["tool"] == "delegate":
                self._begin((data["program"], data["number"]), "delegation", event.time)
            case _ if span := setback_of(event):
                self.setbacks.append(event)
                self.spans.append(span)
                if event.kind == "fallback":
                    self._end(event.kind, event.time)
                    self._open[event.kind] = span

    def _reply(self, reply: Json, time: float) -> None:
        for what in list(self._open):
            self._end(what, time)
        self.peak = max(self.peak, reply["prompt"] or reply["estimate"])
        for block in reply["content"]:
            if block["type"] == "tool_use" and block["name"] in self._builtin:
                self._begin(block["id"], _SPANS[block["name"]], time)

    def _begin(self, what: object, kind: str, time: float) -> None:
        if what not in self._open:
            self._open[what] = {"kind": kind, "since": time}
            self.spans.append(self._open[what])

    def _end(self, what: object, time: float) -> None:
        if span := self._open.pop(what, None):
            span["until"] = time


def setback_of(event: StoredEvent) -> Json | None:
    """The span of what held up a model call, if the event tells of that. No journal has these."""
    data = event.data
    match event.kind:
        case "retry":
            title = f"Tried again after {data['wait']:g}s"
            until = event.time + data["wait"]
        case "wait":
            title = f"Waited for {data['model']}"
            until = data["until"]
        case "fallback":
            title = f"Fell back to {data['to']}"
            until = None
        case _:
            return None
    title = f"{title}: {data['cause']}"[:TITLE_CHARACTERS]
    return {"kind": event.kind, "since": event.time, "until": until, "title": title}
