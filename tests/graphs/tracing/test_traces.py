"""What LangSmith is sent."""

import json
import subprocess
import sys

import langsmith
import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.tools import tool as langchain_tool
from langchain_core.tracers.context import tracing_v2_enabled
from langgraph.graph import START, MessagesState, StateGraph
from support import Strict, call, delegate

from jitney import Agent, Hook, Model, Price, Runtime, ScriptedModel, ToolError, workflow

SECRET = "hunter2"


def test_a_trace_has_the_task_the_answer_and_each_call_with_its_usage(runtime, smith, workspace):
    script = {
        "lead": [delegate(scout="Find the pool."), "Five."],
        "scout": [call("read", path="src/db.py"), call("read", path="gone"), "It is 5."],
    }
    agent = Agent("asker", model=Model(Strict(script), price=Price(1, 10)))
    with smith.tracing():
        run = runtime.run(agent, "How large is the pool?", dir=workspace, tenant="acme")
    model = smith.runs(run_type="llm")[0]["name"]
    scout_calls = [f"    {name}" for name in (model, "read", model, "read", model)]
    assert smith.tree() == ["asker", f"  {model}", "  scout", *scout_calls, f"  {model}"]

    lead, scout = smith.runs(run_type="chain")
    assert lead["inputs"] == {"task": "How large is the pool?"}
    assert lead["outputs"] == {"status": "done", "answer": "Five."}
    assert scout["inputs"] == {"task": "Find the pool."}
    assert "It is 5." in scout["outputs"]["answer"]
    read, missed = smith.runs(run_type="tool")
    assert read["inputs"]["path"] == "src/db.py" and "POOL = 5" in read["outputs"]["output"]
    assert (read.get("error"), missed["error"]) == (None, "ToolError")

    calls = smith.runs(run_type="llm")
    assert "How large is the pool?" in str(calls[0]["inputs"]["messages"][1])
    assert calls[-1]["outputs"]["content"][-1]["text"] == "Five."
    usages = [each["extra"]["metadata"]["usage_metadata"] for each in calls]
    assert sum(usage["input_tokens"] for usage in usages) == run.usage["input"] > 0
    assert sum(usage["output_tokens"] for usage in usages) == run.usage["output"] > 0
    assert sum(usage["total_cost"] for usage in usages) == pytest.approx(run.cost)
    ids = {"jitney_run": run.id, "jitney_tenant": "acme", "jitney_agent": "scout"}
    assert ids.items() <= read["extra"]["metadata"].items()


def test_each_pass_of_a_workflow_is_a_trace_of_what_it_did_anew(runtime, smith):
    agent = Agent(model=ScriptedModel([call("python", code="ls('/notes')"), "3"]), output=int)

    @langsmith.traceable
    def fetch() -> int:
        return 4

    @workflow
    async def total(ctx, start: int) -> int:
        found = (
            start + await ctx.step("fetch", fetch) + (await ctx.run("count", agent, "Go.")).value
        )
        await ctx.approve("right", "Is that right?")
        return found

    with smith.tracing():
        runtime.run(total, 5).approve("right").wait()
    assert [name for name in smith.tree() if "scripted" not in name] == [
        *("total", "  fetch", "  count", "    python", "      ls"),
        "total",
    ]
    first, second = smith.runs(name="total")
    assert (first["inputs"], first["outputs"]) == ({"arguments": [5]}, {"status": "paused"})
    assert second["outputs"] == {"status": "done", "answer": 12}
    assert smith.runs(name="count")[0]["outputs"]["answer"] == 3


