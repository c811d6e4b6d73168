"""Hidden, struck, deleted and raised text, and the names of cells, in each format."""

import gzip
from pathlib import Path

import docx
import openpyxl
import pptx
import pytest
import xlwt
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font
from samples import e_book, open_document, saved, shown

from jitney.agents.documents.common import HIDDEN, Unconvertible

SHEET = [
    "# Sheet Costs",
    "|  | A | B | C (hidden) |",
    "|---|---|---|---|",
    "| 2 |  | ~~700~~ | [hidden: 5] |",
    "| 37 (hidden) |  | van |",
    "# Sheet Old (hidden)",
    "|  | A |",
    "|---|---|",
    "| 1 (hidden) | 1 |",
]


def word_xml(markup):
    return docx.oxml.parse_xml(markup.replace(">", f" {docx.oxml.ns.nsdecls('w')}>", 1))


def test_the_cells_of_an_xlsx_can_be_named():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "Costs"
    sheet["B2"] = 700
    sheet["C2"] = 5
    sheet["B37"] = "van"
    sheet["B2"].font = Font(strike=True)
    sheet.row_dimensions[37].hidden = sheet.column_dimensions["C"].hidden = True
    book.create_sheet("Old").sheet_state = "veryHidden"
    book["Old"]["A1"] = 1
    assert shown("xlsx", saved(book.save)) == SHEET


def test_the_cells_of_an_xls_can_be_named():
    book = xlwt.Workbook()
    sheet = book.add_sheet("Costs")
    sheet.write(1, 1, 700, xlwt.easyxf("font: struck_out on"))
    sheet.write(1, 2, 5)
    sheet.write(36, 1, "van")
    sheet.row(36).hidden = sheet.col(2).hidden = True
    old = book.add_sheet("Old")
    old.write(0, 0, 1)
    old.visibility = 1
    assert shown("xls", saved(book.save))[:-1] == SHEET


def test_raised_text_in_an_xls():
    book = xlwt.Workbook()
    raised = xlwt.easyfont("escapement superscript")
    book.add_sheet("A").write_rich_text(0, 0, ["=10", ("6", raised)])
    assert shown("xls", saved(book.save))[-2] == "| 1 | =10⁶ |"


def ods_cell(text, more=""):
    return (
        f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p>'
        "</table:table-cell>"
    )


def test_the_cells_of_an_ods_can_be_named():
    styles = """<style:style style:name="off" style:family="table">
        <style:table-properties table:display="false"/></style:style>
        <style:style style:name="s" style:family="table-cell">
        <style:text-properties style:text-line-through-style="solid"/></style:style>"""
    gap = "<table:table-cell/>"
    body = f"""<table:table table:name="Costs">
        <table:table-column table:number-columns-repeated="2"/>
        <table:table-column table:visibility="collapse"/><table:table-row/>
        <table:table-row>{gap}{ods_cell(700, 'table:style-name="s"')}{ods_cell(5)}</table:table-row>
        <table:table-row table:number-rows-repeated="34">{gap}</table:table-row>
        <table:table-row-group><table:table-row table:visibility="filter">{gap}{ods_cell("van")}
        </table:table-row></table:table-row-group>
        <table:table-row table:number-rows-repeated="1048000">{gap}</table:table-row></table:table>
        <table:table table:name="Old" table:style-name="off">
        <table:table-row>{ods_cell(1)}</table:table-row></table:table>"""
    assert shown("ods", open_document("spreadsheet", body, styles)) == SHEET


def test_a_cell_that_is_repeated_without_end_is_refused():
    cell = ods_cell(1, 'table:number-columns-repeated="9999"')
    row = f'<table:table-row table:number-rows-repeated="999999">{cell}</table:table-row>'
    with pytest.raises(Unconvertible, match="more than 2,000,000 cells"):
        shown("ods", open_document("spreadsheet", f"<table:table>{row}</table:table>"))


def test_cells_far_apart_and_cells_that_show_nothing():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet["B1"] = CellRichText("500", TextBlock(InlineFont(b=True), " 400"))
    sheet["B1"].font = Font(strike=True)
    sheet["XFD1048576"] = 9
    sheet["XFD1048576"].number_format = ";;;"
    assert shown("xlsx", saved(book.save))[1:] == [
        *("|  | B | XFD |", "|---|---|---|", "| 1 | ~~500~~ 400 |", "| 1048576 |  | [hidden: 9] |")
    ]


