"""What reuse and `jitney check` make of messages and outputs."""

from redo_support import ANSWER, Numbering
from support import call

from jitney import workflow


def test_an_agent_that_was_sent_a_message_is_not_reused(runtime):
    model = Numbering()

    @workflow
    async def job(ctx):
        await ctx.map("fix", model.agent(), {"a": "Do a.", "b": "Do b."})

    runtime.run(job, id="first").retry("fix/a").send("Only half.", agent="fix/a").wait()
    assert [finding.reused for finding in runtime.run(job, reuse="first").findings] == [False, True]


def test_the_reader_of_an_output_is_stale_with_its_author(runtime, workspace, cli):
    write = call("write", path="/outputs/pool.txt", text="5")
    author = [call("read", path="src/db.py"), write, ANSWER]
    model = Numbering(
        {"author": author, "reader": [call("read", path="/outputs/pool.txt"), ANSWER]}
    )

    @workflow
    async def job(ctx):
        for key in ("author", "reader"):
            await ctx.run(key, model.agent(), "Go.")

    run = runtime.run(job, dir=workspace)
    assert cli("check", run.id, "--store", "store").returncode == 0
    (workspace / "src/db.py").write_text("POOL = 6\n")
    lines = cli("check", run.id, "--store", "store").stdout.splitlines()
    assert ["stale" in line for line in lines if "reader" in line] == [True]
    assert run.retry("author").wait().findings[1].text == "reader #2\n"
