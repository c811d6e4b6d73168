"""A user's program, for mypy alone. Under --strict, an ignore that is not needed is an error."""

from dataclasses import dataclass, replace
from typing import Any, Literal, assert_type

from jitney import Agent, AsyncRun, Context, Finding, Run, Runtime, workflow


@dataclass
class Review:
    score: int


plain = Agent("plain", instructions="Answer.")
reviewer = Agent("reviewer", output=Review)
lister = Agent("lister", output=list[Review], sub_agents=[plain, reviewer])
chooser = Agent("chooser", output=Literal["yes", "no"])
doubter = Agent("doubter", output=Review | None)


@workflow
async def audit(ctx: Context, paths: list[str], depth: int = 1) -> list[Review]:
    one = await ctx.run("one", reviewer, "Review it.")
    assert_type(one.value, Review)
    assert_type(one.status, Literal["done", "partial", "failed"])
    assert_type((await ctx.run("choice", chooser, "Well?")).value, Literal["yes", "no"])
    each = await ctx.map("each", reviewer, {path: path for path in paths})
    assert_type(each, dict[str, Finding[Review]])
    assert_type(await count(ctx, "fast"), int)
    assert_type(await ctx.step("count", count, "fast"), int)
    await count(ctx, 1)  # type: ignore[arg-type]
    return [one.value]


@workflow(on_change="keep")
async def count(ctx: Context, manner: Literal["fast", "slow"], *sizes: float) -> int:
    return len(sizes)


@workflow
async def nightly(ctx: Context) -> None: ...


def answers(runtime: Runtime) -> None:
    assert_type(runtime.run(plain, "Task").answer, str)
    assert_type(runtime.run(reviewer, "Task", max_cost=1).answer, Review)
    assert_type(runtime.submit(lister, "Task").wait().answer, list[Review])
    assert_type(runtime.run(doubter, "Task").answer, Review | None)
    assert_type(runtime.run(replace(reviewer, name="other"), "Task").answer, Review)
    assert_type(runtime.run(audit, ["a"]).answer, list[Review])
    assert_type(runtime.run(audit, [], 2, id="a").answer, list[Review])
    assert_type(runtime.submit(count, "fast", 1, 2.5).answer, int)
    assert_type(runtime.run(nightly), Run[None])
    assert_type(runtime.get("id", reviewer).answer, Review)
    assert_type(runtime.get("id", audit).answer, list[Review])
    assert_type(runtime.get("id").answer, Any)
    assert_type(
        runtime.get("id").status,
        Literal["queued", "running", "waiting", "stopped", "cancelled", "done", "failed"],
    )


async def awaited_answers(runtime: Runtime) -> None:
    assert_type(await runtime.arun(reviewer, "Task"), AsyncRun[Review])
    assert_type(await runtime.arun(count, "slow"), AsyncRun[int])
    assert_type(await runtime.asubmit(plain, "Task"), AsyncRun[str])
    assert_type(await runtime.asubmit(audit, ["a"]), AsyncRun[list[Review]])
    assert_type(await (await runtime.aget("id", count)).wait(), AsyncRun[int])


def mistakes(runtime: Runtime) -> None:
    runtime.run(audit, "a")  # type: ignore[arg-type]
    runtime.submit(audit, ["a"], "deep")  # type: ignore[arg-type, call-arg]
    runtime.run(audit)  # type: ignore[arg-type, call-arg]
    runtime.run(nightly, 1)  # type: ignore[arg-type]
    runtime.run(count, "quick")  # type: ignore[arg-type]
    runtime.run(plain, 1)  # type: ignore[call-overload]
    runtime.run(plain, "Task", max_cots=1)  # type: ignore[call-overload]
    Agent(instruction="Answer.")  # type: ignore[call-overload]
    assert runtime.get("id").status == "finished"  # type: ignore[comparison-overlap]


def unparameterised(runtime: Runtime, agent: Agent, run: Run, finding: Finding) -> None:
    print(runtime.run(agent, "Task").answer.anything, run.answer.anything, finding.value.anything)
    for each in [plain, reviewer]:
        unparameterised(runtime, each, runtime.run(each, "Task"), run.findings[0])
    runtime.run(audit if run.cost else agent, *run.answer)
    runtime.work(plain, reviewer, audit)
