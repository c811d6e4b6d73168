import datetime
import email.message
import gzip
import io
import json
import os
import signal
import sys
import time
from pathlib import Path

import docx
import openpyxl
import pptx
import pypdf
import pytest
import xlwt
from PIL import Image
from pptx.chart.data import CategoryChartData
from pypdf.generic import ArrayObject, DictionaryObject, NameObject, StreamObject
from samples import e_book, open_document, saved, zipped

from jitney.agents.documents import package, process
from jitney.agents.documents.common import Unconvertible
from jitney.agents.files import documents


@pytest.fixture
def shown(make):
    """The lines that the tools see in a file."""
    return lambda name, data: make({name: data}).tree.text(name).split("\n")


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
    letters = names(Subtype="/CIDFontType0", BaseFont="/STSong-Light")
    font[NameObject("/DescendantFonts")] = ArrayObject([letters])
    for text in pages:
        page = writer.add_blank_page(200, 200)
        page[NameObject("/Resources")] = names(Font=names(F=font))
        content = StreamObject()
        content.set_data(f"BT /F 9 Tf 20 100 Td <{text.encode('utf-16-be').hex()}> Tj ET".encode())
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
    assert tools("grep", pattern="年假").startswith("a.pdf:4:年假十五天\n[no text")
    assert tools("outline", path="a.pdf") == "1-2 Page 1\n3-4 Page 2\n5-6 Page 3"
    assert "may be a scan" in tools("read", path="a.pdf", offset=6)
    assert tools.tree.text("open") == "# Page 1\nHi"


def test_docx(make):
    assert make({"A.DOCX": word()}).tree.text("A.DOCX").split("\n") == [
        *(
            "# Leave",
            "年假[deleted: ten]十五天",
            "| days | 15 |",
            "- Ask first",
            "# Footer",
            "Draft",
        )
    ]


def test_xlsx(make):
    book = openpyxl.Workbook()
    book.active.append(["two\nlines", None, 0.1 + 0.2, datetime.date(2025, 1, 2), "=C1*2"])
    book.create_sheet("Far")["A5000"] = 0
    assert make({"a.xlsx": saved(book.save)}).tree.text("a.xlsx").split("\n") == [
        *("# Sheet Sheet", "|  | A | B | C | D | E |", "|---|---|---|---|---|---|"),
        "| 1 | two lines |  | 0.3 | 2025-01-02 | =C1*2 |",
        *("# Sheet Far", "|  | A |", "|---|---|", "| 5000 | 0 |"),
    ]


def test_word_text_reads_as_it_looks(shown):
    document = docx.Document()
    runs = [("500", "strike"), ("400 for 10", ""), ("-", "superscript"), ("6", "superscript")]
    runs += [(" on the 1", ""), ("st", "superscript"), (", 2", ""), ("n", "superscript")]
    runs += [(" CO", ""), ("2", "subscript"), (" a_b*", ""), ("c", "bold"), ("\xa0ﬁ\xadne", "")]
    paragraph = document.add_paragraph()
    for words, style in runs:
        setattr(paragraph.add_run(words).font, style or "italic", True)
    document.add_comment(paragraph.runs[0], "Too low")
    power = "<m:e><m:r><m:t>x</m:t></m:r></m:e><m:sup><m:r><m:t>2</m:t></m:r></m:sup>"
    equation = f"<m:oMath {docx.oxml.ns.nsdecls('m')}><m:sSup>{power}</m:sSup></m:oMath>"
    document.add_paragraph("So ")._p.append(docx.oxml.parse_xml(equation))
    for clause in ("Pay", "Deliver"):
        document.add_paragraph(clause, "List Number")
    table = document.add_table(1, 3)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Total"
    table.cell(0, 2).text = "9|9"
    Image.new("RGB", (1, 1)).save(picture := io.BytesIO(), "png")
    document.add_picture(picture)
    assert shown("a.docx", saved(document.save)) == [
        "~~500~~400 for 10⁻⁶ on the 1st, 2^(n) CO2 a_b*c fine",
        *("So $x^{2}$", "1. Pay", "2. Deliver", r"| Total |  | 9\|9 |", "[left out: image]"),
        *("# Comments", "Too low"),
    ]


