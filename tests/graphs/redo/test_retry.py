"""`run.retry(*names)` redoes what is named, then what depended on it, and nothing else."""

import asyncio
import threading

import pytest
from redo_support import ANSWER, Numbering, all_rows, last_results
from support import call, delegate, eventually, journal

from jitney import Limits, ToolContext, UsageError, workflow


def survey(model, done):
    agent = model.agent()

    def step(name, given=None):
        done.append(name)
        return f"{name} #{done.count(name)}"

    @workflow
    async def survey(ctx):
        topic = await ctx.step("topic", step, "topic")
        found = await ctx.map("fix", agent, dict.fromkeys("abc", "Look."))
        await ctx.run("aside", agent, f"Think about {topic}.")
        await ctx.step("save-b", step, "save-b", found["b"].text)
        report = await ctx.run("report", agent, "Report.", inputs=found)
        await ctx.step("publish", step, "publish", report.text)
        return [found["a"].text, report.text]

    return survey


@pytest.mark.parametrize("name", ["fix/a", "fix[a]"])
def test_one_agent_of_a_map_is_redone_with_what_took_its_finding(anywhere, name):
    model = Numbering()
    done = []
    run = anywhere.run(survey(model, done), tenant="acme")
    before = run.cost_by_agent
    model.bought()
    done.clear()
    assert run.retry(name).wait().answer == ["fix/a #2\n", "report #2\n"]
    assert (model.bought(), done) == ([("fix/a", 1), ("report", 1)], ["publish"])
    after = run.cost_by_agent
    assert {id for id in after if after[id] > before[id]} == {"fix/a", "report"}
    assert anywhere.spent("acme") == pytest.approx(run.cost) == sum(after.values())
    assert [reply["content"][0]["text"] for reply in journal(run, "fix/a", "reply")] == [
        "fix/a #1",
        "fix/a #2",
    ]


@pytest.mark.parametrize(
    ("names", "agents", "steps"),
    [
        (["topic"], ["aside"], ["topic"]),
        (["publish"], [], ["publish"]),
        (["aside", "save-b"], ["aside"], ["save-b"]),
        (["fix"], ["fix/a", "fix/b", "fix/c", "report"], ["save-b", "publish"]),
    ],
)
def test_a_key_is_redone_with_what_took_its_result(runtime, names, agents, steps):
    model = Numbering()
    done = []
    run = runtime.run(survey(model, done))
    model.bought()
    before = len(done)
    assert run.retry(*names).wait().status == "done"
    assert (sorted(id for id, _ in model.bought()), done[before:]) == (agents, steps)


def test_an_agent_that_read_the_finding_is_redone_and_so_is_its_reader(anywhere):
    script = {
        "reader": [call("read", path="/findings/source.md"), last_results],
        "searcher": [call("grep", pattern="source #", path="/findings/reader.md"), last_results],
        "lister": [call("ls", path="/findings"), ANSWER],
    }
    model = Numbering(script)

    @workflow
    async def chain(ctx):
        keys = ("source", "reader", "searcher", "lister")
        return [(await ctx.run(key, model.agent(), "Go.")).text for key in keys]

    answer = anywhere.run(chain).retry("source").wait().answer
    assert ["#2" in text for text in answer] == [True, True, True, False]


def test_a_program_that_opened_the_finding_depends_on_it(runtime):
    code = "print(open('/findings/source.md').read())"
    model = Numbering({"reader": [call("python", code=code), last_results]})

    @workflow
    async def chain(ctx):
        await ctx.run("source", model.agent(), "Go.")
        return (await ctx.run("reader", model.agent(), "Go.")).text

    assert "source #2" in runtime.run(chain).retry("source").wait().answer


