"""The evidence in a journal: what an agent was told, and what each of its calls gave."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.memory_store.run.journals import NewEvent, StoredEvent

_READS_THE_CLOCK = re.compile(
    r"\b(now|utcnow|today|time|time_ns|gmtime|localtime|ctime|asctime|time\.strftime)\("
    r"""|['"]now['"]|(?i:current_(date|time))"""  # in SQL
)


class RecordedCall(NamedTuple):
    """A tool call and its result, as a journal has them."""

    tool: str
    arguments: Json
    result: events.Returned
    had_effects: bool
    """Its tool was neither read-only nor idempotent at the time."""
    is_builtin: bool
    by_program: bool = False


@dataclass
class Evidence:
    """The inputs that an agent's result rests on: its setups, task, rules and calls."""

    setups: list[events.Configured] = field(default_factory=list)
    task: events.Tasked = field(default_factory=lambda: events.Tasked(""))
    """It has the path that the agent knew its finding by. Reuse may have given it another since."""
    calls: list[RecordedCall] = field(default_factory=list)
    rules: dict[str, events.Briefed] = field(default_factory=dict)
    """Those of subfolders, by path, as they were shown."""
    last_message: str = ""
    """As the model gave it, before any hook."""

    @classmethod
    def of(cls, journal: Iterable[StoredEvent | NewEvent]) -> "Evidence":
        evidence = cls()
        calls: dict[str, Json] = {}
        begun: set[str] = set()
        for stored in journal:
            match event := events.revive(stored.kind, stored.data):
                case events.Configured():
                    evidence.setups.append(event)
                case events.Tasked():
                    evidence.task = event
                case events.Replied():
                    calls = {b["id"]: b for b in event.content if b["type"] == "tool_use"}
                    begun = set()
                    texts = (b["text"] for b in event.content if b["type"] == "text")
                    evidence.last_message = "\n".join(texts)
                case events.Began():
                    begun.add(event.call)
                case events.Returned(call=id):
                    name = calls[id]["name"]
                    arguments = calls[id]["input"]
                    is_builtin = evidence.setups[-1].is_builtin(name)
                    call = RecordedCall(name, arguments, event, id in begun, is_builtin)
                    # What a program prints follows from its own calls, unless it tells the time.
                    is_program = is_builtin and name == "python"
                    if not is_program or _READS_THE_CLOCK.search(str(arguments.get("code"))):
                        evidence.calls.append(call)
                case events.Fetched():
                    for read in event.reads:
                        marks = {name: read[name] for name in ("error", "digest", "hooked")}
                        result = events.Returned(read["key"], "", **marks)
                        evidence._add_by_program(read["tool"], read["arguments"], result)
                case events.Called(stage="began" | "ended"):
                    id = f"{event.program}/{event.number}"
                    if evidence.calls and evidence.calls[-1].result.call == id:
                        evidence.calls.pop()
                    result = events.Returned(id, event.result, event.error, digest=event.digest)
                    evidence._add_by_program(event.tool, event.arguments, result, has_effects=True)
                case events.Briefed():
                    evidence.rules[event.path] = event
        return evidence

    @property
    def is_comparable(self) -> bool:
        """Today's tools would show and record an unchanged file as the agent's tools did."""
        return all(setup.tools_version == events.TOOLS_VERSION for setup in self.setups)

    def delegated(self) -> list[Json]:
        """The tasks that it gave to sub-agents, as it wrote them."""
        given = (call.arguments.get("tasks") for call in self.calls if call.tool == "delegate")
        lists = (tasks for tasks in given if isinstance(tasks, list))
        return [task for tasks in lists for task in tasks if isinstance(task, dict)]

    def went_by_the_map(self) -> bool:
        """Whether the map of the workspace may have decided what the agent looked at.

        It did not if each path came from the brief or from a result. Those are checked themselves.
        """
        known = [self.task.text]
        has_looked = False
        for call in self.calls:
            path = str(call.arguments.get("path") or ".") if call.is_builtin else "."
            if not path.startswith(("/notes", "/history")) and call.tool not in ("write", "edit"):
                has_looked = True
                is_stored = path.startswith(("/findings", "/memories", "/skills"))
                is_named = is_stored or any(path in text for text in reversed(known))
                if not (is_named or path == "."):
                    return True
            known.append(call.result.text)
        return not has_looked

    def _add_by_program(
        self, tool: str, arguments: Json, result: events.Returned, has_effects: bool = False
    ) -> None:
        is_builtin = self.setups[-1].is_builtin(tool)
        # A built-in tool's marks never change, and one of them that only needed approval may run.
        had_effects = has_effects and not is_builtin
        self.calls.append(RecordedCall(tool, arguments, result, had_effects, is_builtin, True))
