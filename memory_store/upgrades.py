"""The stored format, as the migrations that build it. No other code knows an older shape.

The same migrations upgrade a folder, a PostgreSQL database and an export. One that has been
released never changes. Columns of type `bytes` hold packed JSON (see `codec`), as does all text
that comes from users, files or models.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from jitney.memory_store.codec import Damaged, digest, encode, pack, unpack
from jitney.memory_store.db.database import Row, Sql, each_row, insert, update
from jitney.memory_store.db.schema import Binary, Builder, Migration, Table, describe

_DAMAGE = (Damaged, TypeError, KeyError)
"""What a damaged row raises. It is left as it is, so that the others can be upgraded."""


# fmt: off
def _first(db: Builder) -> None:
    db.table(
        "runs", ["id"],
        id=str, name=str, spec=bytes, status=str, reason=bytes, answer=bytes,
        created=float, updated=float, cursor=int, generation=int, agents=int,
        cancelling=int, news=int, crashes=int, claimed=int,
        max_cost=float, max_tokens=int, max_parallel=int, deadline=float,
        cost=float, tokens=int, unconfirmed=float, unconfirmed_tokens=int,
    )
    db.index("runs", "status", "created")
    db.table("leases", ["run", "name"], run=str, name=str, token=str, expires=float)
    db.table(
        "agents", ["run", "id"],
        run=str, id=str, position=int, parent=str, origin=str, depth=int, task=bytes,
        status=str, result=bytes, attempts=int, started=float, ended=float, turns=int, context=int,
    )
    # Of a new run PostgreSQL knows nothing, and would take any index that begins with `run`.
    db.index("agents", "origin", "run", unique=True)
    db.index("agents", "parent", "run", "status")
    db.table(
        "events", ["run", "cursor"],
        run=str, cursor=int, agent=str, seq=int, kind=str, time=float, size=int, data=bytes,
    )
    db.index("events", "agent", "run", "seq", unique=True)
    db.index("events", "kind", "agent", "run", "seq")
    db.table(
        "calls", ["run", "id"],
        run=str, id=str, agent=str, lease=str, purpose=str, model=str, state=str, time=float,
        cost=float, tokens=int, bill=str,
    )
    db.index("calls", "state", "run")
    db.table(
        "files", ["run", "folder", "path"],
        run=str, folder=str, path=str, size=int, modified=float, data=bytes,
    )
    db.table("steps", ["run", "id"], run=str, id=str, arguments=str, generation=int, value=bytes)
    db.table(
        "approvals", ["run", "id"],
        run=str, id=str, agent=str, asked=float, request=bytes, decision=bytes,
    )
    db.table("messages", ["run", "number"], run=str, number=int, text=bytes)


def _second(db: Builder) -> None:
    for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes", "checkpoint_migrations"):
        db.drop(table)  # they held only agents' ids and cursors, which the journals have too
    db.columns("runs", tenant=str, wake_at=float, max_wait=float)
    db.index("runs", "created", "id")
    db.index("runs", "tenant", "created", "id")
    db.index("runs", "status", "wake_at", "tenant", "created")
    db.index("runs", "status", "wake_at", "created")
    db.columns("approvals", decided=float)
    db.table(
        "history", ["run", "id"],
        run=str, id=str, arguments=str, generation=int, outcome=str, detail=bytes,
        position=int, is_loose=int, lag=float, outlived_cancel=int,
    )
    db.table("signals", ["run", "id"], run=str, id=str, key=bytes, sent=float, value=bytes)
    db.table(
        "graph_checkpoints", ["run", "thread", "namespace", "id"],
        run=str, thread=str, namespace=str, id=str, parent=str, data=Binary, metadata=bytes,
    )
    db.table(
        "graph_writes", ["run", "thread", "namespace", "checkpoint", "task", "number"],
        run=str, thread=str, namespace=str, checkpoint=str, task=str, number=int, data=Binary,
    )
    db.table(
        "uploads", ["run", "path"], run=str, path=str, size=int, modified=float, data=Binary,
    )
    db.table(
        "changes", ["run", "id"],
        run=str, id=str, path=bytes, original=Binary, latest=Binary, versions=bytes, is_mixed=int,
    )
    db.table("budgets", ["tenant"], tenant=str, amount=float, period=str, tokens=int)
    db.table("spending", ["tenant", "day"], tenant=str, day=int, cost=float, tokens=int)
    db.table("rate_limits", ["id"], id=str, state=bytes)


def _third(db: Builder) -> None:
    db.table("contents", ["run", "id"], run=str, id=str, size=int, uses=int)
    db.table("pieces", ["run", "content", "number"], run=str, content=str, number=int, data=Binary)
    db.columns("uploads", content=str)
    db.rewrite(_move_uploads_to_contents)
    db.drop_columns("uploads", "data")
    db.columns("approvals", key=str)
    db.index("approvals", "key", "run")
    db.index("approvals", "agent", "run")
    db.rewrite(_complete_approvals)
    db.columns("history", kind=str, time=float, clock=float)
    db.drop_columns("history", "lag")
    db.rewrite(_merge_steps_into_history)
    db.drop("steps")
    db.columns("runs", workspace=str)
    db.index("runs", "workspace")
    db.rewrite(_note_workspaces)
    db.rewrite(_note_terms)
    db.rewrite(_note_given_caps)
    db.rewrite(_put_fields_in_events)
    db.columns("agents", cost=float, fan_out=str)
    db.index("calls", "agent", "run")
    db.rewrite(_add_up_agents_costs)
    db.table(
        "edits", ["run", "layer", "number"],
        run=str, layer=str, number=int, writer=str, seq=int, author=str, time=float, path=bytes,
        old=str, old_mode=int, old_size=int, new=str, new_mode=int, new_size=int,
    )
    db.index("edits", "author", "run")
    db.table("applications", ["run", "id"], run=str, id=str, state=str, detail=bytes)
    db.columns("changes", original_mode=int, latest_mode=int)
    db.columns("events", position=int)
    db.index("events", "position", "run", "cursor")
    db.table("feed", ["id"], id=int, position=int)
    db.index("approvals", "decided", "asked")
    db.table("workers", ["name", "id"], name=str, id=str, expires=float)
    db.columns("runs", parent=str, root_name=str, children=int, own_caps=bytes)
    db.index("runs", "parent", "status")
    db.table(
        "schedules", ["name"],
        name=str, target=str, tenant=str, cron=str, timezone=str, due=float, last_run=str,
        request=bytes,
    )
    db.index("schedules", "due")
    db.table(
        "batches", ["run", "id"],
        run=str, id=str, state=str, remote=str, model=bytes, trial=str, size=int,
        time=float, due=float, doubted=float, is_cancelled=int,
    )
    db.index("batches", "due")
    db.table(
        "batched_calls", ["run", "id"],
        run=str, id=str, agent=str, position=int, seq=int, step=str, model=str, kind=str,
        state=str, batch=str, attempts=int, most_attempts=int, room=int, purpose=str,
        prompt=int, max_tokens=int, cost=float, data=bytes,
    )
    db.index("batched_calls", "agent", "run")
    db.index("batched_calls", "batch", "run")
    db.index("batched_calls", "state", "run", "model", "position")
    db.columns("runs", deliveries=int, rest=bytes)
    db.table(
        "outputs", ["run", "cursor"],
        run=str, cursor=int, path=str, agent=str, size=int, modified=float, content=str,
    )
    db.columns("outputs", undone=int)
    db.index("outputs", "path", "run", "cursor")
    db.index("outputs", "agent", "run")
    db.table("running_steps", ["run", "id"], run=str, id=str, key=bytes, started=float, claimed=int)
    db.table("cancels", ["run", "agent", "attempt"], run=str, agent=str, attempt=int, cursor=int)
    db.columns("messages", agent=str, cursor=int, files=bytes, origin=str)
    db.columns("runs", steering=int)
    db.rewrite(_address_messages)
    db.columns("history", key=bytes, claimed=int)
    db.rewrite(_name_keys_and_turns)
    db.columns("files", cursor=int)
    db.table(
        "file_versions", ["run", "folder", "path", "cursor"],
        run=str, folder=str, path=str, cursor=int, until=int, size=int, modified=float, data=bytes,
    )
    db.rewrite(_rebuild_file_versions)
# fmt: on


def _address_messages(db: Sql) -> None:
    """Only a lead could be sent one."""
    db.execute("UPDATE messages SET agent = 'lead', cursor = 0")
    db.execute("UPDATE runs SET steering = (SELECT count(*) FROM messages WHERE run = runs.id)")


def keyless_id(key: str) -> str:
    """The id under which format 1 kept a step's error or cancel.

    It stored only this digest and never the key, so no migration can give the row its usual id.
    """
    return digest(f"{key}\0setback")


def _complete_approvals(db: Sql) -> None:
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


def _merge_steps_into_history(db: Sql) -> None:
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


def _name_keys_and_turns(db: Sql) -> None:
    """The history has its keys, and an agent's task the key or the turn that gave it."""
    db.execute("UPDATE history SET claimed = position - 1 WHERE outcome <> 'started'")
    for run in each_row(db, "runs", ["id"], "id"):
        with suppress(*_DAMAGE):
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


