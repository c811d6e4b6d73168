"""Ownership. A lease's token is checked in every write, so a former owner cannot write."""

import fcntl
import os
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from jitney.memory_store.db.database import Database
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
        # A renewal takes no lock, so the test and the change are one statement.
        sql = (
            "INSERT INTO leases (run, name, token, expires) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (run, name) DO UPDATE"
            " SET token = excluded.token, expires = excluded.expires"
            " WHERE ? OR leases.expires <= ? RETURNING 1"
        )
        with self.db.transaction(run):
            lease, now = Lease(run, name), self.db.now()
            rivals = f"FROM leases WHERE run = ? AND name {'=' if name else '<>'} ''"
            self.db.query(f"DELETE {rivals} AND (? OR expires <= ?)", run, steal and not name, now)
            if self.db.query(f"SELECT 1 {rivals} LIMIT 1", run):
                return None
            is_won = self.db.query(sql, run, name, lease.token, now + LEASE_SECONDS, steal, now)
            return lease if is_won else None

    def is_held(self, run: str, name: str = WHOLE_RUN) -> bool:
        """A run is held while any of its agents is."""
        sql = "SELECT 1 FROM leases WHERE run = ? AND ? IN ('', name) AND expires > ? LIMIT 1"
        return bool(self.db.query(sql, run, name, self.db.now()))

    def renew(self, lease: Lease) -> bool:
        """False if the lease has passed to another."""
        sql = "UPDATE leases SET expires = ? WHERE run = ? AND name = ? AND token = ? RETURNING 1"
        expires = self.db.now() + LEASE_SECONDS
        return bool(self.db.query(sql, expires, lease.run, lease.name, lease.token))

    def release(self, lease: Lease) -> None:
        sql = "DELETE FROM leases WHERE run = ? AND name = ? AND token = ?"
        self.db.query(sql, lease.run, lease.name, lease.token)


_locks: dict[str, int] = {}
"""The lock file's descriptor for each token that this process holds."""


class LocalLeases(Leases):
    """On one machine the kernel knows who is alive: a file lock ends when its process does."""

    def __init__(self, db: Database, runs: Path) -> None:
        super().__init__(db)
        self.runs = runs

    def acquire(self, run: str, name: str = WHOLE_RUN, *, steal: bool = False) -> Lease | None:
        with reporting_failures(self.runs.parent):
            (self.runs / run).mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.runs / run / "lock", os.O_RDWR | os.O_CREAT, 0o666)
        lease = None
        try:
            # `is_held` takes the lock for an instant, so one refusal proves nothing.
            if any(_try_lock(descriptor, fcntl.LOCK_EX, after) for after in (0, 0.005, 0.02)):
                lease = super().acquire(run, name, steal=True)
        finally:
            if lease:
                _locks[lease.token] = descriptor
            else:
                os.close(descriptor)
        return lease

    def is_held(self, run: str, name: str = WHOLE_RUN) -> bool:
        try:
            with (self.runs / run / "lock").open() as file:
                return not _try_lock(file.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def release(self, lease: Lease) -> None:
        try:
            super().release(lease)
        finally:
            if lease.token in _locks:
                os.close(_locks.pop(lease.token))


def _try_lock(descriptor: int, mode: int, after: float = 0) -> bool:
    time.sleep(after)
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _drop_inherited_locks() -> None:
    while _locks:
        os.close(_locks.popitem()[1])


os.register_at_fork(after_in_child=_drop_inherited_locks)
