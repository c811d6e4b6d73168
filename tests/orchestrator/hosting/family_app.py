"""A family of runs and a scheduled one, for workers that are to be killed."""

import asyncio
import os
import signal
from pathlib import Path

from jitney import Agent, ScriptedModel, workflow


def log(line):
    with open("log", "a") as file:
        file.write(f"{line}\n")


async def hold(request):
    log("hold")
    while not Path("killed").exists():
        await asyncio.sleep(0.02)
    return "held"


def _defined():
    """No worker can find the children by name."""

    @workflow
    async def middle(ctx, name: str):
        await ctx.step("before", log, f"before {name}")
        edit = await ctx.approve("go", "Go on?") if name == "asks" else None
        script = [hold] if name == "holds" else [lambda _: log(f"call {name}") or edit or name]
        return await ctx.child("agent", Agent(model=ScriptedModel(script)), "Go.")

    @workflow
    async def family(ctx):
        names = ("first", "asks", "holds")
        return await asyncio.gather(*(ctx.child(name, middle, name) for name in names))

    return family


family = _defined()


@workflow
async def tick(ctx):
    return ctx.run_id


def die_in_a_firing(moment):
    """Has this worker killed at its first firing, once the run is "written" or "committed".

    The one that is to die "never" leaves the schedule to the other two while they live.
    """
    from jitney.memory_store.schedules import Schedules
    from jitney.orchestrator import schedules

    def die():
        log(f"killed when {moment}")
        os.kill(os.getpid(), signal.SIGKILL)

    def fire_and_die(*given):
        return fire(*given) and die()

    def fire_when_alone(*given):
        return fire(*given) if Path("log").read_text().count("killed") == 2 else None

    fire = schedules.fire
    if moment == "written":
        Schedules.advance = lambda *_: die()
    else:
        schedules.fire = fire_and_die if moment == "committed" else fire_when_alone


if moment := os.environ.get("DIE_WHEN"):
    die_in_a_firing(moment)