def _rebuild_file_versions(db: Sql) -> None:
    """A file has its place among the events. Its earlier texts are in its agent's calls."""
    sql = "SELECT DISTINCT run, folder FROM files WHERE folder LIKE ? OR folder = 'findings'"
    for folder in db.query(sql, "notes/%"):
        for file in each_row(db, "files", ["path"], "path, modified", within=folder):
            with suppress(*_DAMAGE):
                _rebuild_versions_of(db, folder | {"path": file["path"]}, file["modified"])


def _rebuild_versions_of(db: Sql, file: Row, modified: float) -> None:
    top, _, agent = file["folder"].partition("/")
    whose = (file["run"], agent or file["path"].removesuffix(".md"), modified)
    before = "FROM events WHERE run = ? AND agent = ? AND time <= ?"
    [last] = db.query(f"SELECT coalesce(max(cursor), 0) AS cursor {before}", *whose)
    update(db, "files", file, last)
    events = db.query(f"SELECT * {before} AND kind IN ('reply', 'result') ORDER BY seq", *whose)
    texts = [*_written_texts(events, f"/{top}/{file['path']}"), (last["cursor"], "")]
    for (cursor, text), (until, _) in pairwise(texts):
        if cursor < until:
            version = {"cursor": cursor, "until": until, "size": len(encode(text))}
            insert(db, "file_versions", file | version | {"modified": modified, "data": pack(text)})


