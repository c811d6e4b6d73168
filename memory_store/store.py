"""Where runs are kept."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from jitney.errors import UsageError
from jitney.extras import require
from jitney.memory_store import run_folders, upgrades
from jitney.memory_store.codec import digest, pack
from jitney.memory_store.db.database import Database, Row, insert, marks, pages
from jitney.memory_store.db.sqlite import Sqlite, reporting_failures
from jitney.memory_store.family import is_child_id, root_of
from jitney.memory_store.location import is_postgres, local_folder, make_folder, without_password
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.budgets import Budgets
from jitney.memory_store.run.journals import NewEvent
from jitney.memory_store.run.leases import Lease, Leases, LocalLeases
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.scope import Scope, no_such_run
from jitney.memory_store.run.spec import RunSpec
from jitney.memory_store.run.state import AT_REST, STATUSES, RunState
from jitney.memory_store.run.summary import SUMMARY_COLUMNS, RunSummary
from jitney.memory_store.tenants import check_tenant, shared_owner
from jitney.memory_store.threads import StoreThreads
from jitney.memory_store.workers import Workers

RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}")
DEFAULT_LIMITS = {"max_cost": 10.0, "max_parallel": 8}
_SERVED_AS = "coalesce(root_name, name)"
_COUNTERS = ("cursor", "generation", "agents", "cancelling", "news", "crashes", "claimed")
_TOTALS = ("cost", "tokens", "unconfirmed", "unconfirmed_tokens")


class Store:
    """A folder or a PostgreSQL database of runs. It opens nothing until it is used.

    Its methods block, so async code calls them through `off_loop`.
    """

    def __init__(self, location: str) -> None:
        self.location = location
        self.is_local = not is_postgres(location)
        self.folder = local_folder(location)
        if self.folder.exists() and not self.folder.is_dir():
            raise UsageError(f"The store {self.folder} is a file. Name a folder.")
        self.db = _sqlite(self.folder) if self.is_local else _postgres(location)
        self.leases = (
            LocalLeases(self.db, self.folder / "runs") if self.is_local else Leases(self.db)
        )
        self.budgets = Budgets(self.db, self.leases)
        self.workers = Workers(self.db)
        self.off_loop = StoreThreads(self.db)

    @property
    def exists(self) -> bool:
        return self.db.exists()

    def check_exists(self) -> None:
        """For what makes no sense in a new store, where a mistyped name would pass unnoticed."""
        if not self.exists:
            name = self.folder if self.is_local else without_password(self.location)
            raise UsageError(
                f"There is no store at {name}. Name the right one, as with --store. "
                "A store is made by its first run or worker."
            )

    def open(self) -> None:
        """Make the store, if it does not exist."""
        self.db.query("SELECT 1")

    def identity(self) -> str:
        """Of a store in PostgreSQL: the same by whichever URL it is reached, and not a copy's."""
        columns = "system_identifier, current_database(), 'runs'::regclass::oid"
        return digest(self.db.query(f"SELECT {columns} FROM pg_control_system()"))[:16]

    def run_folder(self, id: str) -> Path:
        """This machine's files for a run."""
        return self.folder / "runs" / id

    def record(self, id: str, lease: Lease | None = None) -> Record:
        mirror = self.run_folder(id) / "findings" if self.is_local else None
        return Record(Scope(self.db, id, lease), mirror, self.off_loop, self.budgets)

    def find(self, id: str) -> RunState | None:
        check_stored_id(id)
        return next(iter(self._select("id = ?", id)), None)

    def get(self, id: str) -> RunState:
        if run := self.find(id):
            return run
        self.check_exists()
        raise no_such_run(id)

    def create(
        self,
        id: str,
        name: str,
        spec: RunSpec,
        limits: Row,
        notes: Mapping[str, str] = {},
        uploads: Mapping[str, bytes] = {},
        events: Sequence[NewEvent] = (),
    ) -> bool:
        """Queue a new run, with its lead's `notes` and its first `events`. False if it exists."""
        check_id(root_of(id) if limits.get("parent") else id)
        with self.db.transaction(id, "SELECT 1 FROM runs WHERE id = ?", id) as taken:
            if taken:
                return False
            if self.is_local:
                self._make_run_folder(id)
            now = time.time()
            row: Row = {"id": id, "name": name, "spec": pack(spec.to_json()), "status": "queued"}
            row |= {"created": now, "updated": now, **dict.fromkeys(_COUNTERS + _TOTALS, 0)}
            row["workspace"] = spec.access.dir and digest(spec.access.dir)
            insert(self.db, "runs", row | DEFAULT_LIMITS | limits)
            if notes or uploads or events:
                record = self.record(id)
                with record.scope.write():
                    record.journals.append(events)
                    record.agents.write_notes(LEAD, notes)
                    for path, data in uploads.items():
                        record.uploads.add(path, data)
        self.db.flush()
        return True

    def summary(self, id: str) -> RunSummary:
        if run := self.summaries([id]).get(id):
            return run
        raise no_such_run(id)

    def summaries(self, ids: Sequence[str]) -> dict[str, RunSummary]:
        """How these runs stand, in one query. One that does not exist is left out."""
        return {run.id: run for run in self._summaries(f"id IN ({marks(ids)})", *ids)}

    def runs(
        self,
        status: str | None = None,
        limit: int = 1_000_000,
        tenant: str | None = None,
        before: str | None = None,
    ) -> list[RunState]:
        """Newest first, from the one after the run `before`."""
        if tenant is not None:
            check_tenant(tenant)
        if status not in (None, *STATUSES):
            raise UsageError(f"A status is one of {', '.join(STATUSES)}, not {status!r:.60}.")
        if not isinstance(limit, int) or limit < 0:
            raise UsageError(f"limit is a whole number of runs, 0 or more, not {limit!r:.60}.")
        given = {name: v for name, v in {"status": status, "tenant": tenant}.items() if v}
        tests: list[str] = ["TRUE", *(f"{column} = ?" for column in given)]
        params: list[object] = [*given.values()]
        if before is not None:
            last = self.get(before)
            if tenant not in (None, last.tenant):
                raise no_such_run(before)
            tests.append("(created, id) < (?, ?)")
            params += [last.created, last.id]
        newest = "ORDER BY created DESC, id DESC LIMIT ?"
        runs = self._select(f"{' AND '.join(tests)} {newest}", *params, min(limit, 2**62))
        return [run.for_listing() for run in runs]

    def latest_at_rest(self, name: str, tenant: str | None) -> RunState | None:
        """The tenant's last run of an agent or workflow that nobody works on or waits for."""
        whose, params = _of_tenant(tenant)
        where = f"{whose} AND name = ? AND status IN ({marks(AT_REST)})"
        newest = self._select(f"{where} ORDER BY created DESC LIMIT 1", *params, name, *AT_REST)
        return next(iter(newest), None)

    def next_in_turn(self, names: Sequence[str], after: str | None, limit: int) -> list[RunSummary]:
        """The oldest queued runs of the tenant whose turn follows that of `after`.

        The runs that have no tenant take a turn together, after the last tenant's.
        """
        queued = f"status = 'queued' AND wake_at IS NULL AND {_SERVED_AS} IN ({marks(names)})"
        oldest = "ORDER BY wake_at, tenant, created LIMIT ?"

        def of_next_tenant(after: str) -> list[RunSummary]:
            runs = self._summaries(f"{queued} AND tenant > ? {oldest}", *names, after, limit)
            return [run for run in runs if run.tenant == runs[0].tenant]

        return (
            of_next_tenant(after or "")
            or self._summaries(f"{queued} AND tenant IS NULL {oldest}", *names, limit)
            or of_next_tenant("")
        )

    def unowned(self, names: Sequence[str], limit: int) -> list[RunSummary]:
        """Runs that wait for a worker: those whose owner has died, the due, then the oldest."""
        runs = self.with_work(names, limit)
        held = self.leases.held_among([run.id for run in runs])
        return [run for run in runs if run.id not in held]

    def with_work(self, names: Sequence[str], limit: int) -> list[RunSummary]:
        """The runs that are running, and some that could be. No sleeping run's row is read."""
        named = f"status = ? AND {_SERVED_AS} IN ({marks(names)})"
        now = time.time()
        first = "ORDER BY wake_at, created LIMIT ?"
        columns = ", ".join(SUMMARY_COLUMNS)
        oldest_due = f"SELECT {columns} FROM runs WHERE {named} AND wake_at <= ? {first}"
        due = f"SELECT * FROM ({oldest_due}) AS due"
        params = ("waiting", *names, now, limit, "queued", *names, now, limit)
        rows = self.db.query(f"{due} UNION ALL {due}", *params) if self.exists else []
        return [
            *self._summaries(f"{named} ORDER BY created", "running", *names),
            *(RunSummary(**row) for row in rows),
            *self._summaries(f"{named} AND wake_at IS NULL {first}", "queued", *names, limit),
        ]

    def is_abandoned(self, id: str) -> bool:
        """For a run that says it is running: its owner has died."""
        return not self.leases.is_held(id)

    def take_agent(self, id: str, agent: str) -> Record | None:
        """Take one agent of a run that is spread over workers, and fence its last worker.

        None if the run is at rest, or one process has it all. Only the lead begins a queued run.
        """
        with self.db.transaction(id, "SELECT status, wake_at FROM runs WHERE id = ?", id) as rows:
            status, wake_at = (rows[0]["status"], rows[0]["wake_at"]) if rows else (None, None)
            is_beginning = (status == "queued" or wake_at) and agent == LEAD
            if not (is_beginning or status == "running"):
                return None
            if not (lease := self.leases.acquire(id, agent, steal=True)):
                return None
            record = self.record(id, lease)
            if is_beginning:
                record.status.begin()
            else:
                record.ledger.lose_open()
            return record

    def settle_spread(
        self, lead: Record, status: str, reason: str | None, answer: object, wake_at: float | None
    ) -> bool:
        """As `RunStatus.settle`, for a run spread over workers. It ends all their leases."""
        with lead.scope.write():
            whole = self.leases.acquire(lead.id, steal=True)
            assert whole
            is_settled = self.record(lead.id, whole).status.settle(status, reason, answer, wake_at)
            self.leases.release(whole)
            if not is_settled:
                if kept := self.leases.acquire(lead.id, LEAD):
                    self.leases.set_down(kept)
                if status == "waiting" or wake_at:
                    # The news is now cleared. If Temporal repeats this, its claim must fail.
                    lead.scope.update_run(claimed=lead.scope.run_row("claimed")["claimed"] + 1)
            return is_settled

    def delete(self, record: Record) -> None:
        """Delete a run and its descendants."""
        with record.scope.write("children") as run:
            for child in record.children.all() if run["children"] else ():
                self.delete(self.record(child.id))
            # Files first: with the row gone, a delete that was killed could not be repeated.
            with reporting_failures(self.folder):
                run_folders.remove(self.run_folder(record.id))
            record.ledger.lose_batches()  # its tenant's spending outlives it
            for table in upgrades.run_tables():
                record.scope.delete(table, "TRUE")
            self.db.execute("DELETE FROM runs WHERE id = ?", record.id)

    def claim_folder(self, run: RunState) -> None:
        """Another machine may have deleted a run with this id, whose files are still here."""
        if not self.is_local:
            with reporting_failures(self.folder):
                make_folder(self.folder)
                run_folders.claim(self.run_folder(run.id), run.created)

    def sweep_folders(self) -> None:
        """Remove this machine's files for the runs that other machines have deleted."""
        folders = [] if self.is_local else [*self.folder.glob("runs/*/")]
        for page in pages(folders):
            ids = [folder.name for folder in page]
            runs = self.summaries(ids)
            with reporting_failures(self.folder):
                for folder in page:
                    if folder.name in runs:
                        run_folders.claim(folder, runs[folder.name].created)
                    else:
                        run_folders.remove(folder)

    def delete_shared(self, tenant: str) -> None:
        """Delete what a tenant's runs share: their memories."""
        self.db.execute("DELETE FROM files WHERE run = ?", shared_owner(tenant))

    def has_owner(self, owner: str) -> bool:
        """There is a run with this id, or there are shared files with this owner."""
        sql = "SELECT 1 FROM runs WHERE id = ? UNION ALL SELECT 1 FROM files WHERE run = ? LIMIT 1"
        return self.exists and bool(self.db.query(sql, owner, owner))

    def has_workspace(self, dir: str) -> bool:
        """Some run works in this folder or bucket."""
        return bool(self._summaries("workspace = ? LIMIT 1", digest(dir)))

    def close(self) -> None:
        self.off_loop.close()
        self.db.close()

    def _make_run_folder(self, id: str) -> None:
        """Where the file system ignores case, two ids could share a folder and its lock."""
        folder = self.run_folder(id)
        with reporting_failures(self.folder):
            same = "SELECT id FROM runs WHERE lower(id) = lower(?)"
            for row in self.db.query(same, id) if folder.exists() else ():
                if (other := self.run_folder(row["id"])).exists() and other.samefile(folder):
                    raise UsageError(
                        f"The store has a run {row['id']}, and its file system cannot tell that "
                        f"from {id}. Use an id that differs by more than case."
                    )
            folder.mkdir(parents=True, exist_ok=True)

    def _select(self, where: str, *params: object) -> list[RunState]:
        return list(map(RunState.of, self._rows("*", where, params)))

    def _summaries(self, where: str, *params: object) -> list[RunSummary]:
        return [RunSummary(**row) for row in self._rows(", ".join(SUMMARY_COLUMNS), where, params)]

    def _rows(self, columns: str, where: str, params: Sequence[object]) -> list[Row]:
        sql = f"SELECT {columns} FROM runs WHERE {where}"
        return self.db.query(sql, *params) if self.exists else []


def _of_tenant(tenant: str | None) -> tuple[str, list[str]]:
    return ("tenant IS NULL", []) if tenant is None else ("tenant = ?", [tenant])


def _sqlite(folder: Path) -> Database:
    return Sqlite(folder / "store.db", upgrades.MIGRATIONS)


def _postgres(url: str) -> Database:
    require("psycopg", "postgres")
    from jitney.memory_store.db.postgres import Postgres

    return Postgres(url, upgrades.MIGRATIONS)


def check_stored_id(id: str) -> None:
    """It may be that of a child run, which no caller can give to a new one."""
    check_id(root_of(id) if is_child_id(id) else id)


def check_id(id: str) -> None:
    if not isinstance(id, str) or not RUN_ID.fullmatch(id):
        raise UsageError(
            f"{id!r:.60} cannot be a run's id. Use up to 128 letters, digits and . _ : -, "
            "and begin with a letter or digit."
        )
