"""More runs that wait in each sample since format 2, written against the public API alone.

Each has taken a path that only its history can tell.
"""

import asyncio

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from jitney import Agent, Model, Price, ScriptedModel, tool, workflow

began = []
"""The steps, tools and nodes that this process has started."""


async def after(seconds, name):
    began.append(name)
    await asyncio.sleep(seconds)
    return name


@workflow
async def first_wins(ctx):
    delays = {"slow": 60, "quick": 0.1, "slower": 90}
    offers = [asyncio.create_task(ctx.step(name, after, s, name)) for name, s in delays.items()]
    done, pending = await asyncio.wait(offers, return_when=asyncio.FIRST_COMPLETED)
    for offer in pending:
        offer.cancel()
    await asyncio.wait(pending)
    return [[offer.result() for offer in done], await ctx.approve("go", "Go on?")]


@workflow
async def bare_timeouts(ctx):
    """Of the timers that are set together, some fire and some do not."""

    async def patiently(name, seconds, patience):
        try:
            return await asyncio.wait_for(ctx.step(name, after, seconds, name), patience)
        except TimeoutError:
            return f"{name} timed out"

    await asyncio.sleep(0.05)
    async with asyncio.timeout(600):
        calls = [("late", 60, 0.6), ("prompt", 0.1, 30), ("later", 60, 0.3)]
        seen = await asyncio.gather(*(patiently(*each) for each in calls))
    lingering = asyncio.create_task(ctx.step("lingering", after, 0.6, "lingering"))
    done, _ = await asyncio.wait([lingering], timeout=0.1)
    seen += [len(done), await lingering]
    return [seen, await ctx.approve("go", "Go on?")]


def deployed(version):
    """Version 2 drops a key, and version 3 drops another."""

    @workflow
    async def release(ctx):
        done = [await ctx.step("build", after, 0, "build")]
        if version < 2:
            await ctx.step("lint", after, 0, "lint")
        done.append(await ctx.step("test", after, 0, "test"))
        if version < 3:
            await ctx.step("notify", after, 0, "notify")
        await ctx.approve("stage", "Stage it?")
        done.append(await ctx.step("deploy", after, 0, "deploy"))
        return [done, await ctx.approve("go", "Go on?")]

    return release


@workflow
async def with_gaps(ctx, options=None):
    """It went on from a map in which one agent failed. Before format 3, that needed no option."""
    model = ScriptedModel({"check/sound": ["Sound."], "check/broken": [""] * 3})
    briefs = {"sound": "Check one.", "broken": "Check the other."}
    checker = Agent(model=Model(model, price=Price(2, 10)))
    found = await ctx.map("check", checker, briefs, **options or {})
    statuses = [finding.status for finding in found.values()]
    return [statuses, len(model.requests), await ctx.approve("go", "Go on?")]


PROGRAM = """
parts = delegate([{"name": name, "brief": f"Count {name}."} for name in ("north", "south")])
total = sum(int(part["text"]) for part in parts) + int(read("extra.txt"))
write("/notes/total.txt", str(total))
print(pay(total=total))
"""


@tool(approval=True)
def pay(total: int) -> str:
    began.append("pay")
    return f"Paid {total}."


def payer():
    lead = [ScriptedModel.call("python", code=PROGRAM), lambda request: request.results[0]]
    model = ScriptedModel({"lead": lead, "north": ["20"], "south": ["21"]})
    return model, Agent("payer", model=Model(model, price=Price(2, 10)), tools=[pay])


def look_up(state):
    began.append("look_up")
    return {"messages": [AIMessage("There are two rates.")]}


def choose(state):
    return {"messages": [AIMessage(f"The rate is {interrupt('Which rate?')}.")]}


def adviser():
    builder = StateGraph(MessagesState).add_sequence([look_up, choose]).add_edge(START, "look_up")
    task = {"name": "spain", "brief": "What is the rate?", "agent": "tax"}
    script = [
        ScriptedModel.call("delegate", tasks=[task]),
        ScriptedModel.call("read", path="/findings/spain.md"),
        lambda request: request.results[0],
    ]
    model = Model(ScriptedModel(script), price=Price(2, 10))
    return Agent("adviser", model=model, sub_agents=[builder.compile(name="tax")])


def start(runtime):
    for target in (first_wins, bare_timeouts):
        runtime.run(target, id=target.name)
    runtime.run(with_gaps, {"on_failure": "keep"}, id="with_gaps")
    runtime.run(deployed(1), id="release").approve("stage")
    runtime.run(deployed(2), id="release")
    runtime.run(payer()[1], "Pay them.", id="payer", files={"extra.txt": "1"})
    runtime.run(adviser(), "Advise.", id="adviser")
