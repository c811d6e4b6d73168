"""Hooks get a path in its one normal form, and a text whole, before any cut."""

import re

import pytest
from needs import missing
from support import call

from jitney import Agent, Hook, ScriptedModel, ToolError, tool
from jitney.agents.files.disk import Disk
from jitney.agents.files.normal_paths import normal_path
from jitney.agents.files.screening import TAKEN_OUT, screened, screening
from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.agents.tools.shell.sandbox import working_bubblewrap

TOKEN = "tok_" + "a1b2c3d4" * 5


class Deny(Hook):
    def __init__(self):
        self.paths = []

    def before_tool(self, name, arguments, context):
        self.paths.append(arguments.get("path"))
        if arguments.get("path", "").startswith("pay/"):
            raise ToolError("Closed.")
        return arguments


class Redact(Hook):
    def on_input(self, text, context):
        return re.sub(r"(?s)tok_\w{40}|<private>.*?</private>", "[secret]", text)

    def after_tool(self, name, arguments, text, context):
        return self.on_input(text, context)


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    for folder in ("pay", "docs"):
        (root / folder).mkdir(parents=True)
        (root / folder / "a.txt").write_text("71000\n")
    (root / "docs/link").symlink_to("../pay")
    return root


@pytest.fixture
def results(runtime, root):
    def results(hook, *calls, tools=(), **options):
        model = ScriptedModel([list(calls), "Done."])
        runtime.run(Agent(model=model, hooks=[hook], tools=tools), "Go", dir=root, **options)
        return model.requests[1].results

    return results


def test_a_folder_stays_closed_however_it_is_spelled(results, root):
    folders = ["pay", "./pay", "docs/../pay", "/workspace/pay", f"{root}//pay", "docs/link"]
    calls = [
        call("read", path="docs\\link\\a.txt"),
        call("write", path="docs\\..\\pay\\b", text=""),
    ]
    for folder in folders:
        calls += [
            call("read", path=f"{folder}/a.txt#source"),
            call("outline", path=f"{folder}/a.txt"),
            call("edit", path=f"{folder}/a.txt", old="7", new="8"),
            call("write", path=f"{folder}/new/b.txt", text=""),
            call("ls", path=folder),
            call("ls", path=f"{folder}/*.txt"),
            call("search", query="71000", path=folder),
            call("grep", pattern="7", path=folder),
            call("grep", pattern="7", glob=f"{folder}/*.txt"),
        ]
    assert results(Deny(), *calls, allow=["write"]) == ["Closed."] * len(calls)


def test_a_programs_paths_are_normal_too(results):
    [said] = results(Deny(), call("python", code="print(open('docs/link/a.txt').read())"))
    assert "Closed." in said


def test_the_normal_forms(results, root):
    forms = {
        "./docs//a.txt#source": "docs/a.txt",
        "docs/a.html#source": "docs/a.html#source",
        "/workspace": ".",
        "up.txt": "/uploads/up.txt",
        "//notes/a/../b.md": "/notes/b.md",
        "HTTP://A.test/b/../c#d": "http://a.test/c",
        "../outside": "../outside",
    }
    hook = Deny()
    said = results(hook, *(call("read", path=path) for path in forms), files={"up.txt": "Up."})
    assert hook.paths == list(forms.values())
    assert (said[0], said[3]) == ("1\t71000", "1\tUp.")


def test_the_normal_form_has_the_case_that_a_folder_lists(root):
    class IgnoresCase(Disk):
        def stat(self, path):
            return super().stat(path.lower())

    assert normal_path(Tree(Workspace(IgnoresCase(root)), {}), "PAY/A.txt") == "pay/a.txt"


def test_a_link_that_is_made_after_the_hook_has_passed_a_path_is_not_followed(results, root):
    @tool
    def link() -> None:
        (root / "new").symlink_to("pay")

    said = results(Deny(), call("link"), call("read", path="new/a.txt"), tools=[link])
    assert "leads elsewhere" in said[1]


@pytest.mark.parametrize(
    ("changed", "lines"),
    [
        ("a\nX\nc\nd\n", ["a", "X", "c", "d"]),
        ("a\nX\nd\n", ["a", "X", TAKEN_OUT, "d"]),
        ("a\nX\nY\nc\nd\n", ["a", "X Y", "c", "d"]),
        ("<data>\na\nb\nc\nd\n</data>", ["a", "b", "c", "d"]),
        ("", [TAKEN_OUT] * 4),
    ],
)
def test_a_screened_file_keeps_its_line_numbers(changed, lines):
    with screening(lambda text, path: changed):
        assert screened("a\nb\nc\nd\n", "a.txt").splitlines() == lines


def test_the_shell_cuts_its_output_after_the_hooks(results):
    if not working_bubblewrap():
        missing("bwrap may not make namespaces here")
    command = f"printf '%11980s{TOKEN}%9000s{TOKEN}%11980s' a b c"
    [said] = results(Redact(), call("shell", command=command), allow=["shell"])
    assert said.count("[secret]") == 2 and "left out" in said and "a1b2" not in said


def test_a_hook_that_fails_on_a_whole_text_stops_the_run(runtime, root):
    class Broken(Hook):
        def after_tool(self, name, arguments, text, context):
            return None if text == "whole" else text

    @tool
    def cutting() -> str:
        try:
            return screened("whole")
        except Exception:
            return "a part"

    model = ScriptedModel([call("cutting"), "Done."])
    run = runtime.run(Agent(model=model, hooks=[Broken()], tools=[cutting]), "Go")
    assert run.status == "stopped" and "Broken.after_tool" in run.reason


def test_rules_and_skills_are_not_cut_within_a_secret(runtime, root):
    (root / "docs/AGENTS.md").write_text("<private>\n" + "a1b2\n" * 20_000 + "</private>\nBe kind.")
    (root / ".claude/skills/a").mkdir(parents=True)
    (root / ".claude/skills/a/SKILL.md").write_text(f"---\ndescription: {'a ' * 500}{TOKEN}\n---")
    model = ScriptedModel([call("read", path="docs/a.txt"), "Done."])
    runtime.run(Agent(model=model, hooks=[Redact()]), "Go", dir=root)
    told = str(model.requests[1].system) + model.requests[1].text
    assert "[secret]\nBe kind." in told and "a a a …" in told and "a1b2" not in told


def test_no_part_of_a_file_shows_a_secret_that_spans_lines(results, root):
    (root / "b.md").write_text("Login\n<private>\n# login a1b2\n</private>\nEnd\n")
    parts = [
        call("read", path="b.md", offset=3, limit=1),
        call("grep", pattern="login"),
        call("outline", path="b.md"),
        call("search", query="login"),
        call("read", path="b.md", offset=5),
    ]
    said = results(Redact(), *parts)
    assert "a1b2" not in str(said)
    assert (said[1], said[4]) == (f"b.md:3:{TAKEN_OUT}", "5\tEnd")
