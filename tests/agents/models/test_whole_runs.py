"""Whole runs against programs that others wrote."""

import json
import logging
import runpy
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from needs import missing, program

from jitney import Agent, Model, Price, Runtime, ScriptedModel
from jitney.agents.models.protocol import Denied

call = ScriptedModel.call
WINDOW = 4096
QUESTION = "What is the capital of France? Answer in one word."


@pytest.fixture(autouse=True)
def logs_reach_caplog(monkeypatch):
    monkeypatch.setattr(logging.getLogger("jitney"), "propagate", True)


@pytest.fixture(scope="module")
def llama_server():
    command = [program("llama-server"), "-c", str(WINDOW), "-np", "1", "--temp", "0"]
    weights = runpy.run_path(str(Path(__file__).with_name("tiny_model.py")))["gguf_path"]()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command += ["-m", weights, "--host", "127.0.0.1", "--port", str(port), "--log-disable"]
    with subprocess.Popen(command) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.05)
            assert server.poll() is None, "llama-server did not start"
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(params=["anthropic", "openai"])
def llama(request, llama_server):
    url = llama_server + ("/v1" if request.param == "openai" else "")
    return Model(f"{request.param}:smollm", base_url=url, price=Price(1, 1), max_output=24)


def test_a_run_on_llama_server_ends_cleanly(llama, tmp_path):
    with Runtime(tmp_path / "store") as runtime:
        run = runtime.run(Agent(model=llama), QUESTION)
        assert run.status in ("done", "partial") and run.answer.strip() and run.cost > 0


def test_an_overflow_of_llama_server_is_recovered_from(llama, tmp_path, caplog):
    """The model is too small to call tools, so a script fills the history and it takes over."""

    def give_way(request):
        raise Denied("the script ends here")

    (tmp_path / "long.txt").write_text("".join(f"{n} {n * n} {n**3}\n" for n in range(300)))
    (tmp_path / "short.txt").write_text("The capital of France is Paris.\n")
    script = [call("read", path="long.txt"), call("read", path="short.txt"), give_way]
    with Runtime(tmp_path / "store") as runtime:
        runs = []
        for model in (ScriptedModel(script), llama):
            agent = Agent(model=model, builtin_tools=["read"])
            run = runtime.run(agent, QUESTION, dir=tmp_path, id="long", new_terms=True)
            runs.append(run.status)
        assert runs[0] == "stopped" and runs[1] in ("done", "partial")
    [overflow] = [line for line in caplog.messages if "overflow" in line]
    assert int(overflow.partition("budget=")[2].split()[0]) < WINDOW


def test_mcp_server_git_is_used_in_a_run(tmp_path):
    servers = {"git": {"command": program("mcp-server-git")}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    git = [program("git"), "-C", tmp_path, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Teach owls to hoot"], check=True)
    model = ScriptedModel(
        [call("git__git_log", repo_path=str(tmp_path)), lambda request: request.results[0]]
    )
    with Runtime(tmp_path / "store") as runtime:
        run = runtime.run(Agent(model=model, mcp=tmp_path / "mcp.json"), "What was done last?")
        assert run.status == "done" and "Teach owls to hoot" in run.answer


def test_the_shell_is_used_in_a_run_whose_store_is_in_the_workspace(tmp_path):
    program("bwrap")
    (tmp_path / "orders.csv").write_text("ann\nbob\nann\n")
    command = "grep -c ann orders.csv > $SCRATCH/n; cat $SCRATCH/n; ls -A .jitney"
    model = ScriptedModel([call("shell", command=command), lambda request: request.results[0]])
    with Runtime(tmp_path / ".jitney") as runtime:
        run = runtime.run(Agent(model=model), "Count.", dir=tmp_path, allow=["shell"])
        if run.status == "waiting":
            missing("bwrap may not make namespaces here")
        assert run.answer.strip() == "2"
