"""Random drafts, applied in a random order by processes that are killed. `DRAFT_SEEDS=200` tries
more."""

import multiprocessing
import os
import random
import signal
from dataclasses import replace

import postgres_server
import pytest
import random_drafts
from needs import program
from random_drafts import NEW_PATHS, PATHS, Dice, apply, files_of, gits_merge, snapshot
from support import SPEC

from jitney import Conflict
from jitney.agents.files.disk import Disk
from jitney.agents.files.draft import Draft
from jitney.memory_store.run.edits import Edit
from jitney.memory_store.store import Store
from jitney.orchestrator import undo

SEEDS = range(int(os.environ.get("DRAFT_SEEDS", 4)))


processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["jitney.orchestrator.undo", "psycopg", "pytest"])


def was_killed(*arguments):
    child = processes.Process(target=random_drafts.die_in, args=arguments)
    child.start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return child.exitcode != 0


@pytest.mark.parametrize("seed", SEEDS)
def test_drafts_merge_as_git_does_and_a_rollback_restores_every_byte(seed, root, tmp_path):
    program("git")
    dice = Dice(random.Random(seed))
    location = postgres_server.shared().new_database() if seed % 4 == 3 else f"{tmp_path}/store"
    for path in PATHS:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(dice.file(path).data)
    original = snapshot(root)
    store = Store(location)
    store.create("r", "agent", replace(SPEC, access=replace(SPEC.access, dir=str(root))), {})
    record = store.record("r")
    record.scope.update_run(status="done")

    drafts = {}
    for name in "stuvwxyz":
        draft = Draft(Disk(root), record.drafts.of(name), name)
        ours = drafts[name] = {}
        for path in dice.random.choices(PATHS * 2 + NEW_PATHS, k=3):
            ours[path] = dice.changed(path, old := draft.version(path))
            draft.record([Edit(path, old, ours[path])])
    assert snapshot(root) == original

    expected = files_of(original)
    kills = 0
    for name in dice.random.sample(list(drafts), len(drafts)):
        merged = {
            path: gits_merge(tmp_path, original.get(path), ours, expected.get(path))
            for path, ours in drafts[name].items()
        }
        if conflicts := sorted(path for path in merged if merged[path] is Conflict):
            with pytest.raises(Conflict) as caught:
                apply(store, root, name)
            assert caught.value.paths == conflicts
        else:
            kills += sum(was_killed(location, root, name, dice.random.randrange(6)) for _ in "12")
            changed = sorted(path for path in merged if merged[path] != expected.get(path))
            assert apply(store, root, name) == changed
            expected = files_of(expected | merged)
        assert files_of(snapshot(root)) == expected
    assert kills

    was_killed(location, root, "", dice.random.randrange(6))
    record.scope.delete("leases", "TRUE")  # as when that of the dead process has run out
    undo.rollback(store, "r")
    assert snapshot(root) == original
    store.close()
