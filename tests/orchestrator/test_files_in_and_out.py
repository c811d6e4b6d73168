"""/outputs, uploads that come with a message, and the files of a ToolContext."""

import pytest
from support import Strict, call, delegate

from jitney import Agent, Hook, ScriptedModel, ToolContext, ToolError, UsageError, workflow
from jitney.agents.context import outputs


def write(name, text):
    return call("write", path=f"/outputs/{name}", text=text)


def last_result(request):
    return request.results[-1]


def test_an_agent_and_its_program_hand_back_files_with_no_permission(runtime, workspace):
    code = """
import openpyxl, os
book = openpyxl.Workbook(); book.active.append(["total", 42])
os.makedirs("/outputs/sheets"); book.save("/outputs/sheets/a.xlsx")
open("/outputs/all.bin", "wb").write(bytes(range(256)))
open("/outputs/empty", "w").close()
open("/outputs/gone", "w").close(); os.remove("/outputs/gone")
"""
    edit = call("edit", path="/outputs/é.md", old="Draft", new="Final")
    read = call("read", path="/outputs/sheets/a.xlsx")
    model = Strict([write("é.md", "Draft\n"), edit, call("python", code=code), read, last_result])
    run = runtime.run(Agent(model=model, approve=["write"]), "Go.", dir=workspace)
    assert list(run.files) == ["all.bin", "empty", "sheets/a.xlsx", "é.md"]
    assert run.files["é.md"] == b"Final\n"
    assert run.files["all.bin"] == bytes(range(256))
    assert run.files["empty"] == b""
    assert "42" in run.answer
    assert run.diff() == ""


@pytest.mark.parametrize(
    "name", ["../a.txt", "a/../../src/db.py", "a/../b.txt", "../notes/a", "..\\a.txt", "a/.."]
)
def test_a_name_with_dots_is_refused(runtime, workspace, name):
    model = ScriptedModel([write(name, "x"), last_result])
    run = runtime.run(Agent(model=model), "Go.", dir=workspace, allow=["write"])
    assert "without '..'" in run.answer
    assert (dict(run.files), run.diff()) == ({}, "")


def test_two_agents_that_choose_one_name_lose_nothing(runtime):
    remove = call("python", code="import os; os.remove('/outputs/r.md')")
    model = ScriptedModel(
        {
            "lead": [delegate(a="A."), delegate(b="B."), remove, last_result],
            "a": [write("r.md", "of a"), "Done."],
            "b": [write("r.md", "of b"), last_result],
        }
    )
    run = runtime.run(Agent(model=model), "Go.")
    assert "written by a, so give a file of your own another name" in run.findings[1].text
    assert "you cannot remove it" in run.answer
    assert dict(run.files) == {"r.md": b"of a"}


def test_a_new_attempt_starts_without_the_outputs_of_the_last(runtime):
    attempts = []

    def revise(request):
        if request.turn == 1:
            attempts.append(request)
            return call("read", path="/outputs/r.md")
        if len(attempts) == 2:
            return request.results[-1]
        return [write("r.md", "spoilt"), write("stray", "x")] if request.turn == 2 else ""

    @workflow
    async def two(ctx):
        await ctx.run("draft", Agent(model=ScriptedModel([write("r.md", "good"), "Done."])), "Go.")
        return (await ctx.run("revise", Agent(model=ScriptedModel(revise)), "Go.", retries=1)).text

    run = runtime.run(two)
    assert [event.data["path"] for event in run.events() if event.kind == "output"][1:] == [
        "r.md",
        "stray",
    ]
    assert "good" in run.answer
    assert dict(run.files) == {"r.md": b"good"}


@pytest.mark.parametrize(
    ("limit", "value", "words"), [("MAX_FILES", 1, "up to 1 files"), ("MAX_TOTAL_BYTES", 5, "room")]
)
def test_outputs_have_limits(runtime, monkeypatch, limit, value, words):
    monkeypatch.setattr(outputs, limit, value)
    model = ScriptedModel([write("a", "abc"), write("b", "abc"), last_result])
    run = runtime.run(Agent(model=model), "Go.")
    assert words in run.answer
    assert list(run.files) == ["a"]


