import asyncio
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jitney.agents.tool_output import Excerpt
from jitney.agents.tools.search import search_tool
from jitney.agents.tools.tool import ToolContext
from jitney.errors import ToolError

FILLER = {f"filler{n}.txt": f"Nothing to see on page {n}.\n" for n in range(6)}


def call(tool, **arguments):
    return asyncio.run(tool.run(arguments, ToolContext("run", "lead", "key")))


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("http response", "x = getHTTPResponse()"),
        ("getHttpResponse", "x = get_http_response()"),
        ("queryset", "x = QuerySet()"),
        ("query set", "x = queryset"),
        ("expiring sessions", "the session expired"),
        ("configuration", "load(config)"),
        ("context", "ctx.run()"),
        ("C++", "a cpp parser"),
        ("cafe", "Au CAFÉ"),
        ("МОСКВА", "город москва"),
        ("abc", "ＡＢＣ"),
        ("年假有多少天？", "员工每年享有十五天带薪年假。"),
        ("猫", "我的猫在睡觉"),
        ("有給休暇は何日ですか", "年次有給休暇は二十日です。"),
        ("パスワード", "新しいパスワードを入力"),
        ("비밀번호", "비밀번호를 입력하세요"),
        ("token", "校验token的方法"),
        ("which", "which one"),
    ],
)
def test_a_query_finds_other_spellings(folder, paths, query, text):
    assert paths(folder({**FILLER, "it.md": text}), query) == ["it.md"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("z.py", "class A:\n    async def load_plan(self):\n        pass"),
        ("z.ts", "export const load_plan = () => 1"),
        ("z.go", "func (s *Store) load_plan() error {"),
        ("z.rs", "pub(crate) fn load_plan() {"),
        ("z.c", "static int *load_plan(void)\n{"),
        ("z.java", "class A {\n    public List<Plan> load_plan(int n) {"),
    ],
)
def test_a_definition_comes_before_its_uses(folder, paths, name, text):
    uses = {f"a{name}": "x = load_plan();\nreturn load_plan(load_plan());\n"}
    assert paths(folder({**FILLER, **uses, name: text}), "who calls load_plan?")[0] == name


@pytest.mark.parametrize("aside", ["tests/a.py", "a_test.py", "a/vendor/a.py", "a.min.js", "a.po"])
def test_source_comes_before_tests_and_the_like(folder, paths, aside):
    tree = folder({**FILLER, aside: "retry backoff", "src/deep/in/z.py": "retry backoff"})
    assert paths(tree, "retry backoff") == ["src/deep/in/z.py", aside]


def test_tests_are_not_set_aside_when_asked_for(folder, paths):
    tree = folder({**FILLER, "tests/a.py": "retry backoff", "z.py": "retry backoff"})
    assert paths(tree, "tests of retry backoff")[0] == "tests/a.py"


def test_paths_headings_and_neighbouring_words_count(folder, paths):
    files = {
        "a.md": "travel and then a policy\n",
        "phrase.md": "and then a travel policy\n",
        "heading.md": "# Refunds\nwords\n",
        "b.md": "Refunds\nwords\n",
        "invoices/z.txt": "words\n",
    }
    tree = folder(FILLER | files)
    assert paths(tree, "travel policy")[0] == "phrase.md"
    assert paths(tree, "refund")[0] == "heading.md"
    assert paths(tree, "invoice") == ["invoices/z.txt"]


def test_a_hit_is_the_definition_and_its_snippet_the_lines_that_match(folder, searcher):
    body = "    pass\n" * 14
    tree = folder({"a.py": f"def first():\n{body}def evict():\n{body}    stale = 1\n"})
    [hit] = searcher.search(tree, "evict stale")
    assert hit == ("a.py", 16, 31, "16\tdef evict():\n31\tstale = 1")


def test_a_word_in_the_middle_of_a_huge_line(folder, searcher):
    tree = folder({"a.txt": "hay " * 130_000 + "needles " + "hay " * 130_000})
    [hit] = searcher.search(tree, "needle")
    assert "needles" in hit.snippet
    assert len(hit.snippet) < 200


def test_a_limit_past_the_usual_number_of_files_is_met(folder, paths):
    tree = folder({f"{n}.txt": "common" for n in range(120)})
    assert len(set(paths(tree, "common", limit=110))) == 110


@pytest.mark.parametrize("query", ['"zebra', "zebra NOT zebra", "title:zebra*", "(zebra\0 \ud800"])
def test_a_query_stays_text(folder, paths, query):
    assert paths(folder({**FILLER, "a.txt": "zebra"}), query) == ["a.txt"]


@settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(st.text(alphabet="aBé年の_1 \n\"'*^:-()ßİ\u0301\u2028½", max_size=30))
def test_any_text_can_be_indexed_and_asked_for(folder, searcher, text):
    tree = folder({"a.py": f"zebra {text}"})
    [hit] = searcher.search(tree, f"zebra {text}")
    assert hit.snippet.split("\t")[0].isdigit()


def test_the_tool_shows_hits_and_says_which_lines(folder, searcher):
    tool = search_tool(folder({"a.txt": "red fox\nplain\nblue fox\n"}), searcher)
    output = call(tool, query="red blue")
    assert output.text == "a.txt:1-3\n1\tred fox\n3\tblue fox"
    assert output.shown == (Excerpt("a.txt", 1, 1, row=1), Excerpt("a.txt", 3, 3, row=2))
    assert tool.read_only
    assert len(json.dumps(tool.spec)) <= 280


def test_the_tool_says_what_to_do_next(folder, searcher):
    tool = search_tool(folder({"docs/a.txt": "fox"}), searcher)
    assert "grep" in call(tool, query="???").text
    with pytest.raises(ToolError, match="a few words"):
        call(tool, query=" ")
    with pytest.raises(ToolError, match="Near names: docs"):
        call(tool, query="fox", path="doc")
