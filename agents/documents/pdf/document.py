"""A whole PDF as text, and one of its pages as a picture."""

import io
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pypdfium2  # type: ignore[import-untyped]
from pypdfium2 import raw

from jitney.agents.documents.common import Scan, Unconvertible, encrypted, left_out, markdown_table
from jitney.agents.documents.pdf import columns, prose, tables
from jitney.agents.documents.pdf.annotations import Annotations
from jitney.agents.documents.pdf.drawing import Drawing
from jitney.agents.documents.pdf.geometry import Rules, Word
from jitney.agents.documents.pdf.lines import Line, spelled
from jitney.agents.documents.pdf.words import PageWords

_STAMP = 200
"""A scan may have this many letters of real text, such as a stamp or a page number."""


def text(data: bytes) -> Iterator[str | Scan]:
    fields: list[str] = []
    with closing(_open(data)) as document:
        for number in range(1, len(document) + 1):
            yield f"# Page {number}"
            try:
                page = document[number - 1]
            except pypdfium2.PdfiumError:
                raise Unconvertible(f"is damaged at page {number}") from None
            with closing(page):
                drawing = Drawing(page)
                annotations = Annotations(page, drawing)
                yield from _page(page, number, drawing)
            yield from annotations.comments
            fields += annotations.fields
        for index in range(document.count_attachments()):
            yield left_out(f"attachment {document.get_attachment(index).get_name()}")
    if fields:
        yield from ("# Form fields", *dict.fromkeys(fields))


def picture(data: bytes, number: int, side: int) -> bytes:
    """A page as a PNG, whose longer side has `side` pixels."""
    with closing(_open(data)) as document:
        if not 1 <= number <= len(document):
            raise Unconvertible(f"has no page {number}. Its pages are 1 to {len(document)}")
        page = document[number - 1]
        image = page.render(scale=(side - 0.5) / max(page.get_size())).to_pil()
        image.save(buffer := io.BytesIO(), "PNG", compress_level=3)
    return buffer.getvalue()


def _open(data: bytes) -> Any:
    # PDFium would read what is left of such a file, and give no sign of what is not.
    if data.rfind(b"startxref") < data.rfind(b"endobj"):
        raise Unconvertible("is damaged: it was cut short. Ask for a whole copy")
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise encrypted() from None
        raise
    document.init_forms()
    return document


def _advice(number: int) -> str:
    return f"To look at it, read with page={number}."


def _page(page: Any, number: int, drawing: Drawing) -> Iterator[str | Scan]:
    words = PageWords(page, drawing)
    for angle, found in sorted(words.by_angle.items(), key=lambda pair: -len(pair[1])):
        yield from _lines(found, drawing.rules(angle))
    width, height = page.get_size()
    pictured = sum((right - left) * (top - bottom) for left, bottom, right, top in drawing.images)
    advice = _advice(number)
    if not words.letters:
        yield from (Scan(number), f"[No text. The page may be a scan. {advice}]")
    elif words.letters < _STAMP and pictured > width * height / 2:
        yield from (Scan(number), f"[Most of the page is a picture, and may be a scan. {advice}]")
    elif words.unknown > words.letters / 2:
        yield from (Scan(number), f"[The page's fonts do not say what its letters are. {advice}]")
    elif drawing.images or drawing.has_figures:
        yield left_out(f"images or figures; read with page={number} to see them")


def _lines(words: list[Word], rules: Rules) -> list[str]:
    found: list[str] = []
    for lines in columns.regions(words, rules):
        region = list(_region(lines, rules))
        if found and region and prose.runs_on(found[-1], region[0]):
            region[0] = prose.joined([found.pop(), region[0]])
        found += region
    return found


def _region(lines: list[Line], rules: Rules) -> Iterator[str]:
    done = 0
    for start, end in tables.find(lines):
        yield from prose.paragraphs(lines[done:start])
        rows = tables.rows(lines[start:end], rules)
        yield from markdown_table([[prose.joined(map(spelled, c)) for c in row] for row in rows])
        done = end
    yield from prose.paragraphs(lines[done:])
