"""Ownership. A lease's token is checked in every write, so a former owner cannot write."""

import fcntl
import operator
import os
import shutil
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tenacity import Retrying, retry_if_result, stop_after_attempt, wait_incrementing

from jitney.memory_store.db.database import Database, marks, pages
from jitney.memory_store.db.sqlite import reporting_failures

LEASE_SECONDS = 10.0
WHOLE_RUN = ""


@dataclass(frozen=True)
class Lease:
    """The right to write for a run, or, where a run is spread over workers, for one agent."""

    run: str
    name: str = WHOLE_RUN
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


class Leases:
    """Leases that their owner renews, and that expire by the database's clock."""

    def __init__(self, db: Database) -> None:
        self.db = db

    def acquire(self, run: str, name: str = WHOLE_RUN, *, steal: bool = False) -> Lease | None:
        """Become the owner, unless a live process is.

        The whole run's lease and those of its agents keep each other out. To `steal` an agent
        takes it from another worker, but never from the live owner of the whole run.
        """
        if not steal and self.is_held(run, name):
            return None  # without the run's lock, which its owner needs
        lease = Lease(run, name)
        now = self.db.now
        rivals = f"FROM leases WHERE run = ? AND name {'=' if name else '<>'} ''"
        # A renewal takes no lock, so the test and the change are one statement.
        take = (
            "INSERT INTO leases (run, name, token, expires)"
            f" SELECT ?, ?, ?, {now} + ? WHERE NOT EXISTS (SELECT 1 {rivals})"
            " ON CONFLICT (run, name) DO UPDATE"
            " SET token = excluded.token, expires = excluded.expires"
            f" WHERE ? OR leases.expires <= {now} RETURNING 1"
        )
        with self.db.transaction(run):
            self.db.execute(f"DELETE {rivals} AND (? OR expires <= {now})", run, steal and not name)
            is_won = self.db.query(take, run, name, lease.token, LEASE_SECONDS, run, steal)
            return lease if is_won else None

    def is_held(self, run: str, name: str = WHOLE_RUN) -> bool:
        """A run is held while any of its agents is."""
        sql = f"SELECT 1 FROM leases WHERE run = ? AND ? IN ('', name) AND expires > {self.db.now}"
        return bool(self.db.query(f"{sql} LIMIT 1", run, name))

    def is_in_use(self, run: str, name: str) -> bool:
        """Whether a live worker holds an agent's lease and has not set it down."""
        sql = "SELECT 1 FROM leases WHERE run = ? AND name = ? AND token <> '' AND expires >"
        return bool(self.db.query(f"{sql} {self.db.now}", run, name))

    def set_down(self, lease: Lease) -> None:
        """Give up an agent's lease. Until it expires, it still keeps out an owner of the whole."""
        sql = "UPDATE leases SET token = '' WHERE run = ? AND name = ? AND token = ?"
        self.db.execute(sql, lease.run, lease.name, lease.token)

    def held_among(self, runs: Sequence[str]) -> set[str]:
        sql = f"SELECT run FROM leases WHERE expires > {self.db.now} AND run IN"
        found = (self.db.query(f"{sql} ({marks(page)})", *page) for page in pages(runs))
        return {row["run"] for rows in found for row in rows}

    def renew(self, leases: Sequence[Lease]) -> set[Lease]:
        """Extend leases, in one statement. Returns those that have passed to another."""
        runs = [lease.run for lease in leases]
        tokens = [lease.token for lease in leases]
        sql = (
            f"UPDATE leases SET expires = {self.db.now} + ?"
            f" WHERE run IN ({marks(runs)}) AND token IN ({marks(tokens)}) RETURNING token"
        )
        kept = {row["token"] for row in self.db.query(sql, LEASE_SECONDS, *runs, *tokens)}
        return {lease for lease in leases if lease.token not in kept}

    def release(self, lease: Lease) -> None:
        sql = "DELETE FROM leases WHERE run = ? AND name = ? AND token = ?"
        self.db.execute(sql, lease.run, lease.name, lease.token)


_locks: dict[str, int] = {}
"""The lock file's descriptor for each token that this process holds."""
# `is_held` takes the lock for an instant, so one refusal proves nothing.
_insisting = Retrying(
    retry=retry_if_result(operator.not_),
    wait=wait_incrementing(0.005, 0.015),
    stop=stop_after_attempt(3),
    retry_error_callback=lambda _: False,
)


class LocalLeases(Leases):
    """Leases that are file locks.

    On one machine the kernel knows who is alive: a file lock ends when its process does.
    """

    def __init__(self, db: Database, runs: Path) -> None:
        super().__init__(db)
        self.runs = runs

    def acquire(self, run: str, name: str = WHOLE_RUN, *, steal: bool = False) -> Lease | None:
        if self.is_held(run):
            return None
        with reporting_failures(self.runs.parent):
            try:
                with suppress(FileExistsError):
                    (self.runs / run).mkdir(parents=True)
                descriptor = os.open(self.runs / run / "lock", os.O_RDWR | os.O_CREAT, 0o666)
            except FileNotFoundError:  # its owner is deleting the run
                return None
        lease = None
        try:
            if _insisting(_try_lock, descriptor, fcntl.LOCK_EX):
                lease = super().acquire(run, name, steal=True)
        finally:
            if lease:
                _locks[lease.token] = descriptor
            else:
                os.close(descriptor)
        return lease

    def is_held(self, run: str, name: str = WHOLE_RUN) -> bool:
        lock = self.runs / run / "lock"
        with reporting_failures(self.runs.parent), suppress(FileNotFoundError), lock.open() as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
        return False

    def held_among(self, runs: Sequence[str]) -> set[str]:
        return set(filter(self.is_held, runs))

    def renew(self, leases: Sequence[Lease]) -> set[Lease]:
        """A file lock does not expire."""
        return set()

    def release(self, lease: Lease) -> None:
        run = lease.run
        try:
            with self.db.transaction(run, "SELECT 1 FROM runs WHERE id = ?", run) as exists:
                super().release(lease)
                if not exists:  # to lock a run that had just been deleted made its folder anew
                    shutil.rmtree(self.runs / run, ignore_errors=True)
        finally:
            if lease.token in _locks:
                os.close(_locks.pop(lease.token))


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _drop_inherited_locks() -> None:
    while _locks:
        os.close(_locks.popitem()[1])


os.register_at_fork(after_in_child=_drop_inherited_locks)
