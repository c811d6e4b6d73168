"""Child runs and schedules through kills, on a folder, on PostgreSQL and under Temporal."""

import os
from collections import Counter
from functools import partial
from pathlib import Path

from support import eventually, store_of


def logged():
    return Counter(Path("log").read_text().splitlines())


def test_a_family_outlives_its_worker_and_pays_once(hosted):
    app, worker, runtime = hosted("family_app.py")
    run = runtime.submit(app["family"], id="p")
    eventually(lambda: logged()["hold"] and run.approvals and run.children[0].status == "done")
    assert run.status in ("queued", "running")
    worker.kill()
    worker.wait()
    Path("killed").touch()

    hosted.worker("family_app.py")
    assert run.wait(60).status == "waiting"
    assert run.approve("go", edit="approved").wait(60).answer == ["first", "approved", "held"]
    assert {line for line, count in logged().items() if count > 1} == {"hold"}
    assert run.unconfirmed_cost == runtime.get("p~holds~agent").unconfirmed_cost
    assert store_of(runtime).get("p").unconfirmed_tokens > 0


def test_three_workers_with_kills_around_a_firing_start_one_run_each_time(hosted):
    runtime = hosted.runtime
    store = store_of(runtime)
    runtime.schedule("n", hosted.app("family_app.py")["tick"], cron="@yearly")
    for moment in ("written", "committed", "never"):
        hosted.worker("family_app.py", env=os.environ | {"DIE_WHEN": moment})
    ids = ["n-19700101-000000", "n-19700101-000001"]
    for second, id in enumerate(ids):
        store.db.execute("UPDATE schedules SET due = ?", second)
        eventually(partial(store.find, id))
        assert runtime.get(id).wait(60).answer == id

    assert sorted(run.id for run in runtime.runs()) == ids
    assert logged() == {"killed when written": 1, "killed when committed": 1}
    assert runtime.schedules()[0].last_run == ids[-1]
