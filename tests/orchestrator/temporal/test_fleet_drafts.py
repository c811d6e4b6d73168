"""Drafts on workers that share no folder."""

import signal

import workspaces
from support import own_cache

from jitney import workflow

SERVED = """
import os
from jitney import Agent, ScriptedModel, workflow

call = ScriptedModel.call

def worker() -> str:
    return str(os.getpid())

def ask_first() -> str:
    return "Asked."

task = {"name": "helper", "brief": "Add yours."}
first = call("edit", path="list.txt", old="END", new="one\\nEND")
rest = [call("delegate", tasks=[task]), call("read", path="list.txt"), call("worker")]
helper = [call("edit", path="list.txt", old="one", new="one\\ntwo"), "Ok."]
script = [first, call("ask_first"), rest, lambda request: "\\n".join(request.results[1:])]
model = ScriptedModel({"fix": script, "fix/helper": helper})
fixer = Agent("fixer", model=model, draft=True, tools=[worker, ask_first], approve=["ask_first"])

@workflow
async def upgrade(ctx):
    fix = await ctx.run("fix", fixer, "Go.")
    return [fix.text, fix.diff, await ctx.apply("apply", fix)]
"""


@workflow
async def upgrade(ctx):
    """The workers have its code."""


def test_an_agent_takes_its_draft_to_another_worker_and_s3(fleet, spawn, tmp_path, monkeypatch, s3):
    def start_worker(name):
        (home := tmp_path / name).mkdir()
        (home / "served.py").write_text(SERVED)
        own_cache(monkeypatch, home)
        return spawn("worker", "served", *fleet.flags, cwd=home)

    bucket = workspaces.InBucket(s3, tmp_path)
    first = start_worker("one")
    run = fleet.client.submit(upgrade, allow=["write"], **bucket.options({"list.txt": "END\n"}))
    [approval] = run.wait(120).approvals
    first.send_signal(signal.SIGKILL)
    assert bucket.contents() == {"list.txt": b"END\n"}

    second = start_worker("two")
    text, diff, paths = run.approve(approval.id).wait(120).answer
    assert "1\tone\n2\ttwo\n3\tEND" in text and str(second.pid) in text
    assert "+one\n+two\n END\n" in diff and paths == ["list.txt"]
    assert bucket.contents() == {"list.txt": b"one\ntwo\nEND\n"}
    assert run.rollback() == ["list.txt"]
