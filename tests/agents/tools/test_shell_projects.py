"""The shell in real projects: worktrees and virtual environments."""

import subprocess
import venv

import pytest
from commands import approve_all, need_bubblewrap, put, results, running, without_bubblewrap
from needs import program


def git(folder, line):
    user = "-c user.name=a -c user.email=a@example.com"
    script = f'git() {{ {program("git")} {user} "$@"; }}; {line}'
    return subprocess.check_output(script, shell=True, cwd=folder, text=True)


@pytest.fixture
def worktree(tmp_path):
    need_bubblewrap()
    repo = put(tmp_path / "repo", {"a.txt": "one\n", ".env": "SECRET\n"})
    git(repo, "git init -q && git add . && git commit -qm First && git worktree add -q ../branch")
    git(repo, "git remote add origin https://me:SECRET@example.com/a")
    git(tmp_path / "branch", "git commit -q --allow-empty -m Second")
    return tmp_path / "branch"


@pytest.mark.parametrize("allow", [[], ["write"], ["write", "secrets"]])
def test_git_works_in_a_worktree(runtime, worktree, allow):
    agent = running(
        "git log --format=%s; git branch --show-current; git status -s",
        "git log -p --all; git config -l; cat .git",
        "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m Third",
    )
    log, everything, commit = results(
        runtime.run(agent, "Go", dir=worktree, allow=["shell", *allow])
    )
    assert log == "Second\nFirst\nbranch\n" and "Read-only" in commit
    assert "+one" in everything and ("SECRET" in everything) == ("secrets" in allow)


@pytest.mark.parametrize("sandboxed", [True, False])
def test_git_shows_a_draft_and_cannot_commit_it(runtime, worktree, monkeypatch, sandboxed):
    if not sandboxed:
        without_bubblewrap(monkeypatch)
    commit = "git -c user.name=a -c user.email=a@example.com commit -qm Third a.txt"
    agent = running("echo two > a.txt", "git diff a.txt | tail -2", commit, draft=True)
    run = approve_all(runtime.run(agent, "Go.", dir=worktree, allow=["shell"]))
    assert results(run)[1] == "-one\n+two\n"
    assert git(worktree, "git log --format=%s; git status -s") == "Second\nFirst\n"


def test_a_git_file_does_not_open_a_repository_that_does_not_name_it(runtime, worktree, tmp_path):
    other = put(tmp_path / "other", {".git": (worktree / ".git").read_text()})
    run = runtime.run(running("git log"), "Go.", dir=other, allow=["shell", "secrets"])
    assert "not a git repository" in results(run)[0]


@pytest.mark.parametrize("place", ["env", "w/env", "no sandbox"])
def test_the_active_environment_imports_the_drafts_code(runtime, tmp_path, monkeypatch, place):
    need_bubblewrap()
    if place == "no sandbox":
        without_bubblewrap(monkeypatch)
    root = put(tmp_path / "w", {"src/mine.py": "print('old')\n"})
    env = tmp_path / place
    venv.create(env, symlinks=True)
    [packages] = env.glob("lib/*/site-packages")
    put(packages, {"theirs.py": "print('theirs')\n", "mine.pth": f"{root}/src\n"})
    put(env, {"pip.conf": "SECRET", "bin/activate": "export KEY=SECRET"})
    monkeypatch.setenv("PATH", str(env / "bin"), prepend=":")
    moves = ["sed -i s/old/newer/ src/mine.py", "python -Bc 'import theirs, mine'"]
    moves += ["cd $VIRTUAL_ENV; cat pip.conf bin/activate; touch lib/x"] if place == "env" else []
    run = approve_all(runtime.run(running(*moves, draft=True), "Go.", dir=root, allow=["shell"]))
    _, imported, *rest = results(run)
    assert imported == "theirs\nnewer\n"
    assert all("SECRET" not in told and "Read-only" in told for told in rest)
