"""Applies that meet: of two workers of one run, and of two runs in one folder."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from postgres_server import shared
from support import SPEC

from jitney import Conflict
from jitney.agents.files.applier import Applier
from jitney.agents.files.disk import Disk
from jitney.agents.files.tree import Tree
from jitney.agents.files.user_files import UserFiles
from jitney.agents.files.workspace import Workspace
from jitney.errors import LeaseLost
from jitney.memory_store.run.edits import NEW_FILE, Edit, Signature, Version
from jitney.memory_store.run.leases import Leases
from jitney.memory_store.store import Store


@pytest.fixture(params=["folder", "postgres"])
def worker(request, tmp_path, root):
    """A record that writes under the lease of one agent, as under Temporal."""
    location = shared().clean_database() if request.param == "postgres" else str(tmp_path / "s")
    for path in "ab":
        (root / path).write_text("0")
    with closing(Store(location)) as store:
        for run in ("r", "other"):
            store.create(run, "agent", SPEC, {})
        yield lambda run, name: store.record(run, Leases(store.db).acquire(run, name, steal=True))


def apply(record, root, text, paths):
    sides = (Version(b"0", NEW_FILE), Version(text.encode(), NEW_FILE))
    applier = Applier(record, Tree(Workspace.on_disk(root), {}))
    return applier.apply(text, lambda: [Edit(path, *sides) for path in paths], Signature())


def after_first_write(monkeypatch, action):
    swap = Disk.swap

    def once(*given):
        monkeypatch.setattr(Disk, "swap", swap)
        made = swap(*given)
        action()
        return made

    monkeypatch.setattr(Disk, "swap", once)


@pytest.mark.parametrize("run", ["r", "other"])
def test_an_apply_waits_for_one_that_is_half_made(worker, root, monkeypatch, run):
    if run == "r":  # as in a bucket, which has no lock
        monkeypatch.setattr(UserFiles, "locked", lambda _: threading.Lock())
    rival = worker(run, "two")
    with ThreadPoolExecutor() as pool:
        second = []

        def meet():
            second.append(pool.submit(apply, rival, root, "2", "b"))
            wait(second, 0.3)

        after_first_write(monkeypatch, meet)
        assert apply(worker("r", "one"), root, "1", "ab") == ["a", "b"]
        with pytest.raises(Conflict):
            second[0].result()
    assert [(root / path).read_text() for path in "ab"] == ["1", "1"]


def test_what_a_lost_worker_left_half_made_is_finished_first(worker, root, monkeypatch):
    after_first_write(monkeypatch, lambda: worker("r", "one"))
    with pytest.raises(LeaseLost):
        apply(worker("r", "one"), root, "1", "ab")
    with pytest.raises(Conflict):
        apply(worker("r", "two"), root, "2", "b")
    assert [(root / path).read_text() for path in "ab"] == ["1", "1"]
    assert apply(worker("r", "one"), root, "1", "ab") == ["a", "b"]