def test_hooks_see_what_is_written_to_outputs(runtime):
    class Guard(Hook):
        def before_tool(self, name, arguments, context):
            if name != "write":
                return arguments
            if arguments["path"] == "/outputs/no.txt":
                raise ToolError("Not that one.")
            return arguments | {"text": arguments["text"].replace("Acme", "[client]")}

    program = call("python", code="open('/outputs/b.txt', 'w').write('Acme')")
    model = ScriptedModel([write("a.txt", "Acme"), write("./no.txt", "x"), program, "Done."])
    run = runtime.run(Agent(model=model, hooks=[Guard()]), "Go.")
    assert dict(run.files) == {"a.txt": b"[client]", "b.txt": b"[client]"}


def test_the_command_line_saves_the_files_and_replaces_none(runtime, cli, tmp_path):
    runtime.run(Agent(model=ScriptedModel([write("d/a.md", "Hi"), "Done."])), "Go.", id="r")
    store = ("--store", tmp_path / "store")
    assert "To save its 1 file: jitney files r" in cli("wait", "r", *store).stderr
    assert cli("files", "r", *store).stdout == "r-files/d/a.md\n"
    assert cli("files", "r", *store).returncode == 0
    (tmp_path / "r-files/d/a.md").write_text("Mine")
    assert "exists, with other content" in cli("files", "r", *store).stderr
    assert (tmp_path / "r-files/d/a.md").read_text() == "Mine"
    cli("export", "r", *store, "--out", "archive")
    cli("import", "archive", "--store", "other")
    cli("files", "r", "--store", "other", "--out", "copy")
    assert (tmp_path / "copy/d/a.md").read_text() == "Hi"


@pytest.mark.parametrize("start", ["nothing", "dir", "uploads"])
@pytest.mark.parametrize("when", ["at work", "done"])
def test_a_message_adds_uploads(runtime, workspace, start, when):
    def send():
        runtime.get("r").send("Use v2.", files={"spec.md": "Version two\n"})

    def first(request):
        if when == "at work":
            send()
        return "First."

    def read(request):
        return call("read", path=request.text.split("<files>\n")[1].split("\n")[0])

    given = {"nothing": {}, "dir": {"dir": workspace}, "uploads": {"files": {"spec.md": "One"}}}
    run = runtime.run(
        Agent(model=Strict([first, read, last_result])), "Go.", id="r", **given[start]
    )
    if when == "done":
        send()
    assert "Version two" in run.wait().answer
    path = "/uploads/spec.md" if start == "dir" else "spec.md"
    assert [m.files for m in run.transcript() if m.role == "user"] == [[], [path]]


@pytest.mark.parametrize("name", ["../a", "docs", "docs/a.md/b"])
def test_a_message_with_a_bad_upload_changes_nothing(runtime, name):
    run = runtime.run(Agent(model=ScriptedModel(["Done."])), "Go.", files={"docs/a.md": "A"})
    with pytest.raises(UsageError, match="name"):
        run.send("More.", files={"fine.md": "x", name: "x"})
    assert run.status == "done"
    assert [row["path"] for row in run._record.uploads.listing()] == ["docs/a.md"]


def test_steps_tools_and_hooks_read_the_files_of_the_run(runtime):
    seen = []

    class Reader(Hook):
        def on_output(self, text, context):
            seen.append(context.read("/notes/n.md"))
            return text

    def peek(context: ToolContext) -> str:
        """Peeks."""
        return context.read("/notes/n.md")

    def step(context: ToolContext) -> list:
        with pytest.raises(FileNotFoundError, match=r"a\.html"):
            context.read("a.htm")
        with pytest.raises(OSError, match="withheld"):
            context.read_bytes(".env")
        texts = [context.read(path) for path in ("a.html", "/outputs/o.md", "/findings/look.md")]
        return [
            context.ls("*.html"),
            context.read_bytes("a.html").decode(),
            *(text.split()[-1] for text in texts),
        ]

    note = call("write", path="/notes/n.md", text="Noted")
    model = ScriptedModel([[note, write("o.md", "Out")], call("peek"), last_result])

    @workflow
    async def reading(ctx):
        await ctx.run("look", Agent(model=model, tools=[peek], hooks=[Reader()]), "Go.")
        return await ctx.step("read", step)

    page = "<html><body><p>Hello</p></body></html>"
    run = runtime.run(reading, files={"a.html": page, ".env": "KEY=1"})
    assert run.answer == [["a.html"], page, "Hello", "Out", "Noted"]
    assert seen == ["Noted"]
