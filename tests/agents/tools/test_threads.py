"""jitney's own tools share threads. The user's do not."""

import threading
from queue import SimpleQueue

from support import call, eventually

from jitney import Agent, ScriptedModel, tool
from jitney.agents.tools import threads


def test_a_spare_thread_is_used_again_until_it_has_been_idle_for_a_while(monkeypatch):
    monkeypatch.setattr(threads, "_idle", [])
    ran_on = SimpleQueue()
    for _ in range(2):
        threads.on_spare_thread(lambda: ran_on.put(threading.current_thread()))
        eventually(lambda: threads._idle)

    first = ran_on.get()
    assert ran_on.get() is first
    eventually(lambda: not first.is_alive(), 10)


def test_work_never_waits_for_other_work(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.0001)  # so threads end as work comes for them
    for _ in range(50):
        together = threading.Barrier(9, timeout=10)
        for _ in range(8):
            threads.on_spare_thread(together.wait)
        together.wait()
        assert not together.broken


def test_a_users_tool_finds_nothing_that_an_earlier_call_left_in_its_thread(runtime):
    local = threading.local()

    @tool
    def visit(name: str) -> str:
        before = getattr(local, "name", "nobody")
        local.name = name
        return before

    moves = [call("visit", name="ann"), call("visit", name="bob"), lambda r: r.results[0]]
    assert runtime.run(Agent(model=ScriptedModel(moves), tools=[visit]), "Go.").answer == "nobody"
