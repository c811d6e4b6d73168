"""The stored format. Both databases build their tables from it.

A released migration never changes: a new format is a new entry in MIGRATIONS. Columns of type
`bytes` hold packed JSON (see `codec`), as does all text that comes from users, files or models.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from jitney.errors import UsageError


class Binary(bytes):
    """The type of a column that holds bytes as they were given, and no JSON."""


class Builder(Protocol):
    """What a migration may do to a database."""

    def table(self, name: str, key: Sequence[str], /, **columns: type) -> None: ...

    def index(self, table: str, *columns: str, unique: bool = False) -> None: ...

    def columns(self, table: str, /, **columns: type) -> None:
        """Add columns, which are NULL in the rows that exist."""

    def drop(self, table: str) -> None:
        """Drop a table, if it exists."""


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


MIGRATIONS: list[Callable[[Builder], None]] = [_first, _second]


class Table(NamedTuple):
    columns: dict[str, type]
    unique: list[Sequence[str]]
    """Its key, then the columns of each unique index."""


class _Description(dict[str, Table]):
    def table(self, name: str, key: Sequence[str], /, **columns: type) -> None:
        self[name] = Table(columns, [key])

    def index(self, table: str, *columns: str, unique: bool = False) -> None:
        if unique:
            self[table].unique.append(columns)

    def columns(self, table: str, /, **columns: type) -> None:
        self[table].columns.update(columns)

    def drop(self, table: str) -> None:
        self.pop(table, None)


def tables(version: int | None = None) -> dict[str, Table]:
    """The tables of a format, by default the latest."""
    description = _Description()
    for migration in MIGRATIONS[:version]:
        migration(description)
    return description


def run_tables() -> list[str]:
    """The tables whose rows belong to a run, by their `run` column."""
    return [name for name, table in tables().items() if "run" in table.columns]


def pending(version: int) -> list[Callable[[Builder], None]]:
    """The migrations that a store of format `version` lacks."""
    if version > len(MIGRATIONS):
        raise UsageError(
            f"The store has format {version}, and this jitney reads up to {len(MIGRATIONS)}. "
            "Upgrade jitney, or use another store."
        )
    return MIGRATIONS[version:]
