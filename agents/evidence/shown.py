"""The lines of files that an agent's model was shown, as it was shown them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jitney.agents import sizes
from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.files.paths import printable
from jitney.memory_store.run.journals import Journals

Lines = dict[int, list[str]]
"""By number. A line has several texts if it changed between reads, or was shown in parts."""


class Line(NamedTuple):
    path: str
    number: int
    text: str


def lines_in(text: str, shown: Sequence[Sequence[Any]]) -> dict[int, Line]:
    """The lines of files in a result of read, grep or search, by their row in it, from 1."""
    found, rows = {}, enumerate(text.split("\n"), 1)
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


def shown_to(journals: Journals, agent: str) -> dict[str, Lines]:
    files: dict[str, Lines] = {}
    cut: dict[str, dict[int, Line]] = {}
    for path, result, share in _results(journals, agent):
        lines = lines_in(result.text, result.shown)
        if share and (preview := sizes.shorten(result.text, share, path)) != result.text:
            kept, rows = set(preview.split("\n")), result.text.split("\n")
            cut[path], lines = lines, {i: lines[i] for i in lines if rows[i - 1] in kept}
        for line in lines.values():
            _add(files, line)
            # What a preview left out may have been read later, under /history.
            while line.number in cut.get(line.path, ()):
                line = cut[line.path][line.number]
                _add(files, line)
    return files


def _results(journals: Journals, agent: str) -> Iterator[tuple[str, events.Returned, int | None]]:
    """The results that a request held: their place in /history, and the share that they got."""
    waiting: list[tuple[str, events.Returned]] = []
    share = None
    reply: list[Json] = []
    for stored in journals.read(agent):
        match event := events.revive(stored.kind, stored.data):
            case events.Returned() if event.shown:
                waiting.append((events.history_path(stored.seq, stored.kind), event))
            case events.Admitted():
                share = event.share
                admitted = {block.get("id") for block in reply[: event.blocks]}
                waiting = [(path, result) for path, result in waiting if result.call in admitted]
            case events.Replied() | events.Discarded():
                yield from ((path, result, share) for path, result in waiting)
                waiting, share = [], None
                reply = event.content if isinstance(event, events.Replied) else reply


def _add(files: dict[str, Lines], line: Line) -> None:
    """The newest text comes first. Search shows a line without its indent, which is no news."""
    texts = files.setdefault(line.path, {}).setdefault(line.number, [])
    same = [text for text in texts if text.strip() == line.text.strip()]
    texts[:] = [max([line.text, *same], key=len), *(text for text in texts if text not in same)]
