"""The runs that wait in each sample since format 2, written against the public API alone.

They hold what that format added: a tenant, uploads, a timer, a signal, a question, a program and
a graph's checkpoint.
"""

from datetime import timedelta
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from jitney import Agent, Model, Price, ScriptedModel, tool, workflow

began = []
"""The tools and nodes that this process has started."""
PROGRAM = """
total = sum(map(int, read("counts.txt").split()))
print(tally(total=total), ship(total=total))
"""


@tool
def tally(total: int) -> str:
    began.append("tally")
    return f"Counted {total}."


@tool(approval=True)
def ship(total: int) -> str:
    began.append("ship")
    return f"Shipped {total}."


def clerk():
    call = ScriptedModel.call
    script = [
        call("python", code=PROGRAM),
        call("ask", question="Where to?"),
        lambda request: request.text,
    ]
    return Agent(
        "clerk", model=Model(ScriptedModel(script), price=Price(2, 10)), tools=[tally, ship]
    )


class Ticket(TypedDict):
    text: str
    team: str


def tidy(ticket):
    began.append("tidy")
    return {"text": ticket["text"].strip()}


def route(ticket):
    return {"team": interrupt("Which team?")}


graph = StateGraph(Ticket).add_sequence([tidy, route]).add_edge(START, "tidy").compile()


@workflow
async def contract(ctx):
    await ctx.sleep("cool-off", 0.01)
    async with ctx.timeout("patience", timedelta(days=40 * 365)):
        ticket = await ctx.step("route", graph, {"text": " Slow. "})
        return [ticket, await ctx.receive("signed")]


def start(runtime):
    runtime.set_budget("acme", 200, per="month")
    files = {"counts.txt": "1 2 3", "logo.bin": b"\0\xff"}
    runtime.run(clerk(), "Ship it.", id="clerk", tenant="acme", files=files, allow=["ask"])
    runtime.run(contract, id="contract", tenant="acme").signal("signed", {"by": "legal"})
