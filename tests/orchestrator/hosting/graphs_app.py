"""Runs with graphs that pay, hang and ask, for a worker that is to be killed."""

import asyncio
from pathlib import Path

from langgraph.graph import MessagesState
from langgraph.types import interrupt
from sample_graphs import Chat, in_a_row

from jitney import Agent, ScriptedModel, workflow


def log(line):
    with open("log", "a") as file:
        file.write(f"{line}\n")


def pay(state):
    return {"messages": Chat(on_call=log).invoke(state["messages"])}


async def hold(state):
    log(f"hold {state['messages'][0].text}")
    while not Path("killed").exists():
        await asyncio.sleep(0.02)


def ask(state):
    return {"messages": [("ai", f"{state['messages'][-1].text} in {interrupt('Where?')}")]}


graph = in_a_row(MessagesState, name="tax", pay=pay, hold=hold, ask=ask)


@workflow
async def stepping(ctx):
    """Its worker dies in the middle of a node."""
    state = await ctx.step("graph", graph, {"messages": [("user", "step")]})
    return state["messages"][-1].text


@workflow
async def asking(ctx):
    """Its graph waits for a reply when its worker dies."""
    quick = in_a_row(MessagesState, pay=pay, ask=ask)
    state = await ctx.step("graph", quick, {"messages": [("user", "question")]})
    return state["messages"][-1].text


task = {"name": "spain", "brief": "brief", "agent": "tax"}
script = {"lead": [ScriptedModel.call("delegate", tasks=[task]), "Done."]}
delegating = Agent("delegating", model=ScriptedModel(script), sub_agents=[graph])
