"""Removing what runs leave behind: in the store, and in this machine's cache. It all blocks."""

import os
from contextlib import suppress

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from jitney.agents.files import object_cache
from jitney.agents.files.bucket import is_bucket
from jitney.agents.files.object_cache import ObjectCache
from jitney.agents.files.stored import stored_key
from jitney.agents.search.scope import indexed_place
from jitney.errors import RunBusy, UsageError
from jitney.memory_store import search_index
from jitney.memory_store.codec import Damaged
from jitney.memory_store.family import root_of
from jitney.memory_store.location import cache_folder
from jitney.memory_store.schedules import Schedules
from jitney.memory_store.store import Store
from jitney.memory_store.tenants import check_tenant
from jitney.orchestrator import control

STOP_SECONDS = 30.0
"""How long a cancelled run gets to stop. A dead owner's lease runs out well within it."""


def delete(store: Store, id: str) -> list[str]:
    """Delete a run and its children, and all that this machine has cached only for them.

    Returns their ids.
    """
    run = store.get(id)
    if run.parent:
        raise UsageError(f"Run {id} is a child, and goes with its parent. Delete {root_of(id)}.")
    children = store.record(id).children
    ids = [each.id for each in children.descendants()]
    if held := store.leases.held_among(ids):
        raise RunBusy(f"A live process holds run {min(held)}. Wait for it, or cancel {id} first.")
    family = [run, *children.states(ids)]
    control.delete(store, id)
    for each in family:
        search_index.forget(cache_folder(store.location) / "search", stored_key(f"{each.id}/"))
    try:
        dirs = {each.spec.access.dir for each in family}
        if unused := {dir for dir in dirs if dir and not store.has_workspace(dir)}:
            _forget_workspaces(store, {*unused})
    except Damaged:  # a workspace is not known
        sweep(store)
    store.db.erase()
    return [id, *ids]


def purge(store: Store, tenant: str) -> list[str]:
    """Remove all that a tenant has but its budget and spending. Returns the ids of its runs.

    A run's row goes after all that is found through it, so a purge that was killed can be repeated.
    """
    check_tenant(tenant)
    store.check_exists()
    Schedules(store.db).remove_all(tenant)  # first, so that they start no more
    ids: list[str] = []
    while runs := store.runs(tenant=tenant):
        for run in runs:  # all at once, so that none goes on spending while another stops
            with suppress(UsageError):  # it has been deleted since
                control.cancel(store, run.id)
        _forget_workspaces(store, {run.spec.access.dir for run in runs})
        for run in runs:
            _delete_once_stopped(store, run.id)
            ids.append(run.id)
        # A search that was in flight may have begun an index anew.
        _forget_workspaces(store, {run.spec.access.dir for run in runs})
    store.delete_shared(tenant)
    sweep(store)
    store.db.scrub()
    return ids


def sweep(store: Store) -> None:
    """Remove what this machine keeps for runs, memories and workspaces that are gone."""
    cache = cache_folder(store.location)

    def is_gone(key: str) -> bool:
        workspace, owner = indexed_place(key)
        if not workspace:
            return not store.has_owner(owner)
        is_there = is_bucket(workspace) or os.path.isdir(workspace)
        return not (is_there and store.has_workspace(workspace))

    search_index.forget_if(cache / "search", is_gone)
    object_cache.sweep(cache, store.has_owner)
    store.sweep_folders()


def _forget_workspaces(store: Store, dirs: set[str | None]) -> None:
    cache = cache_folder(store.location)
    search_index.forget_if(cache / "search", lambda key: (indexed_place(key)[0] or "") in dirs)
    for url in filter(is_bucket, dirs):
        ObjectCache(cache, str(url)).clear()


def _delete_once_stopped(store: Store, id: str) -> None:
    try:
        for attempt in Retrying(
            retry=retry_if_exception_type(RunBusy),
            wait=wait_fixed(0.1),
            stop=stop_after_delay(STOP_SECONDS),
            reraise=True,
        ):
            with attempt:
                control.cancel(store, id)
                control.delete(store, id)
    except RunBusy:
        raise RunBusy(
            f"The process that holds run {id} has not stopped in {STOP_SECONDS:g} s. "
            "End it, then purge again."
        ) from None
    except UsageError:
        if store.find(id):  # else another process has deleted it
            raise
