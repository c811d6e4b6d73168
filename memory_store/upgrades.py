"""The stored format, as the migrations that build it. No other code knows an older shape.

The same migrations upgrade a folder, a PostgreSQL database and an export. One that has been
released never changes. Columns of type `bytes` hold packed JSON (see `codec`), as does all text
that comes from users, files or models.
"""

import hashlib
from contextlib import suppress

from jitney.memory_store.codec import Damaged, digest, pack, unpack
from jitney.memory_store.db.database import Sql, each_row, insert, update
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
# fmt: on


def _third(db: Builder) -> None:
    db.table("contents", ["run", "id"], run=str, id=str, size=int, uses=int)
    db.table("pieces", ["run", "content", "number"], run=str, content=str, number=int, data=Binary)
    db.columns("uploads", content=str)
    db.rewrite(_move_uploads_to_contents)
    db.drop_columns("uploads", "data")
    db.columns("approvals", key=str)
    db.index("approvals", "key", "run")
    db.index("approvals", "agent", "run")
    db.columns("runs", workspace=str)
    db.index("runs", "workspace")
    db.rewrite(_note_workspaces)
    db.rewrite(_note_terms)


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


MIGRATIONS: list[Migration] = [_first, _second, _third]


def tables(version: int | None = None) -> dict[str, Table]:
    """The tables of a format, by default the latest."""
    return describe(MIGRATIONS[:version])


def run_tables(version: int | None = None) -> list[str]:
    """The tables whose rows belong to a run, by their `run` column."""
    return [name for name, table in tables(version).items() if "run" in table.columns]
