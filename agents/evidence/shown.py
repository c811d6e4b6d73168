"""What an agent's model was shown, as it was shown it: lines of files, and other results."""

from dataclasses import dataclass, field

from jitney.agents import sizes
from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.evidence.printed import printed_rows
from jitney.agents.files.encoding import split_lines, unix_newlines
from jitney.agents.tool_output import FileLine, shown_lines, version_of
from jitney.memory_store.run.journals import Journals

REPAIR_NOTICE = "citations"
_PRINTING = ("python", "shell")

Lines = dict[int, list[str]]
"""By number. A line has several texts if it changed between reads, or was shown in parts."""


@dataclass
class Shown:
    """The text that an agent's model has seen, against which its citations are checked."""

    files: dict[str, Lines] = field(default_factory=dict)
    written: dict[str, Lines] = field(default_factory=dict)
    """The lines that its own writes and edits made."""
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
    """An agent's knowledge of the files that it may overwrite. It follows the agent's journal."""

    def __init__(self, journals: Journals, agent: str) -> None:
        self._reader = _JournalReader(journals, agent)

    def knows(self, text: str) -> bool:
        self._reader.catch_up()
        shown = self._reader.shown
        version = version_of(text)
        lines = shown.versions.get(version, ())
        return version in shown.whole or len(lines) >= len(split_lines(text))


class _JournalReader:
    """A reader that follows one agent's journal, and gathers what the agent was shown."""

    def __init__(self, journals: Journals, agent: str) -> None:
        self._journals = journals
        self._agent = agent
        self._seq = 0
        self.shown = Shown()
        self._setup = events.Configured("", "", "", [])
        self._reply: list[Json] = []
        self._waiting: list[tuple[str, events.Returned]] = []
        self._share: int | None = None
        self._cut: dict[str, dict[int, FileLine]] = {}
        self._noticed: set[tuple[str, int]] = set()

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
                self._noticed = {(file, number) for file, number in event.lines}
            case events.Returned():
                self._waiting.append((path, event))
                if event.wrote:
                    self._add_written(self._call_of(event)["input"], *event.wrote)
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
            for line in shown_lines(result.text, result.shown).values():
                if (line.path, line.number) in self._noticed:
                    _add(self.shown.files, line)

    def _prints(self, tool: str) -> bool:
        return tool in _PRINTING and self._setup.is_builtin(tool)

    def _call_of(self, result: events.Returned) -> Json:
        return next(block for block in self._reply if block.get("id") == result.call)

    def _add_written(self, arguments: Json, path: str, start: int) -> None:
        """The lines that an edit begins and ends in are known whole if they were known before."""
        if "old" in arguments:
            old = str(arguments["old"])
            read = self.shown.files.get(path, {})
            latest = read | self.shown.written.get(path, {})
            text = _lines_around(old, latest, start) or _lines_around(old, read, start) or old
            text = text.replace(old, str(arguments.get("new")), 1)
        else:
            text = str(arguments.get("text"))
        for number, line in enumerate(split_lines(unix_newlines(text)), start):
            _add(self.shown.written, FileLine(path, number, line))

    def _add_result(self, path: str, result: events.Returned) -> None:
        preview = sizes.shorten(result.text, self._share, path) if self._share else result.text
        rows = result.text.split("\n")
        kept = set(preview.split("\n"))
        lines = shown_lines(result.text, result.shown)
        if preview != result.text:
            self._cut[path] = {row + 1: line for row, line in lines.items()}
            lines = {row: line for row, line in lines.items() if rows[row] in kept}
        for line in lines.values():
            _add(self.shown.files, line)
            self.shown.versions.setdefault(result.version, set()).add(line.number)
            # What a preview left out may have been read later, under /history.
            while line.number in self._cut.get(line.path, ()):
                line = self._cut[line.path][line.number]
                _add(self.shown.files, line)
        call = self._call_of(result)
        if self._prints(call["name"]):
            self.shown.printed += printed_rows(preview)
            self._add_history(path, rows, kept)
        elif not self._setup.is_builtin(call["name"]):
            self.shown.has_own_tools = True
            self.shown.returned += [] if result.error else [str(call["input"]), result.text]

    def _add_history(self, path: str, rows: list[str], kept: set[str] | None = None) -> None:
        for number, row in enumerate(rows, 1):
            if kept is None or row in kept:
                _add(self.shown.files, FileLine(path, number, row))


def _lines_around(part: str, lines: Lines, likeliest: int) -> str:
    """The whole lines that hold `part`, if any do. Earlier edits may have moved them."""
    height = part.count("\n") + 1
    for first in (likeliest, *lines):
        text = "\n".join(lines.get(number, [""])[0] for number in range(first, first + height))
        if part in text:
            return text
    return ""


def _add(files: dict[str, Lines], line: FileLine) -> None:
    """The newest text comes first. Search shows a line without its indent, which is no news."""
    texts = files.setdefault(line.path, {}).setdefault(line.number, [])
    same = [text for text in texts if text.strip() == line.text.strip()]
    texts[:] = [max([line.text, *same], key=len), *(text for text in texts if text not in same)]
