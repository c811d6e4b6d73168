"""Which agents have read the work of which others."""

import math
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.graphs.redo.past import Past
from jitney.memory_store.run.journals import StoredEvent

_KINDS = (events.Tasked, events.Replied, events.Returned, events.Fetched, events.Called)
_READING = ("read", "grep", "outline")


class Readers:
    """The readers of each finding and output. The journals are gone through on first use."""

    def __init__(self, past: Past, lengths: Mapping[str, int] | None = None) -> None:
        """With `lengths`, only those agents count, with that many events of their journals."""
        self._past = past
        self._lengths = lengths

    def of(self, author: str) -> set[str]:
        """The agents that have read what this one wrote, in the attempts that count now."""
        paths = [f"/findings/{author}.md", *self._outputs.get(author, ())]
        places = (place for path in paths for place in (path, *_folders_of(path)))
        return {reader for place in places for reader in self._by_path.get(place, ())} - {author}

    @cached_property
    def _outputs(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for row in self._past.record.outputs.listing():
            found.setdefault(row["agent"], []).append(f"/outputs/{row['path']}")
        return found

    @cached_property
    def _by_path(self) -> dict[str, set[str]]:
        past = self._past
        begun = (a.id for a in past.agents.values() if a.turns and a.status != "pending")
        lengths = dict.fromkeys(begun, math.inf) if self._lengths is None else self._lengths
        found: dict[str, set[str]] = {}
        for id, length in lengths.items():
            journal = past.record.journals.of_kinds(id, [e.kind for e in _KINDS])
            for path in _paths_read(e for e in journal if e.seq <= length):
                found.setdefault(path, set()).add(id)
        return found


def _paths_read(journal: Iterable[StoredEvent]) -> set[str]:
    """A program's search keeps no lines, so it counts as a read of its whole folder."""
    paths: set[str] = set()
    calls: dict[str, Json] = {}
    for stored in journal:
        match event := events.revive(stored.kind, stored.data):
            case events.Tasked():
                paths = set()
            case events.Replied():
                calls = {b["id"]: b for b in event.content if b["type"] == "tool_use"}
            case events.Returned(error=False):
                paths.update(path for path, *_ in event.shown)
                call = calls[event.call]
                if call["name"] != "grep":
                    paths.update(_aimed_at(call["name"], call["input"]))
            case events.Fetched():
                for read in event.reads:
                    paths.update(_aimed_at(read["tool"], read["arguments"]))
            case events.Called(stage="ended"):
                paths.update(_aimed_at(event.tool, event.arguments))
    return paths


def _aimed_at(tool: str, arguments: Json) -> list[str]:
    return [posixpath.normpath(str(arguments.get("path")))] if tool in _READING else []


def _folders_of(path: str) -> Iterator[str]:
    while (path := posixpath.dirname(path)) != "/":
        yield path
