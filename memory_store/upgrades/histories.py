"""Format 3's rewrites of a workflow's history and approvals."""

import json
from contextlib import suppress
from typing import Any

from jitney.memory_store.codec import Damaged, digest, pack, unpack
from jitney.memory_store.db.database import Row, Sql, each_row, insert, update
from jitney.memory_store.upgrades.damage import DAMAGE


def keyless_id(key: str) -> str:
    """The id under which format 1 kept a step's error or cancel.

    It stored only this digest and never the key, so no migration can give the row its usual id.
    """
    return digest(f"{key}\0setback")


def complete_approvals(db: Sql) -> None:
    """Each is found by its key, and a decision has a time."""
    for row in each_row(db, "approvals", ["run", "id"]):
        with suppress(Damaged):
            request = unpack(row["request"], row["run"], "an approval")
            if not (row["agent"] or request.get("key")):
                request["key"] = _key_of_approval(db, row)
            named = {"key": digest(request.get("key")), "request": pack(request)}
            update(db, "approvals", {"run": row["run"], "id": row["id"]}, named)
    for event in db.query("SELECT run, time, data FROM events WHERE kind = 'decision'"):
        with suppress(Damaged):
            id = unpack(event["data"], event["run"], "an event")["id"]
            update(db, "approvals", {"run": event["run"], "id": id}, {"decided": event["time"]})


def _key_of_approval(db: Sql, approval: Row) -> str | None:
    """Format 1 kept a workflow's key only as a part of the approval's id."""
    run = approval["run"]
    [row] = db.query("SELECT generation FROM runs WHERE id = ?", run)
    for event in db.query("SELECT data FROM events WHERE kind = 'step' AND run = ?", run):
        key = unpack(event["data"], run, "an event")["key"]
        origins = (json.dumps([key, generation]) for generation in range(row["generation"] + 1))
        if any(digest(origin).startswith(approval["id"]) for origin in origins):
            return str(key)
    return None


def merge_steps_into_history(db: Sql) -> None:
    for run in db.query("SELECT run FROM steps UNION SELECT run FROM history"):
        with suppress(Damaged):
            for row in _OldWorkflow(db, run["run"]).entries():
                insert(db, "history", row, replacing="run, id")


class _OldWorkflow:
    """The tables `steps` and `history` of one run, as the rows of one table.

    A row of `steps` was either a function's result or the start of other work. Format 1 had no
    `history`, and kept errors and cancels among the steps.
    """

    def __init__(self, db: Sql, run: str) -> None:
        def rows(table: str, where: str = "TRUE") -> list[Row]:
            return db.query(f"SELECT * FROM {table} WHERE run = ? AND {where}", run)

        self._run = run
        self._steps = {row["id"]: row for row in rows("steps")}
        self._endings = {row["id"]: row for row in rows("history")}
        self._origins = {row["origin"] for row in rows("agents", "parent = ''")}
        self._asked = {row["key"] for row in rows("approvals", "agent = ''")}
        self._keys = {}
        self._times = {}
        for event in rows("events", "kind = 'step' ORDER BY cursor"):
            key = unpack(event["data"], run, "an event")["key"]
            self._keys[digest(key)] = key
            self._times[digest(key)] = event["time"]
        self._tasks: dict[str, list[tuple[str, str]]] = {}
        """The label and the arguments of each agent, by the key of its `ctx.run` or `ctx.map`."""
        for id, label in self._keys.items():
            if id in self._steps and (key := _key_of_agent(label, self._origins)):
                self._tasks.setdefault(key, []).append((label, self._steps[id]["arguments"]))

    def entries(self) -> list[Row]:
        """Later rows take the place of earlier ones with the same id."""
        agent_keys = {keyless_id(key): key for key in self._tasks}
        rows = []
        for id, step in self._steps.items():
            value = self._value(step["value"])
            if id not in self._keys and _is_setback(value):
                rows.append(self._setback(step, value, agent_keys.get(id)))
            elif not self._is_result(id):
                rows += self._start(step)
        return [*rows, *map(self._ending, self._endings.values())]

    def _ending(self, old: Row) -> Row:
        step = self._steps.get(old["id"])
        detail = self._value(old["detail"])
        row = old | {"time": self._times.get(old["id"], 0), "clock": 0}
        if step and self._is_result(old["id"]):
            return row | {"kind": "step", "detail": step["value"]}
        if old["arguments"] in ("", "timer", "signal"):
            return row | {"kind": old["arguments"] or "timer"}
        if old["outcome"] != "value":
            return row | {"kind": "step"}  # only the kind of a value counts
        kinds: dict[type, str] = {dict: "approval", str: "graph"}
        return row | {"kind": kinds.get(type(detail), "agents")}

    def _is_result(self, id: str) -> bool:
        step = self._steps[id]
        old = self._endings.get(id)
        if not old or old["outcome"] != "value" or self._value(old["detail"]) is not None:
            return False
        return bool(old["arguments"] == step["arguments"] != "timer")

    def _start(self, step: Row) -> list[Row]:
        """With no ending, it may also be a result of format 1. Only a function will take that."""
        id = step["id"]
        old = self._endings.get(id)
        common = {name: step[name] for name in ("run", "arguments", "generation")}
        common["detail"] = step["value"]
        start = common | {"id": f"+{id}", "position": old["position"] - 1 if old else 0}
        start |= {"outcome": "started", "is_loose": 1, "outlived_cancel": 0}
        if old or id not in self._keys or id in self._asked or step["arguments"] == "timer":
            return [start]
        if _key_of_agent(self._keys[id], self._origins):
            return [start]
        return [start, common | _unplaced(id, "step", "value", self._times[id])]

    def _setback(self, step: Row, value: Row, agent_key: str | None) -> Row:
        row = {name: step[name] for name in ("run", "arguments", "generation")}
        row |= _unplaced(step["id"], "step", "cancelled" if "cancelled" in value else "error", 0)
        row["detail"] = step["value"]
        if agent_key:
            row |= {"id": digest(agent_key), "arguments": digest(sorted(self._tasks[agent_key]))}
        return row

    def _value(self, packed: bytes | None) -> Any:
        return unpack(packed, self._run, "a step")


