"""The runs that are stored half-way in each sample, written against the public API alone.

`python tests/old_workflows.py STORE` starts a run that kills its own process in a fan-out.
"""

import asyncio
import os
import signal
import sys

from jitney import (
    Agent,
    Model,
    Price,
    Rejected,
    Runtime,
    ScriptedModel,
    ToolError,
    UsageError,
    workflow,
)

began = []
"""The steps that this process has started."""


class Declined(Exception):
    def __init__(self, code):
        super().__init__(f"declined with {code}")
        self.code = code


def fail(name):
    began.append(name)
    raise {
        "own": Declined(402),
        "usage": UsageError("wrong call"),
        "tool": ToolError("no such order"),
        "rejected": Rejected("by a nested run"),
    }[name]


async def after(seconds, name):
    began.append(name)
    await asyncio.sleep(seconds)
    return name


@workflow
async def caught(ctx):
    seen = []
    kinds = {"own": Declined, "usage": UsageError, "tool": ToolError, "rejected": Rejected}
    for name, kind in kinds.items():
        try:
            await ctx.step(name, fail, name)
        except kind as error:
            seen.append([str(error), getattr(error, "code", None)])
    await ctx.approve("go", "Go on?")
    return seen


@workflow
async def rejected(ctx):
    try:
        return await ctx.approve("first", "The first plan?")
    except Rejected as error:
        await ctx.step("replan", after, 0, "replan")
        return [str(error), await ctx.approve("second", "The second plan?")]


@workflow
async def timed_out(ctx):
    sent = []
    try:
        async with asyncio.timeout(0.5):
            for name, seconds in (("quick", 0), ("stuck", 60), ("never", 0)):
                sent.append(await ctx.step(name, after, seconds, name))
    except TimeoutError:
        sent.append("timed out")
    await ctx.approve("go", "Go on?")
    return sent


@workflow
async def raced(ctx):
    offers = [ctx.step("slow", after, 0.3, "slow"), ctx.step("fast", after, 0, "fast")]
    order = [await offer for offer in asyncio.as_completed([*map(asyncio.create_task, offers)])]
    await ctx.approve("go", "Go on?")
    return order


def fanning_out(*, kills):
    """A lead with six sub-agents, one at a time. The fourth may kill the process."""

    def fourth(_):
        return os.kill(os.getpid(), signal.SIGKILL) if kills else "Found."

    tasks = [{"name": f"part-{n}", "brief": f"Do part {n}"} for n in range(1, 7)]
    lead = [ScriptedModel.call("delegate", tasks=tasks), lambda request: request.results[0]]
    model = ScriptedModel({"lead": lead, "part-4": fourth, "*": ["Found."]})
    return model, Agent("survey", model=Model(model, price=Price(2, 10)))


def start(runtime):
    for target in (caught, timed_out, raced):
        runtime.run(target, id=target.name)
    run = runtime.run(rejected, id="rejected")
    run.reject(run.approvals[0].id, reason="Too dear").wait()


if __name__ == "__main__":
    Runtime(sys.argv[1]).run(fanning_out(kills=True)[1], "Survey", id="killed", max_parallel=1)
