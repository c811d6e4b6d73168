"""What a migration may do, and the tables that a list of migrations leads to."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from jitney.errors import UsageError
from jitney.memory_store.db.database import Sql


class Binary(bytes):
    """The type of a column that holds bytes as they were given, and no JSON."""


class Builder(Protocol):
    """The operations that a migration may do to a database."""

    def table(self, name: str, key: Sequence[str], /, **columns: type) -> None: ...

    def index(self, table: str, *columns: str, unique: bool = False) -> None: ...

    def columns(self, table: str, /, **columns: type) -> None:
        """Add columns, which are NULL in the rows that exist."""

    def drop(self, table: str) -> None:
        """Drop a table, if it exists."""

    def drop_columns(self, table: str, *columns: str) -> None: ...

    def rewrite(self, change: Callable[[Sql], None]) -> None:
        """Change the rows, with the tables as they stand at this point of the migration."""


Migration = Callable[[Builder], None]


class SqlBuilder:
    """A `Builder` that changes a database. `types` has its SQL for each type of column."""

    def __init__(self, db: Sql, types: Mapping[type, str], schema: str) -> None:
        self._db = db
        self._types = types
        self._schema = schema

    def table(self, name: str, key: Sequence[str], /, **columns: type) -> None:
        fields = ", ".join(f"{column} {self._types[kind]}" for column, kind in columns.items())
        self._db.execute(f"CREATE TABLE {name} ({fields}, PRIMARY KEY ({', '.join(key)}))")

    def index(self, table: str, *columns: str, unique: bool = False) -> None:
        kind = "UNIQUE INDEX" if unique else "INDEX"
        name = "_".join(["idx", table, *columns])
        self._db.execute(f"CREATE {kind} {name} ON {table} ({', '.join(columns)})")

    def columns(self, table: str, /, **columns: type) -> None:
        for name, kind in columns.items():
            self._db.execute(f"ALTER TABLE {table} ADD COLUMN {name} {self._types[kind]}")

    def drop(self, table: str) -> None:
        self._db.execute(f"DROP TABLE IF EXISTS {self._schema}.{table}")

    def drop_columns(self, table: str, *columns: str) -> None:
        for column in columns:
            self._db.execute(f"ALTER TABLE {table} DROP COLUMN {column}")

    def rewrite(self, change: Callable[[Sql], None]) -> None:
        change(self._db)


class Table(NamedTuple):
    """The columns and keys that migrations have given a table."""

    columns: dict[str, type]
    unique: list[Sequence[str]]
    """Its key, then the columns of each unique index."""
    added: set[str]
    """The columns that came after the table, so that a row may have NULL in them."""


class _DescribingBuilder(dict[str, Table]):
    """A builder that only takes notes."""

    def table(self, name: str, key: Sequence[str], /, **columns: type) -> None:
        self[name] = Table(columns, [key], set())

    def index(self, table: str, *columns: str, unique: bool = False) -> None:
        if unique:
            self[table].unique.append(columns)

    def columns(self, table: str, /, **columns: type) -> None:
        self[table].columns.update(columns)
        self[table].added.update(columns)

    def drop(self, table: str) -> None:
        self.pop(table, None)

    def drop_columns(self, table: str, *columns: str) -> None:
        for column in columns:
            del self[table].columns[column]

    def rewrite(self, change: Callable[[Sql], None]) -> None:
        """A description has no rows."""


def describe(migrations: Sequence[Migration]) -> dict[str, Table]:
    description = _DescribingBuilder()
    for migration in migrations:
        migration(description)
    return description


def pending(migrations: Sequence[Migration], version: int) -> Sequence[Migration]:
    """The migrations that a store of format `version` lacks."""
    if version > len(migrations):
        raise UsageError(
            f"The store has format {version}, and this jitney reads up to {len(migrations)}. "
            "Upgrade jitney, or use another store."
        )
    return migrations[version:]
