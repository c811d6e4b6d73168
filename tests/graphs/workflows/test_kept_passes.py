"""A workflow with a long history stays ready in the process that paused it."""

import asyncio
from contextvars import ContextVar
from datetime import timedelta

import pytest
from support import eventually

from jitney import Runtime, workflow
from jitney.graphs.workflows import kept_passes

caller = ContextVar("caller", default="")


@pytest.fixture
def keeps_all(monkeypatch):
    monkeypatch.setattr(kept_passes, "LEAST_ENDINGS", 0)


def inbox(log, count=3):
    @workflow
    async def read(ctx):
        log.append("pass")
        try:
            return [await ctx.receive(f"{n}") for n in range(count)]
        finally:
            log.append("closed")

    return read


def test_signals_that_come_one_at_a_time_do_not_each_replay_the_history(runtime):
    log = []
    run = runtime.run(inbox(log, 80))
    for number in range(80):
        run.signal(f"{number}", number).wait()

    assert run.answer == list(range(80))
    assert log.count("pass") == log.count("closed") == kept_passes.LEAST_ENDINGS + 1


def test_a_pass_is_dropped_once_another_process_has_worked_on_the_run(keeps_all, runtime, tmp_path):
    ours = []
    theirs = []
    run = runtime.run(inbox(ours), id="r").signal("0", "a")
    with Runtime(tmp_path / "store") as other:
        other.run(inbox(theirs), id="r").signal("1", "b").signal("2", "c")

    assert run.wait().answer == ["a", "b", "c"]
    assert (ours, theirs) == (["pass", "closed"] * 2, ["pass", "closed"])


def test_new_code_gets_a_new_pass(keeps_all, runtime):
    runtime.run(inbox([], 3), id="r").signal("0", "a")
    assert runtime.run(inbox([], 1), id="r").answer == ["a"]


def test_a_pass_is_closed_when_its_time_is_up(keeps_all, runtime, monkeypatch):
    monkeypatch.setattr(kept_passes, "SECONDS", 0.3)
    log = []
    runtime.run(inbox(log))
    assert eventually(lambda: log == ["pass", "closed"], 10)


def test_a_function_that_has_had_its_deps_never_meets_closed_ones(keeps_all, tmp_path):
    def connect(_):
        connection = {"is_open": True}
        yield connection
        connection["is_open"] = False

    @workflow
    async def job(ctx):
        connection = ctx.deps
        await ctx.receive("go")
        return connection["is_open"]

    with Runtime(tmp_path, deps=connect) as runtime:
        assert runtime.run(job).signal("go").wait().answer is True


def test_a_step_has_the_context_variables_of_whoever_went_on(keeps_all, runtime):
    @workflow
    async def job(ctx):
        await ctx.receive("go")
        return await ctx.step("who", lambda: caller.get())

    async def main(name):
        caller.set(name)
        return await runtime.arun(job, id="r")

    asyncio.run(main("first"))
    runtime.get("r").signal("go")
    assert asyncio.run(main("second")).answer == "second"


@pytest.mark.parametrize(("day", "answer"), [(6, "signed"), (8, "late")])
def test_whichever_came_first_during_the_pause_wins(keeps_all, runtime, skip, day, answer):
    passes = []

    @workflow
    async def contract(ctx):
        passes.append(1)
        try:
            async with ctx.timeout("patience", timedelta(days=7)):
                return await ctx.receive("signed")
        except TimeoutError:
            return "late"

    run = runtime.run(contract)
    skip(days=day)
    run.signal("signed", "signed")
    skip(days=30)
    assert (run.wait().answer, passes) == (answer, [1])
