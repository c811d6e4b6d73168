import asyncio
import sys
from pathlib import Path

import pytest
from mcp import Client, MCPError
from mcp.client.stdio import StdioServerParameters, stdio_client
from messages_api import says

from jitney import Agent, ScriptedModel, tool
from jitney.orchestrator.serving import mcp_server

call = ScriptedModel.call
DELEGATE = call("delegate", tasks=[{"name": "scout", "brief": "Look."}])


@pytest.fixture
def connect(runtime, tmp_path):
    """The official client, on a new server in this process."""

    def connect(model, patience=10, **settings):
        agent = Agent(model=model, **settings)
        explorations = mcp_server.Explorations(runtime._host, agent, {"dir": tmp_path}, patience)
        return Client(mcp_server.server_of(explorations))

    return connect


async def use(client, name, **arguments):
    result = await client.call_tool(name, arguments)
    return result.content[0].text if result.is_error else result.structured_content


async def hang(_):
    await asyncio.Event().wait()


def test_the_official_client_drives_the_command(tmp_path, caplog):
    (tmp_path / "retry.py").write_text("def backoff(attempt):\n    return 2 ** attempt\n")
    (tmp_path / "cache.py").write_text("def evict(cache):\n    cache.popitem()\n")
    jitney = str(Path(sys.executable).with_name("jitney"))
    command = StdioServerParameters(
        command=jitney, args=["mcp", "--model", "offline", "--verbose"], cwd=tmp_path
    )

    async def session(stderr):
        async with Client(stdio_client(command, errlog=stderr)) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert list(tools) == ["explore", "wait", "read_finding", "runs", "cancel"]
            assert list(tools["explore"].input_schema["properties"]) == ["task", "id"]
            run = await use(
                client, "explore", task="What is the backoff? How does the cache evict?"
            )
            finding = run["findings"][0]
            read = await use(client, "read_finding", id=run["id"], path=finding["path"])
            assert read["text"] == Path(finding["file"]).read_text()
            assert "2 ** attempt" in read["text"]
            assert "cache.popitem()" in run["answer"]

    with (tmp_path / "stderr").open("w") as stderr:
        asyncio.run(session(stderr))
    assert "agent started" in (tmp_path / "stderr").read_text()
    assert not [r for r in caplog.records if r.levelname == "ERROR"]  # as a stray line would be


def test_a_run_outlives_a_call_that_timed_out(connect):
    async def session():
        released = asyncio.Event()

        async def slow(_):
            await released.wait()
            return "At last."

        model = ScriptedModel(slow)
        async with connect(model) as client:
            with pytest.raises(MCPError):
                await client.call_tool("explore", {"task": "Dig."}, read_timeout_seconds=0.3)
            [run] = (await use(client, "runs"))["runs"]
            assert (run["task"], run["status"]) == ("Dig.", "running")
            assert "another task" in await use(client, "explore", task="Other.", id=run["id"])
            released.set()
            assert (await use(client, "wait", id=run["id"]))["answer"] == "At last."
        assert len(model.requests) == 1

    asyncio.run(session())


def test_a_new_server_picks_up_a_run_by_id(connect):
    first = ScriptedModel({"lead": [DELEGATE, hang], "scout": ["Found."]})
    second = ScriptedModel({"lead": [DELEGATE, "Done."]})

    async def sessions():
        async with connect(first, patience=0.05) as client:
            run = await use(client, "explore", task="Dig.", id="long")
            while len(first.requests) < 3:
                run = await use(client, "wait", id="long")
            assert (run["status"], "wait" in run["next"]) == ("running", True)
        async with connect(second) as client:
            return await use(client, "wait", id="long")

    run = asyncio.run(sessions())
    assert (run["answer"], run["findings"][0]["path"]) == ("Done.", "/findings/scout.md")
    assert [(request.agent, request.turn) for request in second.requests] == [("lead", 2)]


