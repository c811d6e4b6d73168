"""Sleeps, timeouts and signals, which hold no process while they wait."""

import asyncio
import re
import time
from datetime import UTC, datetime, timedelta

import pytest
from support import call, eventually, store_of

from jitney import Agent, ScriptedModel, UsageError, tool, workflow

WEEK = timedelta(days=7)


def work(runtime):
    runtime.work(until_idle=True)


def wake_at(runtime, run):
    return store_of(runtime).get(run.id).wake_at


@workflow
async def contract(ctx):
    try:
        async with ctx.timeout("patience", WEEK):
            return await ctx.receive("signed")
    except TimeoutError:
        await ctx.approve("escalate", "Escalate?")
        return "escalated"


@pytest.mark.parametrize("when", [lambda: 604_800, lambda: WEEK, lambda: datetime.now(UTC) + WEEK])
def test_a_sleeping_run_is_queued_until_the_time_that_it_first_set(runtime, skip, when):
    passes = []

    @workflow
    async def nap(ctx):
        passes.append(1)
        await ctx.sleep("nap", when())
        return "woke"

    run = runtime.submit(nap)
    work(runtime)
    first = wake_at(runtime, run)
    assert first == pytest.approx(time.time() + 604_800, abs=30)
    assert (run.status, run.reason[:15]) == ("queued", "It sleeps until")

    skip(days=6)
    work(runtime)
    assert len(passes) == 1
    run.resume()
    work(runtime)
    assert (len(passes), wake_at(runtime, run)) == (2, first)

    skip(days=1)
    work(runtime)
    assert (run.answer, wake_at(runtime, run)) == ("woke", None)


def test_run_sits_through_a_sleep(runtime):
    @workflow
    async def nap(ctx):
        began = await ctx.step("began", time.time)
        await ctx.sleep("nap", 0.4)
        await ctx.sleep("none", datetime(2001, 1, 1))
        return time.time() - began

    run = runtime.run(nap)
    assert run.answer >= 0.4


def test_a_cancel_and_a_deadline_reach_a_sleeping_run(runtime, skip):
    @workflow
    async def nap(ctx):
        await ctx.sleep("nap", WEEK)

    cancelled = runtime.submit(nap)
    late = runtime.submit(nap, deadline=3600)
    work(runtime)
    assert cancelled.cancel().status == "cancelled"
    skip(hours=2)
    work(runtime)
    assert (late.status, "deadline" in late.reason) == ("stopped", True)
    skip(days=8)
    work(runtime)
    assert cancelled.status == "cancelled"


def test_timers_that_came_due_unseen_fire_in_the_order_of_their_times(runtime, skip):
    @workflow
    async def naps(ctx):
        woke = []

        async def nap(hours):
            await ctx.sleep(f"nap {hours}", timedelta(hours=hours))
            woke.append(hours)

        await asyncio.gather(*map(nap, [3, 1, 2]))
        return woke

    run = runtime.submit(naps)
    work(runtime)
    skip(days=1)
    work(runtime)
    assert run.answer == [1, 2, 3]


@pytest.mark.parametrize(("day", "answer"), [(6, {"by": "legal"}), (8, "escalated")])
def test_whichever_came_first_wins_however_late_a_worker_looks(runtime, skip, day, answer):
    run = runtime.submit(contract)
    work(runtime)
    assert (run.status, run.approvals) == ("waiting", [])
    assert "the signal 'signed', until" in run.reason
    skip(days=day)
    run.signal("signed", {"by": "legal"})
    skip(days=30)
    work(runtime)
    if run.approvals:
        run.approve("escalate")
        work(runtime)
    assert run.answer == answer


@pytest.mark.parametrize("is_decided_in_time", [True, False])
def test_a_timeout_withdraws_an_approval_that_was_not_decided(runtime, skip, is_decided_in_time):
    @workflow
    async def publish(ctx):
        try:
            async with ctx.timeout("patience", WEEK):
                return await ctx.approve("publish", "Publish?")
        except TimeoutError:
            await ctx.sleep("cool off", WEEK)

    run = runtime.submit(publish)
    work(runtime)
    assert (run.status, [each.key for each in run.approvals]) == ("waiting", ["publish"])
    if is_decided_in_time:
        run.approve("publish", edit="yes")
    skip(days=8)
    work(runtime)
    assert run.approvals == []
    assert run.answer == "yes" if is_decided_in_time else run.status == "queued"
    with pytest.raises(UsageError, match="not waiting for an approval 'publish'"):
        run.approve("publish")


def test_a_timeout_withdraws_what_an_agent_below_it_has_asked(runtime, skip):
    @tool(approval=True)
    def pay() -> None:
        raise AssertionError

    @workflow
    async def payment(ctx):
        try:
            async with ctx.timeout("patience", WEEK):
                await ctx.run("pay", Agent(model=ScriptedModel([call("pay")]), tools=[pay]), "Go")
        except TimeoutError:
            await ctx.receive("next")

    run = runtime.submit(payment)
    work(runtime)
    assert [each.tool for each in run.approvals] == ["pay"]
    skip(days=8)
    work(runtime)
    assert (run.approvals, run.reason) == ([], "It waits for the signal 'next'.")


