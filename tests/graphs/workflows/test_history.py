"""A later pass sees the values, errors, cancellations and timeouts of the first, in their order."""

import asyncio
import errno
import logging

import anyio
import pytest
import uvloop
from pydantic import BaseModel, ValidationError
from support import after, approved

from jitney import Agent, ScriptedModel, workflow


async def hang():
    await asyncio.Future()


def passes(runtime, body):
    """What `body` gives in a first pass, and in the one after an approval."""
    seen = []

    @workflow
    async def job(ctx):
        seen.append(await body(ctx))
        await ctx.approve("go", "Go on?")

    run = approved(runtime.run(job))
    assert run.status == "done", run.reason
    return seen


def test_a_caught_error_beside_an_approval_is_not_run_again(runtime):
    charges = []

    async def charge():
        charges.append(1)
        raise ValueError("card declined")

    @workflow
    async def order(ctx):
        paying = ctx.step("charge", charge)
        paid, _ = await asyncio.gather(paying, ctx.approve("ship", "Ship?"), return_exceptions=True)
        return str(paid)

    assert (approved(runtime.run(order)).answer, charges) == ("card declined", [1])


def test_branches_append_to_a_list_in_the_same_order(runtime):
    async def body(ctx):
        async def branch(name, seconds):
            names.append(await ctx.step(name, after, seconds, name))

        names = []
        await asyncio.gather(branch("slow", 0.2), branch("fast", 0))
        return await ctx.step("use", list, names)

    assert passes(runtime, body) == [["fast", "slow"]] * 2


def test_agents_race_with_the_same_winner(runtime):
    async def slow(_):
        return await after(0.3, "Slow.")

    agent = Agent(model=ScriptedModel({"slow": slow, "fast": ["Fast."]}))

    async def body(ctx):
        runs = [ctx.run(name, agent, "Go") for name in ("slow", "fast")]
        return [(await each).agent for each in asyncio.as_completed(runs)]

    assert passes(runtime, body) == [["fast", "slow"]] * 2


def test_work_that_a_timeout_skipped_stays_skipped_and_the_timeout_is_not_waited_out(runtime):
    started = []
    limits = [0.3, 3600]

    async def send(number):
        started.append(number)
        await (hang() if number == 2 else asyncio.sleep(0))

    async def body(ctx):
        try:
            async with asyncio.timeout(limits.pop(0)):
                for number in range(6):
                    await asyncio.gather(ctx.step(f"send{number}", send, number))
        except TimeoutError:
            return number

    first, second = passes(runtime, body)
    assert first == second and started == list(range(len(started))) and len(started) <= 3


@pytest.mark.parametrize("is_guarded", [True, False])
def test_a_deadline_that_had_passed_has_passed_in_each_pass(runtime, is_guarded):
    async def body(ctx):
        deadline = asyncio.get_running_loop().time() + 0.1
        seen = []
        for number, seconds in enumerate([0.2, 0, 0]):
            try:
                async with asyncio.timeout_at(deadline if number or is_guarded else None):
                    seen.append(await ctx.step(f"{number}", after, seconds, "in time"))
            except TimeoutError:
                seen.append("late")
        return seen

    assert passes(runtime, body) == [["late" if is_guarded else "in time", "late", "late"]] * 2


def test_a_librarys_timeout_that_looks_at_the_clock_is_seen_again(runtime):
    async def body(ctx):
        with anyio.move_on_after(0.05) as scope:
            await ctx.step("stuck", hang)
        return scope.cancelled_caught

    assert passes(runtime, body) == [True, True]


def test_branches_that_sleep_with_jitter_wake_in_the_same_order(runtime):
    draws = [[0.03, 0.01, 0.02], [0.011, 0.022, 0.033]]

    async def body(ctx):
        naps = [asyncio.sleep(seconds, number) for number, seconds in enumerate(draws.pop(0))]
        return [await each for each in asyncio.as_completed(naps)]

    assert passes(runtime, body) == [[1, 2, 0]] * 2


def test_a_timeout_that_cancels_nothing_is_seen_again(runtime):
    async def body(ctx):
        task = asyncio.create_task(ctx.step("slow", after, 0.3, "slow"))
        done, _ = await asyncio.wait([task], timeout=0.02)
        return len(done), await task

    assert passes(runtime, body) == [(0, "slow")] * 2


def test_timeouts_keep_their_keys_though_as_completed_starts_them_in_any_order(runtime):
    async def body(ctx):
        async def offer(number):
            try:
                seconds = 60 if number % 2 else 0
                return await asyncio.wait_for(
                    ctx.step(f"{number}", after, seconds, f"{number}"), 0.5
                )
            except TimeoutError:
                return f"{number} was late"

        return [await each for each in asyncio.as_completed([offer(n) for n in range(12)])]

    first, second = passes(runtime, body)
    assert first == second and "1 was late" in first


