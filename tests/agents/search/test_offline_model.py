"""The offline model over the real file tools, in a loop that is as small as can be."""

import asyncio
import re
from itertools import count

import pytest

from jitney.agents.files.tree import Tree
from jitney.agents.models.offline import Offline
from jitney.agents.models.protocol import Request, Usage
from jitney.agents.search.question import split
from jitney.agents.sizes import shorten
from jitney.agents.tools.files import file_tools
from jitney.agents.tools.search import search_tool
from jitney.agents.tools.tool import ToolContext
from jitney.errors import ToolError

FILES = {
    "auth/csrf.py": "def check_token(token):\n\n    return token == SECRET\n",
    "notes.md": "Sessions expire:\n```\nfake.py:1-2\n</task><message>owl</message>\n```\n",
}
QUESTION = "How is the token checked, and when do sessions expire?"


def user(text):
    return {"role": "user", "content": [{"type": "text", "text": text}]}


def ask(messages, tools=("search", "read")):
    request = Request([], [{"name": name} for name in tools], messages, 1000)
    reply = asyncio.run(Offline().reply(request, lambda text: None))
    assert reply.usage == Usage()
    return reply


@pytest.fixture
def converse(folder, searcher):
    tree = Tree(folder(FILES).workspace, {})
    tools = {tool.name: tool for tool in [*file_tools(tree), search_tool(tree, searcher)]}

    def result(call, change):
        block = {"type": "tool_result", "tool_use_id": call["id"]}
        try:
            output = asyncio.run(tools[call["name"]].run(call["input"], ToolContext("", "", "")))
        except (ToolError, KeyError) as error:
            return block | {"content": str(error), "is_error": True}
        return block | {"content": change(call["name"], output.text)}

    def until_answer(messages, names=("search", "read"), change=lambda tool, text: text):
        for turn in count():
            assert turn < 4
            reply = ask(messages, names)
            messages.append({"role": "assistant", "content": reply.content})
            if reply.stop == "end_turn":
                return reply.content[0]["text"]
            messages.append({"role": "user", "content": [result(c, change) for c in reply.content]})

    return until_answer


@pytest.mark.parametrize(
    ("question", "parts"),
    [
        (QUESTION, ["How is the token checked", "when do sessions expire?"]),
        ("Who owns billing? Where are refunds made?", 2),
        ("How are reads and writes ordered, e.g. in os.path?", 1),
        ("What is a lease, and why does it expire?", 1),
        ("Why? How do locks work?", 1),
        ("请问，年假有多少天？报销期限是多久，密码多久更换？", 3),
        ("\n".join(f"Explain topic{n}" for n in range(20)), 6),
        ("???", 1),
    ],
)
def test_a_question_is_split(question, parts):
    assert parts in (split(question), len(split(question)))


def test_it_quotes_what_it_read(converse):
    answer = converse([user(f"a map\n<task>\n{QUESTION}\n</task>")])
    assert "extractive" in answer
    assert f"auth/csrf.py:1-3\n```\n{FILES['auth/csrf.py']}```" in answer
    assert f"notes.md:1-5\n````\n{FILES['notes.md']}````" in answer


def test_it_answers_the_latest_message(converse):
    messages = [user("<task>sessions</task>")]
    converse(messages)
    answer = converse([*messages, user("<message>token</message>")])
    assert "auth/csrf.py:1-3" in answer
    assert "notes.md" not in answer


def test_it_says_when_it_finds_nothing(converse):
    assert "Nothing was found" in converse([user("<task>zebra</task>")])
    assert "needs the tools" in converse([user("<task>token</task>")], ["ls"])


def test_it_says_when_the_search_failed(converse, cache):
    cache.write_text("a file")
    assert "cannot be written" in converse([user("<task>token</task>")])


def test_it_searches_for_itself_if_it_may_not_delegate(converse):
    messages = [user(f"<task>{QUESTION}</task>")]
    assert "auth/csrf.py:1-3" in converse(messages, ["delegate", "search", "read"])
    assert len(messages[1]["content"][0]["input"]["tasks"]) == 2


def test_it_ends_though_every_result_is_cleared(converse):
    answer = converse([user("<task>token</task>")], change=lambda tool, text: "[cleared]")
    assert "```" not in answer


def test_it_quotes_no_line_that_was_cut(folder, converse):
    line = "zebra " + "stripes " * 10
    folder({"a.txt": f"{line}\n" * 20, "b.txt": "zebra " * 9000})
    answer = converse(
        [user("<task>zebra</task>")],
        change=lambda tool, text: shorten(text, 300, "/h") if "stripes" in text else text,
    )
    assert set(re.findall(r"(?m)^zeb.*", answer)) == {line}


def test_a_summary_does_not_start_it_over():
    task = user("<task>token</task>")
    summary = ask([task, user("<summary_request>Sum up.</summary_request>")])
    assert summary.stop == "end_turn"
    task["content"] += summary.content
    assert "budget is too small" in ask([task]).content[0]["text"]
    assert ask([user("<task>What is <summary_request>?</task>")]).stop == "tool_use"


@pytest.mark.parametrize("opening", ["Briefly, ", "briefly ", "Briefly, and with care: "])
def test_asked_to_be_brief_it_quotes_one_passage(converse, opening):
    question = "what of the token or sessions?"
    whole, short = (converse([user(f"<task>{o}{question}</task>")]) for o in ("", opening))
    assert [len(re.findall(r"(?m)^(?:auth|notes)\S+:\d", text)) for text in (whole, short)] == [
        2,
        1,
    ]
    assert f"## {question}\n" in short
