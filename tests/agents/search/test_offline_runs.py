"""`jitney run` with no key: the offline model through the real graph, store and tools."""

import io
import os
import re
import subprocess
import sys

import docx
import pypdf
import pytest
from pypdf.generic import ArrayObject, DecodedStreamObject, DictionaryObject, NameObject

QUOTE = re.compile(r"^(.+):(\d+)-(\d+)\n(`{3,})\n((?s:.*?))\n\4$", re.MULTILINE)


@pytest.fixture
def run(root, tmp_path):
    def command(question):
        env = {name: value for name, value in os.environ.items() if "ANTHROPIC" not in name}
        main = "from jitney.orchestrator.cli import main; main()"
        flags = ["--dir", root, "--store", tmp_path / "store", "--id", "q", "--model", "offline"]
        done = subprocess.run(
            [sys.executable, "-c", main, "run", question, *flags],
            env=env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        assert "extractive" in done.stdout
        findings = (tmp_path / "store/runs/q/findings").glob("*.md")
        return done.stdout, [finding.read_text() for finding in findings]

    return command


def first_quotes(answer, tree):
    """The first passage for each part of the question, once all are found to be verbatim."""
    for path, start, end, _, text in QUOTE.findall(answer):
        assert text.split("\n") == tree.text(path).split("\n")[int(start) - 1 : int(end)]
    return [QUOTE.search(part).group(1, 5) for part in answer.split("\n## ")[1:]]


def names(**entries):
    return DictionaryObject(
        {
            NameObject(f"/{k}"): NameObject(v) if isinstance(v, str) else v
            for k, v in entries.items()
        }
    )


def chinese_pdf(text):
    glyphs = names(Type="/Font", Subtype="/CIDFontType0", BaseFont="/STSong-Light")
    font = names(
        Type="/Font",
        Subtype="/Type0",
        BaseFont="/STSong-Light",
        Encoding="/UniGB-UTF16-H",
        DescendantFonts=ArrayObject([glyphs]),
    )
    content = DecodedStreamObject()
    content.set_data(f"BT /F 12 Tf 50 700 Td <{text.encode('utf-16-be').hex()}> Tj ET".encode())
    writer = pypdf.PdfWriter()
    file = io.BytesIO()
    page = writer.add_blank_page(595, 842)
    page[NameObject("/Resources")] = names(Font=names(F=font))
    page.replace_contents(content)
    writer.write(file)
    return file.getvalue()


def word_file(text):
    document = docx.Document()
    file = io.BytesIO()
    document.add_paragraph(text)
    document.save(file)
    return file.getvalue()


def test_a_question_in_two_parts_gives_two_findings(folder, run):
    tree = folder(
        {
            "middleware/csrf.py": "def _check_token(request):\r\n    return request.csrf_token\r\n",
            "sessions/db.py": "def clear_expired():\n    Session.filter(expired=True).delete()\n",
            "views.py": "def index(request):\n    return render(request.session)\n",
        }
    )
    answer, findings = run("How is the CSRF token checked, and how are sessions expired?")
    expected = ["middleware/csrf.py", "sessions/db.py"]
    assert [path for path, _ in first_quotes(answer, tree)] == expected
    assert sorted(first_quotes(finding, tree)[0][0] for finding in findings) == expected


def test_a_chinese_question_over_gbk_pdf_and_docx(folder, run):
    leave = "员工每年享有十五天带薪年假，须提前一周向主管申请。"
    expenses = "差旅费报销应在三十天内提交，并附上发票。"
    passwords = "系统密码每九十天更换一次，不得告诉他人。"
    tree = folder(
        {
            "甲.txt": f"第一章\n{leave}\n".encode("gbk"),
            "乙.pdf": chinese_pdf(expenses),
            "丙.docx": word_file(passwords),
            "丁.txt": "食堂每天中午十二点开门，员工凭卡用餐。",
        }
    )
    answer, _ = run("年假有多少天？报销要在多久内提交？密码多久更换一次？")
    quotes = first_quotes(answer, tree)
    assert [path for path, _ in quotes] == ["甲.txt", "乙.pdf", "丙.docx"]
    for (_, text), passage in zip(quotes, [leave, expenses, passwords], strict=True):
        assert passage in text