def test_a_lead_is_told_of_its_redone_sub_agents_and_readers_wait_their_turn(anywhere):
    async def slowly(request):
        await asyncio.sleep(0.1 * bool(model.answers["a"]))
        model.answers["a"] += 1
        return f"a #{model.answers['a']}"

    read = call("read", path="/findings/digest.md")
    script = {
        "lead": [delegate(a="A", b="B"), delegate(digest="Sum up."), read, last_results],
        "a": [slowly],
        "digest": [call("read", path="/findings/a.md"), last_results],
    }
    script["lead"] += [read, last_results]
    model = Numbering(script)
    run = anywhere.run(model.agent(), "Go.")
    model.bought()
    assert "a #2" in run.retry("a").wait().answer
    told = model.requests[-2].text
    assert model.bought() == [("a", 1), ("digest", 1), ("digest", 2), ("lead", 5), ("lead", 6)]
    assert "/findings/a.md" in told.rpartition("<notice>")[2] and "a #2" not in told


def test_a_parent_gives_its_result_anew_and_a_restarted_one_starts_its_own_sub_agents(runtime):
    script = {
        "lead": [delegate(p="P"), "One.", "Two.", "Three."],
        "p": [delegate(x="X"), "The old result.", "The new result."],
    }
    model = Numbering(script)
    run = runtime.run(model.agent(limits=Limits(depth=2)), "Go.")
    assert run.retry("p/x").wait().findings[0].text == "The new result.\n"
    model.bought()
    assert run.retry("p", "p/x").wait().answer == "Three."
    assert model.bought() == [("p", 1), ("p/x-2", 1), ("p", 2), ("lead", 4)]
    with pytest.raises(UsageError, match="earlier attempt of p"):
        run.retry("p/x")


def test_the_lead_itself_can_begin_again(runtime):
    run = runtime.run(Numbering().agent(), "Go.")
    assert run.retry("lead").wait().answer == "lead #2"
    assert not run._record.findings.listing()


def test_one_brief_of_each_is_redone(runtime):
    model = Numbering()

    @workflow
    async def stream(ctx):
        texts = {}
        async for name, found in ctx.each("fix", model.agent(), dict.fromkeys("abc", "Go.")):
            texts[name] = await ctx.step(f"save-{name}", str.upper, found.text)
        return texts

    run = runtime.run(stream)
    model.bought()
    assert run.retry("fix/b").wait().answer["b"] == "FIX/B #2\n"
    assert model.bought() == [("fix/b", 1)]
    assert run.retry("fix").wait().answer == {
        "a": "FIX/A #2\n",
        "b": "FIX/B #3\n",
        "c": "FIX/C #2\n",
    }


def test_new_instructions_reach_only_the_named_agent(runtime):
    model = Numbering()

    def version(instructions):
        @workflow
        async def job(ctx):
            await ctx.map("fix", model.agent(instructions=instructions), dict.fromkeys("ab", "Go."))

        return job

    runtime.run(version("Old."), id="r").retry("fix/a")
    model.bought()
    assert runtime.run(version("New."), id="r").status == "done"
    assert "New." in model.requests[0].system[0]["text"] and model.bought() == [("fix/a", 1)]


def test_a_redone_step_has_a_new_idempotency_key_unless_it_had_failed(runtime):
    keys = []

    def charge(context: ToolContext):
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            raise ConnectionError

    @workflow
    async def pay(ctx):
        await ctx.step("charge", charge)

    run = runtime.run(pay)
    assert run.status == "failed"
    assert run.retry("charge").wait().retry("charge").wait().status == "done"
    assert keys[0] == keys[1] != keys[2]


def test_an_approval_and_a_signal_are_waited_for_again(anywhere):
    @workflow
    async def ask(ctx):
        return [await ctx.receive("size"), await ctx.approve("title", "Which?")]

    run = anywhere.run(ask).signal("size", 1).wait().approve("title", edit="A").wait()
    assert run.retry("title").wait().approve("title", edit="B").wait().answer == [1, "B"]
    assert run.retry("size").wait().status == "waiting"
    assert run.signal("size", 2).wait().approve("title", edit="C").wait().answer == [2, "C"]


