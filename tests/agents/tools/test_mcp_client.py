import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

from jitney import Agent, ScriptedModel
from jitney.agents.tool_output import Output
from jitney.agents.tools import mcp
from jitney.agents.tools.mcp import McpTools, ServerConfig, load_servers
from jitney.agents.tools.tool import ToolContext
from jitney.errors import UsageError

PLAIN = {"command": sys.executable, "args": [str(Path(__file__).with_name("plain_mcp_server.py"))]}


class Session:
    """Opens, calls and closes, each in a task of its own."""

    def __init__(self, runner, servers):
        self.runner = runner
        self.client = McpTools(load_servers({"mcpServers": servers}))
        self.tools = {tool.name: tool for tool in runner.run(self.client.open())}

    def call(self, name, /, **arguments):
        return self.runner.run(self.tools[name].run(arguments, ToolContext("run", "lead", "key")))


@contextmanager
def connected(**servers):
    with asyncio.Runner() as runner:
        session = Session(runner, servers)
        try:
            yield session
        finally:
            runner.run(session.client.aclose())


def assert_ended(pid):
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_two_servers_with_the_same_tools_both_work_and_are_stopped():
    with connected(b=PLAIN, a=PLAIN) as session:
        names = ["die", "echo", "env", "hang", "pid", "refuse"]
        assert list(session.tools) == [f"{server}__{name}" for server in "ab" for name in names]
        pids = {session.call("a__pid").text, session.call("b__pid").text}
    assert len(pids) == 2
    for pid in pids:
        assert_ended(pid)


def test_hints_set_flags_and_schemas_are_repaired_or_dropped():
    with connected(a=PLAIN) as session:
        [problem] = session.client.problems
        assert problem.startswith("Tool 'looped' of MCP server 'a' was dropped")
        assert session.tools["a__echo"].schema == {
            "type": "object",
            "properties": {"a": {}, "b": {}},
        }
        assert [name for name, tool in session.tools.items() if tool.read_only] == ["a__pid"]
        assert [name for name, tool in session.tools.items() if tool.idempotent] == ["a__env"]
        assert session.call("a__pid").text.isdigit()


def test_results():
    content = [
        {"type": "text", "text": "a\ud800"},
        {"type": "audio", "mimeType": "audio/wav", "data": "AA=="},
        {"type": "resource", "resource": {"uri": "file:///b", "text": "b"}},
        {"type": "resource_link", "name": "c", "uri": "file:///c"},
    ]
    with connected(a=PLAIN) as session:
        assert session.call("a__echo", content=content) == Output(
            "a?\n[audio/wav content, not shown]\nb\nc: file:///c",
        )
        assert session.call("a__echo", content=[], structuredContent={"n": 1}).text == '{"n": 1}'
        failed = session.call("a__echo", content=[], isError=True)
        assert failed.error and failed.text
        pid = session.call("a__pid")
        assert session.call("a__refuse") == Output(
            "MCP server 'a' refused the call: not here", error=True
        )
        assert session.call("a__pid") == pid


@pytest.mark.parametrize(("tool", "said"), [("die", "out of luck"), ("hang", "no answer in 1 s")])
def test_a_server_that_dies_or_hangs_is_named_and_started_again(tool, said):
    with connected(a={**PLAIN, "timeout": 1}) as session:
        before = session.call("a__pid")
        lost = session.call(f"a__{tool}")
        after = session.call("a__pid")
    assert lost.error and "MCP server 'a'" in lost.text and said in lost.text
    assert not after.error and after != before
    assert_ended(before.text)


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"command": "/no/such/program"}, "/no/such/program"),
        (
            {"command": "sh", "args": ["-c", "echo no token $T >&2"], "env": {"T": "dummy-token"}},
            r"no token \*\*\*",
        ),
        ({"command": "sh", "args": ["-c", "cat >/dev/null"]}, "no answer in 1.5 s"),
    ],
)
def test_a_server_that_does_not_start_is_named(monkeypatch, server, cause):
    monkeypatch.setattr(mcp, "START_TIMEOUT", 1.5)
    with pytest.raises(UsageError, match=f"'desk' is down.*{cause}"), connected(desk=server):
        pass


def test_a_refused_token_is_named_as_the_cause(canned):
    canned.answer("", 401)
    desk = {"url": canned.url, "headers": {"Authorization": "Bearer dummy"}}
    with pytest.raises(UsageError, match=r"'desk'.*credentials.*401"), connected(desk=desk):
        pass


