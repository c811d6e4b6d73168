import time

import pytest
import script
from support import Strict, call, delegate, filler, journal, reply, store_of

from jitney import Agent, Model, Price, ScriptedModel, UsageError, tool, workflow
from jitney.agents.agent import from_data, to_data
from jitney.agents.context.journal import replay
from jitney.agents.models import retry
from jitney.agents.models.protocol import Denied, RateLimited, Transient
from jitney.graphs.model_calls import outage, rate_limits
from jitney.orchestrator.cli import progress


def down(_):
    raise Transient("overloaded", wait=0)


def data_of(run, kind):
    return [event.data for event in run.events() if event.kind == kind]


@pytest.fixture
def quick_probes(monkeypatch):
    for module in (rate_limits, outage):
        monkeypatch.setattr(module, "DOWN_SECONDS", (0.3, 0.3))


def test_the_next_model_answers_at_its_own_price(runtime):
    def denied(_):
        raise Denied("bad key")

    first = ScriptedModel(down)
    second = ScriptedModel(denied)
    third = Model(ScriptedModel([reply("Done.", output=1_000)]), price=Price(0, 7))
    run = runtime.run(Agent(model=Model(first, price=Price(0, 99), fallback=[second, third])), "Go")

    assert (run.answer, run.cost, run.unconfirmed_cost) == ("Done.", 0.007, 0)
    assert (len(first.requests), len(second.requests)) == (retry.FEW_ATTEMPTS, 1)
    assert [data["cause"] for data in data_of(run, "fallback")] == ["overloaded", "bad key"]
    assert [data["cause"] for data in data_of(run, "retry")] == ["overloaded"] * 2


def test_when_all_are_down_the_run_stops_and_says_why_of_each(runtime):
    def gone(_):
        raise Denied("no such model")

    run = runtime.run(Agent(model=Model(ScriptedModel(down), fallback=ScriptedModel(gone))), "Go")

    assert run.status == "stopped" and "overloaded; scripted refused: no such" in run.reason


def test_one_call_finds_the_outage_out_for_all(runtime, monkeypatch):
    monkeypatch.setattr(rate_limits, "DOWN_SECONDS", (60, 60))
    first = ScriptedModel(down)
    spare = ScriptedModel({"lead": [delegate(a="Go", b="Go"), "Done."], "*": ["Found."]})
    agent = Agent(model=Model(first, fallback=spare))

    assert runtime.run(agent, "Go").answer == "Done."
    with type(runtime)(store_of(runtime).location) as other:
        assert other.run(agent, "Go").answer == "Done."
    assert (len(first.requests), len(spare.requests)) == (retry.FEW_ATTEMPTS, 8)


def test_each_model_gets_a_history_that_it_accepts_and_the_first_returns(runtime, quick_probes):
    def step(request):
        return call("ls", pattern=str(request.turn)) if request.turn < 6 else "Done."

    def main(request):
        return down(request) if request.turn in (3, 4) else step(request)

    def spare(request):
        time.sleep(0.35 * (request.turn == 4))
        return step(request)

    first = Strict(main)
    second = Strict(spare)
    run = runtime.run(Agent(model=Model(first, fallback=second)), "Go")

    def thoughts(request):
        return sum(b["type"] == "thinking" for m in request.messages for b in m["content"])

    assert (run.answer, first.rejected, second.rejected) == ("Done.", [], [])
    assert [data["fallback"] for data in journal(run, kind="reply")] == [0, 0, 1, 1, 0, 0]
    answered = [*first.requests[:2], *second.requests, *first.requests[-2:]]
    assert list(map(thoughts, answered)) == [0, 1, 0, 1, 0, 1]
    assert [replay(run._record.journals, "lead", n) for n in range(1, 7)] == answered
    assert store_of(runtime).db.query("SELECT * FROM rate_limits") == []


def test_a_refusal_is_paid_once_and_the_next_model_is_asked(runtime):
    is_down = True
    first = ScriptedModel([reply(stop="refusal", output=1_000)])
    second = ScriptedModel(lambda request: down(request) if is_down else "Done.")
    run = runtime.run(Agent(model=Model(first, price=Price(0, 1), fallback=second)), "Go")
    assert run.status == "stopped"

    is_down = False
    assert (run.resume().wait().answer, run.cost, len(first.requests)) == ("Done.", 0.001, 1)
    assert [data["cause"] for data in data_of(run, "fallback")] == ["the model declined to answer"]


