import datetime
import io
import json
import sys
import zipfile

import docx
import openpyxl
import pptx
import pypdf
import pytest
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from jitney.agents.files import documents


def saved(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def names(**entries):
    return DictionaryObject(
        {
            NameObject(f"/{k}"): NameObject(v) if isinstance(v, str) else v
            for k, v in entries.items()
        }
    )


def pdf(*pages, password=None):
    writer = pypdf.PdfWriter()
    font = names(Subtype="/Type0", BaseFont="/STSong-Light", Encoding="/UniGB-UCS2-H")
    for text in pages:
        page = writer.add_blank_page(200, 200)
        page[NameObject("/Resources")] = names(Font=names(F=font))
        content = StreamObject()
        content.set_data(f"BT /F 9 Tf <{text.encode('utf-16-be').hex()}> Tj ET".encode())
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner")
    return saved(writer.write)


def word():
    document = docx.Document()
    document.add_heading("Leave", 1)
    paragraph = document.add_paragraph("年假")._p
    for change, tag, text in (("del", "delText", "ten"), ("ins", "t", "十五天")):
        xml = f"<w:{change} {docx.oxml.ns.nsdecls('w')}><w:r><w:{tag}>{text}</w:{tag}></w:r>"
        paragraph.append(docx.oxml.parse_xml(f"{xml}</w:{change}>"))
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ("days", "15"), strict=True):
        cell.text = text
    document.add_paragraph("Ask first", "List Bullet")
    document.sections[0].footer.paragraphs[0].text = "Draft"
    return saved(document.save)


def test_pdf(make):
    tools = make({"a.pdf": pdf("Intro", "年假十五天", ""), "open": pdf("Hi", password="")})
    assert tools("grep", pattern="年假") == "a.pdf:4:年假十五天"
    assert tools("outline", path="a.pdf") == "1-2 Page 1\n3-4 Page 2\n5-6 Page 3"
    assert "may be a scan" in tools("read", path="a.pdf", offset=6)
    assert tools.tree.text("open") == "# Page 1\nHi"


def test_docx(make):
    assert make({"A.DOCX": word()}).tree.text("A.DOCX").split("\n") == [
        *("# Leave", "年假十五天", "| days | 15 |", "- Ask first", "# Footer", "Draft")
    ]


def test_xlsx(make):
    book = openpyxl.Workbook()
    book.active.append(["two\nlines", None, 0.1 + 0.2, datetime.date(2025, 1, 2), "=C1*2"])
    book.create_sheet("Far")["A5000"] = 0
    assert make({"a.xlsx": saved(book.save)}).tree.text("a.xlsx").split("\n") == [
        *("# Sheet Sheet", "| two lines |  | 0.3 | 2025-01-02 | =C1*2 |", "# Sheet Far", "| 0 |")
    ]


def test_pptx(make):
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "Plan"
    slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Grouped"
    slide.shapes.add_table(1, 1, 0, 0, 9, 9).table.cell(0, 0).text = "cell"
    slide.notes_slide.notes_text_frame.text = "Smile"
    text = make({"a.pptx": saved(deck.save)}).tree.text("a.pptx")
    assert text == "# Slide 1: Plan\nGrouped\n| cell |\nNotes: Smile"


def test_a_notebook_with_a_plot(make):
    plot = {"data": {"image/png": "QUJD" * 9000, "text/plain": ["<Figure>"]}}
    cells = [
        {"cell_type": "markdown", "source": ["# Sales"]},
        {"cell_type": "code", "source": ["# draw\n", "plot()"], "outputs": [plot]},
    ]
    tools = make({"a.ipynb": json.dumps({"cells": cells})})
    assert tools.tree.text("a.ipynb").endswith(
        "plot()\n```\n```output\n<Figure>\n```\n[image/png output]"
    )
    assert tools("outline", path="a.ipynb") == "2-11 Sales"


def test_an_html_page_is_text_and_its_markup_can_be_reached(make):
    page = "<!DOCTYPE html><script>go()</script>\n<h1>R&amp;D</h1><p>snake_case</p>"
    template = "<html>{% csrf_token %}</html>"
    tools = make({"a.html": page, "t.html": template}, writable=True)
    assert tools.tree.text("a.html").endswith("#source to the path.]\n# R&D\n\nsnake_case")
    assert tools.tree.text("t.html") == template
    assert tools("grep", pattern="go", path="a.html#source").startswith("a.html#source:1:<!DOC")
    assert "a.html#source" in tools.error("edit", path="a.html", old="# R&D", new="")
    tools("edit", path="a.html#source", old="R&amp;D", new="Plans")
    assert tools("outline", path="a.html") == "2-4 Plans"


@pytest.mark.parametrize("kind", sorted(documents.KINDS))
def test_a_damaged_document(make, kind):
    tools = make({f"a{kind}": b"PK\x03\x04 cut short", "b.txt": "short"})
    assert "is damaged" in tools.error("read", path=f"a{kind}")
    assert tools("grep", pattern="short") == (
        f"b.txt:1:short\n[unreadable files were skipped; read one to see why: a{kind}]"
    )


def test_an_encrypted_document(make):
    tools = make({"a.pdf": pdf("x", password="secret"), "a.docx": b"\xd0\xcf\x11\xe0" + bytes(99)})
    assert "is encrypted" in tools.error("read", path="a.pdf")
    assert "is encrypted" in tools.error("read", path="a.docx")


def test_a_document_that_unpacks_past_the_limit(make):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as z:
        z.writestr("word/document.xml", bytes(documents.MAX_MARKUP + 1))
    assert "unpacks past" in make({"a.docx": buffer.getvalue()}).error("read", path="a.docx")


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_SECONDS", "to convert"), ("MAX_CHARACTERS", "characters")]
)
def test_conversion_stops_at_its_limits(make, monkeypatch, limit, message):
    monkeypatch.setattr(documents, limit, 0)
    assert message in make({"a.pdf": pdf(limit)}).error("read", path="a.pdf")


def test_without_the_extra(make, monkeypatch):
    tools = make({"a.pdf": pdf("No extra"), "a.html": "<html>No extra</html>"})
    monkeypatch.setitem(sys.modules, "pypdf", None)
    monkeypatch.setitem(sys.modules, "markdownify", None)
    assert "`docs` extra: pip install " in tools.error("read", path="a.pdf")
    assert tools("read", path="a.html") == "1\t<html>No extra</html>"
