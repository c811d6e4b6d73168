import codecs
import os
import random

import pytest

from jitney.agents.files.text import MAX_BYTES, plain_text

EVERYWHERE = True

ENCODED = [
    ("gbk", b"", "员工每年享有十五天带薪年假。"),
    ("gbk", b"", "# 初始化"),
    ("big5", b"", "員工每年享有十五天帶薪年假。"),
    ("shift_jis", b"", "有給休暇は年に十五日です。"),
    ("shift_jis", b"", "ソフトの表示"),
    ("euc_jp", b"", "有給休暇は年に十五日です。"),
    ("euc_kr", b"", "연차 휴가는 십오 일입니다."),
    ("cp1252", b"", "café"),
    ("cp1252", b"", "Größe: 5 € – “naïve”, ação, 20°C"),
    ("cp1254", b"", "Yıllık izin on beş gündür."),
    ("cp1251", b"", "Каждый сотрудник имеет право на ежегодный оплачиваемый отпуск."),
    ("utf-8", codecs.BOM_UTF8, "naïve 年假"),
    ("utf-16-le", codecs.BOM_UTF16_LE, "naïve 年假 🙂"),
    ("utf-16-be", codecs.BOM_UTF16_BE, "naïve 年假"),
    ("utf-16-le", b"", "naïve 年假"),
    ("utf-16-be", b"", "plain"),
    ("utf-32-le", codecs.BOM_UTF32_LE, "naïve 年假"),
]


@pytest.mark.parametrize(("codec", "mark", "line"), ENCODED)
def test_all_tools_see_one_text_and_edit_keeps_other_bytes(make, root, codec, mark, line):
    tools = make({"a.txt": mark + f"first\r\n{line}\r\nlast\r\n".encode(codec)}, writable=True)
    assert tools.workspace.text("a.txt") == f"first\n{line}\nlast\n"
    *rows, last = tools("read", path="a.txt").split("\n", 2)
    assert rows == ["1\tfirst", f"2\t{line}"]
    assert last == "3\tlast" if codec == "utf-8" else last.startswith("3\tlast\n[read as ")
    found, *notes = tools("grep", pattern=f"{line[-3:]}$").split("\n")
    assert found == f"a.txt:2:{line}"
    assert ["a guess" in note for note in notes] == [True] * (not codec.startswith("utf"))
    tools("edit", path="a.txt", old="last", new=line)
    assert (root / "a.txt").read_bytes() == mark + f"first\r\n{line}\r\n{line}\r\n".encode(codec)


def test_a_bad_byte_survives_an_edit(make, root):
    tools = make({"a.log": "年假 ".encode() + b"\xff one\ntwo"}, writable=True)
    tools("edit", path="a.log", old="two", new="2")
    assert (root / "a.log").read_bytes() == "年假 ".encode() + b"\xff one\n2"


def test_a_guess_is_named_and_can_be_overruled(make):
    line = "Каждый сотрудник имеет право на отпуск."
    tools = make({"a": line.encode("cp1251"), "b": "年假 ".encode() + b"\xff"})
    note = "[read as cp1251, a guess; pass encoding to overrule it]"
    assert tools("read", path="a") == f"1\t{line}\n{note}"
    assert tools("read", path="b", encoding="utf-8") == "1\t年假 \ufffd"
    for name in ("klingon", "zip", "a\0"):
        assert "is no encoding" in tools.error("read", path="a", encoding=name)


def test_an_encoding_does_not_reveal_a_key(make):
    tools = make({"a": f"-----BEGIN PRIVATE KEY-----\n{'A' * 64}\n"})
    assert "withheld" in tools.error("read", path="a", encoding="utf-16-le")


def test_text_and_names_match_in_either_unicode_form(make):
    composed = "Müller"
    apart = "Mu\u0308ller"
    tools = make({f"{apart}.txt": f"{composed}\n{apart}\n"})
    for word in (composed, apart):
        found = tools("grep", pattern=word, glob=f"{word}*")
        assert found == f"{apart}.txt:1:{composed}\n{apart}.txt:2:{apart}"
    for pattern in ("M.ller", r"M\wller", r"M\xfcller", "M[^a-z]ller", r"M\w+r$", "M.*ller"):
        assert len(tools.output("grep", pattern=pattern).shown) == 2


