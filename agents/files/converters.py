"""Each document format as Markdown, a part at a time so that limits can stop it."""

import io
import json
import logging
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from jitney.extras import require

CheckTime = Callable[[], None]

MAX_PDF_PAGE = 8 * 2**20
_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"

# Else pypdf's remarks on sloppy files reach stderr, through logging's last resort.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


class Unconvertible(Exception):
    """Why a document has no text, as the end of a sentence that begins with its path."""


def _pdf(data: bytes, check_time: CheckTime) -> Iterator[str]:
    pypdf = require("pypdf", "docs")
    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):  # many only restrict printing
            raise Unconvertible("is encrypted. Ask for a copy without a password")
        for number, page in enumerate(reader.pages, 1):
            if (contents := page.get_contents()) and len(contents.get_data()) > MAX_PDF_PAGE:
                text = f"[This page unpacks past the limit of {MAX_PDF_PAGE >> 20} MB.]"
            else:
                text = page.extract_text(visitor_operand_before=lambda *_: check_time()).strip()
            yield f"# Page {number}"
            yield text or "[No text. The page may be a scan.]"
    except pypdf.errors.LimitReachedError as error:
        raise Unconvertible("unpacks past the PDF reader's limits") from error


def _docx(data: bytes, _: CheckTime) -> Iterator[str]:
    docx = require("docx", "docs")
    document = docx.Document(io.BytesIO(data))
    styles = {style.style_id: style.name or "" for style in document.styles}
    yield from _word_blocks(document.element.body, styles)
    for relation in document.part.rels.values():
        kind = relation.reltype.rpartition("/")[2]
        if kind in ("footnotes", "endnotes", "comments", "header", "footer"):
            part = docx.oxml.parse_xml(relation.target_part.blob)
            if blocks := list(_word_blocks(part, styles)):
                yield from (f"# {kind.title()}", *blocks)


def _word_blocks(parent: Any, styles: dict[str, str]) -> Iterator[str]:
    """From the XML, as python-docx passes over tracked insertions, form fields and text boxes."""
    for element in parent:
        if element.tag == f"{_WORD}tr":
            cells = element.iter(f"{_WORD}tc")
            own = (cell for cell in cells if next(cell.iterancestors(element.tag)) is element)
            yield _table_row(" ".join(_word_blocks(cell, styles)) for cell in own)
        elif element.tag != f"{_WORD}p":
            yield from _word_blocks(element, styles)
        elif text := _word_text(element).strip():
            style = element.find(f"{_WORD}pPr/{_WORD}pStyle")
            name = "" if style is None else styles.get(style.get(f"{_WORD}val"), "")
            if heading := re.fullmatch(r"(?i)heading ([1-6])|title", name):
                yield f"{'#' * int(heading[1] or 1)} {text}"
            else:
                listed = element.find(f"{_WORD}pPr/{_WORD}numPr") is not None or "List" in name
                yield "- " * listed + text


def _word_text(element: Any) -> str:
    tag = str(element.tag).removeprefix(_WORD)
    if tag in ("pPr", "del", "moveFrom", _FALLBACK):
        return ""
    if tag == "t":
        return str(element.text or "")
    marks = {"tab": "\t", "br": "\n", "cr": "\n", "p": "\n", "noBreakHyphen": "-"}
    return marks.get(tag, "") + "".join(map(_word_text, element))


def _xlsx(data: bytes, check_time: CheckTime) -> Iterator[str]:
    openpyxl = require("openpyxl", "docs")
    warnings.filterwarnings("ignore", module="openpyxl")  # on features that a save would lose
    values, formulas = (
        openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=computed)
        for computed in (True, False)
    )
    for pair in zip(values.worksheets, formulas.worksheets, strict=True):
        yield f"# Sheet {pair[0].title}"
        for sheet in pair:
            sheet.reset_dimensions()  # some programs declare wrong ones
        for computed, written in zip(*(sheet.values for sheet in pair), strict=True):
            check_time()
            # A formula has no value until a spreadsheet program has saved the file.
            cells = [_cell(w if c is None else c) for c, w in zip(computed, written, strict=True)]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield _table_row(cells)


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None else str(getattr(value, "text", value))


def _pptx(data: bytes, _: CheckTime) -> Iterator[str]:
    slides = require("pptx", "docs").Presentation(io.BytesIO(data)).slides
    for number, slide in enumerate(slides, 1):
        title = slide.shapes.title
        yield " ".join(f"# Slide {number}: {title.text if title else ''}".split()).rstrip(":")
        yield from _shapes(shape for shape in slide.shapes if shape != title)
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if notes and notes.text.strip():
            yield f"Notes: {notes.text}"


def _shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if shape.has_text_frame and shape.text_frame.text.strip():
            yield shape.text_frame.text.replace("\v", "\n")
        elif getattr(shape, "has_table", False):
            yield from (_table_row(cell.text for cell in row.cells) for row in shape.table.rows)
        else:
            yield from _shapes(getattr(shape, "shapes", ()))


def _notebook(data: bytes, _: CheckTime) -> Iterator[str]:
    for number, cell in enumerate(json.loads(data)["cells"], 1):
        source = "".join(cell.get("source", ""))
        yield f"[cell {number}]"
        yield f"```\n{source}\n```" if cell["cell_type"] == "code" else _without_data(source)
        for output in cell.get("outputs", ()):
            forms = output.get("data", {})
            text = output.get("text") or forms.get("text/plain") or ""
            text = "\n".join(output.get("traceback", ())) or "".join(text)
            if text := re.sub(r"\x1b\[[\d;]*m", "", text).rstrip():
                yield f"```output\n{text}\n```"
            yield from (f"[{form} output]" for form in forms if form.startswith("image/"))


def _html(data: bytes, _: CheckTime) -> Iterator[str]:
    converter = require("markdownify", "docs").MarkdownConverter(
        heading_style="atx", escape_asterisks=False, escape_underscores=False
    )
    page = require("bs4", "docs").BeautifulSoup(data.decode(), "html.parser")
    for element in page(["script", "style", "noscript", "svg", "template"]):
        element.extract()
    yield _without_data(re.sub(r"\n{3,}", "\n\n", converter.convert_soup(page))).strip()


def _without_data(markdown: str) -> str:
    return re.sub(r"(data:[\w/+.-]+);base64,[\w+/=]+", r"\1", markdown)


def _table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(' '.join(cell.split()) for cell in cells)} |"


CONVERTERS: dict[str, Callable[[bytes, CheckTime], Iterator[str]]] = {
    ".pdf": _pdf,
    ".docx": _docx,
    ".xlsx": _xlsx,
    ".xlsm": _xlsx,
    ".pptx": _pptx,
    ".ipynb": _notebook,
    ".html": _html,
}
