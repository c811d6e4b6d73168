"""`effort` and `extra`, for Anthropic's models."""

import threading

import pytest
from messages_api import CLAUDE, refuses, says, use
from support import filler, journal

from jitney import Agent, Compression, Model, Price, Runtime, UsageError
from jitney.graphs.model_calls import prompt_cache

HAIKU = "anthropic:claude-haiku-4-5"
USER = {"metadata": {"user_id": "u1"}}
BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 8_000}}


def settings_of(body):
    return body.get("output_config", {}).get("effort"), body.get("metadata")


def delegating(body):
    """A lead that has one sub-agent look."""
    is_first_of_lead = len(body["messages"]) == 1 and "Go." in str(body["messages"])
    tasks = [{"name": "s", "brief": "Look."}]
    return says(use("delegate", tasks=tasks) if is_first_of_lead else "Done.")


def test_they_reach_the_request_and_betas_its_header(runtime, serve):
    api = serve(lambda body: says("Done."))
    extra = USER | {"betas": ["a", "b"], "output_config": {"task_budget": 5}}
    runtime.run(Agent(model=Model(CLAUDE, effort="low", extra=extra)), "Go.")
    [body] = api.bodies
    assert body["output_config"] == {"task_budget": 5, "effort": "low"}
    assert body["metadata"] == USER["metadata"] and "betas" not in body
    assert api.headers[0]["anthropic-beta"] == "a,b"


def test_a_summary_carries_them(runtime, serve, tmp_path):
    def answer(body):
        if len(api.bodies) > 25 or "<summary>" in str(body["messages"][0]):
            return says("Done.")
        if body["messages"][-1]["content"][-1]["type"] == "text" and len(api.bodies) > 1:
            return says("So far.") if "summar" in str(body["messages"][-1]) else says(use("ls"))
        return says(filler(len(api.bodies), 3_000), use("ls", path=f"{len(api.bodies)}"), prompt=0)

    api = serve(answer)
    model = Model(CLAUDE, effort="high", extra=USER)
    agent = Agent(model=model, builtin_tools=["ls"], compression=Compression(context_budget=4_000))
    run = runtime.run(agent, "Go.", dir=tmp_path)
    assert "model" in [summary["by"] for summary in journal(run, kind="summary")]
    assert all(settings_of(body) == ("high", USER["metadata"]) for body in api.bodies)


def test_a_keep_alive_carries_them(runtime, serve, monkeypatch):
    def answer(body):
        if body["max_tokens"] == 0:
            warmed.set()
            return refuses(400, "invalid_request_error")
        if "Go." not in str(body["messages"]):
            assert warmed.wait(30)
        return delegating(body)

    monkeypatch.setattr(prompt_cache, "MARGIN_SECONDS", prompt_cache.CACHE_SECONDS)
    api = serve(answer)
    warmed = threading.Event()
    runtime.run(Agent(model=Model(CLAUDE, effort="low", extra=USER)), "Go.")
    assert 0 in [body["max_tokens"] for body in api.bodies]
    assert all(settings_of(body) == ("low", USER["metadata"]) for body in api.bodies)


def test_a_thinking_budget_gets_no_keep_alive_and_no_reply_shorter_than_itself(
    runtime, serve, monkeypatch
):
    monkeypatch.setattr(prompt_cache, "MARGIN_SECONDS", prompt_cache.CACHE_SECONDS)
    api = serve(delegating)
    agent = Agent(model=Model(HAIKU, extra=BUDGET))
    assert runtime.run(agent, "Go.").status == "done"
    assert runtime.run(agent, "Go.", max_cost=0.04).status == "stopped"
    assert [body["max_tokens"] for body in api.bodies] == [16_000] * 3