def test_a_branch_that_sleeps_keeps_its_place(runtime):
    async def body(ctx):
        async def late():
            await asyncio.sleep(0.1)
            names.append(await ctx.step("late", str, "late"))
            go_on.set()

        async def last():
            names.append(await ctx.step("last", go_on.wait))

        names = []
        go_on = asyncio.Event()
        await asyncio.gather(late(), last())
        return names

    assert passes(runtime, body) == [["late", True]] * 2


def test_a_cancel_comes_back_as_a_cancel_after_the_steps_own_cleanup(runtime):
    log = []

    async def slow():
        try:
            log.append("began")
            await hang()
        finally:
            await asyncio.sleep(0.01)
            log.append("cleaned")

    async def body(ctx):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(ctx.step("slow", slow))
            await ctx.step("first", after, 0.02, "first")
            task.cancel()
        return task.cancelled(), [*log]

    assert passes(runtime, body) == [(True, ["began", "cleaned"])] * 2


def test_a_step_that_outlives_its_cancel_gives_its_value_each_time(runtime):
    async def stubborn():
        try:
            await hang()
        except asyncio.CancelledError:
            return "partial"

    async def body(ctx):
        task = asyncio.create_task(ctx.step("stubborn", stubborn))
        await ctx.step("first", after, 0.02, "first")
        task.cancel()
        return await task

    assert passes(runtime, body) == ["partial"] * 2


class Order(BaseModel):
    count: int


def grouped():
    raise ExceptionGroup("several", [KeyError("key"), ValueError(3)])


@pytest.mark.parametrize(
    ("fail", "kind", "look"),
    [
        (lambda: open("/no/such/file"), FileNotFoundError, lambda e: (e.errno, e.filename, str(e))),  # noqa: SIM115
        (lambda: {}["key"], KeyError, lambda e: (type(e), e.args, str(e))),
        (lambda: b"\xff".decode(), UnicodeDecodeError, str),
        (grouped, ExceptionGroup, repr),
        (lambda: Order(count="x"), ValidationError, lambda e: [p["loc"] for p in e.errors()]),
    ],
)
def test_an_error_comes_back_as_it_was(runtime, fail, kind, look):
    async def body(ctx):
        with pytest.raises(kind) as raised:
            await ctx.step("fail", fail)
        return look(raised.value)

    first, second = passes(runtime, body)
    assert first == second


def test_an_error_of_a_class_that_each_pass_defines_is_caught_by_that_class(runtime):
    async def body(ctx):
        class Local(Exception):
            pass

        def fail():
            raise Local

        with pytest.raises(Local):
            await ctx.step("fail", fail)

    assert passes(runtime, body) == [None, None]


@pytest.mark.parametrize("is_grouped", [False, True])
def test_a_timeout_that_fails_the_run_is_tried_again(runtime, is_grouped):
    seconds = [60, 0]

    async def fetch():
        return await after(seconds[0], "fetched")

    @workflow
    async def job(ctx):
        try:
            async with asyncio.timeout((seconds[0] and 0.2) or None), asyncio.TaskGroup() as group:
                work = ctx.step("fetch", fetch)
                task = group.create_task(work) if is_grouped else asyncio.ensure_future(work)
                return await task
        finally:
            await ctx.step("tidy", int)

    assert "TimeoutError" in runtime.run(job, id="r").reason
    seconds.pop(0)
    assert runtime.run(job, id="r").answer == "fetched"


def test_the_log_names_a_branch_that_is_paused_in_its_sleep(runtime, caplog):
    seconds = [3600, 0]

    async def napper(ctx):
        await ctx.step("before", int)
        await asyncio.sleep(seconds.pop(0))
        return await ctx.step("after", str, "woke")

    @workflow
    async def job(ctx):
        return (await asyncio.gather(napper(ctx), ctx.approve("go", "Go on?")))[0]

    with caplog.at_level(logging.WARNING):
        assert approved(runtime.run(job)).answer == "woke"
    [line] = caplog.messages
    assert "napper" in line and "after 'before'" in line


def test_an_approval_that_the_workflow_gives_up_on_is_withdrawn(runtime):
    @workflow
    async def job(ctx):
        asking = asyncio.create_task(ctx.approve("first", "First?"))
        await ctx.step("work", after, 0.05, "work")
        asking.cancel()
        await asyncio.wait([asking])
        await ctx.approve("second", "Second?")

    assert [approval.question for approval in runtime.run(job).approvals] == ["Second?"]


