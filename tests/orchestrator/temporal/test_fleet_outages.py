"""Fallbacks and `max_wait` on several workers."""

from jitney import Agent, Model, ScriptedModel
from jitney.agents.models.protocol import Transient
from jitney.graphs.model_calls import outage, rate_limits


def test_sub_agents_wait_out_an_outage_of_all_their_models(fleet, monkeypatch):
    for module in (rate_limits, outage):
        monkeypatch.setattr(module, "DOWN_SECONDS", (1, 1))
    tasks = [{"name": name, "brief": "Look."} for name in "ab"]
    is_down = True

    def down(_):
        raise Transient("overloaded", wait=0)

    def look(request):
        return down(request) if is_down else "Found."

    spare = ScriptedModel(
        {"lead": [ScriptedModel.call("delegate", tasks=tasks), "End."], "*": look}
    )
    agent = Agent("patient", model=Model(ScriptedModel(down), fallback=spare))
    fleet.serve(agent, workers=2)
    run = fleet.client.submit(agent, "Go.", max_wait=120)
    fleet.until(lambda: fleet.store.get(run.id).wake_at)
    is_down = False

    assert run.wait().answer == "End."
    assert [finding.text for finding in run.findings] == ["Found.\n"] * 2
    assert sum(request.agent == "lead" for request in spare.requests) == 2