def test_an_agent_fails_when_all_its_models_refuse(runtime):
    first, second = (ScriptedModel([reply(stop="refusal")]) for _ in range(2))
    run = runtime.run(Agent(model=Model(first, fallback=second)), "Go")

    assert (run.status, len(first.requests), len(second.requests)) == ("failed", 1, 1)


def test_a_fallback_with_a_small_window_bounds_requests_and_writes_summaries(runtime):
    @tool(read_only=True)
    def fetch(n: int) -> str:
        return filler(f"page-{n}", 500)

    def read_on(request):
        return ["Thinking aloud. " * 120, call("fetch", n=request.turn)] * (
            request.turn < 20
        ) or "."

    spare = Strict(read_on, window=14_000)
    model = Model(
        Strict(down, summary=down), fallback=Model(spare, window=14_000, max_output=2_000)
    )
    run = runtime.run(Agent(model=model, tools=[fetch]), "Go")

    assert (run.status, spare.rejected) == ("done", [])
    assert {data["by"] for data in journal(run, kind="summary")} == {"model"}


def test_fallbacks_are_checked_before_the_run_and_stored_with_it(runtime, start_referee):
    start_referee(decide=lambda _: script.Move("", "", "Done."))
    with pytest.raises(UsageError, match="No price is known for anthropic:home-made"):
        runtime.run(Agent(model=Model("offline", fallback="anthropic:home-made")), "Go")
    with pytest.raises(UsageError, match="Unknown model 'gpt'"):
        runtime.run(Agent(model=Model("offline", fallback=["gpt"])), "Go")

    spares = ["offline", Model("openai:x", price=Price(1, 2), fallback=Model("offline"))]
    agent = Agent(model=Model("offline", fallback=spares, tokens_per_minute=5))
    assert from_data(to_data(agent)).model == agent.model
    secret = Model("openai:x", base_url="http://me:password@localhost")
    assert to_data(Agent(model=Model("offline", fallback=secret))) is None


def test_a_run_whose_quota_returns_in_an_hour_waits_in_the_queue(runtime):
    def no_quota(_):
        raise RateLimited("429: no quota", wait=3_600)

    agent, hasty = (Agent(name, model=ScriptedModel(no_quota)) for name in ("patient", "hasty"))
    waits = runtime.submit(agent, "Go", max_wait=7_200)
    stops = runtime.submit(hasty, "Go", max_wait=30)
    store = store_of(runtime)
    runtime.work([agent, hasty], until_idle=True)

    assert (waits.status, stops.status) == ("queued", "stopped")
    assert store.get(waits.id).wake_at == pytest.approx(time.time() + 3_600, abs=60)
    assert store.db.query("SELECT * FROM leases WHERE expires > ?", time.time()) == []
    assert "--max-wait" in stops.reason
    assert "waits until" in progress._setback(store.record(waits.id), "lead")


def test_a_workflow_goes_on_when_the_outage_is_over(runtime, quick_probes):
    def flaky(request):
        return down(request) if len(model.of("top/a")) <= 4 else "Found."

    model = Strict({"top/a": flaky, "*": [delegate(a="Go"), "Done."]})

    @workflow
    async def job(ctx):
        return (await ctx.run("top", Agent(model=model), "Go")).text

    run = runtime.run(job, max_wait=60).wait()

    assert (run.answer, len(model.of("top")), len(model.of("top/a"))) == ("Done.\n", 2, 5)
    assert len(data_of(run, "wait")) >= 2
    assert [data["status"] for data in data_of(run, "status")].count("queued") >= 2


def test_an_outage_longer_than_max_wait_stops_the_run_and_a_resume_waits_afresh(
    runtime, quick_probes
):
    run = runtime.run(Agent(model=ScriptedModel(down)), "Go", max_wait=0.5).wait()
    waits = len(data_of(run, "wait"))
    assert run.status == "stopped" and "no more than 0.5 s" in run.reason and waits

    assert run.resume().wait().status == "stopped"
    assert len(data_of(run, "wait")) > waits


def test_a_rejected_key_is_not_waited_out(runtime):
    def denied(_):
        raise Denied("bad key")

    model = ScriptedModel(denied)
    run = runtime.run(Agent(model=model), "Go", max_wait=60)

    assert (run.status, len(model.requests), data_of(run, "wait")) == ("stopped", 1, [])
