"""More runs that wait in each sample since format 3, written against the public API alone.

Between them they have drafts, outputs, a steered fan-out, a child run, a schedule and a batch.
"""

import asyncio
import os
from contextlib import suppress
from urllib.parse import urlsplit

from jitney import Agent, Model, Price, ScriptedModel, tool, workflow

call = ScriptedModel.call
TICKETS = {name: f"TASK {name}" for name in ("a", "b", "c")}


@tool(approval=True)
def send(to: str) -> str:
    return f"Sent to {to}."


def priced(scripts):
    model = ScriptedModel(scripts)
    return model, Model(model, price=Price(2, 10))


def migration():
    """Of its two drafts of one file, one has been applied and the other waits for review."""
    edits = {"top": ("one", "ONE"), "end": ("five", "FIVE")}
    model, with_price = priced(
        {
            f"fix/{name}": [
                call("edit", path="list.txt", old=old, new=new),
                call("write", path=f"/outputs/{name}.txt", text=new),
                "Done.",
            ]
            for name, (old, new) in edits.items()
        }
    )
    fixer = Agent("fixer", model=with_price, draft=True)

    @workflow
    async def migrate(ctx):
        briefs = dict.fromkeys(edits, "Fix it.")
        fixes = {name: fix async for name, fix in ctx.each("fix", fixer, briefs)}
        await ctx.apply("apply-top", fixes["top"])
        await ctx.approve("review", fixes["end"].diff)
        await ctx.apply("apply-end", fixes["end"])

    return model, migrate


def steered():
    tasks = [{"name": name, "brief": f"Send the {name}."} for name in ("logs", "mail")]
    worker = [call("send", to="us"), lambda request: request.text]
    model, with_price = priced({"lead": [call("delegate", tasks=tasks), "Sent."], "*": worker})
    return model, Agent("steered", model=with_price, tools=[send])


def family():
    model, with_price = priced([call("send", to="them"), lambda request: request.results[0]])
    sender = Agent("sender", model=with_price, tools=[send])

    @workflow
    async def parent(ctx):
        return await ctx.child("child", sender, "Send it.", max_cost=1)

    return model, parent


def digest():
    return Agent("digest", model=ScriptedModel(["Nothing new."]))


def batched():
    """A batch belongs to its service's address, so that must not have the server's passing port."""
    import anthropic

    async def to_server(request):
        request.url = request.url.copy_with(port=urlsplit(os.environ["ANTHROPIC_BASE_URL"]).port)

    http = anthropic.DefaultAsyncHttpxClient(event_hooks={"request": [to_server]})
    client = anthropic.AsyncAnthropic(base_url="http://127.0.0.1", api_key="k", http_client=http)
    name = "anthropic:claude-sonnet-5-6"
    model = Model(name, client=client, batch=True, price=Price(0, 1_000), max_output=100)
    sorter = Agent("sorter", model=model, builtin_tools=[])

    @workflow
    async def sort(ctx):
        return {name: found.text async for name, found in ctx.each("sort", sorter, TICKETS)}

    return sort


async def leave_a_batch_open(runtime, server):
    server.is_held = True
    sort = batched()
    runtime.submit(sort, id="sort")
    worker = asyncio.create_task(runtime.awork(sort))
    while not (server.batches and runtime.get("sort").status == "queued"):
        await asyncio.sleep(0.05)
    worker.cancel()
    with suppress(asyncio.CancelledError):
        await worker


def start(runtime, server):
    files = {"list.txt": "one\ntwo\nthree\nfour\nfive\n"}
    runtime.run(migration()[1], id="migrate", files=files, allow=["write"])
    run = runtime.run(steered()[1], "Send both.", id="steered")
    run.send("Keep last week's.", agent="logs").cancel(agent="mail")
    runtime.run(family()[1], id="parent")
    runtime.schedule("nightly", digest(), "What changed?", cron="0 3 * * *", tenant="acme")
    asyncio.run(leave_a_batch_open(runtime, server))
