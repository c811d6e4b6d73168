"""What a run that a cap or a budget has stopped says of it."""

from jitney import Agent, Model, Price, ScriptedModel


def rater(**settings):
    model = Model(ScriptedModel(["Good."]), price=Price(3, 15), **settings)
    return Agent(model=model, builtin_tools=[])


def test_a_reply_that_does_not_fit_names_max_output_which_then_helps(runtime):
    reason = runtime.run(rater(), "Rate it.", max_cost=0.015).reason
    assert "has used $0.00 of its $0.015" in reason
    assert "reserves its worst case, here with a reply of 16,000 tokens" in reason
    assert "max_output" in reason
    assert runtime.run(rater(max_output=100), "Rate it.", max_cost=0.015).status == "done"


def test_a_prompt_that_does_not_fit_does_not_name_it(runtime):
    run = runtime.run(rater(), "Rate it. " * 1000, max_cost=0.001)
    assert run.status == "stopped" and "max_output" not in run.reason


def test_a_budget_names_it_too(runtime):
    runtime.set_budget("acme", 0.025)
    reason = runtime.run(rater(), "Rate it.", tenant="acme").reason
    assert "its budget of $0.025" in reason and "max_output" in reason


def test_the_advice_keeps_a_daily_budget_daily(runtime):
    runtime.set_budget("acme", 0.001, per="day")
    reason = runtime.run(rater(), "Rate it.", tenant="acme").reason
    assert "per='day'" in reason and "--per day" in reason
