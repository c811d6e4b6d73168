import base64
import io
import json
import random
import re
import subprocess
import sys

import pytest
from PIL import Image

from jitney.agents.files.tree import Tree
from jitney.agents.tool_output import Excerpt
from jitney.agents.tools.files import file_tools

EVERYWHERE = True


def test_definitions_are_small_and_the_same_for_every_tree(make):
    tools = file_tools(make(hosts=["example.test"], writable=True).tree)
    specs = json.dumps([tool.spec for tool in tools])
    assert len(specs) <= 1750
    assert specs == json.dumps([tool.spec for tool in file_tools(Tree(None, {}))])
    assert [tool.name for tool in tools if tool.read_only] == ["ls", "grep", "outline", "read"]
    assert [tool.name for tool in tools if tool.idempotent] == ["write"]


def test_heavy_libraries_wait_for_their_first_use():
    code = (
        "import sys, jitney.agents.tools.files, jitney.agents.files.rules,"
        "jitney.agents.files.skills; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"tree_sitter", "chardet", "yaml", "httpx2", "pypdfium2", "anydoc", "PIL"}
    assert "jitney.agents.files.grep" in loaded
    assert heavy.isdisjoint(loaded)


def test_a_file_that_fits_comes_whole_and_bare(make):
    line = "x" * 111
    output = make({"src/a.py": f"{line}\n" * 200}).output("read", path="./src//a.py")
    assert output.text == "\n".join(f"{number}\t{line}" for number in range(1, 201))
    assert output.shown == (Excerpt("src/a.py", 1, 200, row=0),)


def test_a_large_file_leads_with_its_outline_once(make):
    tools = make({"a.py": "".join(f"def f{n}():\n" + "    pass\n" * 99 for n in range(4))})
    first = tools("read", path="a.py")
    assert first.startswith("[outline]\n1-100 function f0\n")
    assert "301-400 function f3\n[text]\n1\tdef f0():" in first
    assert first.endswith("[400 lines; continue with offset=301]")
    assert tools("read", path="a.py", offset=301).startswith("301\tdef f3():")
    assert tools("read", path="a.py", limit=1).startswith("1\tdef f0():\n[400 lines")


@pytest.mark.parametrize("letters", ["abc ", "年假🙂a"])
def test_pages_join_with_no_gap_and_no_repeat(make, letters):
    lines = ["head", "".join(random.Random(0).choices(letters, k=70_000)), *["tail"] * 400]
    tools = make({"a.txt": "\n".join(lines)})
    seen = {}
    place = {"offset": 1}
    while place:
        page = tools("read", path="a.txt", **place)
        assert len(page.encode()) < 27_000
        for number, text in re.findall(r"(?m)^(\d+)\t(.*)", page):
            seen[number] = seen.get(number, "") + text
        place = {key: int(value) for key, value in re.findall(r"(offset|column)=(\d+)", page)}
    assert list(seen.values()) == lines


def test_a_word_in_a_huge_line(make):
    tools = make({"min.js": "a" * 500_000 + " needle " + "b" * 500_000})
    found = tools("grep", pattern="needle")
    assert len(found) < 500
    column, window = re.fullmatch(r"min.js:1:\[column (\d+)\]…(a+ needle b+)…", found).groups()
    assert tools("read", path="min.js", column=int(column)).startswith(f"1\t{window}")


def test_edges(make):
    tools = make({"empty": "", "a": "1\n2\n3\n", "src/b": "x"})
    assert tools("read", path="empty") == "[empty file]"
    assert tools("read", path="a", offset=0, limit=0) == "1\t1\n2\t2\n3\t3"
    assert tools("read", path="a", offset=-1) == "3\t3"
    assert "ends at line 3" in tools.error("read", path="a", offset=4)
    assert "ends at column 1" in tools.error("read", path="a", column=9)
    assert "is a folder" in tools.error("read", path="src")
    assert "is a folder" in tools.error("read", path="/notes")


def test_history_is_verbatim(make):
    tools = make()
    tools.tree.mounts["/history"].source.texts["7.md"] = "a\0b \ud83d c\rd\n" + "x" * 99_000 + "end"
    assert tools("read", path="/history/7.md").startswith("1\ta\0b \ud83d c\rd\n")
    assert tools("grep", pattern="b \ud83d c\rd", path="/history").startswith("/history/7.md:1:a")
    assert tools("grep", pattern="end", path="/history/7.md").endswith("xend")


def picture(kind, size):
    Image.new("RGB", size, "red").save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def test_an_image_has_the_type_of_its_content(make):
    data = picture("JPEG", (8, 4))
    output = make({"a.png": data}).output("read", path="a.png")
    assert output.images == (("image/jpeg", base64.b64encode(data).decode()),)
    assert output.text.endswith("8x4 pixels")


@pytest.mark.parametrize(
    ("kind", "size", "sent"), [("PNG", (9408, 60), (1568, 10)), ("BMP", (5, 5), (5, 5))]
)
def test_an_image_is_made_fit_to_send(make, kind, size, sent):
    (image,) = make({f"a.{kind}": picture(kind, size)}).output("read", path=f"a.{kind}").images
    opened = Image.open(io.BytesIO(base64.b64decode(image.base64)))
    assert (image.media_type, opened.format, opened.size) == ("image/png", "PNG", sent)


def test_a_damaged_or_vast_image_is_not_sent(make):
    Image.new("1", (9000, 9000)).save(vast := io.BytesIO(), "PNG")
    tools = make({"cut.png": picture("PNG", (99, 99))[:80], "vast.png": vast.getvalue()})
    assert "is damaged" in tools.error("read", path="cut.png")
    assert "64,000,000 pixels" in tools.error("read", path="vast.png")
