import asyncio
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel
from support import Strict, call, reply, store_of

from jitney import Agent, AgentFailed, Rejected, ToolContext, UsageError, workflow


class Review(BaseModel):
    ok: bool


@dataclass
class Release:
    day: date
    modules: set[str]


def echo():
    return Agent("echo", model=Strict([lambda request: request.text]))


def test_steps_are_kept_by_key_whatever_their_order_or_the_code_around_them(runtime):
    ran = []
    order = ["a", "b", "c"]

    async def shout(word: str) -> str:
        ran.append(word)
        await asyncio.sleep(0.01 * len(ran))
        return word.upper()

    @workflow
    async def job(ctx):
        results = await asyncio.gather(*(ctx.step(word, shout, word) for word in order))
        if len(order) == 3:
            raise RuntimeError("not yet")
        return dict(zip(order, results, strict=True))

    first = runtime.run(job, id="r")
    assert first.status == "failed"
    assert "RuntimeError: not yet" in first.reason and "test_workflows.py" in first.reason

    order[:] = ["d", "c", "a", "b"]
    assert runtime.run(job, id="r").answer == {"d": "D", "c": "C", "a": "A", "b": "B"}
    assert ran == ["a", "b", "c", "d"]


def test_arguments_results_and_answers_come_back_by_their_annotations(runtime):
    def plan(review: Review) -> Release:
        return Release(date(2026, 1, 2), {"b", "a"} if review.ok else set())

    @workflow
    async def job(ctx, review: Review) -> Release:
        release = await ctx.step("plan", plan, review)
        await ctx.step("use", lambda release: len(release.modules), release)
        await ctx.approve("go", "Go?")
        return release

    run = runtime.run(job, Review(ok=True))

    assert run.approve(run.approvals[0].id).wait().answer == Release(date(2026, 1, 2), {"a", "b"})
    assert runtime.get(run.id).answer["day"] == "2026-01-02"


def test_nested_workflows_have_keys_of_their_own(runtime):
    @workflow
    async def double(ctx, n: int) -> int:
        return await ctx.step("work", lambda n: 2 * n, n)

    @workflow
    async def job(ctx):
        called = await asyncio.gather(double(ctx, 1), double(ctx, 2))
        return [*called, await ctx.step("again", double, 2)]

    assert runtime.run(job).answer == [2, 4, 4]


def unannotated():
    return Review(ok=True)


def mislabelled() -> int:
    return "three"


@pytest.mark.parametrize(
    ("then", "says"),
    [
        (lambda ctx: ctx.step("first", int), "'first' is used twice"),
        (lambda ctx: ctx.step("live", object), "step 'live' cannot be stored"),
        (lambda ctx: ctx.step("wrong", mislabelled), "step 'wrong' cannot be stored"),
        (lambda ctx: ctx.map("list", echo(), ["a"]), "briefs of 'list' are a dict"),
        (lambda ctx: ctx.map("ids", echo(), {7: "a"}), "'ids' must be strings, not 7"),
        (lambda ctx: ctx.step("called", str(7)), "'called' takes a function, not '7'"),
        (lambda ctx: ctx.run("blank", echo(), " "), "'blank' has an empty task"),
        (lambda ctx: ctx.run("odd", echo(), "Go", inputs=object()), "inputs of 'odd'"),
        (lambda ctx: ctx.run("key", Agent(), "Go"), "Set ANTHROPIC_API_KEY"),
    ],
)
def test_a_mistake_names_its_key_and_earlier_work_is_kept(runtime, then, says):
    ran = []
    is_mended = False

    @workflow
    async def job(ctx):
        await ctx.step("first", lambda: ran.append(1))
        return "fine" if is_mended else await then(ctx)

    assert says in runtime.run(job, id="r").reason
    is_mended = True
    assert (runtime.run(job, id="r").answer, ran) == ("fine", [1])


@pytest.mark.parametrize(
    "work",
    [
        lambda ctx, word: ctx.step("k", str.upper, word),
        lambda ctx, word: ctx.run("k", echo(), word),
        lambda ctx, word: ctx.run("k", echo(), "Go", inputs={"word": word}),
    ],
)
def test_a_key_whose_arguments_changed_is_an_error_until_the_run_is_retried(runtime, work):
    words = ["one", "two", "two"]

    @workflow
    async def job(ctx):
        await work(ctx, words.pop(0))
        if words:
            raise RuntimeError

    runtime.run(job, id="r")
    run = runtime.run(job, id="r")

    assert "The arguments of 'k' differ" in run.reason
    assert run.retry().wait().status == "done"


def test_inputs_reach_an_agent_as_references(runtime):
    reads = [call("read", path="/findings/review/m0.md"), call("read", path="/notes/inputs.md")]
    writer = Strict([reads, call("grep", pattern="hidden", path="/notes"), "Report."])
    reviewer = Agent("reviewer", model=Strict(['{"ok": true}']), output=Review)

    @workflow
    async def job(ctx):
        reviews = await ctx.map("review", reviewer, {f"m{n}": "Review" for n in range(40)})
        inputs = {"limits": {"hidden": 1}, "reviews": reviews}
        report = await ctx.run("report", Agent(model=writer), "Write", inputs=inputs)
        return [reviews["m7"].value == Review(ok=True), report.text]

    assert runtime.run(job).answer == [True, "Report.\n"]
    first, second, third = writer.requests
    assert "reviews m0: /findings/review/m0.md done" in first.text
    assert "more: read /notes/inputs.md" in first.text
    assert "true" not in first.text and "hidden" not in first.text
    assert '"ok": true' in second.results[0] and "/findings/review/m39.md" in second.results[1]
    assert '"hidden": 1' in third.results[0]


