"""anydoc's blocks as lines of Markdown.

Its own Markdown is made to be rendered: it escapes signs and marks bold text, so a search for
`snake_case` or for a phrase would miss. It also drops images without a trace.

anydoc does not say what is raised, hidden or deleted, so each format's converter writes those
marks into the document's text before anydoc reads it.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from jitney.agents.documents.common import (
    STRUCK,
    Unconvertible,
    encrypted,
    left_out,
    list_marker,
    marked,
    table_row,
)
from jitney.extras import require

if TYPE_CHECKING:
    import anydoc


def parse(data: bytes) -> "anydoc.Document":
    library = require("anydoc", "docs")
    try:
        document: anydoc.Document = library.to_document(data)
    except library.EncryptedError:
        raise encrypted() from None
    except library.ResourceLimitError as error:
        raise Unconvertible(f"is too large for its converter ({error.limit})") from None
    return document


def document_lines(data: bytes) -> Iterator[str]:
    """All that anydoc finds in a document: its body, and then its footnotes."""
    document = parse(data)
    yield from lines(document.blocks)
    for note in document.notes:
        yield f"[^{note.id}]: {' '.join(lines(note.blocks))}"


def lines(blocks: "Iterable[anydoc.Block] | None") -> Iterator[str]:
    for block in blocks or ():
        if block.table:
            yield from _table_lines(cells(block.table))
        elif block.list:
            yield from _list(block.list)
        elif block.kind == "block_quote":
            yield from (f"> {line}" for line in lines(block.blocks))
        elif block.kind == "code_block":
            yield f"```\n{block.text}\n```"
        elif block.kind == "math":
            yield f"$${block.text}$$"
        elif words := text(block.content).strip():
            yield f"{'#' * block.level} {' '.join(words.split())}" if block.level else words


def cells(table: "anydoc.Table") -> Iterator[list[str]]:
    """Each row's texts. A merged cell has its text in its first place, and none in the rest."""
    for row in table.grid:
        yield [_cell(cell.blocks) if (cell := slot.cell) else "" for slot in row]


def _cell(blocks: "list[anydoc.Block]") -> str:
    """Nearly every cell of a large sheet is one plain run, so that is tried first."""
    if len(blocks) == 1 and blocks[0].kind == "paragraph":
        inlines = blocks[0].content or []
        if len(inlines) == 1 and (run := inlines[0]).kind == "text":
            return marked((run.text or "").strip(), STRUCK * bool(run.style and run.style.strike))
    return " ".join(lines(blocks))


def _table_lines(rows: Iterable[list[str]]) -> Iterator[str]:
    for row in rows:
        while row and not row[-1]:
            row.pop()
        if row:
            yield table_row(row)


def text(inlines: "Iterable[anydoc.Inline] | None") -> str:
    parts = []
    for is_struck, run in groupby(inlines or (), lambda one: bool(one.style and one.style.strike)):
        words = "".join(map(_inline, run))
        parts.append(marked(words, STRUCK * is_struck))
    return "".join(parts)


def _inline(inline: "anydoc.Inline") -> str:
    match inline.kind:
        case "link":
            words = text(inline.content)
            target = inline.target
            if target and target.kind == "external" and target.value != words:
                return f"[{words}]({target.value})"
            return words
        case "image":
            return left_out(f"image {inline.alt or ''}")
        case "note_ref":
            return f"[^{inline.note_id}]"
        case "line_break":
            return "\n"
        case "math":
            return f"${inline.text}$"
        case "checkbox":
            return "[x] " if inline.checked else "[ ] "
    return inline.text or ""


def _list(items: "anydoc.List") -> Iterator[str]:
    for number, item in enumerate(items.items, items.start):
        marker = "-" if items.marker == "bullet" else list_marker(items.marker, number)
        for index, line in enumerate(lines(item.blocks)):
            yield f"  {line}" if index else f"{item.marker_label or marker} {line}"