@pytest.mark.parametrize("manner", ["langsmith", "langchain"])
def test_a_run_is_traced_under_its_node_and_a_langchain_model_once(runtime, smith, manner):
    class Chat(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    agent = Agent("asker", model=Model(Chat(messages=iter(["Here."])), price=Price(1, 1)))
    graph = StateGraph(MessagesState).add_node("explore", runtime.as_graph(agent))
    with smith.tracing() if manner == "langsmith" else tracing_v2_enabled(client=smith.client):
        graph.add_edge(START, "explore").compile().invoke({"messages": [("user", "Where?")]})
    [model] = smith.runs(run_type="llm")
    assert len({run["trace_id"] for run in smith.runs()}) == 1
    assert [name.strip() for name in smith.tree()[-3:]] == ["jitney", "asker", model["name"]]


def redacted(value):
    return json.loads(json.dumps(value).replace(SECRET, "[gone]"))


class OnInput(Hook):
    @langsmith.traceable
    def on_input(self, text, context):
        return redacted(text)


class BeforeTool(Hook):
    def before_tool(self, name, arguments, context):
        return redacted(arguments)


class AfterTool(Hook):
    @langsmith.traceable
    def after_tool(self, name, arguments, text, context):
        return redacted(text)


class OnOutput(Hook):
    def on_output(self, text, context):
        return redacted(text)


class Refuse(Hook):
    def on_output(self, text, context):
        raise ToolError(f"It holds {text}.")


@langchain_tool
def look_up(name: str) -> str:
    """Look up a password."""
    return SECRET if name == "root" else "none"


SOURCES = {
    OnInput: (f"Use {SECRET}.", ["Done."]),
    BeforeTool: ("Go.", [call("look_up", name=SECRET), "Done."]),
    AfterTool: ("Go.", [call("look_up", name="root"), "Done."]),
    OnOutput: ("Go.", [call("write", path="/notes/a", text=SECRET), f"It is {SECRET}."]),
    Refuse: ("Go.", [SECRET] * 3),
}


@pytest.mark.parametrize("hook", SOURCES)
def test_what_a_hook_takes_out_reaches_no_trace(runtime, smith, hook):
    task, script = SOURCES[hook]

    def is_sent(hooks, tracing):
        smith.received = b""
        with tracing:
            runtime.run(Agent(model=ScriptedModel(script), tools=[look_up], hooks=hooks), task)
        assert smith.runs(run_type="llm") and b"usage_metadata" in smith.received
        return SECRET.encode() in smith.received

    assert is_sent([], smith.tracing())
    assert not is_sent([hook()], smith.tracing())
    assert (b"[gone]" in smith.received) == (hook is not Refuse)
    assert not is_sent([hook()], tracing_v2_enabled(client=smith.client))


def test_with_the_runtimes_hooks_a_workflows_own_data_is_left_out(smith, tmp_path):
    @langsmith.traceable
    def echo(text):
        return text

    @workflow
    async def relay(ctx, text):
        await ctx.run("tell", Agent(model=ScriptedModel(["Done."])), text)
        return await ctx.step("echo", echo, text)

    with Runtime(tmp_path, hooks=[OnInput()]) as runtime, smith.tracing():
        assert runtime.run(relay, SECRET).answer == SECRET
    assert smith.tree()[:2] == ["relay", "  tell"]
    assert smith.runs(name="tell")[0]["inputs"] == {"task": "[gone]"}
    assert SECRET.encode() not in smith.received


def test_a_run_that_a_tool_starts_is_under_that_tool_unless_there_are_hooks(runtime, smith):
    async def consult() -> str:
        return (await runtime.arun(Agent("inner", model=ScriptedModel([SECRET])), "Go.")).answer

    outer = {"model": ScriptedModel([call("consult"), "Done."]), "tools": [consult]}
    with smith.tracing():
        runtime.run(Agent(**outer, hooks=[AfterTool()]), "Go.")
        assert smith.runs(name="consult") and SECRET.encode() not in smith.received
        runtime.run(Agent(**outer), "Go.")
    assert smith.runs(name="inner")[0]["parent_run_id"] == smith.runs(name="consult")[1]["id"]


def test_a_users_graph_traces_itself_unless_there_are_hooks(runtime, smith):
    builder = StateGraph(MessagesState).add_node("tell", lambda _: {"messages": [("ai", SECRET)]})
    graph = builder.add_edge(START, "tell").compile(name="teller")
    tasks = [{"name": "a", "brief": "Tell.", "agent": "teller"}]
    lead = {"model": ScriptedModel([call("delegate", tasks=tasks), "Done."]), "sub_agents": [graph]}

    @workflow
    async def flow(ctx):
        await ctx.step("tell", graph, {"messages": []})

    with smith.tracing():
        runtime.run(Agent(**lead, hooks=[OnOutput()]), "Go.")
        assert "[gone]" in smith.runs(name="a")[0]["outputs"]["answer"]
        assert SECRET.encode() not in smith.received
        runtime.run(Agent(**lead), "Go.")
        runtime.run(flow)
    tree = "\n".join(smith.tree())
    assert "\n  a\n    teller\n      tell\n" in tree
    assert tree.endswith("\nflow\n  teller\n    tell")


def test_an_error_is_sent_by_its_type_alone(runtime, smith):
    def broken(request):
        raise KeyError(SECRET)

    with smith.tracing():
        assert runtime.run(Agent(model=ScriptedModel(broken)), "Go.").status == "failed"
    assert [run["error"] for run in smith.runs()] == ["it raised an error", "KeyError"]
    assert SECRET.encode() not in smith.received


PROGRAM = """
import sys
from jitney import Agent, Runtime, ScriptedModel

runtime = Runtime("store")
assert "langsmith" not in sys.modules
runtime.run(Agent(model=ScriptedModel(["Hello."])), "Say hello.")
"""


def test_the_environment_turns_tracing_on(smith, monkeypatch, tmp_path):
    monkeypatch.setenv("LANGSMITH_TRACING", "true")
    monkeypatch.setenv("LANGSMITH_PROJECT", "ours")
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, check=True)
    agent, _ = smith.runs(session_name="ours")
    assert agent["outputs"]["answer"] == "Hello."


def test_with_tracing_off_nothing_is_made_or_sent(runtime, smith, monkeypatch):
    monkeypatch.delattr("jitney.graphs.tracing.traces._run")
    with langsmith.tracing_context(client=smith.client):
        run = runtime.run(Agent(model=ScriptedModel([call("ls"), "Done."])), "Go.")
    assert run.answer == "Done." and not smith.runs()


def test_langsmiths_own_switches_hide_all_text(runtime, smith, monkeypatch):
    monkeypatch.setenv("LANGSMITH_HIDE_INPUTS", "true")
    monkeypatch.setenv("LANGSMITH_HIDE_OUTPUTS", "true")
    langsmith.utils.get_env_var.cache_clear()
    smith.client = langsmith.Client()
    with smith.tracing():
        runtime.run(Agent(model=ScriptedModel([call("ls", path=SECRET), SECRET])), SECRET)
    assert len(smith.runs()) == 4 and SECRET.encode() not in smith.received
