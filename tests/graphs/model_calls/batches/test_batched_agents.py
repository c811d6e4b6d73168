"""Agents whose calls go in batches are ordinary agents, at half the price."""

import asyncio
import json

import anthropic
import pytest
import script
import wire
from batch_server import INPUT, MODELS, OUTPUT, Call, hurry, queued, task_of, work_until
from pydantic import BaseModel
from support import Strict, delegate, filler, journal

from jitney import Agent, Compression, Hook, Model, ScriptedModel, UsageError, tool, workflow
from jitney.agents.models import prices
from jitney.graphs.model_calls.batches import gathering


class Label(BaseModel):
    topic: str


@tool(read_only=True)
def fetch(n: int) -> str:
    return filler(f"page-{n}", 4_000)


def answers(count):
    return [f"Answer {n}" for n in range(count)]


def test_all_agents_share_one_batch_at_half_the_listed_price(runtime, server, job, name):
    run = runtime.run(job(40, name, price=None), max_parallel=2)

    assert run.answer == answers(40) and server.sizes == [40]
    live = prices.look_up(name).price_at(INPUT)
    assert run.cost == pytest.approx(40 * (INPUT * live.input + OUTPUT * live.output) / 2e6)
    assert len(run.cost_by_agent) == 40 and run.unconfirmed_cost == 0
    assert [e.data["stage"] for e in run.events() if e.kind == "batch"] == ["sent", "ended"]
    assert server.deleted and not any("stream" in body for body in server.billed)


@pytest.mark.parametrize("name", [*MODELS.values(), "openai:gpt-6"])
def test_tools_typed_results_and_repairs_take_a_batch_for_each_round(runtime, server, name):
    def answer(body):
        seen = json.dumps(body)
        if "page-7" not in seen:
            return Call("fetch", {"n": 7})
        return json.dumps({"topic": task_of(body)} if "wrong" in seen else {"wrong": 1})

    server.answer = answer
    model = Model(name, batch=True)
    agent = Agent("a", model=model, tools=[fetch], builtin_tools=[], output=Label)

    @workflow
    async def label(ctx):
        found = await ctx.map("all", agent, {f"t{n}": f"TASK {n}" for n in range(3)})
        return [each.value.topic for each in found.values()]

    assert runtime.run(label, max_tokens=10**6).answer == ["0", "1", "2"]
    assert server.sizes == [3, 3, 3]
    is_on_responses = name == "openai:gpt-6"
    assert ("sealed" in json.dumps(server.billed[-1])) == is_on_responses  # its reasoning goes back


def test_on_the_referee_with_a_live_lead_and_summaries(runtime, start_referee, monkeypatch):
    def decide(body):
        seen = str(body["messages"])
        if "<summary_request>" in seen:
            return script.Move("summary", "", "A summary.")
        if "The lead" in seen:
            first = [("delegate", {"tasks": [{"name": n, "brief": "Read"} for n in "ab"]})]
            return script.Move("lead", "", "Done.", [] if "/findings/a.md" in seen else first)
        calls = [] if "<summary>" in seen else [("fetch", {"n": len(seen)})]
        return script.Move("sub", "", "Thinking aloud. " * 180, calls)

    hurry(monkeypatch)
    referee = start_referee(decide=decide, batch_seconds=0)
    batched = Model(MODELS["anthropic"], batch=True)
    agent = Agent(tools=[fetch], sub_model=batched, compression=Compression(context_budget=12_000))
    run = runtime.run(agent, "The lead")

    tiers = {(call.move.role, call.usage.get("service_tier")) for call in referee.calls}
    assert tiers == {("lead", None), ("sub", "batch"), ("summary", "batch")}
    assert run.answer == "Done." and not referee.rejections
    assert {len(batch.results) for batch in referee.batches.values()} == {2}
    assert run.cost == pytest.approx(sum(wire.dollars(call.usage) for call in referee.calls))


def test_a_summary_that_is_never_usable_is_bought_only_as_often_as_live(
    runtime, server, monkeypatch
):
    def answer(body):
        seen = json.dumps(body["messages"])
        if "<summary_request>" in seen:
            return " "
        return "Done." if "<summary>" in seen else Call("fetch", {"n": len(seen)})

    server.answer = answer
    compression = Compression(context_budget=8_000, never_clear=["fetch"])
    model = Model(MODELS["anthropic"], batch=True)
    agent = Agent(model=model, tools=[fetch], builtin_tools=[], compression=compression)
    monkeypatch.setattr("batch_server.INPUT", 0)  # so that the context is estimated
    run = runtime.run(agent, "TASK lead")

    assert run.answer == "Done."
    assert sum("<summary_request>" in json.dumps(b["messages"]) for b in server.billed) == 3
    assert [event["by"] for event in journal(run, kind="summary")] == ["rule"]


def test_a_message_that_comes_during_a_batch_gets_an_answer_of_its_own(runtime, server):
    server.is_held = True
    server.answer = lambda body: "Both." if "And this" in json.dumps(body) else "One."
    agent = Agent("a", model=Model(MODELS["anthropic"], batch=True), builtin_tools=[])
    run = queued(runtime, agent, "TASK lead")
    work_until(run, lambda: server.batches)
    run.send("And this.")
    server.is_held = False

    assert run.wait().answer == "Both." and server.sizes == [1, 1]


