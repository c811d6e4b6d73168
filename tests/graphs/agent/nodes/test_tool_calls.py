import asyncio
import json
import threading
from functools import partial
from typing import Literal

import pytest
from pydantic import BaseModel
from support import Strict, call, journal, size_of, store_of

from jitney import Agent, Compression, Limits, Runtime, ToolContext, ToolError, UsageError, tool
from jitney.agents.models.protocol import Reply


def results(runtime, *calls, **settings):
    model = Strict([list(calls), "Done."])
    assert runtime.run(Agent(model=model, **settings), "Go").answer == "Done."
    return model.requests[-1].results


class Point(BaseModel):
    x: int


def plot(points: list[Point], scale: float = 1, schema: Literal["a", "b"] | None = None) -> dict:
    """Plot some points.

    Args:
        scale: How much to enlarge them.
    """
    return {"sum": sum(point.x for point in points) * scale, "schema": schema}


def test_a_typed_function_is_described_to_the_model(runtime):
    model = Strict(["Done."])
    runtime.run(Agent(model=model, tools=[plot], builtin_tools=["read"]), "Go")

    read, spec = model.requests[0].tools
    assert (read["name"], spec["description"]) == ("read", "Plot some points.")
    assert spec["input_schema"]["required"] == ["points"]
    assert spec["input_schema"]["properties"]["scale"]["description"] == "How much to enlarge them."


def test_arguments_sent_as_strings_are_decoded_where_the_schema_wants_it(runtime):
    def echo(text: str, times: int, loud: bool = False) -> str:
        return f"{text!r} {times!r} {loud!r}"

    assert results(
        runtime,
        call("plot", points='[{"x": "2"}, {"x": 3.0}]', scale="2", schema=None),
        call("echo", text="[1]", times="3", loud="true"),
        call("echo", text=7, times=1, loud=None),
        tools=[plot, echo],
    ) == ['{"sum":10.0,"schema":null}', "'[1]' 3 True", "'7' 1 False"]


@pytest.mark.parametrize(
    ("wrong", "says"),
    [
        (call("raed", path="x"), "There are: ls, grep"),
        (call("plot"), "Missing points. The valid names are: points (required), scale, schema"),
        (call("plot", points=[], size=2), "Unknown size"),
        (call("plot", points=[{"y": 1}]), "Missing points[0].x"),
        (call("plot", points="many"), "points must be of type array"),
        (call("plot", points=[], schema="c"), "schema: Input should be 'a' or 'b'"),
        (call("plot", _unparsed="{"), "not valid JSON"),
        (call("delegate", tasks=[]), "at least one task"),
        (call("delegate", tasks=[{"name": "a", "brief": " "}]), "a brief for each"),
        (call("delegate", tasks=["a"]), "tasks[0] must be of type object"),
        (call("read", path="a.txt"), "no workspace"),
    ],
)
def test_a_wrong_call_is_an_error_result_that_says_what_is_valid(runtime, wrong, says):
    assert says in results(runtime, wrong, tools=[plot])[0]


def test_a_tool_that_raises_exits_or_hangs_is_an_error_result(runtime):
    release = threading.Event()

    def refuse() -> None:
        raise ToolError("Try the other one.")

    def crash() -> None:
        raise KeyError("k")

    async def leave() -> None:
        raise SystemExit(1)

    def hang() -> None:
        release.wait()

    tools = [refuse, crash, leave, hang]
    got = results(
        runtime, *(call(t.__name__) for t in tools), tools=tools, limits=Limits(tool_timeout=1)
    )
    release.set()

    assert got[:2] == ["Try the other one.", "crash raised KeyError: 'k'"]
    assert "SystemExit" in got[2]
    assert got[3] == "hang timed out after 1 s. It may still take effect."


def test_a_lone_surrogate_or_nul_is_sent_and_the_journal_keeps_it(runtime, start_referee):
    from script import Move

    def odd() -> str:
        return "a\ud800b\0c"

    def decide(body):
        is_first = len(body["messages"]) == 1
        return Move("lead", "", "Done.", [("odd", {})] if is_first else [])

    referee = start_referee(decide=decide)
    run = runtime.run(Agent(tools=[odd]), "Task \udc80")

    assert (run.answer, referee.rejections) == ("Done.", [])
    assert journal(run, kind="result")[0]["text"] == "a\ud800b\0c"


def test_reading_calls_run_at_once_and_writing_calls_in_order(runtime):
    barrier = threading.Barrier(2, timeout=20)
    order = []

    @tool(read_only=True)
    def look(n: int) -> None:
        barrier.wait()
        order.append("look")

    async def change(n: int) -> None:
        await asyncio.sleep(0.03 / n)
        order.append(n)

    calls = [call("look", n=1), call("look", n=2), call("change", n=1), call("change", n=2)]
    assert results(runtime, *calls, tools=[look, change]) == ["null"] * 4
    assert order == ["look", "look", 1, 2]