def test_a_missing_server_stops_the_run_until_it_is_there(runtime, tmp_path):
    model = ScriptedModel(["End."])
    agent = Agent(model=model, mcp={"desk": PLAIN | {"command": str(tmp_path / "python")}})
    run = runtime.run(agent, "Go.", id="r")
    assert (run.status, model.requests) == ("stopped", [])
    assert "MCP server 'desk' is down" in run.reason

    (tmp_path / "python").symlink_to(sys.executable)
    assert runtime.run(agent, "Go.", id="r").answer == "End."


def test_a_tool_for_the_servers_own_page_is_not_offered():
    audiences = {"basket": ["model", "app"], "confirm": ["app"]}
    tools = [
        {"name": name, "inputSchema": {"type": "object"}, "_meta": {"ui": {"visibility": who}}}
        for name, who in audiences.items()
    ]
    with connected(a=PLAIN | {"env": {"GIVEN": json.dumps({"tools": tools})}}) as session:
        assert {"a__basket", "a__confirm"} & session.tools.keys() == {"a__basket"}


def test_a_server_gets_only_the_environment_that_it_is_given(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key")
    monkeypatch.setenv("COLOUR", "red")
    with connected(a={**PLAIN, "env": {"SHADE": "${COLOUR}-${UNSET:-dark}"}}) as session:
        env = json.loads(session.call("a__env").text)
    assert env["SHADE"] == "red-dark"
    assert not {"ANTHROPIC_API_KEY", "COLOUR"} & set(env)


@contextmanager
def http_server(port=0):
    server = MCPServer("web", log_level="ERROR")

    @server.tool()
    def header(name: str, ctx: Context) -> str:
        return ctx.request_context.request.headers[name]

    web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_config=None))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            web.should_exit = True
            thread.join()


def test_streamable_http_outlives_a_restart_of_its_server():
    with asyncio.Runner() as runner:
        with http_server() as port:
            web = {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"X-Team": "owls"}}
            session = Session(runner, {"web": web})
            assert session.call("web__header", name="x-team") == Output("owls")
            assert session.call("web__header").error
        lost = session.call("web__header", name="x-team")
        assert lost.error and "MCP server 'web' failed" in lost.text
        with pytest.raises(UsageError, match="'web' is down"):
            session.call("web__header", name="x-team")
        with http_server(port):
            assert session.call("web__header", name="x-team") == Output("owls")
            runner.run(session.client.aclose())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file(tmp_path, encoding):
    servers = {
        "a": {"command": "x", "args": ["-p", 80], "autoApprove": []},
        "b": {"disabled": True},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}), encoding)
    assert load_servers(tmp_path / "mcp.json") == {"a": ServerConfig("x", ("-p", "80"))}
    assert load_servers({"a": servers["a"]}) == {"a": ServerConfig("x", ("-p", "80"))}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "cannot read"),
        ('{"mcpServers": {\n,}}', "not valid JSON.*line 2"),
        ("[]", "expected"),
        ('{"mcpServer": {"a": {}}}', "'mcpServer'.*did you mean 'mcpServers'"),
        ('{"mcpServers": {"a": {"comand": "x"}}}', "server 'a'.*'comand'.*did you mean 'command'"),
        ('{"mcpServers": {"a": {}}}', 'either "command" or "url"'),
        ('{"a": {"command": "x", "args": "-v"}}', '"args" must be a list'),
        ('{"a": {"command": "x", "env": {"A": "${NOT_SET}"}}}', "NOT_SET.*not set"),
        ('{"a": {"command": "x", "timeout": 60000}}', "seconds"),
        ('{"a": {"url": "localhost"}}', "must start with http"),
        ('{"a": {"url": "http://a", "type": "sse"}}', "'sse' is not supported"),
    ],
)
def test_a_faulty_config_is_named(tmp_path, text, said):
    if text:
        (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(UsageError, match=f"mcp.json.*{said}"):
        load_servers(tmp_path / "mcp.json")


def test_importing_the_client_does_not_import_the_sdk():
    code = "import sys, jitney.agents.tools.mcp; assert 'mcp' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(UsageError, match="`mcp` extra: pip install 'mcp"):
        asyncio.run(McpTools({"a": ServerConfig("x")}).open())