def test_a_declared_encoding_is_used(make):
    text = '<?xml version="1.0" encoding="ISO-8859-2"?>\n<a>Wysyłka śruby do Łodzi</a>'
    assert make({"a.xml": text.encode("iso8859_2")}).tree.text("a.xml") == text


def test_only_newlines_end_lines(make):
    tools = make({"a": "a\fb\u2028c\rd\r\ne\x1bf\n\n"})
    assert tools("read", path="a") == "1\ta\fb\u2028c\n2\td\n3\te\x1bf\n4\t"
    assert tools("grep", pattern="^$") == "a:4:"


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("a.zip", b"PK\x03\x04" + bytes(96), "zip, 100B"),
        ("archive", b"PK\x03\x04" + bytes(96), "zip, 100B"),
        ("a.dat", random.Random(1).randbytes(2048), "dat, 2.0KB"),
        ("a.txt", b"text\n\0\0\0\1" * 1000, "txt, 8.8KB"),
        ("zeros", bytes(64), "unknown type, 64B"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_binary_gives_its_type_and_size(make, name, data, kind):
    tools = make({name: data})
    assert f"binary file ({kind})" in tools.error("read", path=name)
    assert tools("grep", pattern=".") == f"No matches.\n[binary files were not searched: {name}]"


def test_a_pipe_never_blocks(make, root):
    os.mkfifo(root / "pipe")
    os.mkfifo(root / ".gitignore")
    tools = make({"a": "x"}, writable=True)
    assert "pipe, socket or device" in tools.error("read", path="pipe")
    assert "pipe, socket or device" in tools.error("grep", pattern="x", path="pipe")
    assert "pipe, socket or device" in tools.error("write", path="pipe", text="x")
    assert tools("grep", pattern="x") == "a:1:x"
    assert "pipe (special)" in tools("ls")


def test_a_file_past_the_limit_is_refused_and_grep_says_so(make, root):
    tools = make({"big.log": ""})
    os.truncate(root / "big.log", MAX_BYTES * 2)
    assert tools.error("read", path="big.log") == "big.log has 128MB; the limit is 64MB."
    assert tools("grep", pattern="x").endswith("read one to see why: big.log]")


@pytest.mark.parametrize("bad", [b"\xff", b"\x81", b"\x98", b"\0", b"\xe2\x82"])
@pytest.mark.parametrize(
    ("codec", "line"),
    [
        ("utf-8", "Das Café zahlt 40 €."),
        ("utf-8-sig", "Das Café zahlt 40 €."),
        ("gbk", "员工每年享有十五天带薪年假。"),
        ("shift_jis", "有給休暇は年に十五日です。"),
        ("euc_kr", "연차 휴가는 십오 일입니다."),
        ("cp1251", "Каждый сотрудник имеет право на отпуск."),
        ("cp1252", "Größe: 5 € – “naïve”, ação"),
    ],
)
def test_damaged_bytes_spoil_only_themselves(codec, line, bad):
    lines = (f"{line}\n" * 60).encode(codec).split(b"\n")
    for at in (3, 30, 59):
        lines[at] += bad
    assert plain_text("a.txt", b"\n".join(lines)).count(line) == 60


def test_half_a_character_spoils_no_more_of_utf16():
    data = ("Größe\n" * 50 + "\ud83d\nEnde").encode("utf-16", "surrogatepass")
    assert plain_text("a.txt", data) == "Größe\n" * 50 + "\ufffd\nEnde"


def test_bytes_that_fit_no_encoding_are_not_replaced_in_silence(make):
    tools = make({"a.log": "\x1b[32mcafé\x1b[0m Müller\n".encode("cp1252")})
    assert tools("read", path="a.log").endswith("a guess; pass encoding to overrule it]")
