"""New code meets a run that old code began."""

import asyncio
import re
from collections import Counter

import pytest
from pydantic import BaseModel
from support import after, approved, call

from jitney import Agent, ScriptedModel, UsageError, tool, workflow
from jitney.agents.models.protocol import ModelError


def kept(run):
    return [event.data["key"] for event in run.events() if event.kind == "kept"]


def test_a_reworded_key_keeps_its_result_and_an_event_says_so_once(runtime):
    model = ScriptedModel(lambda request: re.search(r"\b(old|new)\b", request.text)[0])
    calls = []

    def note(word):
        calls.append(word)
        return word

    def refuse(word):
        raise ValueError(note(word))

    def version(word, names, on_change):
        @workflow(on_change=on_change)
        async def review(ctx):
            agent = Agent(model=model)
            seen = [await ctx.step("step", note, word)]
            try:
                await ctx.step("error", refuse, word)
            except ValueError as error:
                seen.append(str(error))
            seen.append((await ctx.run("run", agent, word)).text.strip())
            found = await ctx.map("map", agent, dict.fromkeys(names, word))
            seen += [finding.text.strip() for finding in found.values()]
            await ctx.approve("first", f"{word}?")
            await ctx.approve("second", f"{word}?")
            return [*seen, await ctx.step("last", note, word)]

        return review

    run = runtime.run(version("old", "a", "fail"), id="r").approve("first")
    assert 'on_change="keep"' in runtime.run(version("new", "a", "fail"), id="r").reason
    run = runtime.run(version("new", "ab", "keep"), id="r")
    assert [each.question for each in run.approvals] == ["new?"]
    answer = run.approve("second").wait().answer
    assert answer == ["old"] * 4 + ["new"] * 2
    assert calls == ["old", "old", "new"]
    assert Counter(r.agent for r in model.requests) == {"run": 1, "map/a": 1, "map/b": 1}
    assert kept(run) == ["step", "error", "run", "map[a]", "first"]


def test_an_agent_that_has_begun_goes_on_with_its_old_brief(runtime):
    @tool(approval=True)
    def pay() -> None: ...

    model = ScriptedModel([call("pay"), "Paid."])

    def version(brief):
        @workflow(on_change="keep")
        async def payment(ctx):
            return (await ctx.run("pay", Agent(model=model, tools=[pay]), brief)).text

        return payment

    run = runtime.run(version("Old brief"), id="r")
    run.approve(run.approvals[0].id)
    assert runtime.run(version("New brief"), id="r").answer == "Paid.\n"
    assert ["Old brief" in str(request.messages) for request in model.requests] == [True, True]


def test_a_retry_redoes_what_depends_on_a_failed_agent_and_keeps_what_was_reworded(runtime):
    replies = [ModelError("down"), "Sound."]

    def play(request):
        if isinstance(reply := replies.pop(0) if request.agent == "review" else "Ok.", Exception):
            raise reply
        return reply

    model = ScriptedModel(play)

    def version(brief):
        @workflow(on_change="keep")
        async def audit(ctx):
            await ctx.run("plan", Agent(model=model), brief)
            review = await ctx.run("review", Agent(model=model), "Review", on_failure="keep")
            await ctx.run("report", Agent(model=model), "Report", inputs=review)

        return audit

    runtime.run(version("Old"), id="r").retry()
    assert kept(runtime.run(version("New"), id="r")) == ["plan"]
    assert Counter(r.agent for r in model.requests) == {"plan": 1, "review": 2, "report": 2}


class Old(BaseModel):
    score: int


class New(Old):
    why: str


@pytest.mark.parametrize("changed", ["agent", "text agent", "step"])
def test_a_result_that_no_longer_fits_its_type_names_its_key_and_is_retried(runtime, changed):
    def version(output, reply):
        def rate() -> output:
            return output.model_validate_json(reply)

        @workflow
        async def rating(ctx):
            if changed == "step":
                value = await ctx.step("rate", rate)
            else:
                kind = None if changed == "text agent" and output is Old else output
                agent = Agent(model=ScriptedModel(lambda _: reply), output=kind)
                value = (await ctx.run("rate", agent, "Rate it")).value
            await ctx.receive("go")
            return value.why

        return rating

    runtime.run(version(Old, '{"score": 1}'), id="r").signal("go")
    run = runtime.run(version(New, '{"score": 2, "why": "now"}'), id="r")
    assert run.status == "failed"
    assert "result of 'rate' does not fit" in run.reason and "retry" in run.reason
    assert run.retry().wait().answer == "now"