def test_a_machine_that_runs_short_stops_the_run_and_is_no_error_of_the_step(runtime):
    faults = [OSError(errno.EMFILE, "Too many open files")]

    def work():
        if faults:
            raise faults.pop()
        return "worked"

    @workflow
    async def job(ctx):
        try:
            return await ctx.step("work", work)
        except OSError:
            return "gave up"

    run = runtime.run(job)
    assert (run.status, "Too many open files" in run.reason) == ("stopped", True)
    assert run.resume().wait().answer == "worked"


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_steps_run_on_the_callers_loop_which_is_left_as_it_was(runtime, new_loop):
    limits = [0.05, 3600]
    loops = []

    async def stuck():
        loops.append(asyncio.get_running_loop())
        await hang()

    @workflow
    async def job(ctx):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                task = asyncio.ensure_future(ctx.step("stuck", stuck))
                await ctx.step("begun", after, 0.01, "begun")
                timeout.reschedule(asyncio.get_running_loop().time() + limits.pop(0))
                await task
        await ctx.approve("go", "Go on?")

    async def main():
        loop = asyncio.get_running_loop()
        before = set(vars(loop))
        run = await runtime.arun(job)
        await (await run.approve(run.approvals[0].id)).wait()
        assert (run.status, loops, set(vars(loop))) == ("done", [loop], before)

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())


def fail():
    raise ValueError("declined")


def test_a_timeout_still_ends_work_in_flight_once_the_function_has_failed(runtime):
    @workflow
    async def job(ctx):
        await asyncio.gather(ctx.step("a", fail), asyncio.wait_for(ctx.step("b", hang), 0.2))

    assert "declined" in runtime.run(job).reason


def test_a_timeout_still_ends_work_in_flight_once_the_run_is_halted(runtime):
    agent = Agent(model=ScriptedModel(["Done."]))

    @workflow
    async def job(ctx):
        limited = [ctx.step("b", hang), ctx.run("a", agent, "Go")]
        await asyncio.wait([asyncio.create_task(asyncio.wait_for(each, 0.3)) for each in limited])

    assert runtime.run(job, max_tokens=1).status == "stopped"


def test_work_that_a_retry_does_afresh_gets_its_time_afresh(runtime):
    def review(_):
        if not tries:
            tries.append(1)
            raise ValueError
        return "Fine."

    async def report(status):
        return await after(60 if status == "failed" else 0, "report")

    tries = []
    agent = Agent(model=ScriptedModel(review))

    @workflow
    async def job(ctx):
        found = await ctx.run("review", agent, "Go", on_failure="keep")
        try:
            return await asyncio.wait_for(ctx.step("report", report, found.status), 0.5)
        except TimeoutError:
            return "timed out"

    run = runtime.run(job)
    assert [run.answer, run.retry().wait().answer] == ["timed out", "report"]


@pytest.mark.parametrize("seconds", [0, 1e-6, 0.02])
def test_a_branch_that_polls_does_not_put_the_pause_off(runtime, seconds):
    @workflow
    async def job(ctx):
        asking = asyncio.create_task(ctx.approve("go", "Go on?"))
        while not asking.done():
            await asyncio.sleep(seconds)

    assert runtime.run(job).status == "waiting"


def test_a_decision_that_comes_while_it_works_does_not_run_a_failed_step_twice(runtime):
    charges = []

    async def decide():
        while not (run := runtime.get("r")).approvals:
            await asyncio.sleep(0.01)
        run.approve(run.approvals[0].id)
        await asked.wait()

    @workflow
    async def job(ctx):
        deciding = asyncio.create_task(ctx.step("decide", decide))
        await ctx.approve("go", "Go on?")
        asked.set()
        await deciding
        await ctx.step("charge", lambda: charges.append(1) or fail())

    asked = asyncio.Event()
    assert (runtime.run(job, id="r").status, charges) == ("failed", [1])


def test_a_caught_error_stays_caught_when_another_branch_then_fails(runtime):
    charges = []
    outages = [ConnectionError()]

    async def ship():
        await asyncio.sleep(0.1)
        if outages:
            raise outages.pop()

    @workflow
    async def job(ctx):
        async def pay():
            with pytest.raises(ValueError):
                await ctx.step("charge", lambda: charges.append(1) or fail())

        await asyncio.gather(pay(), ctx.step("ship", ship))

    assert [runtime.run(job, id="r").status for _ in range(2)] == ["failed", "done"]
    assert charges == [1]


def test_as_completed_starts_its_coroutines_in_the_order_given(runtime):
    async def body(ctx):
        async def one(name):
            async with slots:
                return await ctx.step(name, str, name)

        slots = asyncio.Semaphore(1)
        return [await each for each in asyncio.as_completed([one(name) for name in "abcdefgh"])]

    assert passes(runtime, body) == [list("abcdefgh")] * 2
