"""Where child runs meet retries, rollbacks and the deps of their parent."""

import time

import pytest
from support import call, reply, store_of

from jitney import Agent, JitneyError, Model, Price, Runtime, ScriptedModel, UsageError, workflow


def adding(line, path="list.txt"):
    edit = call("edit", path=path, old="end\n", new=f"{line}\nend\n")
    return Agent(model=ScriptedModel([call("read", path=path), edit, "Done."]))


@pytest.fixture
def listed(tmp_path):
    file = tmp_path / "work/inner/list.txt"
    file.parent.mkdir(parents=True)
    file.write_text("end\n")
    return file


@workflow
async def adds_below(ctx):
    await ctx.child("in", adding("child"), "Add.", dir="inner", allow=["write"])


@workflow
async def adds(ctx):
    await ctx.run("first", adding("first", "inner/list.txt"), "Add.")
    await ctx.child("below", adds_below)
    await ctx.run("last", adding("last", "inner/list.txt"), "Add.")


def test_the_diff_and_the_rollback_of_a_run_cover_its_children(runtime, listed):
    run = runtime.run(adds, dir=listed.parents[1], allow=["write"])
    assert run.diff().endswith("+++ b/inner/list.txt\n@@ -1 +1,4 @@\n+first\n+child\n+last\n end\n")
    listed.write_text("theirs\n")
    with pytest.raises(UsageError, match="somebody else"):
        run.rollback()
    listed.write_text("first\nchild\nlast\nend\n")
    assert (run.rollback(), listed.read_text()) == (["inner/list.txt"], "end\n")
    assert not any(each.diff() for each in runtime.runs())


def test_a_rollback_keeps_what_somebody_wrote_between_two_children(runtime, listed):
    @workflow
    async def parent(ctx):
        await ctx.child("a", adding("a"), "Add.", allow=["write"])
        await ctx.step("theirs", listed.write_text, "theirs\na\nend\n")
        await ctx.child("b", adding("b"), "Add.", allow=["write"])

    with pytest.raises(UsageError, match="somebody else"):
        runtime.run(parent, dir=listed.parent).rollback()
    assert listed.read_text() == "theirs\na\nb\nend\n"


def test_a_redone_child_makes_no_edit_twice(runtime, listed):
    run = runtime.run(adds, id="p", dir=listed.parents[1], allow=["write"])
    assert run.retry("p~below").wait().status == "done"
    assert listed.read_text() == "first\nlast\nchild\nend\n"
    with pytest.raises(UsageError, match="has replaced the child run p~below"):
        runtime.get("p~below~in").retry("lead")

    listed.write_text("first\nlast\nchild, as they changed it\nend\n")
    assert run.retry("below").wait().status == "failed" and "list.txt" in run.reason
    listed.write_text("first\nlast\nend\n")
    assert run.resume().wait().status == "done"
    assert listed.read_text() == "first\nlast\nchild\nend\n"


@pytest.mark.parametrize("catches", [False, True])
def test_a_failed_child_that_is_retried_by_its_own_id_takes_its_parent_along(runtime, catches):
    script = []

    @workflow
    async def parent(ctx):
        try:
            return await ctx.child("a", Agent(model=ScriptedModel(script)), "Go.")
        except JitneyError:
            if not catches:
                raise

    run = runtime.run(parent)
    assert run.status == ("done" if catches else "failed")
    script.append("Mended.")
    run.children[0].retry("lead")
    assert run.wait().answer == "Mended."


def test_a_follow_up_to_a_child_does_not_resume_its_parent(runtime):
    @workflow
    async def parent(ctx):
        await ctx.child("a", Agent(model=ScriptedModel(["One.", "Two."])), "Go.")
        await ctx.step("fail", int, "x")

    run = runtime.run(parent)
    with pytest.raises(UsageError, match="is a child run"):
        run.send("More.", agent=run.children[0].id)
    run.children[0].send("More.")
    assert run.status == "failed"


def test_a_parent_says_how_to_get_past_the_cap_of_its_child(runtime, cli):
    model = Model(
        ScriptedModel([reply("Done.", output=500)]), price=Price(0, 2000), max_output=1000
    )

    @workflow
    async def parent(ctx):
        return await ctx.child("a", Agent(model=model), "Go.", max_cost=1)

    run = runtime.run(parent, id="p")
    assert "resume p~a, or cancel it" in run.reason
    said = cli("wait", "p", "--store", store_of(runtime).location).stderr
    assert "jitney resume 'p~a' --max-cost" in said


def test_a_child_finds_the_deps_of_its_parent_open(tmp_path):
    made = []

    def connect(_):
        made.append(connection := {"is": "open"})
        yield connection
        connection["is"] = "closed"

    @workflow
    async def parent(ctx):
        def look() -> str:
            """Looks at the connection."""
            time.sleep(0.3)  # for the parent to pause
            return ctx.deps["is"]

        model = ScriptedModel([call("look"), lambda request: request.results[0]])
        return await ctx.child("a", Agent(model=model, tools=[look]), "Go.")

    with Runtime(tmp_path, deps=connect) as runtime:
        assert runtime.run(parent).answer == "open"
    assert {connection["is"] for connection in made} == {"closed"}
