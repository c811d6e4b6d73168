"""Runs that a release stored can be replayed, retried and forked."""

import old_workflows
import pytest
from test_old_stores import cast, restore

from jitney import JitneyError, Runtime, workflow

__all__ = ["restore"]


def test_an_agents_run(restore):
    model, agent, _ = cast()
    with Runtime(restore("store")) as runtime:
        run = runtime.get("agent")
        notes = [dict(run.fork(turn=turn)._record.notes("lead").scan()) for turn in (1, 2)]
        assert notes == [{}, {"plan.md": "Kept."}]
        assert not run.fork(turn=18).findings

        run.fork(agent="done", id="b")
        copy = runtime.run(agent, "The task", id="b", memory="team")
        assert [(r.agent, r.turn) for r in model.requests] == [("done", 1)]
        assert [approval.agent for approval in copy.approvals] == ["waiting"]

        model.requests.clear()
        run.retry("会话")
        assert runtime.run(agent, "The task", id="agent", memory="team").status == "waiting"
        assert [r.agent for r in model.requests if r.agent != "lead"] == ["会话"]


def test_a_workflows_run(restore):
    model, _, audit = cast()
    with Runtime(restore("store")) as runtime:
        run = runtime.get("workflow")
        run.replay(audit)
        for key, bought in (("list", 1), ("review", 1), ("title", 0)):
            model.requests.clear()
            run.fork(key=key, id=key)
            copy = runtime.run(audit, "shop", id=key).approve("title", edit=key).wait()
            assert (copy.answer, len(model.requests)) == ([key, True], bought)

        run.retry("review/shop-a")
        assert runtime.run(audit, "shop", id="workflow").approve("title").wait().status == "done"
        assert [request.agent for request in model.requests] == ["review/shop-a"]


def test_errors_races_and_timeouts_replay_and_new_code_is_told_apart(restore):
    @workflow
    async def raced(ctx):
        await ctx.approve("other", "Go on?")

    with Runtime(restore("interrupted")) as runtime:
        for name in ("caught", "rejected", "timed_out", "raced"):
            runtime.get(name).replay(getattr(old_workflows, name))
        with pytest.raises(JitneyError, match="parts from the history"):
            runtime.get("raced").replay(raced)