def test_each_part_of_a_docx_is_marked():
    document = docx.Document()
    (secret := document.styles.add_style("Secret", 2)).font.hidden = True
    (quiet := document.styles.add_style("Quiet", 2)).base_style = secret
    section = document.sections[0]
    for paragraph in (document.add_paragraph(), section.header.paragraphs[0]):
        paragraph.add_run("10")
        raised = '<w:r><w:rPr><w:position w:val="8"/></w:rPr><w:t>6</w:t></w:r>'
        paragraph._p.append(word_xml(raised))
        paragraph.add_run(f" a{HIDDEN} b", quiet)
        paragraph.add_run(" old").font.double_strike = True
        paragraph._p.append(word_xml("<w:del><w:r><w:delText>gone</w:delText></w:r></w:del>"))
    line = "10⁶ [hidden: a b] ~~old~~[deleted: gone]"
    assert shown("docx", saved(document.save)) == [line, "# Header", line]


def test_a_deleted_row_of_a_docx():
    document = docx.Document()
    (row := document.add_table(1, 1).rows[0]).cells[0].text = "Fee"
    row._tr.insert(0, word_xml("<w:trPr><w:del/></w:trPr>"))
    assert shown("docx", saved(document.save)) == ["| [deleted: Fee] |"]


def test_each_part_of_an_odt_is_marked():
    changes = """<text:tracked-changes><text:changed-region text:id="c"><text:deletion>
        <text:p>Not binding</text:p></text:deletion></text:changed-region></text:tracked-changes>"""
    offer = f'{changes}<text:p><text:change text:change-id="c"/> Final</text:p>'
    styles = """<style:style style:name="h" style:family="text">
        <style:text-properties text:display="none"/></style:style>"""
    body = f"""{offer}<text:p>a <text:span text:style-name="h">b <text:span>c</text:span>
        </text:span></text:p><text:section text:display="none"><text:p>d</text:p></text:section>"""
    line = "[deleted: Not binding] Final"
    assert shown("odt", open_document("text", body, styles, header=offer)) == [
        *(line, "a [hidden: b c]", "[hidden: d]", "# Header", line)
    ]


def test_a_hidden_shape_and_struck_notes_of_a_pptx():
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    (box := slide.shapes.add_textbox(0, 0, 9, 9)).text = "Unseen"
    box.element.nvSpPr.cNvPr.set("hidden", "1")
    (notes := slide.notes_slide.notes_text_frame).text = "Old"
    notes.paragraphs[0].runs[0].font._element.set("strike", "dblStrike")
    assert shown("pptx", saved(deck.save)) == ["# Slide 1", "[hidden: Unseen]", "Notes: ~~Old~~"]


def test_old_files_that_an_office_program_saved():
    doc, ppt = (
        gzip.decompress(Path(__file__).with_name(f"marks.{kind}.gz").read_bytes())
        for kind in ("doc", "ppt")
    )
    assert shown("doc", doc)[:2] == [
        *("Fee ~~500~~ 400 [hidden: secret] 10⁶ x2 end 年假b[deleted: gone]", "7³")
    ]
    assert shown("ppt", ppt)[:-1] == [
        *("## Title 0", "- Load 10⁶ old", "## [hidden: Title 1]", "- [hidden: Load 10⁶ old]")
    ]


def test_rtf():
    text = r"{\rtf1\ansi a \v b\'fc {\b c}\v0  10{\up6 6} \striked1 d\plain  e\par}"
    assert shown("rtf", text) == ["a [hidden: bü c] 10⁶ ~~d~~ e"]
    with pytest.raises(Unconvertible, match="cut short"):
        shown("rtf", text[:30])


@pytest.mark.parametrize(
    ("css", "expected"),
    [
        ("text-decoration: red line-through", "10~~6~~"),
        ("DISPLAY:none !important", "10[hidden: 6]"),
        ("visibility: hidden", "10[hidden: 6]"),
        ("font-size: 0px", "10[hidden: 6]"),
        ("position: absolute; left: -9999px", "10[hidden: 6]"),
        ("vertical-align: super", "10⁶"),
        ("position: relative; top: -0.5em", "10⁶"),
        ("font-size: 0.8em; opacity: 0.5", "106"),
    ],
)
def test_css_counts_wherever_it_is_written(css, expected):
    body = '<p>10<span class="a"><b>6</b></span></p>'
    assert shown("html", body.replace('class="a"', f'style="{css}"')) == [expected]
    assert shown("html", f"<style>p > .a {{ {css} }}</style>{body}") == [expected]
    page = f'<html><head><title/><link href="a.css"/></head><body>{body}</body></html>'
    assert shown("epub", e_book(page, f".a {{ {css} }}")) == [expected]


def test_css_for_print_and_css_in_other_files_is_not_used(tmp_path):
    (sheet := tmp_path / "a.css").write_text("p { display: none }")
    css = f"@import url({sheet}); @media print {{ p {{ display: none }} }}"
    assert shown("html", f'<link rel=stylesheet href="{sheet}"><style>{css}</style><p>a') == ["a"]


def test_a_list_keeps_its_letters():
    page = '<ol type="a" start="3"><li>x<li><p>y</ol><ol style="list-style: upper-roman"><li>z</ol>'
    assert list(filter(None, shown("html", page))) == ["c. x", "d. y", "I. z"]