def test_a_message_to_one_agent_of_a_batch_leaves_the_others_alone(runtime, server, job):
    server.is_held = True
    server.answer = lambda body: "Both." if "And this" in json.dumps(body) else "One."
    run = queued(runtime, job(2))
    work_until(run, lambda: server.batches)
    run.send("And this.", agent="all/t0")
    server.is_held = False

    assert run.wait().answer == ["Both.", "One."] and server.sizes == [2, 1]


def test_hooks_see_each_text_once(runtime, server, job):
    seen = []

    class Shout(Hook):
        def on_input(self, text, context):
            seen.append(text)
            return text

        def on_output(self, text, context):
            seen.append(text)
            return text.upper()

    assert runtime.run(job(1, agent={"hooks": [Shout()]})).answer == ["ANSWER 0"]
    assert [text for text in seen if text] == ["TASK 0", "Answer 0"]


def test_a_wait_says_what_it_is_for_and_a_look_makes_no_pass(runtime, server, job):
    passes = []
    server.is_held = True
    run = queued(runtime, job(3, passes=passes))
    work_until(run, lambda: server.looks > 5 and run.status == "queued")

    assert run.reason.startswith("It waits for the batch batch_0 (3 requests to anthropic:claude")
    assert {agent.activity for agent in run.agents} == {"waiting for a batch"}
    assert len(passes) == 1
    server.is_held = False
    assert run.wait().answer == answers(3) and len(passes) == 2


def test_timers_and_approvals_still_end_the_wait(runtime, server):
    server.is_held = True
    agent = Agent("a", model=Model(MODELS["anthropic"], batch=True), builtin_tools=[])

    @workflow
    async def both(ctx):
        slow = asyncio.create_task(ctx.run("slow", agent, "TASK slow"))
        await ctx.sleep("nap", 0.3)
        await ctx.approve("go", "Go on?")
        server.is_held = False
        return (await slow).text.strip()

    run = runtime.run(both)
    assert run.status == "waiting" and "approval, and for the batch batch_0" in run.reason
    run.approve(run.approvals[0].id)
    assert run.wait().answer == "Answer slow"


def test_batches_go_on_beside_work_that_takes_long(runtime, server, monkeypatch):
    monkeypatch.setattr(gathering, "QUIET_SECONDS", 0.02)
    quick = Agent("quick", model=Model(MODELS["anthropic"], batch=True), builtin_tools=[])
    found = []

    async def outlast(request):
        while not found:
            await asyncio.sleep(0.01)
        return "Last."

    @workflow
    async def both(ctx):
        slow = asyncio.create_task(ctx.run("slow", Agent(model=ScriptedModel(outlast)), "Wait."))
        found.append(await ctx.run("quick", quick, "TASK 1"))
        return [found[0].text.strip(), (await slow).text.strip()]

    assert runtime.run(both).answer == ["Answer 1", "Last."]


@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic])
def test_a_ready_made_client_serves(runtime, server, job, kind):
    client = kind(base_url=server.url, api_key="dummy")
    assert runtime.run(job(2, client=client)).answer == answers(2)


def test_text_of_any_kind_survives_the_lines_of_a_batch(runtime, server, job, name):
    server.answer = lambda body: "a\u2028b\x85c\nd"
    assert runtime.run(job(1, name)).answer == ["a\u2028b\x85c\nd"]


def test_the_flag_batches_the_lead(cli, server):
    done = cli("run", "TASK lead", "--batch")
    assert done.stdout.strip() == "Answer lead" and server.sizes == [1]


def test_a_scripted_lead_may_have_batched_sub_agents(runtime, server):
    lead = Strict({"lead": [delegate(a="TASK a", b="TASK b"), "Done."]})
    run = runtime.run(Agent(model=lead, sub_model=Model(MODELS["openai"], batch=True)), "Go")
    assert [each.text.strip() for each in run.findings] == ["Answer a", "Answer b"]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda: Model("offline", batch=True), "offline has no batches"),
        (lambda: Model("ollama:llama3", batch=True), "ollama:llama3 has no batches"),
        (lambda: Model(MODELS["anthropic"], batch="yes"), "True or False"),
        (
            lambda: Model(MODELS["openai"], batch=True, extra={"service_tier": "flex"}),
            "a tier of its own",
        ),
        (lambda: Model(MODELS["openai"], extra={"service_tier": "batch"}), r"Model\(batch=True\)"),
        (
            lambda: Model(
                MODELS["anthropic"],
                batch=True,
                client=anthropic.AnthropicFoundry(api_key="dummy", base_url="http://127.0.0.1:9"),
            ),
            "AnthropicFoundry has no batches",
        ),
    ],
)
def test_a_model_with_no_batches_is_refused_before_the_run_is_made(runtime, server, model, cause):
    with pytest.raises(UsageError, match=cause):
        runtime.run(Agent(model=model()), "Go")
    assert not runtime.runs()