def test_work_that_timed_out_gets_its_time_again(runtime):
    seconds = [60, 0]

    async def fetch():
        await asyncio.sleep(seconds.pop(0))
        return "fetched"

    @workflow
    async def limited(ctx):
        try:
            async with ctx.timeout("limit", 0.05 if len(seconds) == 2 else 60):
                return await ctx.step("fetch", fetch)
        except TimeoutError:
            return "timed out"

    run = runtime.run(limited)
    assert [run.answer, run.retry("fetch").wait().answer] == ["timed out", "fetched"]


def test_the_key_of_an_inner_workflow_names_all_of_its_keys(runtime):
    model = Numbering()

    @workflow
    async def inner(ctx):
        return [(await ctx.run(key, model.agent(), "Go.")).text[-2] for key in "ab"]

    @workflow
    async def outer(ctx):
        return [await ctx.step("one", inner), await ctx.step("two", inner)]

    assert runtime.run(outer).retry("two").wait().answer == [["1", "1"], ["2", "2"]]


def test_a_redone_graph_starts_from_its_input(runtime):
    from langgraph.graph import START, StateGraph

    runs = []
    graph = StateGraph(dict).add_node("n", lambda _: {"n": runs.append(1) or len(runs)})
    compiled = graph.add_edge(START, "n").compile()

    @workflow
    async def job(ctx):
        return await ctx.step("graph", compiled, {"n": 0})

    assert runtime.run(job).retry("graph").wait().answer == {"n": 2}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["report", "fix/aa"], "no agent or key 'fix/aa'. Did you mean 'fix/a'"),
        (["publsh"], "Did you mean 'publish'"),
        (["\0\ud800"], "jitney show"),
        ([""], "no agent or key ''"),
        ([["fix/a"]], r"run.retry\(\*names\)"),
    ],
)
def test_a_bad_name_changes_nothing(anywhere, names, message):
    run = anywhere.run(survey(Numbering(), []))
    before = all_rows(anywhere)
    with pytest.raises(UsageError, match=message):
        run.retry(*names)
    assert all_rows(anywhere) == before


def test_a_run_that_is_running_is_refused(runtime):
    go_on = threading.Event()

    @workflow
    async def slow(ctx):
        await ctx.step("first", int)
        await ctx.step("slow", go_on.wait, 30)

    run = runtime.submit(slow)
    worker = threading.Thread(target=lambda: runtime.run(slow, id=run.id))
    worker.start()
    try:
        eventually(lambda: run.status == "running")
        with pytest.raises(UsageError, match="is running"):
            run.retry("first")
    finally:
        go_on.set()
        worker.join()


def test_the_parents_of_a_retried_child_run_go_on_with_its_new_answer(anywhere):
    model = Numbering()

    @workflow
    async def middle(ctx):
        return await ctx.child("inner", model.agent(), "Go.")

    @workflow
    async def top(ctx):
        await ctx.run("aside", model.agent(), "Go.")
        return await ctx.step("shout", str.upper, await ctx.child("middle", middle))

    run = anywhere.run(top, id="r")
    model.bought()
    anywhere.get("r~middle~inner").retry("lead")
    assert (run.wait().answer, model.bought()) == ("LEAD #2", [("lead", 1)])


def test_sub_agents_that_are_redone_together_keep_the_order_of_their_turns(runtime):
    async def slowly(request):
        await asyncio.sleep(0.1 * bool(model.answers["a"]))
        model.answers["a"] += 1
        return f"a #{model.answers['a']}"

    digest = []
    lead = [delegate(a="A"), delegate(digest="Sum up."), "One.", "Two."]
    model = Numbering({"lead": lead, "a": [slowly], "digest": digest})
    run = runtime.run(model.agent(), "Go.")
    digest += [call("read", path="/findings/a.md"), last_results]
    assert "a #2" in run.retry("digest", "a").wait().findings[1].text
