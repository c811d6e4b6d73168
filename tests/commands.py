"""What the tests of the shell and of checks share."""

from functools import cache

from needs import missing
from support import call, journal

from jitney import Agent, ScriptedModel
from jitney.agents.tools.shell import sandbox

has_bubblewrap = cache(sandbox.working_bubblewrap)


def need_bubblewrap():
    if not has_bubblewrap():
        missing("bwrap may not make namespaces here")


def without_bubblewrap(monkeypatch):
    monkeypatch.setattr(sandbox, "working_bubblewrap", lambda: None)


def put(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root


def tree_of(root):
    """All in a folder: each file's text and mode, each link's target, and each folder."""

    def state(path):
        if path.is_symlink():
            return path.readlink()
        return path.is_dir() or (path.read_bytes(), path.stat().st_mode)

    return {str(path.relative_to(root)): state(path) for path in root.rglob("*")}


def running(*moves, **settings):
    """An agent that makes these moves. A string is a command."""
    calls = [call("shell", command=move) if isinstance(move, str) else move for move in moves]
    return Agent(model=ScriptedModel([*calls, "Done."]), **settings)


def results(run, agent="lead"):
    return [result["text"] for result in journal(run, agent, "result")]


def approve_all(run):
    while run.approvals:
        run.approve(run.approvals[0].id).wait()
    return run
