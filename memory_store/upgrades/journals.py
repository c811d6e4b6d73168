"""Format 3's rewrite of agents' events."""

import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from jitney.memory_store.codec import digest, pack, unpack
from jitney.memory_store.db.database import Row, Sql, each_row, update
from jitney.memory_store.upgrades.damage import DAMAGE


def put_fields_in_events(db: Sql) -> None:
    """What only the text of an event said is now in its fields. No text that was sent changes."""
    for run in each_row(db, "runs", ["id"], "id"):
        journals = _OldJournals()
        for row in each_row(db, "events", ["cursor"], within={"run": run["id"]}, page=50):
            with suppress(*DAMAGE, ValueError):
                data = unpack(row["data"], row["run"], "an event")
                if fields := journals.new_fields(row["agent"], row["kind"], data):
                    where = {"run": row["run"], "cursor": row["cursor"]}
                    update(db, "events", where, {"data": pack(data | fields)})


class _OldJournals:
    """The events of one run in formats 1 and 2, taken in their order.

    What only reuse and `jitney check` need is not made: they do not compare such old results.
    """

    _BUILTIN = "ls grep search outline read write edit fold delegate find_tool shell"

    def __init__(self) -> None:
        self._keys: dict[str, dict[str, str]] = {}
        """By agent, the new key for each old one of the reads of its last turn's programs."""
        self._counts: dict[str, Counter[str]] = {}

    def new_fields(self, agent: str, kind: str, data: Row) -> Row:
        match kind:
            case "setup" if data.get("builtin") is None:
                return {"builtin": self._BUILTIN.split(), "tools_version": 1}
            case "setup" if "tools_version" not in data:
                return {"tools_version": 1}
            case "reply":
                self._keys[agent] = {}
                self._counts[agent] = Counter()
            case "result" if data.get("shown"):
                return {"shown": _excerpts(data["text"], data["shown"])}
            case "notice" if data["why"] == "citations":
                lines = re.findall(r"(?m)^  (.+?):(\d+):", data["text"])
                return {"lines": [[path, int(number)] for path, number in lines]}
            case "call" if data["stage"] == "ended":
                text = data["result"]
                details: Row = {}
                if text.startswith("[The user changed the arguments to "):
                    note, _, text = text.partition("\n")
                    details["notes"] = [f"{data['tool']}: {note}"]
                return {"result": text, "details": details | _details(data, text)}
            case "reads":
                return {"reads": [self._read(agent, data["program"], r) for r in data["reads"]]}
        return {}

    def _read(self, agent: str, program: str, read: Row) -> Row:
        """Its key held the number of effects before it, and now that of equal reads up to it."""
        keys = self._keys[agent]
        if read["key"] not in keys:
            call = json.dumps([read["tool"], read["arguments"]], sort_keys=True)
            stem = f"{program}/{digest(call)[:16]}"
            self._counts[agent][stem] += 1
            keys[read["key"]] = f"{stem}.{self._counts[agent][stem]}"
        return read | {"key": keys[read["key"]]} | _details(read, read.get("text", ""))


def _details(call: Row, text: str) -> Row:
    return {"is_missing": True} if call["error"] and " does not exist" in text else {}


def _excerpts(text: str, spans: list[Any]) -> list[list[Any]]:
    """A result named its files and lines, but not the rows that hold them."""
    rows = text.split("\n")
    excerpts: list[list[Any]] = []
    row = -1
    following = None
    for path, start, end in spans:
        name = re.sub("[\x00-\x1f\x7f\ud800-\udfff]", "\ufffd", path)
        for number in range(start, end + 1):
            labels = (f"{number}\t", f"{name}:{number}:", f"{name}-{number}-")
            later = (at for at in range(row + 1, len(rows)) if rows[at].startswith(labels))
            if (found := next(later, None)) is None:
                continue
            row = found
            margin = 1 if rows[row].startswith(labels[0]) else len(name) + 2
            if (path, number, row) == following:
                excerpts[-1][2] = number
            else:
                excerpts.append([path, number, number, row, margin])
            following = (path, number + 1, row + 1)
    return excerpts