def test_a_long_finding_is_read_in_pages_and_wrong_calls_are_errors(connect, runtime):
    text = "".join(f"{n} 字\n" for n in range(9_000))
    model = ScriptedModel({"lead": [DELEGATE, "Done \ud800."], "scout": [text]})
    runtime.run(Agent(model=ScriptedModel(["x"])), "Not of this workspace.", id="other")

    async def session():
        async with connect(model) as client:
            assert (await use(client, "explore", task="Dig.", id="r"))["answer"] == "Done \ufffd."
            scout = {"id": "r", "path": "/findings/scout.md"}
            pages = [{"next_offset": 0}]
            while (offset := pages[-1]["next_offset"]) is not None:
                pages.append(await use(client, "read_finding", **scout, offset=offset))
            assert len(pages) == 4
            assert "".join(page["text"] for page in pages[1:]) == text
            listed = await use(client, "read_finding", id="r", path="/findings")
            assert listed["text"] == "/findings/scout.md done\n"
            assert "no finding" in await use(client, "read_finding", id="r", path="../store.db")
            assert "offset must" in await use(client, "read_finding", **scout, offset=-1)
            assert "no run 'other'" in await use(client, "wait", id="other")
            assert "cannot be a run's id" in await use(client, "explore", task="Dig.", id="../x")
            assert "task is empty" in await use(client, "explore", task=" ")

    asyncio.run(session())


def test_live_runs_are_limited_and_can_be_cancelled(connect, monkeypatch):
    monkeypatch.setattr(mcp_server, "MAX_LIVE_RUNS", 1)

    async def session():
        async with connect(ScriptedModel(hang), patience=0.1) as client:
            await use(client, "explore", task="One.", id="one")
            assert "under way: one" in await use(client, "explore", task="Two.")
            run = await use(client, "cancel", id="one")
            while run["status"] == "running":
                run = await use(client, "wait", id="one")
            assert (await use(client, "wait", id="one"))["status"] == "cancelled"

    asyncio.run(session())


def test_an_approval_is_left_to_a_person(connect, runtime):
    @tool(approval=True)
    def deploy() -> str:
        return "deployed"

    model = ScriptedModel([call("deploy"), lambda request: request.results[0]])

    async def session():
        async with connect(model, tools=[deploy]) as client:
            run = await use(client, "explore", task="Ship.", id="r")
            assert "jitney approve r " in run["next"]
            runtime.get("r").approve(run["approvals"][0]["id"])
            assert (await use(client, "wait", id="r"))["answer"] == "deployed"

    asyncio.run(session())


def test_wrong_flags_are_refused_before_serving(cli):
    for flags, cause in [("--dir nowhere", "not a folder"), ("--model x:y", "Unknown model")]:
        refused = cli("mcp", *flags.split())
        assert (refused.returncode, refused.stdout, cause in refused.stderr) == (2, "", True)


@pytest.mark.parametrize("verb", ["explore", "wait"])
@pytest.mark.parametrize("granted_by", [["run"], ["server"], ["run", "server"]], ids="+".join)
def test_an_id_has_only_what_both_its_run_and_the_server_allow(
    runtime, workspace, verb, granted_by
):
    def options(of):
        grants = {"allow": ["write"], "allow_hosts": ["docs.example"]}
        return {"dir": workspace} | (grants if of in granted_by else {})

    agent = Agent(model=ScriptedModel([call("edit", path="src/db.py", old="5", new="0"), "Done."]))
    assert runtime.run(agent, "Go.", id="r", max_tokens=1, **options("run")).status == "stopped"
    served = options("server") | {"max_tokens": 1_000_000}
    server = mcp_server.server_of(mcp_server.Explorations(runtime._host, agent, served, 10))

    async def session():
        async with Client(server) as client:
            return await use(client, verb, id="r", **({"task": "Go."} if verb == "explore" else {}))

    assert asyncio.run(session())["answer"] == "Done."
    is_allowed = len(granted_by) == 2
    assert ((workspace / "src/db.py").read_text() == "POOL = 0\n") == is_allowed
    assert bool(runtime._host.store.get("r").spec.access.allow_hosts) == is_allowed


def test_a_server_with_another_model_goes_on_with_the_runs(runtime, connect, serve, tmp_path):
    api = serve(lambda *_: says("Done."))
    first = Agent(model="anthropic:claude-opus-5-6")
    runtime.submit(first, "Go.", id="r", dir=tmp_path)

    async def session():
        async with connect("anthropic:claude-sonnet-5-6", patience=60) as client:
            return await use(client, "wait", id="r")

    assert asyncio.run(session())["answer"] == "Done."
    assert [body["model"] for body in api.bodies] == ["claude-opus-5-6"]