def test_a_character_style_raises_text(shown):
    document = docx.Document()
    (style := document.styles.add_style("Up", 2)).font.superscript = True
    document.add_paragraph("10").add_run("6", style)
    assert shown("a.docx", saved(document.save)) == ["10⁶"]


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        ("/F 7 Tf 4 Ts (6) Tj 0 Ts", "10⁶ m"),
        ("/F 7 Tf 11 4 Td (-6) Tj 4 -4 Td", "10⁻⁶ m"),
        ("ET BT /F 1 Tf 7 0 0 7 31 104 Tm (6) Tj ET BT 35 100 Td", "10⁶ m"),
        ("/F 7 Tf 11 -2 Td (2) Tj 4 2 Td", "10₂ m"),
        ("/F 7 Tf (6) Tj", "106 m"),
        ("/F 7 Tf 0 -12 Td (6) Tj", "10\n6 m"),
    ],
)
def test_a_pdf_keeps_raised_numbers_apart(shown, middle, expected):
    page = (writer := pypdf.PdfWriter()).add_blank_page(200, 200)
    font = names(Subtype="/Type1", BaseFont="/Helvetica")
    page[NameObject("/Resources")] = names(Font=names(F=font))
    content = StreamObject()
    content.set_data(f"BT /F 10 Tf 20 100 Td (10) Tj {middle} /F 10 Tf ( m) Tj ET".encode())
    page.replace_contents(content)
    text = "\n".join(shown("a.pdf", saved(writer.write))[1:])
    assert text == expected


def test_an_empty_document_is_called_empty(make):
    assert make({"a.xlsx": ""}).error("read", path="a.xlsx") == "a.xlsx is empty."


def test_a_sheet_has_its_formats_values_comments_and_hidden_rows(shown):
    book = openpyxl.Workbook()
    cells = [(0.075, "0.0%"), (2134, "00000"), (1234.567, '#,##0.0 "days"'), (45659, "yyyy-mm-dd")]
    for column, (value, form) in enumerate(cells, 1):
        book.active.cell(1, column, value).number_format = form
    book.active["A1"].comment = openpyxl.comments.Comment("Net", "")
    book.active.row_dimensions[1].hidden = True
    rows = ["# Sheet Sheet", "|  | A | B | C | D |", "|---|---|---|---|---|"]
    rows.append("| 1 (hidden) | 7.5% | 02134 | 1,234.6 days (1234.567) | 2025-01-02 |")
    comments = ["# Comments", "Sheet!A1: Net"]
    assert shown("a.xlsx", saved(book.save)) == rows + comments
    hidden = book.create_sheet("Rates")
    hidden["A1"] = 3
    hidden.sheet_state = "hidden"
    hidden.add_chart(openpyxl.chart.BarChart())
    assert shown("a.xlsx", saved(book.save)) == [
        *(*rows, "# Sheet Rates (hidden)", "|  | A |", "|---|---|", "| 1 (hidden) | 3 |"),
        *("[left out: the charts, images and text boxes of sheet Rates]", *comments),
    ]


def test_a_chart_on_a_hidden_slide_gives_its_data(shown):
    deck = pptx.Presentation()
    data = CategoryChartData()
    data.categories = ["North"]
    data.add_series("Sales", [1.5])
    _, slide = (deck.slides.add_slide(deck.slide_layouts[6]) for _ in range(2))
    slide.shapes.add_chart(pptx.enum.chart.XL_CHART_TYPE.PIE, 0, 0, 9, 9, data)
    slide.element.set("show", "0")
    assert shown("a.pptx", saved(deck.save)) == [
        *("# Slide 1", "# Slide 2 (hidden)", "|  | Sales |", "| North | 1.5 |")
    ]


def test_xls_says_what_it_cannot_show(shown):
    book = xlwt.Workbook()
    book.add_sheet("A").write(0, 0, 0.075, xlwt.easyxf(num_format_str="0.0%"))
    *_, row, note = shown("a.xls", saved(book.save))
    assert row == "| 1 | 7.5% |" and note.startswith("[left out: any charts")


def test_other_formats_keep_raised_numbers(shown):
    load = '<text:p>Müller 10<text:span text:style-name="up">6</text:span></text:p>'
    sheet = f"""<table:table><table:table-row table:visibility="collapse"><table:table-cell>{load}
        </table:table-cell></table:table-row></table:table>"""
    up = """<style:style style:name="up" style:family="text">
        <style:text-properties style:text-position="super 58%"/></style:style>"""
    book = e_book("<html><body><p>Müller 10<sup>6</sup></p></body></html>")
    assert shown("a.odt", open_document("text", load, up)) == ["Müller 10⁶"]
    assert (
        shown("a.ods", open_document("spreadsheet", sheet, up))[-1] == "| 1 (hidden) | Müller 10⁶ |"
    )
    assert shown("a.epub", book) == ["Müller 10⁶"]
    for name in ("a.rtf", "renamed.doc"):
        assert shown(name, r"{\rtf1\ansi M\'fcller 10{\super\f0 6}\par}") == ["Müller 10⁶"]


