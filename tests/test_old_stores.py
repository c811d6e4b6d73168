"""What an earlier version stored opens whole, and its runs resume.

`python tests/test_old_stores.py` adds the samples for a new format. Old ones are never rewritten.
"""

import shutil
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from jitney import Agent, Compression, Model, Price, Runtime, ScriptedModel, tool, workflow
from jitney.memory_store.schema import MIGRATIONS

SAMPLES = Path(__file__).with_name("stores")
FORMATS = range(1, len(MIGRATIONS) + 1)
call = ScriptedModel.call


@tool(read_only=True)
def fetch(n: int) -> str:
    return f"Page {n} \0\ud800 汉字. " + "Plain words and more. " * 150


@tool(approval=True)
def publish(title: str) -> str:
    return f"Published {title}."


class Review(BaseModel):
    ok: bool


def cast():
    """A lead that compresses and delegates, and a workflow; each comes to wait for approval."""
    tasks = [{"name": name, "brief": f"Do {name}"} for name in ("done", "会话", "waiting")]
    lead = [
        [call("write", path=path, text="Kept.") for path in ("/notes/plan.md", "/memories/a.md")],
        *(["Thinking aloud. " * 40, call("fetch", n=n)] for n in range(16)),
        call("delegate", tasks=tasks),
        call("grep", pattern="Page 0 ", path="/history"),
        lambda request: request.text,
    ]
    waiting = [call("publish", title="it"), lambda request: request.results[0]]
    scripts = {"lead": lead, "waiting": waiting, "review/*": ['{"ok": true}'], "*": ["Found."]}
    model = ScriptedModel(scripts, summary="The summary.")
    settings = {"model": Model(model, price=Price(2, 10)), "tools": [fetch, publish]}

    @workflow
    async def audit(ctx, package: str):
        modules = await ctx.step("list", lambda package: [f"{package}.a"], package)
        briefs = dict.fromkeys(modules, "Review")
        reviews = await ctx.map("review", Agent(output=Review, **settings), briefs, inputs=[1.0])
        title = await ctx.approve("title", "Which title?")
        return [title, reviews["shop.a"].value.ok]

    return model, Agent(compression=Compression(context_budget=10_000), **settings), audit


def write_samples(folder):
    _, agent, audit = cast()
    with Runtime(folder / "store") as runtime:
        runtime.run(agent, "The task", id="agent", memory="team").send("A later message.")
        runtime.run(audit, "shop", id="workflow")
        runtime.run(Agent(model="offline"), "Anything?", id="done")
        runtime.submit(Agent(model="offline"), "Anything?", id="queued")
    for extra in [*folder.rglob("*lock"), folder / "store/cache", folder / "store/.gitignore"]:
        shutil.rmtree(extra) if extra.is_dir() else extra.unlink(missing_ok=True)


def check_agent_resumes(runtime):
    model, agent, _ = cast()
    run = runtime.get("agent")
    assert [(f.agent, f.file.read_text()) for f in run.findings] == [
        ("done", "Found.\n"),
        ("会话", "Found.\n"),
    ]
    assert run.cost > 0.2 and {"clear", "summary"} <= {event.kind for event in run.events()}

    run.approve(run.approvals[0].id)
    answer = runtime.run(agent, "The task", id="agent", memory="team").answer

    for words in ("The task", "A later message.", "<plan>\nKept.", "The summary.", "Page 0 \0"):
        assert words in answer
    assert run.findings[2].text == "Published it.\n"
    assert [(r.agent, r.turn) for r in model.requests if r.turn] == [
        ("waiting", 2),
        ("lead", 19),
        ("lead", 20),
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_a_store_opens_whole_and_its_runs_resume(format, tmp_path, cli):
    model, _, audit = cast()
    with Runtime(shutil.copytree(SAMPLES / f"{format}/store", tmp_path / ".jitney")) as runtime:
        check_agent_resumes(runtime)
        assert runtime._store.record("agent").memories("team").read("a.md") == "Kept."

        waiting = runtime.get("workflow")
        waiting.approve(waiting.approvals[0].id, edit="Ours")
        runtime.work(audit, until_idle=True)
        assert (waiting.answer, model.requests) == (["Ours", True], [])
        assert "extractive" in runtime.get("done").answer and runtime.get("queued").status == "done"
    assert "The task" in cli("show", "agent", "--turn", 17).stdout
    assert cli("report", "agent").returncode == 0


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_is_imported_and_resumes(format, tmp_path, cli):
    assert cli("import", SAMPLES / f"{format}/export").returncode == 0
    with Runtime(tmp_path / ".jitney") as runtime:
        check_agent_resumes(runtime)


if __name__ == "__main__":
    from jitney.orchestrator.cli import jitney

    folder = SAMPLES / str(len(MIGRATIONS))
    if folder.exists():
        sys.exit(f"{folder} exists, and must stay as it is.")
    write_samples(folder)
    jitney(["export", "agent", "--store", f"{folder}/store", "--out", f"{folder}/export"])
