"""Messages and cancels for agents that are spread over workers."""

import asyncio
import threading

from support import Strict, call, delegate

from jitney import Agent, ToolContext, tool, workflow


@tool(approval=True)
def pay() -> str:
    """Pays."""
    return "Paid."


def holding():
    is_open = threading.Event()

    @tool(read_only=True)
    async def hold(context: ToolContext) -> list[str]:
        """Holds."""
        while not is_open.is_set():
            await asyncio.sleep(0.01)
        return context.ls("/outputs")

    return is_open, hold


def activities(run):
    return {member.id: member.activity or member.status for member in run.agents}


def test_a_lead_is_woken_and_steers_while_other_workers_go_on(fleet):
    is_open, hold = holding()
    steering = [
        call("steer_agents", agents=["a"], message="See spec.md."),
        call("steer_agents", agents=["b", "asks"], stop=True),
    ]
    script = {
        "lead": [delegate(a="A.", b="B.", asks="C."), steering, delegate(d="D."), "All done."],
        "asks": [["Asking.", call("pay")]],
        "d": [call("write", path="/outputs/d.md", text="D"), "Wrote."],
        "*": [["Held.", call("hold")], call("read", path="spec.md"), lambda r: r.results[-1]],
    }
    model = Strict(script)
    agent = Agent("boss", model=model, tools=[hold, pay])
    fleet.serve(agent, workers=2)
    run = fleet.client.submit(agent, "Go.")
    waiting = {"a": "calling hold", "b": "calling hold", "asks": "waiting for approval"}
    fleet.until(lambda: activities(run).items() >= waiting.items())
    run.send("Only a, and add d.", files={"spec.md": "Version two"})
    steered = {"a": "calling hold", "b": "partial", "asks": "partial", "d": "done"}
    fleet.until(lambda: activities(run).items() >= steered.items())
    is_open.set()

    assert run.wait(30).answer == "All done."
    a, b, asks, _ = (finding.text for finding in run.findings)
    assert "Version two" in a
    assert (b[:5], asks[:7]) == ("Held.", "Asking.")
    assert dict(run.files) == {"d.md": b"D"}
    assert (len(model.of("lead")), len(model.of("a")), model.rejected) == (4, 3, [])


def test_a_workflows_agents_are_cancelled_and_told_while_the_map_goes_on(fleet):
    is_open, hold = holding()
    model = Strict({"fix/asks": [call("pay")], "*": [call("hold"), lambda r: r.text[-30:]]})
    fixer = Agent(model=model, tools=[hold, pay])

    @workflow
    async def job(ctx):
        found = await ctx.map("fix", fixer, dict.fromkeys(["a", "b", "asks"], "Go."))
        return {name: [finding.status, finding.text] for name, finding in found.items()}

    fleet.serve(job, workers=2)
    run = fleet.client.submit(job)
    waiting = ["calling hold", "calling hold", "waiting for approval"]
    fleet.until(lambda: list(activities(run).values()) == waiting)
    run.send("Use v2.", agent="fix/a").cancel(agent="fix/b").cancel(agent="fix/asks")
    fleet.until(lambda: list(activities(run).values()) == ["calling hold", "partial", "partial"])
    is_open.set()
    answer = run.wait(30).answer
    assert [status for status, _ in answer.values()] == ["done", "partial", "partial"]
    assert "Use v2." in answer["a"][1]
