"""Tenants share a store and its workers, and nothing else."""

import json

import pytest
from postgres_server import shared
from support import Strict, call, delegate, own_cache

from jitney import Agent, Runtime, ScriptedModel, ToolContext, UsageError, workflow


@pytest.fixture(params=["folder", "postgres"])
def runtime(request, tmp_path, monkeypatch):
    own_cache(monkeypatch, tmp_path / "cache")
    store = tmp_path / "store" if request.param == "folder" else shared().clean_database()
    with Runtime(store) as runtime:
        yield runtime


def echoing(*moves, **settings):
    return Agent(model=Strict([*moves, lambda request: request.text]), **settings)


def test_memories_never_cross_tenants(runtime):
    remember = echoing(call("write", path="/memories/note.md", text="For acme alone."))
    runtime.run(remember, "Go", tenant="acme", memory="team")

    recall = echoing(call("search", query="alone", path="/memories"))
    answers = [
        runtime.run(recall, "Go", tenant=t, memory="team").answer for t in ("acme", "b", None)
    ]
    assert ["note.md" in answer for answer in answers] == [True, False, False]


def test_a_tool_and_a_step_are_told_the_tenant_which_a_resume_keeps(runtime):
    def whose(context: ToolContext) -> str:
        return f"It is {context.tenant}'s."

    @workflow
    async def job(ctx):
        await ctx.approve("go", "Go on?")
        found = await ctx.run("a", echoing(call("whose"), tools=[whose]), "Go")
        return await ctx.step("whose", whose) in found.text and await ctx.step("again", whose)

    run = runtime.run(job, id="r", tenant="acme")
    run.approve(run.approvals[0].id)
    assert (runtime.run(job, id="r").answer, run.tenant) == ("It is acme's.", "acme")


@pytest.mark.parametrize("start", [Runtime.run, Runtime.submit])
def test_another_tenants_run_can_be_neither_taken_nor_reused_and_nothing_is_revealed(
    runtime, start
):
    agent = Agent("a", model=ScriptedModel(["Secret answer."]))
    runtime.run(agent, "Secret task", id="r", tenant="acme")
    runtime.run(agent, "Secret task", id="plain")

    for task, options in [
        ("Secret task", {"id": "r", "tenant": "other"}),
        ("Another", {"id": "r", "tenant": "other"}),
        ("Another", {"id": "r"}),
        ("Secret task", {"id": "plain", "tenant": "other"}),
    ]:
        with pytest.raises(UsageError, match=r"^The id \w+ is taken. Use a new id.$"):
            start(runtime, agent, task, **options)
    for tenant in ("other", None):
        with pytest.raises(UsageError, match="There is no run 'r' to reuse"):
            start(runtime, agent, "Go", tenant=tenant, reuse="r")
    with pytest.raises(UsageError, match="There is no run 'r' in this store"):
        runtime.runs(tenant="other", before="r")


@pytest.mark.parametrize("tenant", ["", " ", "x" * 201, "a\0b", "a\nb", 7])
def test_what_is_no_name_is_refused(tmp_path, tenant):
    with Runtime(tmp_path / "store") as runtime:
        for use in (runtime.runs, lambda tenant: runtime.run(echoing(), "Go", tenant=tenant)):
            with pytest.raises(UsageError, match="A tenant is a name of 1 to 200"):
                use(tenant=tenant)


