"""An e-book reads the same whatever its parts are called, and however its styles reach a page."""

import pytest
from samples import e_book, shown

from jitney.agents.documents.common import Unconvertible

HIDE = "p { display: none }"
LINK = '<link rel="stylesheet" href="a.css"/>'


def page(head):
    return f"<html><head>{head}</head><body><h1>10<sup>6</sup></h1><p>Pay</p></body></html>"


@pytest.mark.parametrize("name", ["a.xhtml", "a.xml", "A.XHTML", "chapter 1", "text/é.html"])
def test_a_page_is_marked_whatever_it_is_called(name):
    link = LINK.replace("a.css", "../" * name.count("/") + "a.css")
    assert shown("epub", e_book(page(link), HIDE, name)) == ["# 10⁶", "[hidden: Pay]"]


@pytest.mark.parametrize(
    ("head", "css"),
    [
        (LINK, "p { color: white }"),
        (LINK, f'h1::after {{ content: "/*" }} {HIDE}'),
        (LINK, f'@import "css/unclosed"; {HIDE}'),
        (f"<style><![CDATA[ body > {HIDE} ]]></style>", ""),
        (LINK, f'h1::after {{ content: "</style>\f" }} {HIDE}'),
        ('<link href="css/b?v=2" rel="Stylesheet" media="print, (min-width: 9em)"/>', ""),
        (LINK, '@import "css/b";'),
        (LINK, "@import url( 'css/b' ) screen;"),
        (LINK, f'@import "a.css"; @import url("https://fonts.test/a?w=400;700"); {HIDE}'),
        ("<style>@import url(css/b);</style>", ""),
        (LINK.replace("/>", ' media="print"/>') + LINK, HIDE),
    ],
)
def test_a_sheet_that_applies_hides_text_and_drops_none(head, css):
    sheets = {"css/b": '@import "c";', "css/c": HIDE, "css/unclosed": "a { color: red"}
    book = e_book(page(head), css, others=sheets)
    assert shown("epub", book) == ["# 10⁶", "[hidden: Pay]"]


@pytest.mark.parametrize(
    ("head", "css"),
    [
        (LINK.replace("/>", ' media="print"/>'), HIDE),
        (LINK.replace("stylesheet", "alternate stylesheet"), HIDE),
        (LINK + "<style>p { display: block }</style>", HIDE),
        (LINK, '@import "b.css" print;'),
        (LINK, '/* @import "b.css"; */'),
        (LINK.replace("a.css", "missing.css"), HIDE),
        (f"<!-- {LINK} -->", HIDE),
        (LINK.replace("<link", "<link:ref"), HIDE),
    ],
)
def test_a_sheet_that_does_not_apply_hides_nothing(head, css):
    assert shown("epub", e_book(page(head), css, others={"b.css": HIDE})) == ["# 10⁶", "Pay"]


def test_code_and_addresses_stay_as_they_are_written():
    body = '<p><![CDATA[if a <b/> && c]]></p><p><a href="https://a.test/Москва">city</a></p>'
    lines = shown("epub", e_book(f"<html><body>{body}</body></html>"))
    assert lines == ["if a <b/> && c", "[city](https://a.test/Москва)"]


def test_what_is_no_page_is_not_read_as_one():
    spine = '<itemref idref="a"/><itemref idref="b"/>'
    items = '<item id="a" href="a.xhtml"/><item id="b" href="b.pdf" media-type="application/pdf"/>'
    others = {
        "META-INF/container.xml": '<container><rootfile full-path="C# 8.opf"/></container>',
        "C# 8.opf": f"<package><manifest>{items}</manifest><spine>{spine}</spine></package>",
        "b.pdf": "%PDF-1.4 1 0 obj",
    }
    assert shown("epub", e_book(page(LINK), HIDE, others=others)) == ["# 10⁶", "[hidden: Pay]"]


def test_locked_pages_are_named_and_locked_fonts_do_no_harm():
    def locking(part):
        locks = f'<encryption xmlns="urn:locks"><CipherReference URI="{part}"/></encryption>'
        return e_book(page(""), name="a b.xml", others={"META-INF/encryption.xml": locks})

    assert shown("epub", locking("font.otf")) == ["# 10⁶", "Pay"]
    with pytest.raises(Unconvertible, match="is encrypted"):
        shown("epub", locking("a%20b.xml"))
