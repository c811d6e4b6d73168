"""Deleting the runs that ended long ago."""

from jitney.memory_store.family import SEPARATOR
from jitney.memory_store.store import Store

# A run that is stopped has not ended: it waits for a higher cap, or for somebody to resume it.
# A family goes as one, once all of it is old and at rest.
_ENDED = (
    "SELECT id FROM runs WHERE status IN ('cancelled', 'done', 'failed') AND updated < ?"
    " AND parent IS NULL AND NOT EXISTS (SELECT 1 FROM runs AS child"
    f" WHERE child.id > runs.id || '{SEPARATOR}' AND child.id < runs.id || '{SEPARATOR * 2}'"
    " AND (child.status IN ('queued', 'running', 'waiting') OR child.updated >= ?))"
)


def ended_before(store: Store, moment: float) -> list[str]:
    """The ids of the runs that have ended, and have had no event since then."""
    store.check_exists()
    return [row["id"] for row in store.db.query(f"{_ENDED} ORDER BY updated", moment, moment)]


def prune(store: Store, moment: float) -> list[str]:
    """Delete the runs that ended before then, free their space, and return their ids."""
    deleted = [id for id in ended_before(store, moment) if _delete_if_ended(store, id, moment)]
    store.db.compact()
    return deleted


def _delete_if_ended(store: Store, id: str, moment: float) -> bool:
    if not (lease := store.leases.acquire(id)):
        return False
    try:
        # It may have been resumed since it was listed.
        with store.db.transaction(id, f"{_ENDED} AND id = ?", moment, moment, id) as ended:
            if ended:
                store.delete(store.record(id, lease))
        return bool(ended)
    finally:
        store.leases.release(lease)