def test_pages_of_a_tenants_runs_miss_none_though_they_were_made_at_once(runtime, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1e9)
    for number in range(14):
        runtime.submit(Agent("a"), "Go", id=f"r{number:02}", tenant=["it's", "b%"][number % 2])

    pages = [runtime.runs(tenant="it's", limit=3)]
    while pages[-1]:
        pages.append(runtime.runs(tenant="it's", limit=3, before=pages[-1][-1].id))

    assert len(runtime.runs(limit=10**30)) == 14
    assert [len(page) for page in pages] == [3, 3, 1, 0]
    assert [run.id for page in pages for run in page] == [f"r{n:02}" for n in range(12, -1, -2)]
    assert [(run.name, run.tenant, run.created) for run in runtime.runs(limit=1)] == [
        ("a", "b%", 1e9)
    ]


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"status": "finished"}, "A status is one of queued, running"),
        ({"limit": -1}, "limit is a whole number"),
        ({"limit": "5"}, "limit is a whole number"),
    ],
)
def test_a_wrong_listing_is_refused(tmp_path, given, says):
    with Runtime(tmp_path / "store") as runtime, pytest.raises(UsageError, match=says):
        runtime.runs(**given)


def test_a_worker_takes_tenants_in_turn(runtime):
    order = []

    @workflow
    async def job(ctx, name):
        order.append(name)

    for tenant, count in (("busy", 30), (None, 3), ("late", 2)):
        for number in range(count):
            runtime.submit(job, f"{tenant} {number}", tenant=tenant)
    runtime.work(job, concurrency=1, until_idle=True)

    assert order[:7] == ["busy 0", "late 0", "None 0", "busy 1", "late 1", "None 1", "busy 2"]
    assert len(order) == 35


def test_reuse_true_takes_the_tenants_latest_run_even_if_it_stopped(runtime, workspace):
    scripts = {"lead": [delegate(a="Go"), "Done."], "a": [call("read", path="Makefile"), "Ok."]}

    def night(id, tenant="acme", lead=scripts["lead"]):
        agent = Agent("nightly", model=Strict(scripts | {"lead": lead}))
        run = runtime.run(agent, "Go", id=id, dir=workspace, tenant=tenant, reuse=True)
        return run.status, run.findings[0].reused

    def out_of_files(_):
        raise OSError(24, "Too many open files")

    assert night("1", lead=[delegate(a="Go"), out_of_files]) == ("stopped", False)
    assert [night("2"), night("3", tenant="other")] == [("done", True), ("done", False)]


@pytest.mark.parametrize(("reuse", "status"), [(True, "done"), ("first", "stopped")])
def test_only_a_run_that_named_the_run_to_reuse_stops_if_that_has_gone(runtime, reuse, status):
    agent = Agent("nightly", model=Strict({"lead": [delegate(a="Go"), "Done."], "a": ["Ok."]}))
    first = runtime.run(agent, "Go", id="first")
    second = runtime.submit(agent, "Go", reuse=reuse)
    first.delete()

    runtime.work(agent, until_idle=True)

    assert second.status == status


def test_events_show_a_calls_arguments_and_the_text_of_a_workflows_agents(runtime):
    agent = Agent(model=Strict([call("write", path="/notes/a.md", text="x" * 5000), "Written."]))

    @workflow
    async def job(ctx):
        await ctx.run("writer", agent, "Go")

    run = runtime.run(job)
    [[asked], []] = [event.data["calls"] for event in run.events() if event.kind == "reply"]
    assert asked["arguments"] == {"path": "/notes/a.md", "text": "x" * 5000}
    assert [(e.agent, e.data["text"]) for e in run.events() if e.kind == "text"] == [
        ("writer", "Written.")
    ]
    assert run.usage["input"] > run.usage["output"] > run.usage["cache_read"] == 0


def test_the_command_line_has_the_same_options(cli, workspace):
    def run(id, *flags):
        words = ("run", "What is TIMEOUT?", "--dir", workspace, "--model", "offline", "--id", id)
        return json.loads(cli(*words, "--json", *flags, "--reuse").stdout)

    assert [run("1", "--tenant", "acme")["tenant"], run("1")["tenant"]] == ["acme"] * 2
    assert run("2", "--tenant", "acme")["usage"].keys() >= {"input", "output"}
    run("3")
    listed = json.loads(cli("runs", "--tenant", "acme", "--before", "2", "--json").stdout)
    assert [each["id"] for each in listed] == ["1"]