def _origins_of_label(label: str) -> dict[str, str]:
    """The key by the origin, for each way to read a label: as a key, or as `key[name]`."""
    splits = [(label[:at], label[at + 1 : -1]) for at, sign in enumerate(label) if sign == "["]
    return {digest(json.dumps([key, name])): key for key, name in [(label, None), *splits]}


def _key_of_agent(label: str, origins: set[str]) -> str | None:
    return next((k for origin, k in _origins_of_label(label).items() if origin in origins), None)


def _is_setback(value: object) -> bool:
    return isinstance(value, dict) and ("cancelled" in value or "types" in value)


def _unplaced(id: str, kind: str, outcome: str, time: float) -> Row:
    flags = {"position": 0, "clock": 0, "is_loose": 1, "outlived_cancel": 0}
    return {"id": id, "kind": kind, "outcome": outcome, "time": time, **flags}


def name_keys_and_turns(db: Sql) -> None:
    """The history has its keys, and an agent's task the key or the turn that gave it."""
    db.execute("UPDATE history SET claimed = position - 1 WHERE outcome <> 'started'")
    for run in each_row(db, "runs", ["id"], "id"):
        with suppress(*DAMAGE):
            _name_in_run(db, run["id"])


def _name_in_run(db: Sql, run: str) -> None:
    events = db.query("SELECT data FROM events WHERE kind = 'step' AND run = ?", run)
    signals = db.query("SELECT key FROM signals WHERE run = ?", run)
    keys = {unpack(event["data"], run, "an event")["key"] for event in events}
    keys |= {unpack(signal["key"], run, "a signal") for signal in signals}
    by_origin = {
        origin: {"key": key, "label": label}
        for label in keys
        for origin, key in _origins_of_label(label).items()
    }
    first = "SELECT min(cursor) FROM events WHERE run = agents.run AND agent = agents.id"
    replies = "FROM events WHERE run = agents.run AND agent = agents.parent AND kind = 'reply'"
    turn = f"(SELECT count(*) {replies} AND cursor < coalesce(({first}), cursor + 1)) AS turn"
    for agent in each_row(db, "agents", ["id"], f"*, {turn}", within={"run": run}):
        if more := {"turn": agent["turn"]} if agent["parent"] else by_origin.get(agent["origin"]):
            keys.add(more.get("key"))
            task = pack(unpack(agent["task"], run, "a task") | more)
            update(db, "agents", {"run": run, "id": agent["id"]}, {"task": task})
    name = "UPDATE history SET key = ? WHERE run = ? AND id IN (?, ?, ?)"
    for key in keys - {None}:
        db.execute(name, pack(key), run, digest(key), f"+{digest(key)}", keyless_id(key))