def test_blank_text_and_reused_or_malformed_call_ids_are_mended(runtime):
    def uses(*ids):
        calls = [{"type": "tool_use", "id": id, "name": "ls", "input": {}} for id in ids]
        return Reply([{"type": "text", "text": "\n"}, *calls], "tool_use")

    model = Strict([uses("0", "0", "a b"), uses("0"), "Done."])

    assert runtime.run(Agent(model=model), "Go").answer == "Done."
    assert not model.rejected


def test_a_tool_gets_the_callers_objects_and_the_model_never_sees_them(tmp_path):
    closed = []

    def connect(deps):
        yield {"handle": f"db-of-{deps['tenant']}"}
        closed.append(True)

    def query(sql: str, context: ToolContext) -> str:
        return "ok" if context.deps == {"handle": "db-of-acme"} and context.run_id == "r" else "no"

    model = Strict([call("query", sql="select"), lambda request: request.results[0]])
    with Runtime(tmp_path, deps=connect) as runtime:
        run = runtime.run(Agent(model=model, tools=[query]), "Go", id="r", deps={"tenant": "acme"})

    assert (run.answer, closed) == ("ok", [True])
    assert list(model.requests[0].tools[-1]["input_schema"]["properties"]) == ["sql"]
    assert "acme" not in repr(model.requests)


def test_a_partial_hides_what_it_binds(runtime):
    def greet(name: str, greeting: str) -> str:
        return f"{greeting} {name}"

    tools = [partial(greet, greeting="Hello")]
    assert results(runtime, call("greet", name="you"), tools=tools) == ["Hello you"]


def test_with_200_tools_the_first_request_is_small_and_any_can_be_called(runtime):
    def make(n):
        def function(record: str, limit: int = 10) -> str:
            return f"{n}:{record}"

        function.__name__ = f"warehouse__fetch_records_of_kind_{n}"
        function.__doc__ = (
            f"Fetch the records of kind {n}. {'zebra ' * (n == 199)}" + "Detail. " * 30
        )
        return function

    def call_what_was_found(request):
        name = json.loads(request.results[0].splitlines()[0])["name"]
        return call("call_tool", name=name, arguments='{"record": "r"}')

    model = Strict([call("find_tool", query="zebra"), call_what_was_found, lambda r: r.results[0]])
    run = runtime.run(Agent(model=model, tools=[make(n) for n in range(200)]), "Go")

    assert run.answer == "199:r"
    assert size_of(model.requests[0]) < 4_000
    assert all(
        (r.tools, r.system) == (model.requests[0].tools, model.requests[0].system)
        for r in model.requests
    )


def read(path: str) -> str:
    return path


def variadic(*paths: str) -> None: ...


def live(connection: threading.Thread) -> None: ...


@pytest.mark.parametrize(
    ("source", "says"),
    [
        (read, "Two tools are named 'read'"),
        (variadic, "by name"),
        (live, "take a ToolContext"),
        (lambda: 1, "cannot be a tool's name"),
        ("grep", "typed function"),
    ],
)
def test_what_cannot_be_a_tool_is_refused_with_nothing_written(runtime, source, says):
    with pytest.raises(UsageError, match=says):
        runtime.run(Agent(model=Strict([]), tools=[source]), "Go")
    assert not store_of(runtime).folder.exists()


def test_a_users_tools_may_have_the_names_of_control_tools(runtime):
    def delegate(ticket: str) -> str:
        return f"Handed {ticket} over."

    def fold(learned: str) -> str:
        return "Folded the laundry. " * 400

    folds = [call("fold", learned=f"Load {n}") for n in range(4)]
    model = Strict([call("delegate", ticket="7"), *folds, "Done."])
    settings = {"builtin_tools": ["read"], "compression": Compression(clear_at_least=1)}

    run = runtime.run(Agent(model=model, tools=[delegate, fold], **settings), "Go")

    assert "Handed 7 over." in model.requests[-1].text
    assert (run.answer, journal(run, kind="summary")) == ("Done.", [])


def test_of_too_many_calls_the_model_sees_the_first_and_is_told_where_the_rest_are(runtime):
    count = 1000

    @tool(read_only=True)
    def row(i: int) -> str:
        return f"Row {i}. " + "x y " * 100

    model = Strict([[call("row", i=i) for i in range(count)], "Done."])
    run = runtime.run(Agent(model=model, tools=[row]), "Go")

    last = model.requests[-1]
    assert last.results[0].startswith("Row 0.") and size_of(last) <= 60_000
    assert f"[{count - len(last.results)} more calls ran" in last.text
    assert (len(journal(run, kind="result")), model.rejected) == (count, [])
