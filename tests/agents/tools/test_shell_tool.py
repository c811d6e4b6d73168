import asyncio
import fcntl
import socket
import subprocess
import time
import venv

import pytest
from needs import missing, program

from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.agents.tool_output import Output
from jitney.agents.tools.shell.tool import Shells
from jitney.agents.tools.tool import ToolContext
from jitney.errors import ToolError

CONTEXT = ToolContext("run", "lead", "key")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key")
    files = {"a.txt": "b\na\nb\n", ".env": "SECRET", "deep/.jitney/journal": "SECRET"}
    for path, text in {**files, ".git/config": "", "../outside": "SECRET"}.items():
        (tmp_path / "w" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "w" / path).write_text(text)
    return tmp_path / "w"


def make(root, writable=False):
    store = root / "deep/.jitney"
    workspace = Workspace.on_disk(root, writable=writable, hidden=[store])
    return Shells(store, store).tool(Tree(workspace, {}))


def sandboxed(root, writable=False):
    program("bwrap")
    tool = make(root, writable)
    return missing("bwrap may not make namespaces here") if tool.approval else tool


@pytest.fixture(params=["bubblewrap", "approval"])
def shell(request, root, monkeypatch):
    if request.param == "bubblewrap":
        return sandboxed(root)
    (root / "bwrap").write_text("#!/bin/sh\nexit 1\n")
    (root / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(root), prepend=":")
    tool = make(root)
    assert tool.approval
    return tool


def run(tool, command, **more):
    return asyncio.run(tool.run({"command": command, **more}, CONTEXT))


def test_it_starts_in_the_workspace_and_the_scratch_folder_lasts(shell):
    assert run(shell, "sort -u a.txt > $SCRATCH/out") == Output("[no output]")
    assert run(shell, "awk '{ n++ } END { print n }' $SCRATCH/out") == Output("2\n")


def test_a_failure_is_an_error_result(shell):
    assert run(shell, r"printf 'no\377' >&2; exit 3") == Output("no\ufffd\n[exit status 3]", True)


def test_the_callers_environment_is_not_passed_on(shell):
    seen = run(shell, "env").text
    assert "SCRATCH=" in seen and "dummy-key" not in seen


def test_the_sandbox_shows_no_key_secret_or_store(root):
    tool = sandboxed(root)
    seen = run(tool, "cat /proc/[0-9]*/environ").text
    assert "SCRATCH=" in seen and "dummy-key" not in seen
    seen = run(tool, f"cat a.txt .env deep/.jitney/journal {root}/../outside").text
    assert seen.startswith("b\na\nb\n") and "SECRET" not in seen


def test_the_workspace_cannot_be_written(root):
    tool = sandboxed(root)
    for command in ("echo x > a.txt", "touch new", "rm a.txt"):
        assert "Read-only file system" in run(tool, command).text
    assert (root / "a.txt").read_text() == "b\na\nb\n" and not (root / "new").exists()
    assert run(tool, "grep CapEff /proc/self/status").text.split() == ["CapEff:", "0" * 16]


def test_a_writable_workspace_keeps_its_secrets_store_and_git_folder(root):
    tool = sandboxed(root, writable=True)
    edits = run(tool, "echo x > new && echo x > deep/new").value
    assert [(edit.path, edit.new.data) for edit in edits] == [("deep/new", b"x\n"), ("new", b"x\n")]
    assert "SECRET" not in run(tool, "chmod +r .env; cat .env deep/.jitney/journal").text
    for command in ("echo x > .env", "mv .env plain", "mv deep moved", "echo x > .git/config"):
        assert run(tool, command).error
    assert (root / ".env").read_text() == (root / "deep/.jitney/journal").read_text() == "SECRET"


@pytest.mark.parametrize("writable", [False, True])
def test_git_reads_the_repository_but_not_its_credentials(root, writable):
    git = f"{program('git')} -c user.name=a -c user.email=a@example.com"
    setup = f"{git} init -q && {git} add a.txt && {git} commit -qm First && echo c >> a.txt"
    setup += f" && {git} remote add origin https://me:SECRET@example.com/a"
    subprocess.run(f"{setup} && echo SECRET > .git/FETCH_HEAD", shell=True, cwd=root, check=True)
    tool = sandboxed(root, writable)
    assert run(tool, "git status -s -uno && git log --format=%s") == Output(" M a.txt\nFirst\n")
    assert "SECRET" not in run(tool, "git config -l; grep -rh SEC .git /workspace/.git").text
    assert run(tool, "touch .git/refs/x").error


def test_the_scripts_of_a_virtual_environment_run(root):
    venv.create(root / ".venv", symlinks=True)
    script = root / ".venv/bin/tool"
    script.write_text(f"#!{root}/.venv/bin/python\nimport sys; print(sys.prefix)")
    script.chmod(0o755)
    assert run(sandboxed(root), "cd /workspace && .venv/bin/tool") == Output(f"{root}/.venv\n")


def test_a_loopback_server_is_reached_only_without_the_sandbox(shell):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = run(shell, f"echo hi > /dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert ("Connection refused" in result.text) is result.error is not shell.approval


def test_no_workspace(root, tmp_path):
    sandboxed(root)
    assert not run(Shells(tmp_path, tmp_path).tool(Tree(None, {})), "touch here /tmp/there").error
    assert sorted(path.name for path in (tmp_path / "scratch").iterdir()) == ["here", "there"]


def test_output_is_capped(shell):
    text = run(shell, "seq 100000").text
    assert text.startswith("1\n2\n") and text.endswith("\n100000\n")
    assert "564,895 bytes left out" in text and len(text) < 25_000
    endless = run(shell, "yes")
    assert endless.error and "bytes of output" in endless.text and len(endless.text) < 25_000


@pytest.mark.parametrize("ending", ["exit", "time-out", "cancel"])
def test_no_child_outlives_the_call(shell, root, ending):
    lock = root / "deep/.jitney/scratch/held"
    command = "exec 9> $SCRATCH/lock; flock 9; sleep 60 & mv $SCRATCH/lock $SCRATCH/held"
    command += "" if ending == "exit" else "; wait"

    async def main():
        arguments = {"command": command, "timeout": 0.7 if ending == "time-out" else 60}
        task = asyncio.create_task(shell.run(arguments, CONTEXT))
        while not (lock.exists() or task.done()):
            await asyncio.sleep(0.01)
        if ending == "cancel":
            task.cancel()
        await asyncio.wait([task])
        return "cancelled" if task.cancelled() else task.result().text

    said = {"exit": "[no output]", "time-out": "[stopped after 0.7 s", "cancel": "cancelled"}
    assert asyncio.run(main()).startswith(said[ending])
    start = time.monotonic()
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # waits for as long as the child lives
    assert time.monotonic() - start < 30


@pytest.mark.parametrize(
    "arguments",
    [{"command": None}, {"command": "a\0"}, {"command": "#" * 200_000}, {"timeout": 9999}],
)
def test_bad_arguments(root, arguments):
    with pytest.raises(ToolError):
        run(make(root), **{"command": "true", **arguments})
