"""What an agent's model was shown, as it was shown it: lines of files, and other results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitney.agents import sizes
from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.evidence.printed import printed_rows
from jitney.agents.files.encoding import split_lines
from jitney.agents.files.paths import printable
from jitney.agents.tool_output import version_of
from jitney.memory_store.run.journals import Journals

REPAIR_NOTICE = "citations"
_PRINTING = ("python", "shell")

Lines = dict[int, list[str]]
"""By number. A line has several texts if it changed between reads, or was shown in parts."""


class Line(NamedTuple):
    path: str
    number: int
    text: str


def lines_in(text: str, shown: Sequence[Sequence[Any]]) -> dict[int, Line]:
    """The lines of files in a result of read, grep or search, by their row in it, from 1."""
    found = {}
    rows = enumerate(text.split("\n"), 1)
    for path, start, end in shown:
        name = printable(path)
        for number in range(start, end + 1):
            labels = (f"{number}\t", f"{name}:{number}:", f"{name}-{number}-")
            for index, row in rows:
                if row.startswith(labels):
                    label = next(filter(row.startswith, labels))
                    found[index] = Line(path, number, row[len(label) :])
                    break
    return found


@dataclass
class Shown:
    files: dict[str, Lines] = field(default_factory=dict)
    printed: list[str] = field(default_factory=list)
    """The rows that programs and the shell printed."""
    returned: list[str] = field(default_factory=list)
    """The arguments and results of the calls of the user's tools that succeeded."""
    told: list[str] = field(default_factory=list)
    """Its instructions, rules, task and messages."""
    has_own_tools: bool = False
    """It called a tool of the user's."""
    versions: dict[str, set[int]] = field(default_factory=dict)
    """The lines that it was shown of each version of a file."""
    whole: set[str] = field(default_factory=set)
    """The versions that it wrote, or that a program of its own read."""


def shown_to(journals: Journals, agent: str) -> Shown:
    """A result counts once a request has held it, and only as far as its preview went."""
    reader = _JournalReader(journals, agent)
    reader.catch_up()
    reader.confirm_repairs()
    return reader.shown


class SeenFiles:
    """What an agent knows of the files that it may overwrite. It follows the agent's journal."""

    def __init__(self, journals: Journals, agent: str) -> None:
        self._reader = _JournalReader(journals, agent)

    def knows(self, text: str) -> bool:
        self._reader.catch_up()
        shown = self._reader.shown
        version = version_of(text)
        lines = shown.versions.get(version, ())
        return version in shown.whole or len(lines) >= len(split_lines(text))


class _JournalReader:
    def __init__(self, journals: Journals, agent: str) -> None:
        self._journals = journals
        self._agent = agent
        self._seq = 0
        self.shown = Shown()
        self._setup = events.Configured("", "", "", [])
        self._reply: list[Json] = []
        self._waiting: list[tuple[str, events.Returned]] = []
        self._share: int | None = None
        self._cut: dict[str, dict[int, Line]] = {}
        self._repair_notice = ""

    def catch_up(self) -> None:
        for stored in self._journals.read(self._agent, self._seq + 1):
            path = events.history_path(stored.seq, stored.kind)
            self._take(path, events.revive(stored.kind, stored.data))
            self._seq = stored.seq

    def _take(self, path: str, event: events.Event) -> None:
        match event:
            case events.Configured():
                self._setup = event
                self.shown.told += [event.prompt, event.rules]
            case events.Tasked() | events.Messaged() | events.Briefed():
                self.shown.told.append(event.text)
            case events.Noticed() if event.why == REPAIR_NOTICE:
                self._repair_notice = event.text
            case events.Returned():
                self._waiting.append((path, event))
                if not event.shown:
                    self.shown.whole.add(event.version)
            case events.Called():
                self.shown.whole.add(event.version)
            case events.Fetched():
                self.shown.whole.update(read["digest"] for read in event.reads)
            case events.Admitted():
                self._share = event.share
                admitted = {block.get("id") for block in self._reply[: event.blocks]}
                self._waiting = [pair for pair in self._waiting if pair[1].call in admitted]
            case events.Replied() | events.Discarded():
                for pair in self._waiting:
                    self._add_result(*pair)
                self._waiting = []
                self._share = None
                if isinstance(event, events.Replied):
                    self._reply = event.content
                    if any(self._prints(block.get("name", "")) for block in event.content):
                        self._add_history(path, split_lines(events.as_file(event)))

    def confirm_repairs(self) -> None:
        """No request follows a repair. A read in it counts for the lines that the notice gave."""
        for _, result in self._waiting:
            for line in lines_in(result.text, result.shown).values():
                if f"\n  {printable(line.path)}:{line.number}:" in self._repair_notice:
                    _add(self.shown.files, line)

    def _prints(self, tool: str) -> bool:
        # The first format listed no built-in tools, and its default leaves out the shell.
        return tool in _PRINTING and (self._setup.is_builtin(tool) or tool == "shell")

    def _add_result(self, path: str, result: events.Returned) -> None:
        preview = sizes.shorten(result.text, self._share, path) if self._share else result.text
        rows = result.text.split("\n")
        kept = set(preview.split("\n"))
        lines = lines_in(result.text, result.shown)
        if preview != result.text:
            self._cut[path] = lines
            lines = {i: lines[i] for i in lines if rows[i - 1] in kept}
        for line in lines.values():
            _add(self.shown.files, line)
            self.shown.versions.setdefault(result.version, set()).add(line.number)
            # What a preview left out may have been read later, under /history.
            while line.number in self._cut.get(line.path, ()):
                line = self._cut[line.path][line.number]
                _add(self.shown.files, line)
        call = next(block for block in self._reply if block.get("id") == result.call)
        if self._prints(call["name"]):
            self.shown.printed += printed_rows(preview)
            self._add_history(path, rows, kept)
        elif not self._setup.is_builtin(call["name"]):
            self.shown.has_own_tools = True
            self.shown.returned += [] if result.error else [str(call["input"]), result.text]

    def _add_history(self, path: str, rows: list[str], kept: set[str] | None = None) -> None:
        for number, row in enumerate(rows, 1):
            if kept is None or row in kept:
                _add(self.shown.files, Line(path, number, row))


def _add(files: dict[str, Lines], line: Line) -> None:
    """The newest text comes first. Search shows a line without its indent, which is no news."""
    texts = files.setdefault(line.path, {}).setdefault(line.number, [])
    same = [text for text in texts if text.strip() == line.text.strip()]
    texts[:] = [max([line.text, *same], key=len), *(text for text in texts if text not in same)]
