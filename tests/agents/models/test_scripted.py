import pytest

from jitney import Agent, ScriptedModel


@pytest.mark.parametrize("script", ["Hello.", {"lead": "Hello."}])
def test_a_lone_text_is_one_move(runtime, script):
    assert runtime.run(Agent(model=ScriptedModel(script)), "Go.").answer == "Hello."


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ({"clerk": ["Hello."]}, "of lead; that id matches none of ['clerk']"),
        ([{"total": 3}], "not {'total': 3}; give a typed result as a string of JSON"),
        (lambda request: None, "a move is text or a ScriptedModel.call, not None"),
        (ScriptedModel.call("ls"), "no move for turn 2 of lead"),
    ],
)
def test_a_mistake_in_a_script_is_named(runtime, script, says):
    run = runtime.run(Agent(model=ScriptedModel(script)), "Go.")

    assert run.status == "failed" and says in run.reason
