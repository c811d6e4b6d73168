"""The agents and workflows that a worker serves while a browser drives the console."""

import asyncio
from pathlib import Path

from pages import MARKUP, scripted

from jitney import ScriptedModel, tool, workflow

call = ScriptedModel.call


@tool(approval=True)
def refund(amount: int, note: str = "") -> str:
    """Give money back."""
    return f"refunded {amount}"


@tool(idempotent=True)
async def hold(file: str) -> str:
    """Wait until a file exists."""
    while not Path(file).exists():
        await asyncio.sleep(0.05)
    return "released"


def echo(request):
    """Says what it was last told."""
    block = request.messages[-1]["content"][-1]
    return f"Heard: {block.get('text') or block['content']}"


clerk = scripted([call("refund", amount=90, note=MARKUP), echo, echo], "clerk", tools=[refund])
asker = scripted([call("ask", question="Which <b>colour</b>?"), echo], "asker")
editor = scripted(
    [
        call("read", path="a.txt"),
        call("edit", path="a.txt", old="old", new="new"),
        call("write", path="/outputs/summary.txt", text="One line changed."),
        "Edited.",
    ],
    "editor",
    approve=["edit"],
)
holder = scripted([call("hold", file="release"), echo], "holder", tools=[hold])


@workflow
async def team(ctx):
    findings = await ctx.map("part", holder, {"a": "Hold.", "b": "Hold."})
    return await ctx.step("report", lambda found: found, [f.status for f in findings.values()])


@workflow
async def signed(ctx):
    return await ctx.receive("signature")