def test_a_follow_up_is_answered_after_the_first_questions_deadline(runtime, skip):
    run = runtime.run(Agent(model=ScriptedModel(["First.", "Second."])), "Go", deadline=600)
    skip(seconds=601)
    assert run.send("And then?").wait().answer == "Second."


def test_on_change_takes_two_words():
    async def nothing(ctx): ...

    with pytest.raises(UsageError, match="'fail' or 'keep'"):
        workflow(on_change="redo")(nothing)


def test_a_bad_deploy_that_is_rolled_back_loses_no_caught_error(runtime):
    charges = []
    is_broken = False

    def charge():
        charges.append(1)
        raise ValueError("declined")

    @workflow
    async def job(ctx):
        with pytest.raises(ValueError):
            await ctx.step("charge", charge)
        assert not is_broken
        await ctx.step("notify", int)
        await ctx.approve("go", "Go on?")

    run = runtime.run(job, id="r")
    is_broken = True
    assert approved(run).status == "failed"
    is_broken = False
    assert (runtime.run(job, id="r").status, charges) == ("done", [1])


def test_a_deploy_may_drop_add_and_reorder_keys(runtime, caplog):
    keys = ["a", "b", "c"]
    ran = []

    @workflow
    async def job(ctx):
        for key in keys:
            await ctx.step(key, ran.append, key)
        await ctx.approve("one", "Go on?")
        await ctx.approve("two", "Go on?")

    run = runtime.run(job)
    keys = ["new", "c", "a"]

    assert (approved(approved(run)).status, ran) == ("done", ["a", "b", "c", "new"])
    assert caplog.text.count("has its code changed?") == 1


def test_work_that_new_code_no_longer_cancels_is_done(runtime):
    limit = 0.1

    async def fetch():
        return await after(60 if limit else 0, "fetched")

    @workflow
    async def job(ctx):
        [got] = await asyncio.gather(
            asyncio.wait_for(ctx.step("fetch", fetch), limit), return_exceptions=True
        )
        await ctx.approve("go", "Go on?")
        return got

    run = runtime.run(job)
    limit = None
    assert approved(run).answer == "fetched"


def test_the_time_that_a_replay_takes_does_not_count_against_a_timeout(runtime):
    is_new = False

    @workflow
    async def job(ctx):
        if is_new:
            return await asyncio.wait_for(ctx.step("new", after, 0.01, "in time"), 0.8)
        await ctx.step("old", int)
        await ctx.approve("go", "Go on?")

    run = runtime.run(job)
    is_new = True
    assert approved(run).answer == "in time"


def test_dropping_an_inner_timeout_does_not_fire_the_outer(runtime):
    limit = 0.1

    async def fetch():
        return await after(60 if limit else 0, "fetched")

    @workflow
    async def job(ctx):
        async with asyncio.timeout(3600):
            limited = asyncio.wait_for(ctx.step("fetch", fetch), limit)
            [got] = await asyncio.gather(limited, return_exceptions=True)
            await ctx.approve("go", "Go on?")
        return got

    run = runtime.run(job)
    limit = None
    assert approved(run).answer == "fetched"


def test_an_inner_workflow_whose_arguments_change_does_not_silently_run_again(runtime):
    sent = []
    stamps = [1, 2, 1]

    @workflow
    async def notify(ctx, stamp):
        await ctx.step("send", sent.append, stamp)

    @workflow
    async def job(ctx):
        await notify(ctx, stamps.pop(0))
        await ctx.approve("go", "Go on?")

    run = approved(runtime.run(job))
    assert "arguments of the workflow 'notify' differ" in run.reason
    assert (run.resume().wait().status, sent) == ("done", [1])
