"""A fork has each upload as it was before the messages that it leaves out."""

from support import call

from jitney import Agent, ScriptedModel


def test_an_upload_that_a_message_replaced_comes_back(anywhere):
    def reply(request):
        return call("read", path="spec.md") if request.turn % 2 else request.results[0]

    run = anywhere.run(Agent(model=ScriptedModel(reply)), "Go.", files={"spec.md": "One"})
    for text in ("Two", "Three"):
        assert text in run.send("Again.", files={"spec.md": text}).wait().answer
    first, second = (run.fork(turn=turn) for turn in (1, 4))
    run.delete()
    assert "One" in first.resume().wait().answer
    assert second._record.uploads.read("spec.md") == b"Two"
    assert "One" in second.fork(turn=1).resume().wait().answer
