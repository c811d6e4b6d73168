"""anydoc's blocks as lines of Markdown.

Its own Markdown is made to be rendered: it escapes signs and marks bold text, so a search for
`snake_case` or for a phrase would miss. It also drops images without a trace.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from jitney.agents.files.converters.common import left_out, table_row

if TYPE_CHECKING:
    import anydoc

_NUMERALS = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_NUMERALS |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}


def lines(blocks: "Iterable[anydoc.Block] | None") -> Iterator[str]:
    for block in blocks or ():
        if block.table:
            yield from table_lines(cells(block.table))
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
        yield [" ".join(lines(cell.blocks)) if (cell := slot.cell) else "" for slot in row]


def table_lines(rows: Iterable[list[str]]) -> Iterator[str]:
    for row in rows:
        while row and not row[-1]:
            row.pop()
        if row:
            yield table_row(row)


def text(inlines: "Iterable[anydoc.Inline] | None") -> str:
    parts = []
    for is_struck, run in groupby(inlines or (), lambda one: bool(one.style and one.style.strike)):
        words = "".join(map(_inline, run))
        parts.append(f"~~{words}~~" if is_struck and words.strip() else words)
    return "".join(parts)


def _inline(inline: "anydoc.Inline") -> str:
    match inline.kind:
        case "link":
            words, target = text(inline.content), inline.target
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
        marker = item.marker_label or _marker(items.marker, number)
        for index, line in enumerate(lines(item.blocks)):
            yield f"  {line}" if index else f"{marker} {line}"


def _marker(style: str, number: int) -> str:
    if style == "bullet":
        return "-"
    label = ""
    if style.endswith("alpha") and 0 < number < 4000:
        label = chr(ord("a") + (number - 1) % 26) * ((number - 1) // 26 + 1)
    elif style.endswith("roman") and 0 < number < 4000:
        for numeral, value in _NUMERALS.items():
            label, number = label + numeral * (number // value), number % value
    return f"{(label.upper() if style.startswith('upper') else label) or number}."
