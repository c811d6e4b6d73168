"""A run keeps its models, approvals, permissions and hooks, whoever works on it."""

import json
import logging
from dataclasses import replace

import pytest
from messages_api import says

from jitney import (
    Agent,
    Compression,
    Hook,
    Model,
    Price,
    Runtime,
    ScriptedModel,
    UsageError,
    tool,
    workflow,
)

call = ScriptedModel.call
OURS = "anthropic:claude-opus-5-6"
THEIRS = "anthropic:claude-sonnet-5-6"
EDIT = [call("edit", path="src/db.py", old="5", new="0"), "Done."]


class Redact(Hook):
    def on_input(self, text, context):
        return text.replace("hunter2", "[hidden]")


class Audit(Hook):
    pass


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def asked(serve):
    """Gives the models that the provider has been asked for."""
    api = serve(lambda *_: says("Done."))
    return lambda: [f"anthropic:{body['model']}" for body in api.bodies]


@workflow
async def ask(ctx):
    return (await ctx.run("ask", Agent(), "Go.")).text


def stopped(store, target=None, **settings):
    with Runtime(store, **settings) as first:
        assert first.run(target or Agent(), "Go.", id="r", max_cost=1e-6).status == "stopped"


@pytest.mark.parametrize("way", ["run", "worker", "jitney resume", "jitney run"])
def test_the_default_model_stays_the_one_that_it_began_with(store, runtime, cli, asked, way):
    with Runtime(store, model=Model(OURS, effort="low")) as first:
        first.run(Agent(), "Go.", id="r", dir=store.parent, max_cost=1e-6)

    if way == "run":
        runtime.run(Agent(), "Go.", id="r", dir=store.parent, max_cost=5)
    elif way == "worker":
        runtime.get("r").resume(max_cost=5)
        runtime.work([], until_idle=True)
    else:
        words = ["resume", "r"] if way == "jitney resume" else ["run", "Go.", "--id", "r"]
        cli(*words, "--max-cost", 5, "--store", store)

    assert (runtime.get("r").status, asked()) == ("done", [OURS])


def test_a_workflow_keeps_its_default_model(store, runtime, asked):
    with Runtime(store, model=OURS) as submitter:
        submitter.submit(ask)
    runtime.work(ask, until_idle=True)

    assert asked() == [OURS]


def test_a_model_that_nobody_named_is_fixed_by_the_first_worker(store, runtime, asked):
    run = runtime.submit(Agent(), "Go.")
    with Runtime(store, model=OURS) as worker:
        worker.work([], until_idle=True)
    run.send("Again.")
    runtime.work([], until_idle=True)

    assert asked() == [OURS, OURS]


def test_sub_agents_keep_their_models(runtime, asked):
    def lead(model):
        tasks = [{"name": "a", "brief": "A.", "agent": "reader"}, {"name": "b", "brief": "B."}]
        script = ScriptedModel([call("delegate", tasks=tasks), "Done."])
        reader = Agent("reader", model=model)
        return Agent("chief", model=script, sub_model=model, sub_agents=[reader])

    runtime.submit(lead(OURS), "Go.")
    runtime.work(lead(THEIRS), until_idle=True)

    assert asked() == [OURS, OURS]


@pytest.mark.parametrize(
    "change",
    [
        {"model": THEIRS},
        {"model": THEIRS, "sub_model": OURS},
        {"sub_model": OURS},
        {"compression": Compression(summary_model=THEIRS)},
        {"sub_agents": [Agent("reader", model=THEIRS)]},
    ],
    ids=["lead", "swapped", "sub_model", "summary_model", "sub-agent"],
)
def test_another_model_is_refused_with_nothing_changed(store, runtime, asked, change):
    agent = Agent(model=OURS, sub_model=THEIRS, sub_agents=[Agent("reader", model=OURS)])
    stopped(store, agent)

    with pytest.raises(UsageError, match=r"another \w*model.*new_terms=True"):
        runtime.run(replace(agent, **change), "Go.", id="r", max_cost=5)
    assert (runtime.get("r").status, asked()) == ("stopped", [])


def test_a_runtimes_default_gives_way_to_the_runs_model(store, asked):
    stopped(store, Agent(model=OURS))
    with Runtime(store, model=THEIRS) as other:
        other.run(Agent(), "Go.", id="r", max_cost=5)

    assert asked() == [OURS]


def test_a_run_that_is_moved_stays_on_its_new_model(store, runtime, asked):
    stopped(store, Agent(model=OURS))
    run = runtime.run(Agent(model=THEIRS), "Go.", id="r", max_cost=5, new_terms=True)
    run.send("Again.").wait()

    assert asked() == [THEIRS, THEIRS]


