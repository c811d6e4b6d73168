"""Commands and checks on workers that share no folder."""

import signal

from commands import need_bubblewrap, put
from support import own_cache

from jitney import workflow

SERVED = """
from jitney import Agent, ScriptedModel, workflow

add = ScriptedModel.call("shell", command="echo two >> a.txt; echo said")
told = ScriptedModel([add, lambda request: request.results[0]])
direct = Agent("direct", model=told, approve=["edit"])
mended = ScriptedModel(["Done.", add, "Mended."])
fixer = Agent("fixer", model=mended, draft=True, check="uniq -d a.txt | grep .")

@workflow
async def job(ctx):
    first = await ctx.run("direct", direct, "Go.")
    fix = await ctx.run("fix", fixer, "Go.")
    return [first.text.strip(), fix.text.strip(), await ctx.apply("apply", fix)]
"""


@workflow
async def job(ctx):
    """The workers have its code."""


def test_another_worker_applies_what_a_command_wrote(fleet, spawn, tmp_path, monkeypatch):
    def start_worker(name):
        home = put(tmp_path / name, {"served.py": SERVED})
        own_cache(monkeypatch, home)
        return spawn("worker", "served", *fleet.flags, cwd=home)

    need_bubblewrap()
    root = put(tmp_path / "w", {"a.txt": "one\n"})
    first = start_worker("one")
    run = fleet.client.submit(job, dir=root, allow=["write", "shell"])
    [approval] = run.wait(120).approvals
    first.send_signal(signal.SIGKILL)
    start_worker("two")
    assert run.approve(approval.id).wait(120).answer == ["said", "Mended.", ["a.txt"]]
    assert (root / "a.txt").read_text() == "one\ntwo\ntwo\n"