@pytest.mark.parametrize(
    ("before", "after", "is_reused"),
    [
        ({}, {"extra": {}}, True),
        ({"effort": "low", "extra": USER}, {"effort": "low", "extra": USER}, True),
        ({}, {"effort": "low"}, False),
        ({"effort": "low"}, {"effort": "high"}, False),
        ({"extra": USER}, {}, False),
    ],
)
def test_a_change_of_them_is_a_change_for_reuse(runtime, serve, before, after, is_reused):
    api = serve(delegating)
    first = runtime.run(Agent(model=Model(CLAUDE, **before)), "Go.")
    runtime.run(Agent(model=Model(CLAUDE, **after)), "Go.", reuse=first.id)
    assert len(api.bodies) == (5 if is_reused else 6)
    assert bool(journal(first, kind="setup")[0]["settings"]) == bool(before)


def test_they_reach_a_worker_that_has_only_the_store(runtime, serve, tmp_path):
    api = serve(delegating)
    run = runtime.submit(Agent(model=Model(CLAUDE, effort="max", extra=USER)), "Go.")
    with Runtime(tmp_path / "store") as worker:
        worker.work(until_idle=True)
    assert run.status == "done"
    assert [settings_of(body) for body in api.bodies] == [("max", USER["metadata"])] * 3


def test_the_flag_outlasts_a_resume_and_is_not_for_another_model(cli, serve):
    api = serve(lambda body: refuses(401, "authentication_error"))
    run = ("run", "Go.", "--id", "r")
    assert cli(*run, "--effort", "low", "--sub-model", HAIKU).returncode == 3
    assert cli(*run).returncode == cli("resume", "r").returncode == 3
    api.answer = delegating
    assert cli(*run, "--effort", "high").returncode == 0
    efforts = [settings_of(body)[0] for body in api.bodies]
    assert efforts == ["low", "low", "low", "high", None, "high"]


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        (CLAUDE, {"effort": "extreme"}, "low, medium, high, xhigh, max; not 'extreme'"),
        (CLAUDE, {"effort": 3}, "effort is a word"),
        (HAIKU, {"effort": "low"}, "takes no effort"),
        (HAIKU, {"extra": {"output_config": {"effort": "low"}}}, "takes no effort"),
        ("anthropic:claude-sonnet-4-20250514", {"effort": "low"}, "takes no effort"),
        ("anthropic:us.anthropic.claude-opus-4-6-v1", {"effort": "xhigh"}, "high, max; not"),
        (CLAUDE, {"extra": {"temperature": 0}}, "no longer takes temperature"),
        (CLAUDE, {"extra": {"max_tokens": 5}}, "Use max_output"),
        (CLAUDE, {"extra": {"context_management": {}}}, "compression"),
        (CLAUDE, {"extra": {"output_config": {"format": {}}}}, "Use Agent"),
        (CLAUDE, {"extra": {"tool_choice": {"type": "any"}}}, "could never answer"),
        (CLAUDE, {"extra": {"speed": "fast"}}, "Give its price"),
        (CLAUDE, {"extra": BUDGET}, "only adaptive"),
        (HAIKU, {"extra": {"thinking": {"type": "adaptive"}}}, "no adaptive"),
        (HAIKU, {"extra": BUDGET, "max_output": 8_000}, "below max_output"),
        (CLAUDE, {"extra": {"thinking": True}}, "takes a dict"),
        (CLAUDE, {"extra": {"betas": "one"}}, "takes a list"),
        (CLAUDE, {"extra": "fast"}, "takes a dict"),
        (CLAUDE, {"extra": {"a": {1}}}, "only JSON"),
        (CLAUDE, {"price": (2, 10)}, "takes Price"),
        (CLAUDE, {"base_url": 8080}, "takes a string"),
    ],
)
def test_what_is_known_to_fail_is_refused_before_the_run(runtime, serve, name, settings, words):
    api = serve(lambda body: says("Done."))
    with pytest.raises(UsageError, match=words):
        runtime.run(Agent(model=Model(CLAUDE, fallback=Model(name, **settings))), "Go.")
    assert not api.bodies and not list(runtime.runs())


def test_a_server_of_your_own_may_take_anything(runtime, serve):
    api = serve(lambda body: says("Done."))
    model = Model("anthropic:local", price=Price(0, 0), effort="xhigh", extra={"temperature": 0})
    assert runtime.run(Agent(model=model), "Go.").status == "done"
    assert api.bodies[0]["temperature"] == 0