def test_a_run_in_the_queue_can_be_moved(store, runtime, asked):
    stopped(store, model=OURS)
    runtime.submit(Agent(model=THEIRS), "Go.", id="r", max_cost=5, new_terms=True)
    runtime.work([], until_idle=True)

    assert asked() == [THEIRS]


def test_the_flag_moves_a_run(cli, asked):
    cli("run", "Go.", "--id", "r", "--model", OURS, "--max-cost", 1e-6)
    cli("run", "Go.", "--id", "r", "--model", THEIRS, "--max-cost", 5)
    cli("send", "r", "Again.")

    assert asked() == [THEIRS, THEIRS]


def test_the_caller_may_change_the_settings_of_the_same_model(store, runtime, asked):
    stopped(store, Agent(model=OURS))
    run = runtime.run(Agent(model=Model(OURS, price=Price(0, 0))), "Go.", id="r")

    assert (run.status, run.cost) == ("done", 0)


@pytest.mark.parametrize("way", ["run", "worker"])
@pytest.mark.parametrize("where", ["lead", "sub-agent"])
@pytest.mark.parametrize("bound", [{"approve": ["edit"]}, {"allow": []}], ids=["approve", "allow"])
def test_approvals_and_permissions_hold(runtime, workspace, bound, where, way):
    task = {"name": "a", "brief": "Edit.", "agent": "clerk"}
    model = ScriptedModel({"lead": [call("delegate", tasks=[task]), "Done."], "a": EDIT})
    plain = Agent("chief", model=model, sub_agents=[Agent("clerk")])
    strict = bound if where == "lead" else {"sub_agents": [Agent("clerk", **bound)]}
    run = runtime.submit(replace(plain, **strict), "Go.", id="r", dir=workspace, allow=["write"])

    if way == "run":
        runtime.run(plain, "Go.", id="r", dir=workspace, allow=["write"])
    else:
        runtime.work(plain, until_idle=True)

    assert run.status == ("waiting" if "approve" in bound else "done")
    assert (workspace / "src/db.py").read_text() == "POOL = 5\n"


def test_a_tool_that_was_marked_for_approval_still_waits(runtime):
    def payer(approval):
        @tool(approval=approval)
        def pay() -> str:
            """Pays."""
            return "Paid."

        return Agent("payer", model=ScriptedModel([call("pay"), "Done."]), tools=[pay])

    run = runtime.submit(payer(approval=True), "Go.")
    runtime.work(payer(approval=False), until_idle=True)

    assert [approval.tool for approval in run.approvals] == ["pay"]


@pytest.mark.parametrize(("again", "text"), [({}, "POOL = 0\n"), ({"allow": []}, "POOL = 5\n")])
def test_a_runs_permissions_change_only_if_they_are_given_again(runtime, workspace, again, text):
    agent = Agent("clerk", model=ScriptedModel(EDIT))
    runtime.submit(agent, "Go.", id="r", dir=workspace, allow=["write"])
    runtime.run(agent, "Go.", id="r", dir=workspace, **again)

    assert (workspace / "src/db.py").read_text() == text


def test_a_worker_follows_the_instructions_that_were_submitted(runtime):
    clerk = Agent("clerk", model=ScriptedModel(["Done."]), instructions="Write French.")
    runtime.submit(replace(clerk, instructions="Write German."), "Go.")
    runtime.work(clerk, until_idle=True)

    assert "Write German." in str(clerk.model.requests[0].system)


@pytest.mark.parametrize("where", ["agent", "sub-agent", "runtime"])
def test_a_worker_without_a_hook_says_so_once_and_serves_the_rest(store, runtime, caplog, where):
    model = ScriptedModel(["Done."])
    plain = Agent("clerk", model=model, hooks=[Audit()], sub_agents=[Agent("reader")])
    changes = {
        "agent": {"hooks": [Redact()]},
        "sub-agent": {"sub_agents": [Agent("reader", hooks=[Redact()])]},
    }
    hooked = replace(plain, **changes.get(where, {}))
    with Runtime(store, hooks=[Redact()] * (where == "runtime")) as capable:
        left = [capable.submit(hooked, "Go.") for _ in range(6)]
        other = runtime.submit(plain, "Go.")
        with caplog.at_level(logging.WARNING):
            runtime.work(plain, concurrency=1, until_idle=True)
            runtime.work(plain, concurrency=1, until_idle=True)

        assert (other.status, {run.status for run in left}) == ("done", {"queued"})
        assert "the hook Redact" in left[0].reason
        assert caplog.text.count("the hook Redact") == len(left)
        capable.work(hooked, until_idle=True)
        assert {run.status for run in left} == {"done"}


