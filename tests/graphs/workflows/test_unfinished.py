"""Agents that end as failed or partial, and maps whose instructions change half way."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest
from support import call, reply

from jitney import Agent, AgentFailed, Hook, Limits, ScriptedModel, tool, workflow

BRIEFS = dict.fromkeys(["good", "refused", "endless"], "Go.")


def reviewer(is_mended=lambda: False):
    def play(request):
        if is_mended() or "good" in request.agent:
            return "Sound."
        return reply(stop="refusal") if "refused" in request.agent else call("ls")

    return Agent(model=ScriptedModel(play), limits=Limits(turns=2))


def starts(agent):
    return Counter(r.agent for r in agent.model.requests if len(r.messages) == 1)


def test_a_map_fails_its_run_and_a_retry_redoes_only_the_unfinished(runtime):
    mended = []
    agent = reviewer(lambda: mended)

    @workflow
    async def audit(ctx):
        return [found.status for found in (await ctx.map("m", agent, BRIEFS)).values()]

    run = runtime.run(audit)
    assert run.status == "failed" and "m/refused failed (and 1 more)" in run.reason
    assert [found.status for found in run.findings] == ["done", "failed", "partial"]
    mended.append(True)
    assert run.retry().wait().answer == ["done"] * 3
    assert starts(agent) == {"m/good": 1, "m/refused": 2, "m/endless": 2}


def test_a_partial_agent_raises_on_every_pass(runtime):
    caught = []

    @workflow
    async def audit(ctx):
        with pytest.raises(AgentFailed, match="endless did not finish") as failure:
            await ctx.run("endless", reviewer(), "Go.")
        caught.append([found.status for found in failure.value.findings])
        await ctx.receive("go")

    assert runtime.run(audit).signal("go").wait().status == "done"
    assert caught == [["partial"], ["partial"]]


def audit_with(agent, **options):
    @workflow
    async def audit(ctx):
        try:
            path = len(await ctx.map("m", agent, BRIEFS, **options))
        except AgentFailed as failure:
            path = [found.status for found in failure.findings]
        await ctx.receive("go")
        return path

    return audit


def test_a_run_that_went_on_with_unfinished_agents_keeps_its_path(runtime):
    runtime.run(audit_with(reviewer(), on_failure="keep"), id="r").signal("go")
    assert runtime.run(audit_with(reviewer()), id="r").answer == 3


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.parametrize(("options", "path"), [({}, 3), ({"on_failure": "raise"}, ["failed"])])
def test_a_run_of_an_earlier_format_keeps_its_path(runtime, format, options, path):
    run = runtime.run(audit_with(reviewer(), on_failure="keep"), id="r").signal("go")
    history = run._record.history
    history.forget_start("m\0definition")
    history.append({"m": replace(history.ending("m"), detail=None)})
    if format == 1:
        history.loosen(1, ["m"])
    assert runtime.run(audit_with(reviewer(), **options), id="r").answer == path


@tool(approval=True)
def check() -> str:
    """Has a person look."""
    return "Fine."


def translating(language, waiting="b", **options):
    def answer(request):
        return "German" if "German" in str(request.system) else "French"

    model = ScriptedModel({f"each/{waiting}": [call("check"), answer], "*": [answer]})
    agent = Agent(model=model, instructions=f"Write {language}.", tools=[check])

    @workflow(**options)
    async def translate(ctx):
        found = await ctx.map("each", agent, dict.fromkeys("ab", "Translate."))
        await ctx.receive("go")
        return [each.text.strip() for each in found.values()]

    return translate


def half_way(runtime, target):
    run = runtime.run(target, id="r").signal("go")
    for approval in run.approvals:
        run.approve(approval.id)


def kept(run):
    return [event.data["key"] for event in run.events() if event.kind == "kept"]


def test_instructions_that_change_half_way_fail_the_run_until_it_is_retried(runtime):
    half_way(runtime, translating("French"))
    run = runtime.run(translating("German"), id="r")
    assert run.status == "failed" and "instructions of 'each' have changed" in run.reason
    assert run.retry().wait().answer == ["German", "German"]


def test_instructions_that_are_put_back_let_the_map_go_on(runtime):
    half_way(runtime, translating("French"))
    runtime.run(translating("German"), id="r")
    assert runtime.run(translating("French"), id="r").answer == ["French", "French"]


def test_instructions_may_change_before_any_agent_is_done(runtime):
    half_way(runtime, translating("French", waiting="*"))
    assert runtime.run(translating("German", waiting="*"), id="r").answer == ["German", "German"]


def test_a_workflow_that_keeps_says_that_it_kept_work_of_other_instructions(runtime):
    half_way(runtime, translating("French", on_change="keep"))
    run = runtime.run(translating("German", on_change="keep"), id="r")
    assert (run.answer, kept(run)) == (["French", "German"], ["each"])


def test_a_map_that_has_ended_keeps_its_results_and_says_so(runtime):
    runtime.run(translating("French", waiting="none"), id="r").signal("go")
    run = runtime.run(translating("German", waiting="none"), id="r")
    assert (run.answer, kept(run)) == (["French", "French"], ["each"])


def looking(**settings):
    model = ScriptedModel({"each/a": ["Done."], "*": [call("check"), call("ls"), "Done."]})
    agent = Agent(model=model, **{"tools": [check], **settings})

    @workflow
    async def translate(ctx):
        return len(await ctx.map("each", agent, dict.fromkeys("ab", "Look.")))

    return translate


def test_agents_that_have_begun_keep_their_approvals(runtime):
    half_way(runtime, looking(approve=["ls"]))
    assert [each.tool for each in runtime.run(looking(), id="r").approvals] == ["ls"]


@pytest.mark.parametrize(
    ("before", "says"),
    [
        ({"hooks": [Hook()]}, "the hook"),
        ({"builtin_tools": ["ls"]}, "tools of 'each' have changed"),
    ],
)
def test_a_lost_hook_or_other_tools_fail_the_run_until_it_is_retried(runtime, before, says):
    half_way(runtime, looking(**before))
    run = runtime.run(looking(), id="r")
    assert run.status == "failed" and says in run.reason
    assert run.retry().wait().answer == 2


def test_an_agent_with_no_key_stops_the_run_whatever_the_workflow_catches(runtime):
    @workflow
    async def job(ctx):
        with suppress(Exception):
            await ctx.run("ask", Agent(), "Go.")

    run = runtime.run(job)
    assert run.status == "stopped" and "ANTHROPIC_API_KEY" in run.reason
