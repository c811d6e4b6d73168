"""Work that is done once, however many results or sub-agents there are."""

from jitney import Agent, ScriptedModel
from jitney.agents import equipment
from jitney.agents.context import events, turn
from jitney.agents.context.view import View


def test_a_reply_is_cleaned_once_for_all_its_results_and_notices(monkeypatch):
    cleaned = []
    monkeypatch.setattr(turn, "clean", lambda value: cleaned.append(value) or value)
    calls = [{"type": "tool_use", "id": id, "name": "ls", "input": {}} for id in "ab"]
    view = View()
    sizes = []

    later = [events.Returned("a", "one"), events.Returned("b", "two"), events.Noticed("Hm.", "x")]
    for seq, event in enumerate([events.Replied(1, calls, 100, 0, 0, 0), *later], 1):
        view.apply(seq, event)
        sizes.append(view.size)

    assert [value for value in cleaned if isinstance(value, dict)] == calls
    assert sizes == sorted(set(sizes))


def test_sub_agents_of_one_kind_share_a_rendering_of_their_setup(runtime, monkeypatch):
    rendered = []
    prompt = equipment.prompt
    monkeypatch.setattr(equipment, "prompt", lambda n, **v: rendered.append(n) or prompt(n, **v))

    def renderings(count):
        rendered.clear()
        tasks = [{"name": f"t{n}", "brief": "Go."} for n in range(count)]
        script = {"lead": [ScriptedModel.call("delegate", tasks=tasks), "Done."], "t*": ["Ok."]}
        assert len(runtime.run(Agent(model=ScriptedModel(script)), "Go.").findings) == count
        return rendered.count("system")

    assert renderings(8) == renderings(1) > 0
