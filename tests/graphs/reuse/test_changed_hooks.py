"""Reuse under hooks of the same class that do something else."""

import pytest

from jitney import Agent, Hook, Limits, ScriptedModel

call = ScriptedModel.call


class MaskOutput(Hook):
    def __init__(self, word):
        self.word = word

    def on_output(self, text, context):
        return text.replace(self.word, "[x]")


class MaskInput(Hook):
    def __init__(self, word):
        self.word = word

    def on_input(self, text, context):
        return text.replace(self.word, "[x]")


@pytest.mark.parametrize("kind", [MaskOutput, MaskInput])
@pytest.mark.parametrize(
    ("then", "now"), [("Acme", "Acme"), ("Acme", "Bob"), ("Zed", "Bob"), ("Acme", "Zed")]
)
def test_a_finding_is_kept_only_if_the_hooks_do_the_same(runtime, kind, then, now):
    def run(word, **options):
        inner = call("delegate", tasks=[{"name": "b", "brief": "Acme and Bob"}])
        outer = call("delegate", tasks=[{"name": "a", "brief": "Go."}])
        script = {"lead": [outer, "Done."], "a": [inner, "Acme and Bob"], "a/b": ["Done."]}
        agent = Agent(model=ScriptedModel(script), hooks=[kind(word)], limits=Limits(depth=2))
        return runtime.run(agent, "Go.", **options)

    run(then, id="first")
    reused = {finding.path: finding.reused for finding in run(now, reuse="first").findings}
    assert reused["/findings/a.md"] == (then == now)