def test_comments_and_deletions_do_not_run_into_the_text(shown):
    body = "<text:p>5<office:annotation><text:p>7</text:p></office:annotation>0</text:p>"
    assert shown("a.odt", open_document("text", body)) == ["50", "# Comments", "7"]
    line, note = shown("a.rtf", r"{\rtf1{\header Draft}{\deleted 500}400\par}")
    assert line == "[deleted: 500]400" and note.startswith("[left out: any comments, headers")


def test_mail(shown):
    mail = email.message.EmailMessage()
    mail["Subject"] = "Für Sie"
    mail.set_content("See the other form.")
    mail.add_alternative("<p>Łódź is <b>late</b></p>", "html", charset="iso8859-2", cte="base64")
    mail.add_attachment(b"%PDF-", "application", "pdf", filename="a.pdf")
    assert shown("a.eml", bytes(mail)) == [
        *("Subject: Für Sie", "Łódź is late", "[left out: attachment a.pdf]")
    ]
    assert shown("a.msg", Path(__file__).with_name("invoice.msg").read_bytes()) == [
        *('From: "Accounts" <accounts@example.com>', "To: Sales <sales@example.com>"),
        *("Subject: Invoice", "Müller is overdue.", "[left out: attachment invoice.pdf]"),
    ]


def test_a_plain_file_with_the_name_of_a_document(shown):
    assert shown("Point.msg", "float64 x") == ["float64 x"]
    assert shown("export.xls", "<html><table><tr><td>1<td>2</table>")[1] == "| 1 | 2 |"


def test_gzip(make, monkeypatch):
    log = gzip.compress(b"late\r\n" * 9)
    tools = make({"a.log.gz": log, "cut.gz": log[:-9], "a.tar.gz": log}, writable=True)
    assert tools.tree.text("a.log.gz") == "late\n" * 9
    assert "cut short" in tools.error("read", path="cut.gz")
    assert "binary file (gzip" in tools.error("read", path="a.tar.gz")
    assert "not a plain text file" in tools.error("write", path="new.gz", text="x")
    monkeypatch.setattr("jitney.agents.files.text.MAX_BYTES", 50)
    assert "unpacks past" in tools.error("read", path="a.log.gz")


def test_a_page_reads_as_in_a_browser(shown):
    page = """<!doctype html><title>Loads</title><p>10<sup>6</sup> {{ x }} <code>{% if %}</code>
        <table><tr><td rowspan=2>A<td>B<tr><td>C</table><p hidden>Folded"""
    lines = [" ".join(line.split()) for line in shown("a.html", page)[1:] if line]
    assert lines == [
        *(
            "Loads",
            "10⁶ {{ x }} `{% if %}`",
            "| A | B |",
            "| --- | --- |",
            "| | C |",
            "[hidden: Folded]",
        )
    ]
    template = '<html><a href="{{ url }}">Home</a></html>'
    assert shown("t.html", template) == [template]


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
    bomb = zipped({"word/document.xml": bytes(package.MAX_MARKUP + 1)})
    assert "unpacks past" in make({"a.docx": bomb}).error("read", path="a.docx")


def test_conversion_stops_at_its_limit_of_text(make, monkeypatch):
    monkeypatch.setattr(documents, "MAX_CHARACTERS", 0)
    assert "characters" in make({"a.pdf": pdf("Long")}).error("read", path="a.pdf")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ((time.sleep, 60), "takes more than 0.2 s"),
        ((signal.raise_signal, signal.SIGSEGV), "crashed"),
    ],
)
def test_a_converter_that_hangs_or_crashes_is_replaced(call, message):
    with pytest.raises(Unconvertible, match=message):
        process.call(*call, seconds=0.2)
    child = process.call(os.getpid, seconds=60)
    assert os.getpid() != child == process.call(os.getpid, seconds=60)


def test_without_the_extra(make, monkeypatch):
    tools = make({"a.pdf": pdf("No extra"), "a.html": "<html>No extra</html>"})
    monkeypatch.setattr(process, "call", lambda function, *arguments, seconds: function(*arguments))
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    monkeypatch.delitem(sys.modules, "jitney.agents.documents.pdf.document", raising=False)
    monkeypatch.setitem(sys.modules, "html_to_markdown", None)
    assert "`docs` extra: pip install " in tools.error("read", path="a.pdf")
    assert tools("read", path="a.html") == "1\t<html>No extra</html>"
