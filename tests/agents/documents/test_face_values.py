"""What a format, a form or a colour makes of a value."""

import docx
import openpyxl
import pytest
from openpyxl.styles import Font, PatternFill
from samples import open_document, saved, shown


@pytest.mark.parametrize(
    ("value", "form", "expected"),
    [
        (1_000_000, "#,##0,", "1,000 (1000000)"),
        (2_500_000, "0.0,,", "2.5 (2500000)"),
        (-5, "0;[Red]0", "5 (-5)"),
        (-7, "0;;0", "[hidden: -7]"),
        (0, '"Yes";"Yes";"No"', "No (0)"),
        (-1234.5, "#,##0.00;(#,##0.00)", "(1,234.50)"),
        (0, '0;-0;"-"', "-"),
        (0.125, "0.0%", "12.5%"),
        (0.00012, "0.0E+00", "1.2E-04"),
    ],
)
def test_a_format_does_not_change_a_number_silently(value, form, expected):
    book = openpyxl.Workbook()
    book.active.cell(1, 1, value).number_format = form
    assert shown("xlsx", saved(book.save))[-1] == f"| 1 | {expected} |"


def test_a_filled_form_has_its_values():
    page = """<p><input type=checkbox checked>Accept <input type=radio>Decline <input value=4711>
        <select><option>One<option selected>Two</select><input type=password value=x>"""
    assert shown("html", page.encode())[0].split() == ["☒", "Accept", "☐", "Decline", "4711", "Two"]


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ("<ol start=4><li>a<li value=9>b<li>c", ["4. a", "9. b", "10. c"]),
        ("<ol reversed><li>a<li>b", ["2. a", "1. b"]),
    ],
)
def test_a_list_has_the_numbers_that_a_browser_shows(items, expected):
    assert shown("html", items.encode()) == expected


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        ("99.6", "100", "100 (99.6)"),
        ("1234.5", "1.234,50 €", "1.234,50 €"),
        ("1234", "1.234", "1.234 (1234)"),
    ],
)
def test_an_ods_has_the_exact_value_too(value, text, expected):
    body = f"""<table:table table:name="A"><table:table-row>
        <table:table-cell office:value-type="float" office:value="{value}"><text:p>{text}</text:p>
        </table:table-cell></table:table-row></table:table>"""
    assert shown("ods", open_document("spreadsheet", body))[-1] == f"| 1 | {expected} |"


def test_white_on_white_in_a_sheet():
    book = openpyxl.Workbook()
    for column in (1, 2):
        book.active.cell(1, column, 42).font = Font(color="FFFFFF")
    book.active["B1"].fill = PatternFill("solid", fgColor="000080")
    assert shown("xlsx", saved(book.save))[-1] == "| 1 | [hidden: 42] | 42 |"


def test_white_on_white_in_a_docx():
    document = docx.Document()
    cell = document.add_table(1, 1, "Dark List").cell(0, 0)
    lit = document.add_paragraph().add_run("Lit")
    lit.font.highlight_color = docx.enum.text.WD_COLOR_INDEX.BLACK
    for run in (cell.paragraphs[0].add_run("Head"), lit, document.add_paragraph().add_run("Pay")):
        run.font.color.rgb = docx.shared.RGBColor(255, 255, 255)
    lines = shown("docx", saved(document.save))
    assert (lines[0], lines[-2:]) == ("| Head |", ["Lit", "[hidden: Pay]"])


def test_white_on_white_in_a_page():
    page = b"""<style>b {color: #FFF} div {background: navy}</style>
        <p><b>Pay</b></p><div><b>Head</b></div>"""
    assert shown("html", page) == ["[hidden: Pay]", "", "Head"]


def test_white_text_is_not_called_hidden_if_a_linked_sheet_may_colour_the_page():
    page = '<link rel="stylesheet" href="a.css"/><p style="color: white">Banner</p>'
    assert shown("html", page) == ["Banner"]


@pytest.mark.parametrize("control", ["\0", "\v", "&#11;"])
def test_a_control_character_in_a_page_parts_two_words(control):
    assert shown("html", f"<p>net{control}pay</p>") == ["net pay"]