def _written_texts(events: list[Row], path: str) -> Iterator[tuple[int, str]]:
    """The text that each `write` and `edit` left in a file, with the cursor before its result."""
    calls: dict[str, Row] = {}
    text = ""
    for event in events:
        data = unpack(event["data"], event["run"], "an event")
        if event["kind"] == "reply":
            calls = {b["id"]: b for b in data["content"] if b.get("name") in ("write", "edit")}
        elif data["call"] in calls and not (data["error"] or data.get("hooked")):
            given = calls[data["call"]]["input"]
            if given["path"] == path:
                is_whole = "text" in given
                text = given["text"] if is_whole else text.replace(given["old"], given["new"], 1)
                yield event["cursor"] - 1, text


def _note_workspaces(db: Sql) -> None:
    for run in each_row(db, "runs", ["id"], "id, spec"):
        with suppress(*_DAMAGE):
            if dir := unpack(run["spec"], run["id"], "the spec")["access"]["dir"]:
                update(db, "runs", {"id": run["id"]}, {"workspace": digest(dir)})


def _note_terms(db: Sql) -> None:
    """A run keeps its model and its agent's hooks. Only its lead's journal had their names."""
    latest = "kind = 'setup' AND agent = 'lead' AND run = ? ORDER BY seq DESC LIMIT 1"
    for run in each_row(db, "runs", ["id"], "id, spec"):
        with suppress(*_DAMAGE):
            spec = unpack(run["spec"], run["id"], "the spec")
            for event in db.query(f"SELECT data FROM events WHERE {latest}", run["id"]):
                setup = unpack(event["data"], run["id"], "the setup")
                if not spec["is_workflow"]:
                    model = {"model": {"name": setup["model"]}}
                    spec["terms"] = {"models": model, "hooks": setup.get("hooks", [])}
                    update(db, "runs", {"id": run["id"]}, {"spec": pack(spec)})


def _add_up_agents_costs(db: Sql) -> None:
    """An agent that has ended has its bill, with those of its sub-agents."""
    own = "SELECT sum(cost) FROM calls WHERE run = agents.run AND agent = agents.id"
    below = "SELECT sum(cost) FROM agents AS sub WHERE run = agents.run AND parent = agents.id"
    cost = f"coalesce(({own} AND state = 'paid'), 0) + coalesce(({below}), 0)"
    db.execute("UPDATE agents SET cost = 0, fan_out = ''")
    for row in db.query("SELECT DISTINCT depth FROM agents ORDER BY depth DESC"):
        db.execute(f"UPDATE agents SET cost = {cost} WHERE depth = ?", row["depth"])


def _note_given_caps(db: Sql) -> None:
    """Whether a caller gave `max_cost` was not recorded, so only the amount tells."""
    default = 10.0
    for run in each_row(db, "runs", ["id"], "id, spec, max_cost"):
        if run["max_cost"] != default:
            with suppress(*_DAMAGE):
                spec = unpack(run["spec"], run["id"], "the spec") | {"has_max_cost": True}
                update(db, "runs", {"id": run["id"]}, {"spec": pack(spec)})


def _move_uploads_to_contents(db: Sql) -> None:
    piece = 2**20
    for upload in each_row(db, "uploads", ["run", "path"], page=1):
        run = upload["run"]
        data = upload["data"]
        id = hashlib.sha256(data).hexdigest()[:32]
        update(db, "uploads", {"run": run, "path": upload["path"]}, {"content": id})
        sql = "UPDATE contents SET uses = uses + 1 WHERE run = ? AND id = ? RETURNING 1"
        if db.query(sql, run, id):
            continue
        insert(db, "contents", {"run": run, "id": id, "size": len(data), "uses": 1})
        for number, start in enumerate(range(0, len(data), piece)):
            row = {"run": run, "content": id, "number": number}
            insert(db, "pieces", row | {"data": data[start : start + piece]})


def _put_fields_in_events(db: Sql) -> None:
    """What only the text of an event said is now in its fields. No text that was sent changes."""
    for run in each_row(db, "runs", ["id"], "id"):
        journals = _OldJournals()
        for row in each_row(db, "events", ["cursor"], within={"run": run["id"]}, page=50):
            with suppress(*_DAMAGE, ValueError):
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


MIGRATIONS: list[Migration] = [_first, _second, _third]


def tables(version: int | None = None) -> dict[str, Table]:
    """The tables of a format, by default the latest."""
    return describe(MIGRATIONS[:version])


def run_tables(version: int | None = None) -> list[str]:
    """The tables whose rows belong to a run, by their `run` column."""
    return [name for name, table in tables(version).items() if "run" in table.columns]
