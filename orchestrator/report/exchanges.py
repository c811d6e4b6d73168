"""A run's task and the messages that followed it, each with the answer that it got."""

from dataclasses import dataclass, field

from jitney.agents.blocks import Json
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.journals import StoredEvent


@dataclass
class Exchange:
    """A message and its answer. The first has no message, as it is the task's."""

    message: str | None = None
    answer: object = None
    is_answered: bool = False
    citations: list[Json] = field(default_factory=list)


class Exchanges:
    """The exchanges of one run, built from its events in order."""

    def __init__(self) -> None:
        self.all = [Exchange()]

    def add(self, event: StoredEvent) -> None:
        data = event.data
        last = self.all[-1]
        if event.agent != LEAD:
            return
        if event.kind == "message":
            self.all.append(Exchange(data["text"]))
        elif event.kind == "reply":
            last.answer = "".join(block.get("text", "") for block in data["content"])
        elif event.kind == "end":
            last.is_answered = data["status"] == "done"
        elif event.kind == "answer":
            last.answer = data["text"]
            last.citations = data["citations"]
