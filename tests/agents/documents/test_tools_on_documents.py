import base64
import io
import re
from functools import partial

import pytest
from PIL import Image
from samples import drawn, put, saved

from jitney import Hook

TOKEN = "tok_a1b2c3d4e5f6a7b8c9d0"
PICTURE = "q 612 0 0 792 0 0 cm BI /W 2 /H 1 /BPC 8 /CS /G /F /AHx ID 40C0> EI Q\n"
MIXED = drawn(put(72, 700, "The lease"), PICTURE, PICTURE + put(72, 20, "Bates 17"))


class Redact(Hook):
    def after_tool(self, name, arguments, text, context):
        return re.sub(r"tok_\w{20}|(?s:BEGIN.*?END)", "[secret]", text)


def picture_in(request):
    (data,) = re.findall(r"iVBOR[\w+/=]+", str(request.messages))
    return Image.open(io.BytesIO(base64.b64decode(data)))


@pytest.mark.parametrize("word", ["lease", "penalty"])
@pytest.mark.parametrize(("tool", "argument"), [("grep", "pattern"), ("search", "query")])
def test_a_search_names_the_pages_that_have_no_text(told, tool, argument, word):
    for _ in range(2):  # the second search answers from its index
        result = told({"a.pdf": MIXED}, tool, **{argument: word})
        assert result.endswith(
            "[no text, so not searched: a.pdf pages 2-3."
            " To look at a page, call the read tool with page=N]"
        )


def test_the_recognised_text_of_a_scan_is_not_hidden(told):
    scan = "q 612 0 0 792 0 0 cm BI /W 99 /H 1 /BPC 8 /CS /G /F /AHx ID " + "00FF" * 49 + "00> EI Q"
    files = {"a.pdf": drawn(f"{scan} 3 Tr {put(72, 700, 'penalty')}")}
    assert told(files, "grep", pattern="penalty").startswith("a.pdf:2:penalty\n")


def test_any_page_can_be_looked_at(told):
    files = {"a.pdf": drawn("", "0 0 306 792 re f")}
    assert told(files, "read", path="a.pdf", page=2).startswith("a.pdf, page 2, 1212x1568 pixels")
    picture = picture_in(told.request).convert("L")
    assert (picture.getpixel((9, 9)), picture.getpixel((1200, 9))) == (0, 255)
    assert "Its pages are 1 to 2" in told(files, "read", path="a.pdf", page=3)
    assert "is no PDF" in told({"a.txt": "x"}, "read", path="a.txt", page=2)


def test_each_page_of_a_fax_can_be_looked_at(told):
    first, second = (Image.new("L", (9, 9), shade) for shade in (0, 255))
    files = {
        "a.tif": saved(partial(first.save, format="TIFF", save_all=True, append_images=[second]))
    }
    assert "page 1 of 2" in told(files, "read", path="a.tif")
    told(files, "read", path="a.tif", page=2)
    assert picture_in(told.request).getpixel((0, 0)) == (255, 255, 255)
    assert "images were not searched; read one" in told(files, "grep", pattern="x")


def test_a_picture_does_not_show_what_a_hook_takes_out(told):
    files = {"a.pdf": drawn(put(72, 700, TOKEN))}
    assert "A hook changes the text" in told(files, "read", [Redact()], path="a.pdf", page=1)
    assert "iVBOR" not in str(told.request.messages)


@pytest.mark.parametrize(
    ("first", "second", "pattern"),
    [
        ("Either side may end this lease by giving written", "notice.", "written notice"),
        ("Ask Ann", "Smith about it, or else one of her many colleagues.", r"(?i)ann\s+smith"),
        ("It gives no right to any indemni-", "fication at all.", "any indemnification at"),
        ("It is a right that is well-", "known to all.", "well-known to"),
        ("Pay to Third-", "Party Ltd", "Third-Party"),
    ],
)
def test_grep_finds_a_phrase_that_wraps(told, first, second, pattern):
    files = {"a.pdf": drawn(put(72, 700, first) + put(72, 688, second))}
    assert told(files, "grep", pattern=pattern).startswith("a.pdf:2:")


def test_grep_finds_a_phrase_that_wraps_to_the_next_page(told):
    files = {"a.pdf": drawn(put(72, 60, "by written") + put(300, 20, "1"), put(72, 700, "notice"))}
    assert told(files, "grep", pattern="written notice").endswith("a.pdf:5:notice")


def test_a_wildcard_does_not_run_into_the_next_line(told):
    files = {"a.pdf": drawn(put(72, 700, "North 5") + put(72, 688, "South 6"))}
    assert told(files, "grep", pattern="North.* South|North [^x]*6") == "No matches."
    assert told(files, "grep", pattern="North.* South") == "No matches."


LONG_LINES = "".join(f"login {'.' * gap} {TOKEN} {'.' * 500}\n" for gap in range(100, 420, 10))


@pytest.mark.parametrize(
    ("text", "tool", "arguments"),
    [
        (LONG_LINES, "grep", {"pattern": "login"}),
        (f"login {'.' * 140} {TOKEN} {'.' * 99}", "search", {"query": "login"}),
        (f"{'.' * (24 * 1024 - 12)}{TOKEN}", "read", {"path": "a.md"}),
        (f"{TOKEN} login", "read", {"path": "a.md", "column": 3}),
        ("BEGIN\na1b2\nEND\n", "read", {"path": "a.md", "offset": 2}),
        ("BEGIN\na1b2\nEND\n", "read", {"path": "a.md", "limit": 2}),
        ("BEGIN\na1b2\nEND\n", "grep", {"pattern": "a1"}),
        ("BEGIN\n# a1b2\nEND\n", "outline", {"path": "a.md"}),
    ],
    ids=["window", "snippet", "page", "column", "offset", "limit", "line", "heading"],
)
def test_a_hook_sees_a_file_whole_before_a_tool_cuts_it(told, text, tool, arguments):
    assert "a1b2" in told({"a.md": text}, tool, **arguments)
    assert "a1b2" not in told({"a.md": text}, tool, [Redact()], **arguments)


@pytest.mark.parametrize("code", ["len(read('a.pdf'))", "len(grep('penalty'))"])
def test_a_program_is_told_of_the_pages_that_have_no_text(told, code):
    assert "a.pdf pages 2-3. To look at a page" in told({"a.pdf": MIXED}, "python", code=code)
