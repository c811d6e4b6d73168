"""Timers, signals, questions and graphs outlive a SIGKILL, wherever the run is hosted."""

import asyncio
from collections import Counter
from pathlib import Path

from support import eventually, store_of

from jitney.memory_store.codec import digest


def kill(worker):
    worker.kill()
    worker.wait()
    Path("killed").touch()


def take_over(runtime, app, until):
    async def work():
        working = asyncio.create_task(runtime.awork([*app.values()]))
        try:
            await asyncio.to_thread(eventually, until)
        finally:
            working.cancel()
            await asyncio.wait([working])

    asyncio.run(work())


def logged():
    return Counter(Path("log").read_text().splitlines())


def test_waits_outlive_a_killed_worker(hosted):
    app, worker, runtime = hosted("waiting_app.py")
    busy = runtime.submit(app["busy"])
    idle = runtime.submit(app["idle"])
    asking = runtime.submit(app["asker"], "Go", allow=["ask"])
    history = store_of(runtime).record(busy.id).history
    eventually(lambda: idle.status == asking.status == "waiting" and "hold" in logged())
    nap = eventually(lambda: history.read().starts.get(digest("nap")))
    kill(worker)
    busy.signal("signed", "early")
    idle.signal("signed", {"by": "legal"})
    asking.reply(asking.approvals[0].id, "Spain")

    take_over(runtime, app, lambda: {run.status for run in (busy, idle, asking)} == {"done"})
    assert busy.answer == ["early", "too late", None, None]
    assert idle.answer == [{"by": "legal"}, "too late", True]
    assert asking.answer == "Spain"
    assert history.read().starts[digest("nap")] == nap
    assert logged() == {"hold": 2, "before": 1, "turn 1": 1, "turn 2": 1}


def test_graphs_outlive_a_killed_worker(hosted):
    app, worker, runtime = hosted("graphs_app.py")
    stepping = runtime.submit(app["stepping"])
    asking = runtime.submit(app["asking"])
    runs = [stepping, asking, delegating := runtime.submit(app["delegating"], "Go")]
    eventually(lambda: asking.status == "waiting" and {"hold step", "hold brief"} <= {*logged()})
    kill(worker)

    def reply_until_done():
        for run in runs:
            for question in run.approvals:
                run.reply(question.id, "Spain")
        return {run.status for run in runs} == {"done"}

    take_over(runtime, app, reply_until_done)
    assert (stepping.answer, asking.answer) == ("re: step in Spain", "re: question in Spain")
    assert delegating.findings[0].text == "re: brief in Spain\n"
    assert [(run.cost, run.unconfirmed_cost) for run in runs] == [(1, 0)] * 3
    assert logged() == {"step": 1, "question": 1, "brief": 1, "hold step": 2, "hold brief": 2}
