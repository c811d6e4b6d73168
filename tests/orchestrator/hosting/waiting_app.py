"""Runs that sleep, wait for a signal and ask, for a worker that is to be killed."""

import asyncio
import time
from pathlib import Path

from jitney import Agent, ScriptedModel, workflow


def log(line):
    with open("log", "a") as file:
        file.write(f"{line}\n")


async def hold() -> None:
    log("hold")
    while not Path("killed").exists():
        await asyncio.sleep(0.02)


async def within(ctx, key, seconds, work):
    try:
        async with ctx.timeout(key, seconds):
            return await work
    except TimeoutError:
        return "too late"


@workflow
async def busy(ctx):
    """Its worker dies in the middle of a pass."""
    return await asyncio.gather(
        within(ctx, "week", 604_800, ctx.receive("signed")),
        within(ctx, "moment", 2, ctx.approve("publish", "Publish?")),
        ctx.sleep("nap", 2),
        ctx.step("hold", hold),
    )


@workflow
async def idle(ctx):
    """It has no worker when its worker dies, and then needs one only as its timers fire."""
    await ctx.step("before", log, "before")
    signed = await within(ctx, "week", 604_800, ctx.receive("signed"))
    began = await ctx.step("began", time.time)
    await ctx.sleep("nap", 0.5)
    approved = await within(ctx, "moment", 0.5, ctx.approve("publish", "Publish?"))
    return [signed, approved, time.time() >= began + 1]


def play(request):
    log(f"turn {request.turn}")
    return request.results[0] if request.results else ScriptedModel.call("ask", question="Where?")


asker = Agent("asker", model=ScriptedModel(play))