def test_map_bounds_its_concurrency_retries_and_keeps_or_raises_failures(runtime):
    in_flight = 0
    most = 0
    tries = []

    async def play(request):
        nonlocal in_flight, most
        in_flight += 1
        most = max(most, in_flight)
        await asyncio.sleep(0.02)
        in_flight -= 1
        tries.append(request.agent)
        fails = "bad" in request.agent or (
            "flaky" in request.agent and tries.count(request.agent) < 2
        )
        return reply(stop="refusal") if fails else "Fine."

    agent = Agent(model=Strict(play))
    briefs = dict.fromkeys(["bad", "flaky", "a", "b", "c"], "Go")

    @workflow
    async def job(ctx):
        kept = await ctx.map("keep", agent, briefs, concurrency=2, retries=2, on_failure="keep")
        assert await ctx.map("none", agent, {}) == {}
        with pytest.raises(AgentFailed, match="In 'raise', raise/bad failed") as failure:
            await ctx.map("raise", agent, briefs, concurrency=2)
        return [[finding.status for finding in kept.values()], len(failure.value.findings)]

    assert runtime.run(job).answer == [["failed", "done", "done", "done", "done"], 2]
    assert (most, tries.count("keep/bad"), tries.count("keep/flaky"), tries.count("raise/c")) == (
        2,
        3,
        2,
        1,
    )


def test_retry_redoes_the_failed_agent_and_only_what_depended_on_it(runtime):
    answers = iter([reply(stop="refusal"), "Mended."])
    model = Strict({"review/b": lambda _: next(answers), "*": lambda request: request.text})
    agent = Agent(model=model)

    @workflow
    async def job(ctx):
        reviews = await ctx.map("review", agent, {"a": "Go", "b": "Go"}, on_failure="keep")
        await ctx.run("aside", agent, "Unrelated")
        return (await ctx.run("report", agent, "Write", inputs=reviews)).text

    run = runtime.run(job)
    assert "b.md failed" in run.answer

    assert "b.md done" in run.retry().wait().answer and "failed" not in run.answer
    assert [len(model.of(id)) for id in ("review/a", "review/b", "aside", "report")] == [1, 2, 1, 2]


def test_other_branches_finish_while_one_waits_and_no_except_clause_sees_the_wait(runtime):
    async def asking(ctx):
        try:
            return await ctx.approve("title", "Use this title?")
        except Exception:
            return "swallowed"

    async def working(ctx):
        await ctx.step("slow", asyncio.sleep, 0.2)
        return (await ctx.run("draft", echo(), "Draft")).status

    @workflow
    async def job(ctx):
        return await asyncio.gather(asking(ctx), working(ctx))

    run = runtime.run(job)
    assert (run.status, [finding.agent for finding in run.findings]) == ("waiting", ["draft"])

    assert run.approve(run.approvals[0].id, edit="Better").wait().answer == ["Better", "done"]


def test_a_rejection_raises(runtime):
    @workflow
    async def job(ctx):
        with pytest.raises(Rejected, match="'publish' was rejected: Too soon"):
            await ctx.approve("publish", "Publish?")
        return "held back"

    run = runtime.run(job)

    assert run.reject(run.approvals[0].id, reason="Too soon").wait().answer == "held back"


def test_a_step_that_runs_again_has_the_same_idempotency_key(runtime):
    keys = []

    def charge(amount: int, context: ToolContext) -> None:
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            raise ConnectionError

    @workflow
    async def job(ctx):
        await ctx.step("one", charge, 5)
        await ctx.step("two", charge, 5)

    for id in ("r", "r", "other"):
        runtime.run(job, id=id)

    assert keys[0] == keys[1] and len(set(keys)) == 4


def test_wrong_calls_are_refused_before_anything_is_stored(runtime):
    @workflow
    async def job(ctx, package): ...

    with pytest.raises(UsageError, match="missing a required argument: 'package'"):
        runtime.run(job)
    with pytest.raises(UsageError, match="must be JSON"):
        runtime.run(job, object())
    with pytest.raises(UsageError, match="async def"):
        workflow(unannotated)
    assert not store_of(runtime).folder.exists()


def test_an_approval_as_a_condition_is_refused_and_a_look_at_its_edit_is_not():
    async def mistaken(ctx):
        if not await ctx.approve("go", "Go on?"):
            return "skipped"

    async def sound(ctx):
        if edit := await ctx.approve("go", "Go on?"):
            return edit
        return await ctx.approve("title", "Which title?") or "Untitled"

    line = mistaken.__code__.co_firstlineno + 1
    with pytest.raises(UsageError, match=f"Line {line} .* raises Rejected"):
        workflow(mistaken)
    assert workflow(sound).name == "sound"
