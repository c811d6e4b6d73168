"""A workflow's function runs on a loop of its own, and all else on the host's."""

import asyncio
import itertools
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar

import pytest
from support import after, approved

from jitney import Runtime, workflow

request = ContextVar("request", default="none")


async def connect():
    with socket.create_server(("127.0.0.1", 0)) as server:
        await asyncio.open_connection(*server.getsockname())


async def in_a_pool():
    with ThreadPoolExecutor() as pool:
        await asyncio.wrap_future(pool.submit(time.sleep, 0.2))


HOSTS = {
    "thread": lambda: asyncio.to_thread(int),
    "pool": in_a_pool,
    "socket": connect,
    "process": lambda: asyncio.create_subprocess_exec(sys.executable, stdin=subprocess.DEVNULL),
    "nothing": lambda: asyncio.Event().wait(),
}


@pytest.mark.parametrize("name", HOSTS)
def test_awaiting_what_is_the_hosts_fails_the_run_whatever_it_catches(runtime, name):
    steps = []

    @workflow
    async def job(ctx):
        with suppress(Exception):
            await HOSTS[name]()
        await ctx.step("next", steps.append, 1)

    run = runtime.run(job)
    assert (run.status, steps) == ("failed", [])
    assert "call it with ctx.step" in run.reason


def test_a_future_of_the_hosts_is_refused_in_the_function_and_awaited_in_a_step(tmp_path):
    async def take(future):
        return await future

    @workflow
    async def direct(ctx):
        return await ctx.deps

    @workflow
    async def stepped(ctx):
        return await ctx.step("take", take, ctx.deps)

    def deps(_):
        return asyncio.create_task(after(0.05, "fetched"))

    with Runtime(tmp_path, deps=deps) as runtime:
        assert "call it with ctx.step" in runtime.run(direct).reason
        assert runtime.run(stepped).answer == "fetched"


def test_a_step_may_not_wake_the_function_as_a_later_pass_would_not_run_it(runtime):
    @workflow
    async def job(ctx):
        async def ring():
            rung.set()

        rung = asyncio.Event()
        await asyncio.gather(rung.wait(), ctx.step("ring", ring))

    assert "an event, a lock or a queue" in runtime.run(job).reason


def test_locks_and_queues_order_the_branches_alike_in_each_pass(runtime):
    seen = []

    @workflow
    async def job(ctx):
        async def work():
            while not queue.empty():
                number = queue.get_nowait()
                name = await ctx.step(f"{number}", after, 0.01 * (number % 3), f"{number}")
                async with lock:
                    names.append(await ctx.step(f"log {name}", str, name))

        names = []
        queue = asyncio.Queue()
        lock = asyncio.Lock()
        for number in range(9):
            queue.put_nowait(number)
        await asyncio.gather(work(), work(), work())
        seen.append(names)
        await ctx.approve("go", "Go on?")

    assert approved(runtime.run(job)).status == "done"
    assert seen[0] == seen[1] and sorted(seen[0]) == [*"012345678"]


def test_a_long_computation_that_yields_is_not_taken_for_idle(runtime, caplog):
    @workflow
    async def job(ctx):
        async with asyncio.timeout(600):
            for _ in range(50_000):
                await asyncio.sleep(0)
        await ctx.step("after", int)
        await ctx.approve("go", "Go on?")

    assert (approved(runtime.run(job)).status, caplog.messages) == ("done", [])


def test_short_sleeps_beside_a_wait_end_before_the_pause(runtime):
    @workflow
    async def job(ctx):
        first = asyncio.create_task(ctx.approve("first", "First?"))
        await asyncio.sleep(0.1)
        await asyncio.sleep(0.01)
        await asyncio.gather(first, ctx.approve("second", "Second?"))

    assert [each.key for each in runtime.run(job).approvals] == ["first", "second"]


def test_a_heartbeat_beside_a_wait_does_not_put_the_pause_off_for_ever(runtime):
    @workflow
    async def job(ctx):
        async def beat():
            for number in itertools.count():
                await asyncio.sleep(0.01)
                await ctx.step(f"beat {number}", int)

        await asyncio.gather(beat(), ctx.approve("go", "Go on?"))

    assert runtime.run(job).status == "waiting"


def test_context_variables_reach_steps_from_the_caller_and_from_the_function(runtime):
    @workflow
    async def job(ctx):
        given = await ctx.step("given", lambda: request.get())
        request.set("inner")
        return [given, await ctx.step("set", lambda: request.get())]

    token = request.set("outer")
    assert runtime.run(job).answer == ["outer", "inner"]
    assert request.get() == "outer"
    request.reset(token)


def test_the_hosts_task_factory_makes_the_steps_and_not_the_branches(runtime):
    made = []
    orders = []

    def factory(loop, coroutine):
        made.append(asyncio.Task(coroutine, loop=loop))
        return made[-1]

    async def is_the_hosts():
        return asyncio.current_task() in made

    @workflow
    async def job(ctx):
        tasks = {asyncio.create_task(ctx.step(f"{n}", str, n)) for n in range(20)}
        done, _ = await asyncio.wait(tasks)
        orders.append([task.result() for task in done])
        await ctx.approve("go", "Go on?")
        return [asyncio.current_task() in made, await ctx.step("look", is_the_hosts)]

    async def main():
        asyncio.get_running_loop().set_task_factory(factory)
        run = await runtime.arun(job)
        return (await (await run.approve("go")).wait()).answer

    assert asyncio.run(main()) == [False, True]
    assert orders[0] == orders[1]