def test_a_timeout_cuts_work_short_and_is_no_cause_to_pause(runtime):
    passes = []

    @workflow
    async def hurried(ctx):
        passes.append(1)
        async with ctx.timeout("ample", WEEK):
            await asyncio.sleep(0.15)
        with pytest.raises(TimeoutError):
            async with ctx.timeout("short", 0.1):
                await ctx.step("slow", asyncio.sleep, 3600)
        return len(passes)

    assert runtime.run(hurried).answer == 1


@pytest.mark.parametrize("cause", ["timeout", "error"])
def test_a_block_that_failed_the_run_gets_its_time_again(runtime, skip, cause):
    errors = [ValueError()] * (cause == "error")

    def check():
        if errors:
            raise errors.pop()

    @workflow
    async def strict(ctx):
        async with ctx.timeout("patience", WEEK):
            await ctx.step("check", check)
            return await ctx.receive("signed")

    run = runtime.submit(strict)
    work(runtime)
    skip(days=8)
    work(runtime)
    assert run.status == "failed" and f"({__file__}:" in run.reason
    assert run.reason.startswith("TimeoutError: The time of 'patience'") == (cause == "timeout")
    run.resume()
    work(runtime)
    assert wake_at(runtime, run) == pytest.approx(time.time() + 604_800, abs=30)
    run.signal("signed", 1)
    work(runtime)
    assert run.answer == 1


def test_an_early_signal_is_kept_and_the_same_one_twice_is_one(runtime):
    run = runtime.submit(contract)
    run.signal("signed", {"a": 1, "b": 2}).signal("signed", {"b": 2, "a": 1})
    with pytest.raises(UsageError, match="already, with another value"):
        run.signal("signed", "forged")
    work(runtime)
    assert run.answer == {"a": 1, "b": 2}
    assert run.signal("signed", {"a": 1, "b": 2}).status == "done"
    assert [event.data for event in run.events() if event.kind == "signal"] == [{"key": "signed"}]


def test_a_signal_reaches_a_branch_while_another_is_at_work(runtime):
    @workflow
    async def both(ctx):
        received = asyncio.Event()

        async def receive():
            await ctx.receive("go")
            received.set()

        async def send():
            await asyncio.to_thread(eventually, store_of(runtime).record("r").signals.awaited)
            runtime.get("r").signal("go")
            await received.wait()

        await asyncio.gather(receive(), ctx.step("send", send))

    assert runtime.run(both, id="r").status == "done"


def test_a_wrong_signal_changes_nothing(runtime):
    run = runtime.run(contract)
    agents = runtime.run(Agent(model=ScriptedModel(["Done."])), "Go")
    before = list(run.events())
    with pytest.raises(UsageError, match="must be JSON"):
        run.signal("signed", object())
    with pytest.raises(UsageError, match="up to 10 MB"):
        run.signal("signed", "x" * 10_000_001)
    with pytest.raises(UsageError, match="key is text"):
        run.signal("", 1)
    with pytest.raises(UsageError, match="takes no signals"):
        agents.signal("signed")
    with pytest.raises(UsageError, match="is a signal, not a question"):
        run.reply("signed", "yes")
    assert list(run.events()) == before
    assert run.signal("another").status == "waiting"
    assert run.signal("signed", "é\0").wait().answer == "é\0"
    with pytest.raises(UsageError, match="is done"):
        run.signal("late")


@pytest.mark.parametrize("when", ["1h", None, float("inf"), float("nan"), 10**400, 1e10])
def test_a_wrong_time_names_the_timer(runtime, when):
    @workflow
    async def nap(ctx):
        await ctx.sleep("nap", when)

    assert re.search("'nap' (takes|is a number of) seconds", runtime.run(nap).reason)


def test_the_command_signals_and_a_signal_moves_with_its_run(runtime, cli):
    run = runtime.run(contract, id="c").signal("early", 1)
    assert "jitney signal c signed JSON" in cli("wait", "c", "--store", "store").stderr
    cli("export", "c", "--store", "store")
    run.delete()
    cli("import", "c", "--store", "store")
    assert run.resume().wait().status == "waiting"
    assert "VALUE takes JSON" in cli("signal", "c", "signed", "yes", "--store", "store").stderr
    assert "another value" in cli("signal", "c", "early", "2", "--store", "store").stderr
    assert "'singed' is stored, but" in cli("signal", "c", "singed", "--store", "store").stderr
    awaited = cli("signal", "c", "signed", '{"n": 1}', "--store", "store")
    assert awaited.returncode == 0 and "stored, but" not in awaited.stderr
    assert run.wait().answer == {"n": 1}
