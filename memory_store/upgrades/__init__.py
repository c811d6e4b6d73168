"""The stored format, as the migrations that build it. No other code knows an older shape.

The same migrations upgrade a folder, a PostgreSQL database and an export. One that has been
released never changes. Columns of type `bytes` hold packed JSON (see `codec`), as does all text
that comes from users, files or models.
"""

from jitney.memory_store.db.schema import Binary, Builder, Migration, Table, describe
from jitney.memory_store.upgrades import files, histories, journals, runs
from jitney.memory_store.upgrades.histories import keyless_id as keyless_id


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
    # Files
    db.table("contents", ["run", "id"], run=str, id=str, size=int, uses=int)
    db.table("pieces", ["run", "content", "number"], run=str, content=str, number=int, data=Binary)
    db.columns("uploads", content=str)
    db.rewrite(files.move_uploads_to_contents)
    db.drop_columns("uploads", "data")
    db.table(
        "edits", ["run", "layer", "number"],
        run=str, layer=str, number=int, writer=str, seq=int, author=str, time=float, path=bytes,
        old=str, old_mode=int, old_size=int, new=str, new_mode=int, new_size=int,
    )
    db.index("edits", "author", "run")
    db.table("applications", ["run", "id"], run=str, id=str, state=str, detail=bytes)
    db.columns("changes", original_mode=int, latest_mode=int)
    db.table(
        "outputs", ["run", "cursor"],
        run=str, cursor=int, path=str, agent=str, size=int, modified=float, content=str,
    )
    db.columns("outputs", undone=int)
    db.index("outputs", "path", "run", "cursor")
    db.index("outputs", "agent", "run")

    # Workflows
    db.columns("approvals", key=str)
    db.index("approvals", "key", "run")
    db.index("approvals", "agent", "run")
    db.index("approvals", "decided", "asked")
    db.rewrite(histories.complete_approvals)
    db.columns("history", kind=str, time=float, clock=float)
    db.drop_columns("history", "lag")
    db.rewrite(histories.merge_steps_into_history)
    db.drop("steps")
    db.table("running_steps", ["run", "id"], run=str, id=str, key=bytes, started=float, claimed=int)
    db.columns("history", key=bytes, claimed=int)
    db.rewrite(histories.name_keys_and_turns)

    # Runs and agents
    db.columns("runs", workspace=str, steering=int)
    db.columns("runs", parent=str, root_name=str, children=int, own_caps=bytes)
    db.index("runs", "workspace")
    db.index("runs", "parent", "status")
    db.rewrite(runs.note_workspaces)
    db.rewrite(runs.note_terms)
    db.rewrite(runs.note_given_caps)
    db.rewrite(journals.put_fields_in_events)
    db.columns("agents", cost=float, fan_out=str)
    db.index("calls", "agent", "run")
    db.rewrite(runs.add_up_agents_costs)
    db.columns("events", position=int)
    db.index("events", "position", "run", "cursor")
    db.table("cancels", ["run", "agent", "attempt"], run=str, agent=str, attempt=int, cursor=int)
    db.columns("messages", agent=str, cursor=int, files=bytes, origin=str)
    db.rewrite(runs.address_messages)

    # What a fork needs
    db.columns("files", cursor=int)
    db.table(
        "file_versions", ["run", "folder", "path", "cursor"],
        run=str, folder=str, path=str, cursor=int, until=int, size=int, modified=float, data=bytes,
    )
    db.rewrite(files.rebuild_file_versions)

    # Batches
    db.columns("runs", deliveries=int, rest=bytes)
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

    # What belongs to no run
    db.table("feed", ["id"], id=int, position=int)
    db.table("workers", ["name", "id"], name=str, id=str, expires=float)
    db.table(
        "schedules", ["name"],
        name=str, target=str, tenant=str, cron=str, timezone=str, due=float, last_run=str,
        request=bytes,
    )
    db.index("schedules", "due")
# fmt: on


MIGRATIONS: list[Migration] = [_first, _second, _third]


def tables(version: int | None = None) -> dict[str, Table]:
    """The tables of a format, by default the latest."""
    return describe(MIGRATIONS[:version])


def run_tables(version: int | None = None) -> list[str]:
    """The tables whose rows belong to a run, by their `run` column."""
    return [name for name, table in tables(version).items() if "run" in table.columns]
