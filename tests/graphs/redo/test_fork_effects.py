"""The effects that a fork must not have twice."""

import asyncio
import threading

import pytest
from support import call, eventually, store_of

from jitney import Agent, ScriptedModel, ToolContext, tool, workflow


def test_a_step_that_failed_keeps_its_key_in_every_copy_until_it_has_a_result(runtime):
    keys = []

    def pay(context: ToolContext):
        keys.append(context.idempotency_key)
        if len(keys) < 3:
            raise ConnectionError("The reply was lost.")

    @workflow
    async def job(ctx):
        await ctx.step("pay", pay)

    copy = runtime.run(job).fork().resume().wait().fork(key="pay").resume().wait()
    assert copy.status == "done" and keys == [keys[0]] * 3
    copy.fork(key="pay").resume().wait()
    copy.retry("pay").wait()
    assert len(set(keys)) == 3


def test_a_step_in_flight_keeps_its_key(runtime):
    keys = []

    async def pay(context: ToolContext):
        keys.append(context.idempotency_key)
        while len(keys) < 2:
            await asyncio.sleep(0.02)

    @workflow
    async def job(ctx):
        await ctx.step("pay", pay)

    source = runtime.submit(job, id="source")
    running = threading.Thread(target=lambda: runtime.run(job, id="source"))
    running.start()
    eventually(lambda: source.agents)
    runtime.run(job, id=source.fork().id)
    running.join()
    assert keys == [keys[0]] * 2


@pytest.mark.parametrize("draft", [False, True])
@pytest.mark.parametrize("is_rolled_back", [False, True])
def test_a_retry_in_a_copy_makes_no_edit_twice(runtime, workspace, draft, is_rolled_back):
    (listed := workspace / "list.txt").write_text("end\n")
    edit = call("edit", path="list.txt", old="end\n", new="new\nend\n")
    model = ScriptedModel([call("read", path="list.txt"), edit, "Done."])

    @workflow
    async def job(ctx):
        finding = await ctx.run("add", Agent(model=model, draft=draft), "Add.")
        if draft:
            await ctx.apply("apply", finding)

    source = runtime.run(job, dir=workspace, allow=["write"])
    copy = source.fork()
    if is_rolled_back:
        source.rollback()
    source.delete()
    assert copy.retry("add").wait().status == "done"
    assert listed.read_text() == "new\nend\n"


def test_a_step_that_a_cancel_cut_short_at_once_keeps_its_key_and_the_next_does_not(runtime):
    keys = []

    async def pay(context: ToolContext):
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            await asyncio.to_thread(runtime.get("source").cancel)
            await asyncio.Event().wait()

    @workflow
    async def job(ctx):
        await ctx.step("pay", pay)
        await ctx.step("pay again", pay)

    source = runtime.run(job, id="source")
    assert source.status == "cancelled"
    assert source.fork().fork().resume().wait().status == source.resume().wait().status == "done"
    assert keys[0] == keys[1] == keys[3] and len(set(keys)) == 3
    source.replay(job)


def test_a_step_keeps_its_key_from_its_first_moment(runtime):
    keys = []

    def pay(context: ToolContext):
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            runtime.get("source").fork(id="copy")

    @workflow
    async def job(ctx):
        await ctx.step("pay", pay)

    runtime.run(job, id="source")
    assert runtime.run(job, id="copy").status == "done" and keys == [keys[0]] * 2


@pytest.mark.parametrize("move", [call("pay"), call("python", code="pay()")], ids=["call", "code"])
def test_an_idempotent_tool_in_flight_keeps_its_key(runtime, move):
    keys = []

    @tool(idempotent=True)
    def pay(context: ToolContext):
        """Pay."""
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            runtime.get("source").fork(id="copy")

    agent = Agent(model=ScriptedModel([move, move, "Paid."]), tools=[pay])
    runtime.run(agent, "Go.", id="source")
    assert runtime.run(agent, "Go.", id="copy").answer == "Paid."
    assert keys[0] == keys[2] and len(set(keys)) == 3


def test_a_cancel_that_has_yet_to_take_effect_is_copied(anywhere):
    @tool(approval=True)
    def pay():
        """Pay."""

    @workflow
    async def job(ctx):
        agent = Agent(model=ScriptedModel([call("pay"), "Paid."]), tools=[pay])
        return (await ctx.run("pay", agent, "Go.")).cause

    source = anywhere.run(job)
    store_of(anywhere).record(source.id).steering.cancel("pay")
    assert source.fork().resume().wait().answer == "it was cancelled"
    assert source.fork(agent="pay", turn=1).resume().wait().status == "waiting"
