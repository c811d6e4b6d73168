"""What a result showed or wrote is known from its fields, whatever its text looks like."""

import pytest

from jitney import Agent, Hook, ScriptedModel, ToolError, tool

call = ScriptedModel.call
READ = call("read", path="a.py")


@pytest.fixture
def statuses(runtime, tmp_path):
    def run(moves, answer, **settings):
        (tmp_path / "code").mkdir()
        (tmp_path / "code/a.py").write_text("KEY = 'hush'\nTIMEOUT = 30\nRETRIES = 2\n")
        agent = Agent(model=ScriptedModel([*moves, answer, answer]), **settings)
        run = runtime.run(agent, "Go.", dir=tmp_path / "code", allow=["write"])
        return [citation.status for citation in run.citations]

    return run


def changing(change):
    class Changing(Hook):
        def after_tool(self, name, arguments, result, context):
            return change(result)

    return [Changing()]


def test_an_agent_may_quote_what_its_edits_made(statuses):
    edits = [("KEY", "import os\nKEY"), ("30", "60"), ("= 6", "= 9")]
    moves = [READ, *(call("edit", path="a.py", old=old, new=new) for old, new in edits)]
    answer = "`import os` (a.py:1)\n`TIMEOUT = 90` (a.py:3)\n`TIMEOUT = 70` (a.py:3)"
    assert statuses(moves, answer) == ["ok", "ok", "misquoted"]


def test_an_edit_shows_no_more_than_the_agent_wrote(statuses):
    moves = [
        call("edit", path="a.py", old="KEY", new="PIN"),
        call("edit", path="a.py", old="x", new="y"),
    ]
    answer = "`PIN = 'hush'` (a.py:1)\nSee a.py:2."
    assert statuses(moves, answer) == ["misquoted", "never read"]


def test_an_agent_may_quote_what_it_wrote(statuses):
    moves = [call("write", path="./b.py", text="a = 1\nb = 2\n")]
    assert statuses(moves, "`b = 2` (b.py:2)\n`b = 2` (b.py:1)") == ["ok", "misquoted"]


@pytest.mark.parametrize(
    "move", [READ, call("grep", pattern="="), call("search", query="key timeout")]
)
def test_a_line_counts_as_a_hook_left_it(statuses, move):
    hooks = changing(lambda text: "Checked.\n" + text.replace("hush", "***"))
    answer = "`KEY = '***'` (a.py:1)\n`KEY = 'hush'` (a.py:1)\n`TIMEOUT = 30` (a.py:2)"
    assert statuses([move], answer, hooks=hooks) == ["ok", "misquoted", "ok"]


def test_a_line_that_a_hook_removed_does_not_take_the_next_with_it(statuses):
    hooks = changing(lambda text: "\n".join(r for r in text.split("\n") if "TIMEOUT" not in r))
    answer = "See a.py:1.\nSee a.py:2.\n`RETRIES = 2` (a.py:3)"
    assert statuses([READ], answer, hooks=hooks) == ["ok", "never read", "ok"]


def test_a_programs_error_does_not_depend_on_the_words_in_it(runtime, tmp_path):
    @tool(read_only=True)
    def order() -> str:
        """An order."""
        raise ToolError("That order does not exist.")

    code = (
        "for f in (order, lambda: read('no')):\n try: f()\n except Exception as e: print(type(e))"
    )
    model = ScriptedModel([call("python", code=code), lambda request: request.results[0]])
    answer = runtime.run(Agent(model=model, tools=[order]), "Go.", dir=tmp_path).answer
    assert answer.split() == ["<class", "'RuntimeError'>", "<class", "'FileNotFoundError'>"]
