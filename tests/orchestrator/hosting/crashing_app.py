"""Agents and workflows that kill their own process, at the point named by $DIE_AT."""

import asyncio
import os
import signal
import time
from pathlib import Path

from jitney import Agent, Compression, Runtime, ScriptedModel, ToolContext, tool, workflow

call = ScriptedModel.call


def passing(point):
    """Log a point, and die there if that is asked for."""
    with open("log", "a") as log:
        log.write(f"{point}\n")
    if os.environ.get("DIE_AT") == point.split()[0]:
        os.kill(os.getpid(), signal.SIGKILL)


@tool(read_only=True)
def look() -> None:
    passing("look")


@tool(idempotent=True)
def charge(context: ToolContext) -> None:
    passing(f"charge {context.idempotency_key}")


def mail() -> None:
    passing("mail")


def count(package: str) -> list[str]:
    passing("count")
    return [f"{package}-a", f"{package}-b"]


def play(request):
    passing(f"{request.agent}:{request.turn}")
    if request.agent == "act" and request.turn == 1:
        return [call("look"), call("charge"), call("mail")]
    return request.results[-1] if request.results else f"Finding of {request.agent}"


@workflow
async def audit(ctx, package: str):
    agent = Agent(model=ScriptedModel(play), tools=[look, charge, mail])
    modules = await ctx.step("count", count, package)
    reviews = await ctx.map("review", agent, dict.fromkeys(modules, "Review"), concurrency=1)
    acted = await ctx.run("act", agent, "Act", inputs=reviews)
    await ctx.step("last", passing, "last")
    return [[review.text for review in reviews.values()], acted.text]


@tool(read_only=True)
def fetch(n: int) -> str:
    return f"The code is 4{n}7. " + "Plain words and more. " * 200


def take_notes(request):
    if "The code is 407" in request.text:
        note = call("write", path="/notes/code.md", text=request.text.partition("code is ")[2][:3])
        is_warned = "soon be cleared" in request.text
        return [*[note] * is_warned, call("fetch", n=request.turn - 1)]
    if request.turn == 1:
        return call("fetch", n=0)
    passing("cleared")
    has_read = request.results[0].startswith("1\t")
    return request.results[0] if has_read else call("read", path="/notes/code.md")


note_taker = Agent(
    "note-taker",
    model=ScriptedModel(take_notes),
    tools=[fetch],
    compression=Compression(context_budget=20_000),
)


async def slow() -> str:
    passing("slow")
    while not Path("go-on").exists():
        time.sleep(0.02)  # it blocks the event loop, as a careless tool would
    await asyncio.sleep(0.5)
    return "slow result"


def play_slowly(request):
    passing(f"turn:{request.turn}")
    return request.results[0] if request.results else call("slow")


patient = Agent("patient", model=ScriptedModel(play_slowly), tools=[slow])


@workflow
async def poison(ctx):
    await ctx.step("die", passing, "poison")


runtime = Runtime("store")
