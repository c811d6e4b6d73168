"""Word processor files, spreadsheets, presentations and e-books, through anydoc."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jitney.agents.files.converters import blocks, reveal
from jitney.agents.files.converters.common import Unconvertible, left_out
from jitney.agents.files.converters.package import Package
from jitney.extras import require

if TYPE_CHECKING:
    from anydoc import Block, Document

SUFFIXES = (
    *(".doc", ".docm", ".docx", ".epub", ".odt", ".rtf"),
    *(".ods", ".xls", ".xlsm", ".xlsx"),
    *(".odp", ".ppt", ".pptx"),
)
_REVEAL = {
    "docx": reveal.docx,
    "xlsx": reveal.xlsx,
    "pptx": reveal.pptx,
    "epub": reveal.epub,
    **dict.fromkeys(("odt", "ods", "odp"), reveal.open_document),
}
# What `reveal` cannot reach, in the formats that are not XML.
_UNSEEN = {
    "doc": "any comments, headers, text boxes and equations, and which text is raised or deleted",
    "ppt": "any comments and charts, and which text is raised",
    "xlsx": "any comments, charts, and hidden rows, columns and sheets",
}
_ROUNDING_FORMATS = {*range(1, 14), *range(37, 45), 48}


def office(data: bytes) -> Iterator[str]:
    """The format is told by the content, as people rename files."""
    anydoc = require("anydoc", "docs")
    kind, package, after = anydoc.format_from_bytes(data), None, []
    if kind == "rtf":
        if re.search(rb"\\(annotation|footer|header|mmath|object|shptxt)[flr]?\b", data):
            after = [left_out("any comments, headers, footers, text boxes and equations")]
        data = reveal.rtf(data)
    elif data.startswith(b"PK"):
        package = Package(data)
        after = _REVEAL[kind](package)
        data = package.save()
    elif kind in _UNSEEN:
        after = [left_out(_UNSEEN[kind])]
    elif data.startswith(b"\xd0\xcf\x11\xe0"):
        raise Unconvertible("is encrypted or damaged. Ask for a copy without a password")
    document = _parse(data)
    if kind == "xlsx" and package:
        yield from _workbook(document, package)
    elif kind == "pptx":
        yield from _slides(document.blocks)
    else:
        yield from blocks.lines(document.blocks)
    for note in document.notes:
        yield f"[^{note.id}]: {' '.join(blocks.lines(note.blocks))}"
    yield from after


def _parse(data: bytes) -> "Document":
    import anydoc

    try:
        return anydoc.to_document(data)
    except anydoc.EncryptedError:
        raise Unconvertible("is encrypted. Ask for a copy without a password") from None
    except anydoc.ResourceLimitError as error:
        raise Unconvertible(f"is too large for its converter ({error.limit})") from None


def _slides(content: "list[Block]") -> list[str]:
    text = "\n".join(blocks.lines(content))
    text = re.sub(f"(?m)^.*{reveal.SLIDE}(.*)\n#+ ", r"# \1: ", text)  # with its title
    text = re.sub(f"(?m)^.*{reveal.SLIDE}", "# ", text)
    return [re.sub("(?m)^> ", "Notes: ", text)]


def _workbook(document: "Document", package: Package) -> Iterator[str]:
    """Numbers as formatted. One that its format rounds is followed by its value."""
    sheets = package.listed("sheet", "worksheet")
    if len(sheets) == 1:  # anydoc names only one of several
        yield f"# Sheet {sheets[0][0].get('name')}"
    exact = _parse(package.save()) if _drop_number_formats(package) else document
    for block, plain in zip(document.blocks, exact.blocks, strict=True):
        if block.table and plain.table:
            rows = blocks.cells(block.table)
            if exact is not document:
                pairs = zip(rows, blocks.cells(plain.table), strict=True)
                rows = (list(map(_with_value, *pair)) for pair in pairs)
            yield from blocks.table_lines(rows)
        elif block.kind == "heading":
            yield f"# Sheet {blocks.text(block.content)}"
        else:
            yield from blocks.lines([block])
    for sheet, part in package.listed("sheet", "worksheet", "chartsheet"):
        if package.relations(part, "drawing"):
            yield left_out(f"the charts, images and text boxes of sheet {sheet.get('name')}")


def _drop_number_formats(package: Package) -> bool:
    """Drop all but those of dates and times. Say whether there were any."""
    dropped = False
    for styles in package.relations(package.main, "styles"):
        root, formats = package.xml(styles.part), set(map(str, _ROUNDING_FORMATS))
        for custom in root.iterfind("{*}numFmts/{*}numFmt"):
            code = re.sub(r'"[^"]*"|\[[^\]]*\]|[\\_*].', "", custom.get("formatCode"))
            if not re.search("(?i)[dmyhs]", code):
                formats.add(custom.get("numFmtId"))
        for style in root.iterfind("{*}cellXfs/{*}xf"):
            if style.get("numFmtId") in formats:
                style.set("numFmtId", "0")
                dropped = True
    return dropped


def _with_value(shown: str, value: str) -> str:
    def digits(number: str) -> str:
        return re.sub(r"(?i)e[+-]?\d+|\D", "", number).strip("0")

    return shown if shown == value or digits(value) in digits(shown) else f"{shown} ({value})"