def test_a_caller_drops_a_hook_only_on_purpose(runtime):
    clerk = Agent("clerk", model=ScriptedModel(["Done."]))
    runtime.submit(replace(clerk, hooks=[Redact()]), "Try hunter2.", id="r")

    with pytest.raises(UsageError, match=r"the hook Redact.*new_terms=True"):
        runtime.run(clerk, "Try hunter2.", id="r")
    assert clerk.model.requests == []
    assert runtime.run(clerk, "Try hunter2.", id="r", new_terms=True).answer == "Done."


def test_a_worker_without_the_key_leaves_the_run_for_one_that_has_it(runtime, request):
    run = runtime.submit(Agent(model=OURS), "Go.")
    runtime.work([], until_idle=True)
    assert (run.status, "ANTHROPIC_API_KEY" in run.reason) == ("queued", True)

    asked = request.getfixturevalue("asked")
    runtime.work([], until_idle=True)
    assert (run.status, asked()) == ("done", [OURS])


def test_a_model_with_a_password_is_not_stored_and_not_replaced(store, runtime, cli, asked):
    guarded = Model(OURS, base_url="http://me:hunter2@127.0.0.1:9/?key=hunter2")
    with Runtime(store, model=guarded) as submitter:
        run = submitter.submit(Agent(compression=Compression()), "Go.", id="r")
        cli("resume", "r", "--store", store)
        runtime.work([], until_idle=True)

        assert (run.status, asked()) == ("queued", [])
        assert f"{OURS} at 127.0.0.1:9," in run.reason
        assert "hunter2" not in json.dumps(runtime._host.store.get("r").spec.to_json())


def test_a_deploy_strands_no_waiting_run(runtime, asked):
    @tool(approval=True)
    def check() -> str:
        """Has a person look."""
        return "Fine."

    def retired() -> str:
        """Does nothing."""
        return ""

    model = ScriptedModel([call("check"), "Done."])
    old = Agent(
        "clerk",
        model=model,
        sub_model=OURS,
        tools=[check, retired],
        approve=["retired"],
        sub_agents=[Agent("reader")],
    )
    new = Agent(
        "clerk",
        instructions="Be brief.",
        model=model,
        sub_model=THEIRS,
        tools=[check],
        hooks=[Audit()],
        sub_agents=[Agent("writer")],
    )
    runs = [runtime.run(old, "Go.", id=id) for id in ("by-run", "by-worker")]
    for run in runs:
        run.approve(run.approvals[0].id)

    runtime.run(new, "Go.", id="by-run", new_terms=True)
    runtime.work(new, until_idle=True)

    assert [run.answer for run in runs] == ["Done.", "Done."]


def test_a_worker_without_the_deps_factory_does_not_hand_out_the_raw_deps(store, runtime):
    @workflow
    async def greet(ctx):
        return ctx.deps

    with Runtime(store, deps=str.upper) as capable:
        run = capable.submit(greet, deps="hello")
        runtime.work(greet, until_idle=True)
        assert (run.status, "deps factory" in run.reason) == ("queued", True)

        capable.work(greet, until_idle=True)
        assert run.answer == "HELLO"


def test_the_command_does_not_go_on_without_a_runs_tools(store, runtime, cli):
    def tickets() -> str:
        """Lists the tickets."""
        return "Two."

    agent = Agent(model="offline", tools=[tickets])
    run = runtime.run(agent, "Go.", id="r", dir=store.parent, max_tokens=10)
    done = cli("run", "Go.", "--id", "r", "--max-tokens", 1_000_000, "--store", store)

    assert (done.returncode, "Give --mcp again" in done.stderr, run.status) == (2, True, "stopped")


def test_an_import_shows_where_each_key_would_be_sent(store, cli):
    spare = Model(OURS, base_url="http://127.0.0.1:9", key_env="SPARE_KEY")
    with Runtime(store, model=Model("offline", fallback=[spare])) as submitter:
        submitter.submit(ask, id="r")
    cli("export", "r", "--store", store)

    shown = json.loads(cli("import", "r", "--store", "other", "--json").stdout)["permissions"]
    assert (shown["base_url"], shown["key_env"]) == (["http://127.0.0.1:9"], ["SPARE_KEY"])


def test_with_no_key_neither_an_agent_nor_a_workflow_answers(runtime):
    with pytest.raises(UsageError, match="--model offline"):
        runtime.run(Agent(), "Go.")

    run = runtime.run(ask)
    assert (run.status, "--model offline" in run.reason) == ("stopped", True)
