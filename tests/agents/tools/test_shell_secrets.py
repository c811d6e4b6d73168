"""What `read` withholds, the shell does not show either."""

import asyncio
import gzip
import socket
import subprocess

import pytest
from needs import missing, program

from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.agents.tools.shell import git_history
from jitney.agents.tools.shell.tool import Shells
from jitney.agents.tools.tool import ToolContext

BODY = "SECRET" + "Qk9EWQ" * 10
KEY = f"-----BEGIN PRIVATE KEY-----\n{BODY}\n{BODY}\n-----END PRIVATE KEY-----\n"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "w").mkdir()
    return tmp_path / "w"


@pytest.fixture
def shells(tmp_path):
    return Shells(tmp_path / "store", tmp_path / "store")


@pytest.fixture(params=[False, True], ids=["read-only", "writable"])
def shell(root, shells, request):
    program("bwrap")

    def shell(command, **allowed):
        tool = shells.tool(Tree(Workspace.on_disk(root, writable=request.param, **allowed), {}))
        if tool.approval:
            missing("bwrap may not make namespaces here")
        return asyncio.run(tool.run({"command": command}, ToolContext("r", "lead", "k"))).text

    return shell


@pytest.fixture
def outside(root):
    """Runs a line of commands as the user would."""
    git = f'git() {{ {program("git")} -c user.name=a -c user.email=a@example.com "$@"; }}'
    return lambda line: subprocess.run(f"{git}; {line}", shell=True, cwd=root, check=True)


@pytest.mark.parametrize("path", ["settings.py", "node_modules/a/key.pem", "__pycache__/a.pyc"])
def test_a_file_with_a_key_cannot_be_opened(root, shell, path):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text("plain\n")
    assert shell(f"cat {path}") == "plain\n"
    (root / path).write_text("#" * 100_000 + KEY)
    assert "Permission denied" in shell(f"wc -c < {path}")
    assert BODY in shell(f"tail {path}", secrets=True)


def test_a_key_is_not_shown_from_a_packed_file(root, shell, outside):
    (root / "a.txt.gz").write_bytes(gzip.compress(KEY.encode()))
    (root / "key").write_text(KEY)
    outside("tar czf keys.tgz key")
    assert "Permission denied" in shell("zcat < a.txt.gz")
    assert shell("tar xOzf keys.tgz") == "-----BEGIN PRIVATE KEY-----***-----END PRIVATE KEY-----\n"


def test_a_socket_in_the_workspace_is_masked(root, shell, monkeypatch):
    monkeypatch.chdir(root)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("db.sock")
        assert shell("test -S db.sock || echo masked") == "masked\n"


@pytest.mark.parametrize("packing", ["true", "git gc -q"])
def test_git_shows_a_history_without_its_secrets(root, shell, outside, packing):
    (root / "old.py").write_text(KEY)
    outside(
        "git init -q && mkdir .kube && echo SECRET1 > .env && echo SECRET2 > .kube/config"
        " && echo one > a.txt && git add . && git commit -qm First"
        " && git rm -qr .kube old.py && echo two > a.txt && git commit -qam Second"
        " && echo SECRET3 > .env && git stash -q"
        " && echo SECRET4 > .env && git add .env && git reset -q"
        f" && echo SECRET5 > .env && git add .env && echo three > a.txt && {packing}"
    )
    history = shell("git log -p --all")
    assert all(each in history for each in ("+one", "+two", "+[withheld")), history
    assert shell("git diff | tail -n 2 && git status -s") == "-two\n+three\nM  .env\n M a.txt\n"
    everything = shell("git --no-replace-objects cat-file --batch-all-objects --batch | tr E _")
    assert "two" in everything and "S_CR_T" not in everything and "SECRET" not in history
    assert "SECRET1" in shell("git log -p", secrets=True)


def test_the_copy_follows_the_repository_and_is_removed(tmp_path, shells, shell, outside):
    outside("git init -q")
    assert "No commits yet" in shell("git status")
    outside("git commit -q --allow-empty -m First")
    assert shell("git log --format=%s") == "First\n"
    [copy] = (tmp_path / "store").glob("*/git-*")
    shell("git status")
    assert copy.exists()
    asyncio.run(shells.aclose())
    assert not copy.exists()


def test_a_history_that_is_too_large_to_check_is_withheld(shell, outside, monkeypatch):
    outside("git init -q && echo SECRET > .env && git add . && git commit -qm First")
    monkeypatch.setattr(git_history, "MAX_SECONDS", 0)
    said = shell("git log -p")
    assert "too large" in said and "--allow secrets" in said and "SECRET" not in said
